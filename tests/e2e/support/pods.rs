//! Pods whose status a test writes itself, so that the real EndpointSlice controller has something to work with.

use std::sync::atomic::{AtomicU16, Ordering};

use serde_json::{Value, json};

use super::{World, eventually, map};

pub const NODE_IP: &str = "192.0.2.10";

impl World {
    pub async fn ensure_node(&self) {
        let Some(plane) = self.try_plane() else { return };
        let status = json!({"conditions": [{"type": "Ready", "status": "True"}], "addresses": [{"type": "InternalIP", "address": NODE_IP}, {"type": "InternalIP", "address": "2001:db8::10"}]});
        plane.post_once("/api/v1/nodes", json!({"metadata": {"name": "node"}, "status": status})).await;
    }

    /// A Pod with no status. Its container has a port named "web".
    pub async fn create_pod(&self, name: &str, labels: &str, node: Option<&str>) {
        let container =
            vouched_for(json!({"name": "app", "image": "app", "ports": [{"name": "web", "containerPort": 8080}]}));
        // No scheduler has this name, so a Pod with no Node stays as the test leaves it.
        let spec = json!({"nodeName": node, "schedulerName": "nobody", "containers": [container]});
        let pod = json!({"metadata": {"name": name, "labels": map(labels)}, "spec": spec});
        // Refused until the namespace has its default ServiceAccount.
        eventually("the Pod is created", async || self.plane().send("POST", &self.path("pods"), &pod).await.ok()).await;
    }

    /// A running Pod with an IP of each family.
    pub async fn pod(&self, name: &str, labels: &str, ready: bool) {
        if self.try_plane().is_none() {
            let metadata = json!({"namespace": self.ns, "name": name, "labels": map(labels)});
            let pod = json!({"metadata": metadata, "status": {"conditions": conditions(ready)}});
            return self.memory_cluster().insert_related("pods", pod);
        }
        let (v4, v6) = next_pod_ips();
        self.ensure_node().await;
        self.create_pod(name, labels, Some("node")).await;
        let status = json!({"phase": "Running", "podIP": v4, "podIPs": [{"ip": v4}, {"ip": v6}], "conditions": conditions(ready)});
        self.pod_status(name, status).await;
    }

    pub async fn set_ready(&self, name: &str, ready: bool) {
        self.pod_status(name, json!({"conditions": conditions(ready)})).await;
    }

    pub async fn pod_status(&self, name: &str, status: Value) {
        self.plane().patch(&self.path(&format!("pods/{name}/status")), json!({"status": status})).await;
    }
}

/// Gives a container probes on the ports that the tests' Services target. svcops then does not ask there itself, which it
/// could not do without Nodes.
pub fn vouched_for(mut container: Value) -> Value {
    container["readinessProbe"] = json!({"tcpSocket": {"port": 80}});
    container["startupProbe"] = json!({"tcpSocket": {"port": 8080}});
    container
}

/// An IPv4 and an IPv6 address that no other Pod has.
pub fn next_pod_ips() -> (String, String) {
    static NEXT: AtomicU16 = AtomicU16::new(1);
    let n = NEXT.fetch_add(1, Ordering::Relaxed);
    (format!("10.244.{}.{}", n / 250, n % 250 + 1), format!("fd00:10:244::{n:x}"))
}

/// A ready Pod has been so for long, so that no test has to wait for it to settle.
fn conditions(ready: bool) -> Value {
    let since = ready.then_some("2025-01-01T00:00:00Z");
    json!([{"type": "Ready", "status": if ready { "True" } else { "False" }, "lastTransitionTime": since}])
}
