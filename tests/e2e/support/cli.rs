//! Runs the command line as a user would, in a folder of its own.

use std::process::Stdio;

use serde_json::json;
use tempfile::TempDir;
use tokio::process::Command;

use super::{PATIENCE, World, binary::SVCOPS, until};

pub struct Cli {
    pub dir: TempDir,
    /// For every command: how to connect, and the namespace.
    pub flags: String,
}

#[derive(Debug)]
pub struct Ran {
    pub exit: i32,
    pub stdout: String,
    pub stderr: String,
}

impl World {
    /// Through this world's server.
    pub fn cli(&self) -> Cli {
        Cli::new(format!("--server {} -n {}", self.server.address(), self.ns))
    }

    /// In process, as alice, whose context has this namespace.
    pub fn cli_of_alice(&self) -> Cli {
        let cli = Cli::new(format!("--kubeconfig config --dns-server {}", self.dns.address));
        let mut config = kube::config::Kubeconfig::from_yaml(&self.plane().kubeconfig_with("alice-token")).unwrap();
        config.contexts[0].context.as_mut().unwrap().namespace = Some(self.ns.clone());
        let mut config = serde_json::to_value(config).unwrap();
        config["clusters"][0]["cluster"]["certificate-authority"] =
            json!(self.plane().dir.join("serving/apiserver.crt"));
        cli.write("config", config.to_string());
        cli
    }

    /// Gives alice every right in this namespace, and none outside it.
    pub async fn make_alice_its_admin(&self) {
        let role = json!({"kind": "ClusterRole", "name": "cluster-admin"});
        let binding =
            json!({"metadata": {"name": "admin"}, "roleRef": role, "subjects": [{"kind": "User", "name": "alice"}]});
        self.plane()
            .post(&format!("/apis/rbac.authorization.k8s.io/v1/namespaces/{}/rolebindings", self.ns), binding)
            .await;
        until("the right is in force", async || self.may("alice", "delete", "pods").await).await;
    }
}

impl Cli {
    pub fn new(flags: String) -> Self {
        Self { dir: TempDir::new().unwrap(), flags }
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        let path = self.dir.path().join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, contents).unwrap();
    }

    /// It sees none of this machine's variables or kubeconfigs. Its standard input is the file `stdin`, if there is one.
    pub fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(SVCOPS);
        command.args(arguments.split_whitespace()).args(self.flags.split_whitespace());
        command.current_dir(&self.dir).env_clear().env("HOME", self.dir.path()).kill_on_drop(true);
        command.stdin(std::fs::File::open(self.dir.path().join("stdin")).map_or(Stdio::null(), Stdio::from));
        command.stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    pub async fn run(&self, arguments: &str) -> Ran {
        Ran::of(self.command(arguments).spawn().unwrap()).await
    }

    /// Each row has the arguments, the exit status, and what standard output and standard error must hold. Runs of
    /// spaces count as one, and an empty text for standard output means that there must be none.
    pub async fn expect(&self, rows: &[(&str, i32, &str, &str)]) {
        let squeeze = |text: &str| text.split(' ').filter(|word| !word.is_empty()).collect::<Vec<_>>().join(" ");
        for &(arguments, exit, stdout, stderr) in rows {
            let ran = self.run(arguments).await;
            let holds = squeeze(&ran.stdout).contains(stdout) && ran.stderr.contains(stderr);
            let is_right = ran.exit == exit && holds && stdout.is_empty() == ran.stdout.is_empty();
            assert!(is_right, "svcops {arguments}: expected {exit}, {stdout:?} and {stderr:?}, but got {ran:#?}");
        }
    }
}

impl Ran {
    pub async fn of(child: tokio::process::Child) -> Self {
        Self::within(PATIENCE, child).await
    }

    pub async fn within(time: std::time::Duration, child: tokio::process::Child) -> Self {
        let output = tokio::time::timeout(time, child.wait_with_output()).await.expect("svcops hangs").unwrap();
        Self {
            exit: output.status.code().expect("a signal ended svcops"),
            stdout: String::from_utf8(output.stdout).unwrap(),
            stderr: String::from_utf8(output.stderr).unwrap(),
        }
    }
}

/// A Service that selects `app=<name>`, with one port named http. `metadata` has more of its fields, each with a comma.
pub fn manifest(name: &str, port: u16, metadata: &str) -> String {
    format!(
        "apiVersion: v1\nkind: Service\nmetadata: {{{metadata} name: {name}}}\n\
         spec:\n  selector: {{app: {name}}}\n  ports: [{{name: http, port: {port}, targetPort: 80}}]\n"
    )
}
