//! The risks that depend on traffic are held against real traffic.

use serde_json::json;
use svcops::pb::{self, AddressKind};

use super::support::*;
use crate::support::{workloads::Kind, *};

on_nodes!(
    a_local_traffic_policy_is_refused_and_if_allowed_gives_a_node_that_answers,
    a_port_under_traffic_keeps_its_name
);

fn node_port(name: &str, selects: &str, policy: &str) -> pb::ServiceDefinition {
    let definition = pb::ServiceDefinition { name: name.into(), ..in_front_of(selects) };
    definition.with(|s| (s.r#type, s.external_traffic_policy) = ("NodePort".into(), policy.into()))
}

fn node_address(result: &pb::ServiceResult) -> String {
    result.addresses(AddressKind::NodePort)[0].into()
}

/// A Node's own requests to a node port ignore the policy, so these come from the hub.
async fn answers_from_outside(address: &str) -> bool {
    let mut get = tokio::process::Command::new("timeout");
    get.args(["2", "busybox", "wget", "-qO-", &format!("http://{address}/")]);
    get.output().await.unwrap().stdout == b"ok\n"
}

async fn a_local_traffic_policy_is_refused_and_if_allowed_gives_a_node_that_answers(w: &World) {
    for node in ["node-a", "node-b"] {
        w.deploy(&app(Kind::Deployment, node).pod("nodeName", json!(node)).probed()).await;
    }
    // Under Cluster, the address is node-a's, which has no Pod of this Service.
    let any_node = node_address(&w.ensure(node_port("web", "node-b", "")).await);
    assert!(any_node.starts_with(NODE_A), "{any_node}");
    w.ready("web").await;
    until("any Node answers", async || answers_from_outside(&any_node).await).await;
    w.refuses(node_port("web", "node-b", "Local"), &["TRAFFIC_POLICY_CHANGED"], "externalTrafficPolicy").await;
    assert!(answers_from_outside(&any_node).await);

    let allowed = w.try_ensure(node_port("web", "node-b", "Local"), |r| r.allow = strings(&["TRAFFIC_POLICY_CHANGED"]));
    let own_node = node_address(&allowed.await.unwrap());
    until("the Node with no Pod has stopped answering", async || !answers_from_outside(&any_node).await).await;
    assert!(answers_from_outside(&own_node).await, "{own_node}");

    // A new Service, or a new selector, has no slices yet to tell where its Pods are.
    w.ensure(in_front_of("node-a")).await;
    w.ready("node-a").await;
    for selects in ["node-b", "node-a", "node-b"] {
        let address = node_address(&w.ensure(node_port("new", selects, "Local")).await);
        assert_eq!(address.starts_with(NODE_A), selects == "node-a", "{address}");
        until("its Node answers", async || answers_from_outside(&address).await).await;
    }
}

async fn a_port_under_traffic_keeps_its_name(w: &World) {
    w.ship(&web_app().probed()).await;
    let address = w.ready("web").await.addresses(AddressKind::ClusterIp)[0].to_owned();
    w.until_answered(&address).await;
    let renamed = in_front_of("web").with(|s| s.ports[0].name = "web".into());
    let traffic = async {
        for request in 0..20 {
            assert!(w.answers(&address).await, "request {request} failed");
        }
    };
    tokio::join!(w.refuses(renamed.clone(), &["PORT_RENAMED"], "from \"http\" to \"web\""), traffic);

    w.try_ensure(renamed, |r| r.allow = strings(&["PORT_RENAMED"])).await.unwrap();
    w.ready("web").await;
    w.until_answered(&address).await;
}
