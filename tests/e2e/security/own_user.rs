//! A gateway on loopback serves only its own user. These tests run processes as other users, which takes root.

use std::{fs::Permissions, net::SocketAddr, os::unix::fs::PermissionsExt};

use serde_json::json;
use tempfile::TempDir;
use tokio::{net::TcpSocket, process::Command};

use crate::support::{
    binary::{Process, SVCOPS},
    kubeconfig::succeeds,
    *,
};

const ROOT: u32 = 0;
const OWNER: u32 = 61_001;
const STRANGER: u32 = 61_002;

/// A folder that every user can read, with the binary and a kubeconfig. Its cluster is down, so a call that is admitted
/// ends as unavailable.
struct Host {
    folder: TempDir,
    cluster: (SocketAddr, TcpSocket),
}

impl Host {
    /// `None` unless the test runs as root.
    fn new() -> Option<Self> {
        if !rustix::process::geteuid().is_root() {
            eprintln!("skipped: only root can run a process as another user");
            return None;
        }
        let host = Self { folder: TempDir::new().unwrap(), cluster: closed_port() };
        let kubeconfig = json!({
            "current-context": "test",
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "clusters": [{"name": "test", "cluster": {"server": format!("http://{}", host.cluster.0)}}],
            "users": [{"name": "test", "user": {"token": "the-owners"}}],
        });
        let path = |name| host.folder.path().join(name);
        std::fs::write(path("config"), kubeconfig.to_string()).unwrap();
        // Not `fs::copy`: a file that this process has open for writing while another test forks cannot be run.
        assert!(std::process::Command::new("cp").arg(SVCOPS).arg(path("svcops")).status().unwrap().success());
        for name in ["", "config", "svcops"] {
            std::fs::set_permissions(path(name), Permissions::from_mode(0o755)).unwrap();
        }
        Some(host)
    }

    fn command(&self, user: u32, program: &str) -> Command {
        let mut command = Command::new(program);
        command.uid(user).gid(user).env_clear().env("PATH", "/usr/bin:/bin").current_dir(&self.folder);
        command
    }

    async fn serve(&self, flags: &str) -> Process {
        let mut command = self.command(OWNER, "./svcops");
        command.args(["serve", "--admin-listen=127.0.0.1:0", "--log-format=json"]).args(flags.split(' '));
        command.arg(format!("--dns-server={}", self.cluster.0));
        Process::listening(command).await
    }

    /// The whole answer to a call in JSON.
    async fn json_call(&self, user: u32, ip: &str, port: u16) -> String {
        let body = r#"{"namespace": "shop", "name": "web"}"#;
        let request = format!(
            "POST /svcops.v1.ServiceOps/GetService HTTP/1.0\r\nHost: localhost\r\nContent-Type: application/json\r\n\
             Content-Length: {}\r\n\r\n{body}",
            body.len()
        );
        let script = r#"exec 3<>"/dev/tcp/$1/$2" && printf %s "$3" >&3 && cat <&3"#;
        succeeds(self.command(user, "bash").args(["-c", script, "bash", ip, &port.to_string(), &request])).await
    }
}

#[tokio::test]
async fn a_gateway_with_a_kubeconfig_admits_only_its_own_user_and_root() {
    let Some(host) = Host::new() else { return };
    // Some clients, such as Java's, reach IPv4 addresses through IPv6 sockets.
    for (listen, ips) in [
        ("127.0.0.1", &["127.0.0.1", "::ffff:127.0.0.1"][..]),
        ("127.0.0.2", &["127.0.0.2"]),
        ("[::1]", &["::1"]),
        ("[::ffff:127.0.0.1]", &["127.0.0.1"]),
    ] {
        let svcops = host.serve(&format!("--kubeconfig=config --listen={listen}:0")).await;
        for ip in ips {
            for (user, reason) in
                [(OWNER, "CLUSTER_UNREACHABLE"), (ROOT, "CLUSTER_UNREACHABLE"), (STRANGER, "FORBIDDEN")]
            {
                let answer = host.json_call(user, ip, svcops.address.port()).await;
                assert!(answer.contains(reason), "user {user} to {ip}: {answer}");
            }
        }
        let mut over_grpc = host.command(STRANGER, "./svcops");
        over_grpc.args(["find", "-n", "shop", "--app", "web", "--server", &svcops.address.to_string()]);
        let said = String::from_utf8(over_grpc.output().await.unwrap().stderr).unwrap();
        assert!(said.contains("user 61002") && said.contains("--insecure"), "{said}");
        let refused = svcops.lines("a call failed").into_iter().filter(|line| line["reason"] == "FORBIDDEN");
        assert_eq!(refused.count(), ips.len() + 1);
    }
}

#[tokio::test]
async fn other_users_are_admitted_where_that_was_chosen_or_lends_them_no_rights() {
    let Some(host) = Host::new() else { return };
    for (flags, reason) in [
        ("--kubeconfig=config --insecure", "CLUSTER_UNREACHABLE"),
        ("--kubeconfig=config --auth=caller", "BAD_CREDENTIALS"),
        ("--backend=memory", "SERVICE_NOT_FOUND"),
    ] {
        let svcops = host.serve(&format!("{flags} --listen=127.0.0.1:0")).await;
        let answer = host.json_call(STRANGER, "127.0.0.1", svcops.address.port()).await;
        assert!(answer.contains(reason), "{flags}: {answer}");
    }
}
