//! A Node that stops reporting. No other test runs meanwhile.

use serde_json::json;

use super::support::*;
use crate::support::{kubeconfig::succeeds, workloads::Kind, *};

#[tokio::test]
#[ignore = "needs real Nodes: run scripts/test-nodes"]
async fn a_lost_node_is_named_and_needs_no_person() {
    let (_alone, w) = (MACHINE.write().await, World::real().await);
    let on_node_b = |name| app(Kind::Deployment, name).pod("nodeName", json!("node-b"));
    w.ship(&on_node_b("web")).await;
    w.passes("wait").await;

    succeeds(w.cluster("stop").args(["node-b", "kubelet"])).await;
    // One Pod was running, and the other is never taken up.
    w.ship(&on_node_b("late")).await;
    w.pod_where("the Pod is marked", |pod| {
        pod["status"]["conditions"]
            .as_array()
            .is_some_and(|all| all.iter().any(|c| c["type"] == "Ready" && c["status"] == "False"))
    })
    .await;
    let lost = w.svcops("wait --fail-fast 1s --timeout 5s").await;
    succeeds(w.cluster("start").args(["node-b", "kubelet"])).await;

    let words = ["NODE_LOST: Deployment/web: Node node-b", "NODE_LOST: Deployment/late: Node node-b", "(NOT_READY)"];
    lost.expect(1, &words);
    w.passes("wait").await;
    w.clear().await;
}
