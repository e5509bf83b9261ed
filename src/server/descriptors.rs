//! Shares out the process's file descriptors, so that gRPC connections cannot take those that probes and the API server
//! need.

/// For the API server, DNS, files, the admin port, and gRPC connections that wait for a place.
const RESERVED: usize = 384;
const ADMIN_CONNECTIONS: usize = 64;

/// How many connections each port may have open.
#[derive(Debug, PartialEq)]
pub struct Shares {
    pub grpc: usize,
    pub waiting: usize,
    pub admin: usize,
}

pub fn share_out(max_connections: usize) -> Shares {
    let limit = limit();
    let shares = shares(max_connections, limit);
    if shares.grpc < max_connections {
        let connections = shares.grpc;
        tracing::warn!(connections, limit, "the limit on open files allows fewer connections than --max-connections");
    }
    shares
}

fn shares(max_connections: usize, limit: usize) -> Shares {
    let reserved = RESERVED.min(limit - limit / 3);
    Shares {
        grpc: max_connections.min(limit - reserved),
        waiting: reserved / 6,
        admin: ADMIN_CONNECTIONS.min(reserved / 4),
    }
}

#[cfg(unix)]
fn limit() -> usize {
    let limit = rustix::process::getrlimit(rustix::process::Resource::Nofile).current;
    limit.and_then(|limit| limit.try_into().ok()).unwrap_or(usize::MAX)
}

#[cfg(not(unix))]
fn limit() -> usize {
    usize::MAX
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn connections_leave_descriptors_over() {
        assert_eq!(shares(1_000, usize::MAX), Shares { grpc: 1_000, waiting: 64, admin: 64 });
        assert_eq!(shares(1_000, 1_024), Shares { grpc: 640, waiting: 64, admin: 64 });
        assert_eq!(shares(1_000, 64), Shares { grpc: 21, waiting: 7, admin: 10 });
    }
}
