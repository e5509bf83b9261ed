//! Keeps the other users of a host from acting with the kubeconfig of whoever runs a gateway on loopback.
//!
//! Linux knows which user made each socket, and on loopback the client's socket is on this host too.

use std::io;

use tokio::net::TcpStream;

use crate::{
    grpc::Unwelcome,
    model::error::{Error, Reason},
};

/// Refuses unless the client is known to be a process of this process's user, or of root.
pub fn check(connection: &TcpStream) -> Result<(), Unwelcome> {
    let client = match kernel::other_user(connection) {
        Ok(None) => return Ok(()),
        Ok(Some(user)) => format!("this connection is from user {user}"),
        Err(error) => format!("it cannot tell whose this connection is ({error})"),
    };
    let message = format!(
        "this server acts with its user's kubeconfig, so it serves only that user and root, and {client}; \
         run a server of your own, or have this one started with --insecure to admit every user of the host"
    );
    Err(Unwelcome(Error::new(Reason::Forbidden, message)))
}

#[cfg(not(target_os = "linux"))]
mod kernel {
    pub fn other_user(_: &super::TcpStream) -> super::io::Result<Option<u32>> {
        Err(super::io::ErrorKind::Unsupported.into())
    }
}

#[cfg(target_os = "linux")]
mod kernel {
    use std::{io::Read, net::SocketAddr};

    use netlink_packet_core::{NLM_F_REQUEST, NetlinkMessage, NetlinkPayload};
    use netlink_packet_sock_diag::{
        SockDiagMessage,
        constants::{AF_INET, AF_INET6, AF_NETLINK, IPPROTO_TCP},
        inet::{ExtensionFlags, InetRequest, InetResponseHeader, SocketId, StateFlags},
    };
    use socket2::{Socket, Type};

    use super::{TcpStream, io};

    const NETLINK_SOCK_DIAG: i32 = 4;
    /// Naming it also finds a socket that was bound to it, as by `curl --interface lo`.
    const LOOPBACK_INTERFACE: u32 = 1;
    const ANY_COOKIE: [u8; 8] = [0xff; 8];

    /// The client's user, unless that is this process's or root.
    pub fn other_user(connection: &TcpStream) -> io::Result<Option<u32>> {
        let server = connection.local_addr()?;
        let client = describe(connection.peer_addr()?, server)?;
        // A socket that its process has closed has no inode, and may be reported as root's. If the socket is gone, the
        // kernel describes whatever listens on its port.
        if client.inode == 0 || client.socket_id.destination_port != server.port() {
            return Err(io::Error::other("the client has closed it"));
        }
        // This fails after a reset, when the same ports may have gone to someone else's connection.
        connection.peer_addr()?;
        Ok(Some(client.uid).filter(|&user| user != 0 && user != rustix::process::geteuid().as_raw()))
    }

    /// Asks about one socket, as `ss` does. /proc/net/tcp lists all of the host's, and can miss one while others close.
    fn describe(from: SocketAddr, to: SocketAddr) -> io::Result<InetResponseHeader> {
        let socket_id = SocketId {
            source_address: from.ip().to_canonical(),
            source_port: from.port(),
            destination_address: to.ip().to_canonical(),
            destination_port: to.port(),
            interface_id: LOOPBACK_INTERFACE,
            cookie: ANY_COOKIE,
        };
        let mut question = NetlinkMessage::from(SockDiagMessage::InetRequest(InetRequest {
            family: if socket_id.source_address.is_ipv4() { AF_INET } else { AF_INET6 },
            protocol: IPPROTO_TCP,
            extensions: ExtensionFlags::empty(),
            states: StateFlags::all(),
            socket_id,
        }));
        question.header.flags = NLM_F_REQUEST;
        question.finalize();
        let mut bytes = [0; 4 << 10];
        question.serialize(&mut bytes[..question.buffer_len()]);

        let mut kernel = Socket::new(i32::from(AF_NETLINK).into(), Type::DGRAM, Some(NETLINK_SOCK_DIAG.into()))?;
        // The answer is queued before `send` returns. Only a privileged process could send another.
        kernel.set_nonblocking(true)?;
        kernel.send(&bytes[..question.buffer_len()])?;
        let length = kernel.read(&mut bytes)?;
        match NetlinkMessage::deserialize(&bytes[..length]).map_err(io::Error::other)?.payload {
            NetlinkPayload::InnerMessage(SockDiagMessage::InetResponse(socket)) => Ok(socket.header),
            NetlinkPayload::Error(error) => Err(error.to_io()),
            _ => Err(io::Error::other("the kernel's answer describes no socket")),
        }
    }
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use std::time::Duration;

    use socket2::SockRef;
    use tokio::{io::AsyncWriteExt, net::TcpListener};

    use super::*;

    /// The client's end and the server's.
    async fn connection(address: &str) -> (TcpStream, TcpStream) {
        let listener = TcpListener::bind(address).await.unwrap();
        let client = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
        (client, listener.accept().await.unwrap().0)
    }

    /// A process that another test starts has a copy of each socket for a moment, which keeps it open.
    async fn is_soon_refused(server: &TcpStream) {
        let refused = async {
            while check(server).is_ok() {
                tokio::time::sleep(Duration::from_millis(10)).await;
            }
        };
        tokio::time::timeout(Duration::from_secs(10), refused).await.expect("the connection is still admitted");
    }

    #[tokio::test]
    async fn a_client_counts_as_its_user_only_until_it_closes_its_socket() {
        for address in ["127.0.0.1:0", "[::1]:0"] {
            let (mut client, server) = connection(address).await;
            assert!(check(&server).is_ok());
            client.shutdown().await.unwrap();
            assert!(check(&server).is_ok());
            drop(client);
            is_soon_refused(&server).await;
        }
    }

    #[tokio::test]
    async fn a_client_that_has_reset_its_connection_is_not_taken_for_the_next_user_of_its_port() {
        let (client, server) = connection("127.0.0.1:0").await;
        let port = client.local_addr().unwrap();
        SockRef::from(&client).set_linger(Some(Duration::ZERO)).unwrap();
        drop(client);
        let _next = TcpListener::bind(port).await;
        is_soon_refused(&server).await;
    }
}
