//! A real control plane, as its administrator sees it.

use std::{
    io::{BufRead, BufReader, Seek, SeekFrom},
    path::{Path, PathBuf},
    sync::Arc,
};

use kube::config::{KubeConfigOptions, Kubeconfig};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::until;

const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/control-plane");

#[derive(Clone)]
pub struct Plane {
    pub dir: PathBuf,
    client: kube::Client,
    _own: Option<Arc<Own>>,
}

/// Stops a control plane that one test started, also if the test fails.
struct Own {
    dir: TempDir,
    _alone: tokio::sync::RwLockWriteGuard<'static, ()>,
}

impl Drop for Own {
    fn drop(&mut self) {
        let _ = std::process::Command::new(SCRIPT).arg("down").arg(self.dir.path()).status();
    }
}

async fn script(command: &str, dir: &Path) {
    let output = tokio::process::Command::new(SCRIPT).arg(command).arg(dir).output().await.unwrap();
    assert!(output.status.success(), "control-plane {command}: {}", String::from_utf8_lossy(&output.stderr));
}

impl Plane {
    /// The one that `scripts/test-real` started.
    pub async fn shared() -> Self {
        Self::open(std::env::var("SVCOPS_TEST_PLANE").expect("run this test through scripts/test-real").into(), None)
            .await
    }

    /// For a test that breaks the control plane, or changes what it serves.
    pub async fn private() -> Self {
        let own = Own { _alone: super::MACHINE.write().await, dir: TempDir::new().unwrap() };
        script("up", own.dir.path()).await;
        Self::open(own.dir.path().into(), Some(Arc::new(own))).await
    }

    /// The text of a kubeconfig that has `token` in place of svcops' own.
    pub fn kubeconfig_with(&self, token: &str) -> String {
        std::fs::read_to_string(self.kubeconfig("svcops")).unwrap().replace("svcops-token", token)
    }

    async fn open(dir: PathBuf, own: Option<Arc<Own>>) -> Self {
        let file = Kubeconfig::read_from(dir.join("admin.kubeconfig")).unwrap();
        let config = kube::Config::from_custom_kubeconfig(file, &KubeConfigOptions::default()).await.unwrap();
        Self { dir, client: config.try_into().unwrap(), _own: own }
    }

    /// Runs a command of `scripts/control-plane`.
    pub async fn control(&self, command: &str) {
        script(command, &self.dir).await;
    }

    pub fn kubeconfig(&self, user: &str) -> String {
        self.dir.join(format!("{user}.kubeconfig")).to_str().unwrap().into()
    }

    pub fn client(&self) -> kube::Client {
        self.client.clone()
    }

    pub async fn send(&self, method: &str, path: &str, body: &Value) -> Result<Value, String> {
        let content_type = if method == "PATCH" { "application/merge-patch+json" } else { "application/json" };
        let request = http::Request::builder().method(method).uri(path).header("content-type", content_type);
        let body = if body.is_null() { Vec::new() } else { body.to_string().into_bytes() };
        self.client.request(request.body(body).unwrap()).await.map_err(|error| error.to_string())
    }

    pub async fn get(&self, path: &str) -> Option<Value> {
        match self.send("GET", path, &Value::Null).await {
            Err(error) if error.contains("not found") => None,
            other => Some(other.unwrap()),
        }
    }

    pub async fn post(&self, path: &str, body: Value) -> Value {
        self.send("POST", path, &body).await.unwrap()
    }

    pub async fn patch(&self, path: &str, body: Value) -> Value {
        self.send("PATCH", path, &body).await.unwrap()
    }

    pub async fn delete(&self, path: &str) {
        self.send("DELETE", path, &Value::Null).await.unwrap();
    }

    /// Creates an object that several tests need.
    pub async fn post_once(&self, path: &str, body: Value) {
        if let Err(error) = self.send("POST", path, &body).await {
            assert!(error.contains("already exists"), "{error}");
        }
    }

    pub async fn new_namespace(&self) -> String {
        let namespace = self.post("/api/v1/namespaces", json!({"metadata": {"generateName": "test-"}})).await;
        namespace["metadata"]["name"].as_str().unwrap().into()
    }

    pub fn audit_length(&self) -> u64 {
        std::fs::metadata(self.dir.join("audit.log")).unwrap().len()
    }

    /// The audit log's events from `offset` on that mention `word`. Moves `offset` past them.
    pub async fn audit(&self, offset: &mut u64, word: &str) -> Vec<Value> {
        // Once this request is in the log, so are those that were answered before it.
        let marker = format!("marker-{}", fastrand::u64(..));
        self.get(&format!("/api/v1/namespaces/{marker}")).await;
        let mut events = Vec::new();
        until("the audit log has caught up", async || {
            let mut log = BufReader::new(std::fs::File::open(self.dir.join("audit.log")).unwrap());
            log.seek(SeekFrom::Start(*offset)).unwrap();
            let mut line = String::new();
            while log.read_line(&mut line).unwrap() > 0 && line.ends_with('\n') {
                *offset += line.len() as u64;
                if line.contains(&marker) {
                    return true;
                }
                events.extend(line.contains(word).then(|| serde_json::from_str::<Value>(&line).unwrap()));
                line.clear();
            }
            false
        })
        .await;
        events
    }
}
