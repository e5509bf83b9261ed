//! Reads benches/changes.yaml, and spells its workloads and Services as Kubernetes does.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::{Value, json};

use crate::Result;

type Labels = BTreeMap<String, String>;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Changes {
    pub workloads: BTreeMap<String, Workload>,
    pub good: Vec<Change>,
    pub bad: Vec<Change>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Workload {
    pub fresh: bool,
    replicas: Option<u32>,
    /// It is a StatefulSet.
    members: bool,
    probe: bool,
    labels: Labels,
    image: Option<String>,
    script: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Change {
    pub name: String,
    pub from: Targets,
    pub to: Targets,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Targets {
    pub app: String,
    member: Option<String>,
    /// In place of the two above.
    selector: Option<Labels>,
    port: Option<Value>,
    pub page: String,
}

impl Changes {
    pub fn read() -> Result<Self> {
        Ok(serde_saphyr::from_str(include_str!("../../changes.yaml"))?)
    }
}

impl Workload {
    pub fn manifest(&self, name: &str) -> Value {
        let container = json!({
            "name": "app",
            "image": self.image.as_deref().unwrap_or("busybox:1"),
            "command": self.script.as_ref().map(|script| json!(["sh", "-c", script])),
            "env": [{"name": "APP", "value": name}],
            "ports": [{"name": "alt", "containerPort": 9090}],
            "readinessProbe": self.probe.then(|| json!({"httpGet": {"port": 8080}, "periodSeconds": 2})),
        });
        let mut labels = self.labels.clone();
        labels.insert("app".into(), name.into());
        let pod = json!({"containers": [container], "terminationGracePeriodSeconds": 1});
        let template = json!({"metadata": {"labels": labels}, "spec": pod});
        let mut spec = json!({"replicas": self.replicas, "selector": {"matchLabels": labels}, "template": template});
        if self.members {
            spec["podManagementPolicy"] = "Parallel".into();
        }
        let kind = if self.members { "StatefulSet" } else { "Deployment" };
        json!({"apiVersion": "apps/v1", "kind": kind, "metadata": {"name": name}, "spec": spec})
    }
}

impl Targets {
    pub fn service(&self, name: &str) -> Value {
        let mut selector = self.selector.clone().unwrap_or_else(|| [("app".into(), self.app.clone())].into());
        selector.extend(self.member.clone().map(|pod| ("statefulset.kubernetes.io/pod-name".into(), pod)));
        let port = json!({"name": "http", "port": 80, "targetPort": self.port.clone().unwrap_or(8080.into())});
        let spec = json!({"type": "NodePort", "selector": selector, "ports": [port]});
        json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": name}, "spec": spec})
    }
}
