//! Real workloads, whose Pods the real controllers make and the real scheduler places.

use std::{collections::BTreeMap, io::Write};

use serde_json::{Value, json};
use tokio::process::Command;

use super::{World, kubeconfig::succeeds, kubelet::Kubelet, map, plane::Plane, pods::vouched_for, until};

/// The Nodes that take Pods on the shared control plane. They have no address, so that no node port's address changes.
pub const WORKERS: [&str; 3] = ["worker-1", "worker-2", "worker-3"];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Deployment,
    StatefulSet,
    DaemonSet,
    Job,
}

pub const ALL_KINDS: &[Kind] = &[Kind::Deployment, Kind::StatefulSet, Kind::DaemonSet, Kind::Job];

#[derive(Clone)]
pub struct Workload {
    pub kind: Kind,
    pub name: String,
    /// The labels of its Pods, which are also its selector.
    pub labels: BTreeMap<String, String>,
    /// A DaemonSet runs on this many of the `WORKERS`, unless it has a `nodeSelector`.
    pub replicas: usize,
    /// The spec of its Pods.
    pub pod: Value,
    /// More fields for its own spec.
    pub spec: Value,
}

impl Workload {
    /// One healthy Pod with the label `app=<name>`, and a container "app" that declares port 80.
    pub fn new(kind: Kind, name: &str) -> Self {
        let container =
            vouched_for(json!({"name": "app", "image": "app", "ports": [{"name": "http", "containerPort": 80}]}));
        let labels = map(&format!("app={name}"));
        Self { kind, name: name.into(), labels, replicas: 1, pod: json!({"containers": [container]}), spec: json!({}) }
    }

    pub fn labels(self, pairs: &str) -> Self {
        Self { labels: map(pairs), ..self }
    }

    pub fn replicas(self, replicas: usize) -> Self {
        Self { replicas, ..self }
    }

    /// See `kubelet` for the images that misbehave.
    pub fn image(self, image: &str) -> Self {
        self.container("image", json!(image))
    }

    pub fn container(mut self, field: &str, value: Value) -> Self {
        self.pod["containers"][0][field] = value;
        self
    }

    pub fn pod(mut self, field: &str, value: Value) -> Self {
        self.pod[field] = value;
        self
    }

    pub fn spec(mut self, field: &str, value: Value) -> Self {
        self.spec[field] = value;
        self
    }

    /// As kubectl spells it: "Deployment/web".
    pub fn object(&self) -> String {
        format!("{:?}/{}", self.kind, self.name)
    }

    fn group(&self) -> &'static str {
        if self.kind == Kind::Job { "batch" } else { "apps" }
    }

    fn collection(&self, namespace: &str) -> String {
        let group = self.group();
        format!("/apis/{group}/v1/namespaces/{namespace}/{}s", format!("{:?}", self.kind).to_lowercase())
    }

    pub fn to_json(&self) -> Value {
        let mut spec = self.spec.clone();
        let mut pod = self.pod.clone();
        match self.kind {
            Kind::Deployment => spec["replicas"] = json!(self.replicas),
            Kind::StatefulSet => {
                spec["replicas"] = json!(self.replicas);
                spec["serviceName"] = json!(self.name);
                if spec["podManagementPolicy"].is_null() {
                    spec["podManagementPolicy"] = json!("Parallel");
                }
            }
            Kind::DaemonSet if pod["nodeSelector"].is_object() => {}
            Kind::DaemonSet => {
                let among_the_first =
                    json!({"key": "worker", "operator": "Lt", "values": [(self.replicas + 1).to_string()]});
                let terms = json!({"nodeSelectorTerms": [{"matchExpressions": [among_the_first]}]});
                pod["affinity"] = json!({"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": terms}});
            }
            Kind::Job => {
                spec["parallelism"] = json!(self.replicas);
                if pod["restartPolicy"].is_null() {
                    pod["restartPolicy"] = json!("OnFailure");
                    // The Job controller counts restarts, and would give up on Pods that crash.
                    spec["backoffLimit"] = json!(1000);
                }
            }
        }
        if self.kind != Kind::Job {
            spec["selector"] = json!({"matchLabels": self.labels});
        }
        spec["template"] = json!({"metadata": {"labels": self.labels}, "spec": pod});
        let api_version = format!("{}/v1", self.group());
        json!({"apiVersion": api_version, "kind": format!("{:?}", self.kind), "metadata": {"name": self.name}, "spec": spec})
    }
}

impl Plane {
    /// A ready Node that the scheduler will use.
    pub async fn add_node(&self, name: &str, labels: &str, ip: Option<&str>) {
        let room = json!({"cpu": "1000", "memory": "1000Gi", "pods": "10000"});
        let status = json!({
            "conditions": [{"type": "Ready", "status": "True"}],
            "addresses": ip.map(|ip| json!([{"type": "InternalIP", "address": ip}])),
            "capacity": room,
            "allocatable": room,
        });
        let node = json!({"metadata": {"name": name, "labels": map(labels)}, "status": status});
        self.post_once("/api/v1/nodes", node).await;
        // Admission taints a new Node as not ready, and the controller that would lift the taint does not run.
        self.patch(&format!("/api/v1/nodes/{name}"), json!({"spec": {"taints": null}})).await;
    }
}

impl World {
    /// Makes this namespace a place where workloads run, for as long as the result is kept.
    pub async fn run_workloads(&self) -> Kubelet {
        for (n, name) in (1..).zip(WORKERS) {
            self.plane().add_node(name, &format!("worker={n}"), None).await;
        }
        let account = self.path("serviceaccounts/default");
        until("Pods are admitted", async || self.plane().get(&account).await.is_some()).await;
        self.kubelet()
    }

    pub async fn deploy(&self, workload: &Workload) {
        self.deploy_with(workload, json!({})).await;
    }

    pub async fn deploy_with(&self, workload: &Workload, mut metadata: Value) {
        let mut json = workload.to_json();
        metadata["name"] = json["metadata"]["name"].take();
        json["metadata"] = metadata;
        self.plane().post(&workload.collection(&self.ns), json).await;
    }

    /// Changes a workload that exists, which starts a rollout if its Pods differ.
    pub async fn redeploy(&self, workload: &Workload) {
        let path = format!("{}/{}", workload.collection(&self.ns), workload.name);
        self.plane().patch(&path, workload.to_json()).await;
    }

    /// kubectl, as the administrator, in this namespace.
    pub fn kubectl(&self) -> Command {
        let mut command = Command::new("kubectl");
        command.args(["--kubeconfig", &self.plane().kubeconfig("admin"), "--namespace", &self.ns]);
        command.arg("--cache-dir").arg(self.plane().dir.join("cache"));
        command
    }

    pub async fn apply(&self, manifest: &str) {
        let mut file = tempfile::NamedTempFile::new().unwrap();
        file.write_all(manifest.as_bytes()).unwrap();
        succeeds(self.kubectl().args(["apply", "--validate=false", "--filename"]).arg(file.path())).await;
    }
}
