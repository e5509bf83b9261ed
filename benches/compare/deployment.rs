//! Deployments with their ReplicaSets and running Pods. The benchmark's control plane has neither their controllers nor a
//! kubelet, so this writes what those would.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use k8s_openapi::{
    NamespaceResourceScope,
    api::{
        apps::v1::{self, ReplicaSet},
        core::v1::Pod,
    },
};
use kube::{
    Api, Resource, ResourceExt,
    api::{Patch, PatchParams, PostParams},
};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, from_value, json};

use crate::{
    Result,
    rig::{LONG_AGO, Rig, each},
};

const REVISION: &str = "7d9f8c6b54";

/// Its Pods have the label `app=<name>`, and run on the Node that [`Rig::node`] made for the namespace.
pub struct Deployment<'a> {
    pub rig: &'a Rig,
    pub namespace: &'a str,
    pub name: String,
    pub replicas: usize,
}

trait Kind:
    Resource<Scope = NamespaceResourceScope, DynamicType = ()> + Clone + std::fmt::Debug + Serialize + DeserializeOwned
{
}
impl Kind for v1::Deployment {}
impl Kind for ReplicaSet {}
impl Kind for Pod {}

impl Deployment<'_> {
    /// Creates it fully rolled out. Each Pod gets an annotation of `padding` bytes.
    pub async fn create(&self, padding: usize) -> Result {
        let spec = |labels: &Value| {
            let template = json!({"metadata": {"labels": labels}, "spec": self.pod_spec()});
            json!({"replicas": self.replicas, "selector": {"matchLabels": labels}, "template": template})
        };
        let deployment = json!({"metadata": {"name": self.name}, "spec": spec(&json!({"app": self.name}))});
        let owners = self.post::<v1::Deployment>(deployment).await?;
        let labels = json!({"app": self.name, "pod-template-hash": REVISION});
        let metadata = json!({"name": self.replica_set(), "labels": labels, "ownerReferences": owners});
        let owners = self.post::<ReplicaSet>(json!({"metadata": metadata, "spec": spec(&labels)})).await?;
        each(self.replicas, async |n| {
            let annotations = json!({"padding": "x".repeat(padding)});
            let metadata =
                json!({"name": self.pod(n), "labels": labels, "annotations": annotations, "ownerReferences": owners});
            self.post::<Pod>(json!({"metadata": metadata, "spec": self.pod_spec()})).await?;
            let mut status = pod_status(true);
            status["podIP"] = next_pod_ip().into();
            self.set_status::<Pod>(&self.pod(n), status).await
        })
        .await?;
        self.set_available(self.replicas).await
    }

    /// Makes one Pod ready or not, and then passes that up as the controllers would. While it is not, the rollout goes on.
    pub async fn set_rolled_out(&self, is_rolled_out: bool) -> Result {
        self.set_status::<Pod>(&self.pod(0), pod_status(is_rolled_out)).await?;
        self.set_available(self.replicas - usize::from(!is_rolled_out)).await
    }

    async fn set_available(&self, count: usize) -> Result {
        let mut status = json!({"observedGeneration": 1, "replicas": self.replicas, "readyReplicas": count, "availableReplicas": count});
        self.set_status::<ReplicaSet>(&self.replica_set(), status.clone()).await?;
        status["updatedReplicas"] = self.replicas.into();
        self.set_status::<v1::Deployment>(&self.name, status).await
    }

    fn replica_set(&self) -> String {
        format!("{}-{REVISION}", self.name)
    }

    fn pod(&self, number: usize) -> String {
        format!("{}-{number}", self.replica_set())
    }

    fn pod_spec(&self) -> Value {
        let env: Vec<Value> = (0..8).map(|n| json!({"name": format!("SETTING_{n}"), "value": "a value"})).collect();
        let container = json!({
            "name": "app",
            "image": "app",
            "env": env,
            "ports": [{"name": "http", "containerPort": 8080}],
            "readinessProbe": {"httpGet": {"path": "/ready", "port": "http"}},
            "resources": {"requests": {"cpu": "100m", "memory": "64Mi"}},
        });
        json!({"nodeName": self.namespace, "containers": [container]})
    }

    /// Returns the `ownerReferences` for what the new object makes.
    async fn post<K: Kind>(&self, object: Value) -> Result<Value> {
        let api = Api::<K>::namespaced(self.rig.kube.clone(), self.namespace);
        let made = api.create(&PostParams::default(), &from_value(object)?).await?;
        Ok(json!([made.controller_owner_ref(&()).ok_or(made.name_any())?]))
    }

    async fn set_status<K: Kind>(&self, name: &str, status: Value) -> Result {
        let api = Api::<K>::namespaced(self.rig.kube.clone(), self.namespace);
        Ok(api.patch_status(name, &PatchParams::default(), &Patch::Merge(json!({"status": status}))).await.map(drop)?)
    }
}

fn pod_status(is_ready: bool) -> Value {
    let condition = |kind, holds| json!({"type": kind, "status": if holds { "True" } else { "False" }, "lastTransitionTime": LONG_AGO});
    let container = json!({
        "name": "app",
        "image": "app",
        "imageID": "app",
        "ready": is_ready,
        "started": true,
        "restartCount": 0,
        "state": {"running": {"startedAt": LONG_AGO}},
    });
    let conditions = [
        condition("PodScheduled", true),
        condition("Initialized", true),
        condition("ContainersReady", is_ready),
        condition("Ready", is_ready),
    ];
    json!({"phase": "Running", "startTime": LONG_AGO, "conditions": conditions, "containerStatuses": [container]})
}

fn next_pod_ip() -> String {
    static NEXT: AtomicU32 = AtomicU32::new(0);
    let n = NEXT.fetch_add(1, Relaxed);
    format!("10.245.{}.{}", n / 250, n % 250 + 1)
}
