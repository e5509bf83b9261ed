//! A user's machine: a kubeconfig and some variables, which kubectl and svcops both get, and nothing else.

use std::{collections::BTreeMap, process::Stdio, sync::Arc};

use serde_json::{Value, json};
use svcops::pb;
use tempfile::TempDir;
use tokio::process::Command;
use tonic::Status;

use super::{
    PATIENCE,
    binary::{Process, SVCOPS},
    connect,
    dns::Dns,
    plane::Plane,
};

pub struct Machine {
    /// The kubeconfig's one cluster and one user. The file is written each time that a program is run.
    pub cluster: Value,
    pub user: Value,
    pub variables: BTreeMap<&'static str, String>,
    home: TempDir,
    dns: Arc<Dns>,
}

pub fn api_port(plane: &Plane) -> u16 {
    std::fs::read_to_string(plane.dir.join("ports")).unwrap().split(' ').next().unwrap().parse().unwrap()
}

/// Makes svcops ask the API server, with its own credentials.
pub async fn call(svcops: &Process) -> Result<(), Status> {
    let request = pb::GetServiceRequest { namespace: "default".into(), name: "kubernetes".into() };
    connect(svcops.address).await.get_service(request).await.map(drop)
}

impl Machine {
    pub async fn new(cluster: Value, user: Value) -> Self {
        let home = TempDir::new().unwrap();
        let variables = [("KUBECONFIG", home.path().join("config").to_str().unwrap().into())].into();
        Self { cluster, user, variables, home, dns: Dns::start().await }
    }

    /// With the right address and CA.
    pub async fn on(plane: &Plane, user: Value) -> Self {
        let server = format!("https://127.0.0.1:{}", api_port(plane));
        Self::new(json!({"server": server, "certificate-authority": plane.dir.join("serving/apiserver.crt")}), user)
            .await
    }

    pub fn path(&self, name: &str) -> String {
        self.home.path().join(name).to_str().unwrap().into()
    }

    pub fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.path(name)).unwrap()
    }

    /// Replaces the file in one step, and returns its path.
    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> String {
        std::fs::write(self.path("next"), contents).unwrap();
        std::fs::rename(self.path("next"), self.path(name)).unwrap();
        self.path(name)
    }

    fn command(&self, program: &str) -> Command {
        let kubeconfig = json!({
            "apiVersion": "v1", "kind": "Config", "current-context": "test",
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "clusters": [{"name": "test", "cluster": self.cluster}],
            "users": [{"name": "test", "user": self.user}],
        });
        self.write("config", kubeconfig.to_string());
        let mut command = Command::new(program);
        command.env_clear().env("PATH", std::env::var_os("PATH").unwrap()).env("HOME", self.home.path());
        command.envs(&self.variables).current_dir(&self.home).stdin(Stdio::null()).kill_on_drop(true);
        command
    }

    /// A command whose arguments have no spaces in them. It runs in the home folder.
    pub fn openssl(&self, arguments: &str) -> Command {
        let mut command = self.command("openssl");
        command.args(arguments.split_whitespace());
        command
    }

    pub fn svcops(&self) -> Command {
        let mut command = self.command(SVCOPS);
        command.args(["serve", "--listen", "127.0.0.1:0", "--admin-listen", "127.0.0.1:0", "--log-format", "json"]);
        command.args(["--dns-server", &self.dns.address.to_string()]);
        command
    }

    /// The control: these are settings that work with kubectl.
    pub async fn kubectl_connects(&self) {
        succeeds(self.command("kubectl").args(["get", "--raw", "/api/v1/namespaces/default/services"])).await;
    }

    /// Both the watches and a call reach the API server.
    pub async fn svcops_connects(&self) -> Process {
        let svcops = Process::start(self.svcops()).await;
        call(&svcops).await.unwrap();
        svcops
    }

    pub async fn both_connect(&self) -> Process {
        self.kubectl_connects().await;
        self.svcops_connects().await
    }

    /// Asserts that svcops exits at start-up, with `words` in its last line. Returns all that it wrote.
    pub async fn svcops_refuses(&self, words: &str) -> String {
        let output = tokio::time::timeout(PATIENCE, self.svcops().output()).await;
        let output = output.unwrap_or_else(|_| panic!("svcops started, and did not say {words:?}")).unwrap();
        let log = String::from_utf8(output.stderr).unwrap();
        assert!(log.lines().last().unwrap().contains(words) && !log.contains("panicked"), "{words:?} is not in {log}");
        assert_eq!(output.status.code(), Some(1), "{log}");
        log
    }
}

/// Returns what it printed.
pub async fn succeeds(command: &mut Command) -> String {
    let output = command.output().await.unwrap();
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}
