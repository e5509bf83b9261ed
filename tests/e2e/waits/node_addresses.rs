//! Which Node's address goes with a node port. These need Nodes of their own, and so a control plane of their own.

use serde_json::json;
use svcops::pb::{self, AddressKind};

use crate::{
    support::{
        plane::Plane,
        table::is_only,
        workloads::{Kind, Workload},
        *,
    },
    waits::readiness::at_least,
};

fn node_hosts(service: &impl Live) -> Vec<String> {
    service.addresses(AddressKind::NodePort).iter().map(|address| address.split(':').next().unwrap().into()).collect()
}

/// A server remembers the Nodes for a while, so this asks a new one.
async fn hosts_now(w: &World, name: &str) -> Vec<String> {
    node_hosts(&w.replica(&[]).await.ready(name).await)
}

#[tokio::test]
#[ignore = "needs a control plane: run scripts/test-real"]
async fn a_node_ports_address_is_one_that_answers() {
    let w = World::on(Plane::private().await).await;
    for n in 1..=3 {
        w.plane().add_node(&format!("worker-{n}"), &format!("worker={n}"), Some(&format!("192.0.2.{n}"))).await;
    }
    let _kubelet = w.run_workloads().await;
    let on_worker = |n: &str| Workload::new(Kind::Deployment, "web").pod("nodeSelector", json!({"worker": n}));
    w.deploy(&on_worker("2")).await;
    w.deploy(&Workload::new(Kind::DaemonSet, "agent").replicas(3)).await;
    w.ensure(web("NodePort")).await;
    assert_eq!(node_hosts(&w.ready("web").await), ["192.0.2.1"]);

    // Under Local, only a Node with a ready Pod answers, and every RPC knows it.
    let local = |name, app: &str| {
        service(name, "NodePort").with(|s| {
            s.selector = map(&format!("app={app}"));
            s.external_traffic_policy = "Local".into();
        })
    };
    w.ensure(local("local", "web")).await;
    assert_eq!(node_hosts(&w.ready("local").await), ["192.0.2.2"]);
    assert_eq!(node_hosts(&w.ensure(local("local", "web")).await), ["192.0.2.2"]);
    w.redeploy(&on_worker("3")).await;
    w.verdict_where("local", Default::default(), |verdict| node_hosts(verdict) == ["192.0.2.3"]).await;

    // internalTrafficPolicy is no flaw where every Node has a Pod.
    let is_clean = |verdict: &pb::Readiness| verdict.blockers.is_empty() && verdict.warnings.is_empty();
    w.ensure(local("agent", "agent").with(|s| s.internal_traffic_policy = "Local".into())).await;
    w.verdict_where("agent", at_least(3), is_clean).await;
    w.force(web("NodePort").with(|s| s.internal_traffic_policy = "Local".into())).await;
    let lacking = ["worker-1", "worker-2"];
    w.verdict_where("web", at_least(1), |v| is_only(&v.warnings, "LOCAL_TRAFFIC_POLICY", "Service/web", &lacking))
        .await;

    let cordon = json!({"spec": {"unschedulable": true}});
    let exclude = json!({"metadata": {"labels": {"node.kubernetes.io/exclude-from-external-load-balancers": ""}}});
    w.plane().patch("/api/v1/nodes/worker-1", cordon.clone()).await;
    w.plane().patch("/api/v1/nodes/worker-2", exclude).await;
    assert_eq!(hosts_now(&w, "web").await, ["192.0.2.3"]);
    assert_eq!(hosts_now(&w, "agent").await, ["192.0.2.3"]);

    // With no other, a cordoned Node is better than none.
    w.plane().patch("/api/v1/nodes/worker-3", cordon).await;
    assert_eq!(hosts_now(&w, "web").await.len(), 1);
    assert_eq!(hosts_now(&w, "local").await, ["192.0.2.3"]);
}
