//! The `svcops` binary as a process of its own.

use std::{
    net::SocketAddr,
    process::{ExitStatus, Stdio},
};

use serde_json::Value;
use tempfile::NamedTempFile;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    process::{Child, Command},
};

use super::{PATIENCE, World, eventually, until};

pub const SVCOPS: &str = env!("CARGO_BIN_EXE_svcops");

pub struct Process {
    pub address: SocketAddr,
    pub admin: SocketAddr,
    child: Child,
    log: NamedTempFile,
}

impl World {
    /// The binary on this world's control plane and DNS server.
    pub async fn process(&self, user: &str, flags: &[&str]) -> Process {
        let (kubeconfig, dns) = (self.plane().kubeconfig(user), self.dns.address.to_string());
        Process::serve(&[&["--kubeconfig", &kubeconfig, "--dns-server", &dns], flags].concat()).await
    }
}

impl Process {
    pub async fn serve(flags: &[&str]) -> Self {
        Self::serve_with(flags, &[]).await
    }

    pub async fn serve_with(flags: &[&str], variables: &[(&str, &str)]) -> Self {
        let mut command = Command::new(SVCOPS);
        // Spans go only where the test says, whatever the developer's shell has set.
        for (name, _) in std::env::vars_os().filter(|(name, _)| name.to_string_lossy().starts_with("OTEL_")) {
            command.env_remove(name);
        }
        command.envs(variables.iter().copied());
        command
            .args(["serve", "--listen", "127.0.0.1:0", "--admin-listen", "127.0.0.1:0", "--log-format", "json"])
            .args(flags);
        Self::start(command).await
    }

    /// `command` must log in JSON and have an admin port. Returns once it is ready.
    pub async fn start(command: Command) -> Self {
        let process = Self::listening(command).await;
        until("svcops is ready", async || http_get(process.admin, "/readyz").await.0 == 200).await;
        process
    }

    /// As `start`, but it need not have reached its cluster.
    pub async fn listening(mut command: Command) -> Self {
        let log = NamedTempFile::new().unwrap();
        if command.as_std().get_envs().all(|(name, _)| name != "RUST_LOG") {
            command.env("RUST_LOG", "svcops=trace");
        }
        command.stdout(Stdio::null()).stderr(log.reopen().unwrap()).kill_on_drop(true);
        let mut child = command.spawn().unwrap();
        let line = eventually("svcops listens", async || {
            let text = std::fs::read_to_string(&log).unwrap();
            assert!(child.try_wait().unwrap().is_none(), "svcops exited: {text}");
            text.lines()
                .filter_map(|line| serde_json::from_str::<Value>(line).ok())
                .find(|line| line["message"] == "listening")
        })
        .await;
        let [address, admin] = ["address", "admin_address"].map(|field| line[field].as_str().unwrap().parse().unwrap());
        Self { address, admin, child, log }
    }

    pub fn log(&self) -> String {
        std::fs::read_to_string(&self.log).unwrap()
    }

    /// The log's lines that have this message.
    pub fn lines(&self, message: &str) -> Vec<Value> {
        let log = self.log();
        let whole_lines = log.split_inclusive('\n').filter(|line| line.ends_with('\n'));
        whole_lines.map(|line| line.parse::<Value>().unwrap()).filter(|line| line["message"] == message).collect()
    }

    /// The most memory that it has held. This needs Linux.
    pub fn peak_mib(&self) -> usize {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.child.id().unwrap())).unwrap();
        let kib = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.trim().strip_suffix(" kB"));
        kib.unwrap().parse::<usize>().unwrap() >> 10
    }

    pub async fn metrics(&self) -> String {
        http_get(self.admin, "/metrics").await.1
    }

    pub async fn signal(&self, signal: &str) {
        let id = self.child.id().unwrap().to_string();
        assert!(Command::new("kill").args(["-s", signal, &id]).status().await.unwrap().success());
    }

    pub async fn exit(&mut self) -> ExitStatus {
        tokio::time::timeout(PATIENCE, self.child.wait()).await.expect("svcops did not exit").unwrap()
    }
}

pub async fn http_get(address: SocketAddr, path: &str) -> (u16, String) {
    let (mut connection, mut response) = (TcpStream::connect(address).await.unwrap(), String::new());
    connection.write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes()).await.unwrap();
    connection.read_to_string(&mut response).await.unwrap();
    (response[9..12].parse().unwrap(), response.split_once("\r\n\r\n").unwrap().1.into())
}
