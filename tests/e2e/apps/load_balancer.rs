//! SyncLoadBalancer.

use svcops::pb::{self, Outcome::*};
use tonic::{Code, Status};

use crate::support::{pods::NODE_IP, *};

on_both!(
    public_ports_go_through_mesh_ports_to_node_ports,
    a_dry_run_says_whether_an_update_is_needed,
    destroy_deletes_only_the_apps_own,
    changing_its_ports_is_no_risk_but_leaving_its_pods_is,
    a_service_that_it_takes_over_is_protected,
    a_failed_write_has_partial_results,
    bad_ports_are_refused
);

type Synced = (pb::ServiceResult, std::collections::BTreeMap<i32, String>);

async fn sync(
    w: &World,
    public_ports: &[i32],
    edit: impl FnOnce(&mut pb::SyncLoadBalancerRequest),
) -> Result<Synced, Status> {
    let (namespace, public_ports) = (w.ns.clone(), public_ports.into());
    let mut request = pb::SyncLoadBalancerRequest {
        namespace,
        address: "www".into(),
        app: "web".into(),
        selector: map("app=web"),
        public_ports,
        ..Default::default()
    };
    edit(&mut request);
    let response = w.client().sync_load_balancer(request).await?.into_inner();
    Ok((response.result.unwrap(), response.addresses))
}

async fn public_ports_go_through_mesh_ports_to_node_ports(w: World) {
    w.ensure_node().await;
    let (result, addresses) =
        sync(&w, &[80, 443, 80], |r| r.mesh_ports = [(80, 10_001), (443, 10_000), (22, 10_002)].into()).await.unwrap();
    let ports = &result.spec().ports;
    assert_eq!((&*result.name, &*result.spec().r#type), ("load-balancer-address-www", "NodePort"));
    assert_eq!(
        ports.iter().map(|p| (&*p.name, p.port, &*p.protocol)).collect::<Vec<_>>(),
        [("443", 10_000, "TCP"), ("80", 10_001, "TCP")]
    );
    assert_eq!(
        addresses,
        [(443, format!("{NODE_IP}:{}", ports[0].node_port)), (80, format!("{NODE_IP}:{}", ports[1].node_port))].into()
    );

    // A removed port leaves the Service, and the other keeps its address.
    let (result, fewer) = sync(&w, &[80], |_| ()).await.unwrap();
    assert_eq!(
        (result.spec().ports.len(), result.spec().ports[0].port, fewer),
        (1, 80, [(80, addresses[&80].clone())].into())
    );
}

async fn a_dry_run_says_whether_an_update_is_needed(w: World) {
    let (result, addresses) = sync(&w, &[80, 443], |r| r.dry_run = true).await.unwrap();
    assert_eq!((result.outcome(), addresses.len()), (Created, 0));
    sync(&w, &[80, 443], |_| ()).await.unwrap();
    for (ports, outcome) in [(&[443, 80][..], Unchanged), (&[80], Updated), (&[80, 443, 8080], Updated)] {
        assert_eq!(sync(&w, ports, |r| r.dry_run = true).await.unwrap().0.outcome(), outcome);
    }
    assert_eq!(w.count().await.1, 1);
}

async fn destroy_deletes_only_the_apps_own(w: World) {
    sync(&w, &[80], |_| ()).await.unwrap();
    refused(
        sync(&w, &[], |r| (r.destroy, r.app) = (true, "db".into())).await,
        Code::FailedPrecondition,
        "NOT_OWNED",
        "adopt",
    );
    for outcome in [Deleted, Absent] {
        assert_eq!(sync(&w, &[], |r| r.destroy = true).await.unwrap().0.outcome(), outcome);
    }
}

async fn changing_its_ports_is_no_risk_but_leaving_its_pods_is(w: World) {
    w.pod("web-0", "app=web", true).await;
    sync(&w, &[80, 443], |r| r.mesh_ports = [(80, 10_000), (443, 10_001)].into()).await.unwrap();
    w.ready("load-balancer-address-www").await;
    let (result, _) = sync(&w, &[8080], |r| r.mesh_ports = [(8080, 10_000)].into()).await.unwrap();
    assert_eq!((result.outcome(), result.risks), (Updated, vec![]));

    let typo = sync(&w, &[80], |r| r.selector = map("app=wbe")).await;
    refused(typo, Code::FailedPrecondition, "DISRUPTIVE_CHANGE", "NO_READY_PODS");
    let allowed = sync(&w, &[80], |r| (r.selector, r.allow) = (map("app=wbe"), strings(&["NO_READY_PODS"]))).await;
    assert_eq!(found(&allowed.unwrap().0.risks), ["NO_READY_PODS"]);
}

async fn a_service_that_it_takes_over_is_protected(w: World) {
    w.ensure(pb::ServiceDefinition { name: "load-balancer-address-www".into(), ..web("LoadBalancer") }).await;
    let status = refused(sync(&w, &[443], |_| ()).await, Code::FailedPrecondition, "DISRUPTIVE_CHANGE", "");
    assert_eq!(found(&detail::<pb::Risks>(&status).risks), ["LOAD_BALANCER_RELEASED", "PORT_REMOVED"]);
    assert_eq!(sync(&w, &[443], |r| r.protect = Some(false)).await.unwrap().0.outcome(), Updated);
}

async fn a_failed_write_has_partial_results(w: World) {
    w.set_quota(0).await;
    let status = refused(sync(&w, &[80], |_| ()).await, Code::ResourceExhausted, "QUOTA_EXCEEDED", "");
    assert_eq!(outcomes(&detail::<pb::PartialResults>(&status).results), [("load-balancer-address-www", Failed)]);
}

async fn bad_ports_are_refused(w: World) {
    bad_field(sync(&w, &[], |_| ()).await, "public_ports");
    bad_field(sync(&w, &[80, 0], |_| ()).await, "public_ports[1]");
    bad_field(sync(&w, &[80, 443], |r| r.mesh_ports = [(80, 10_000)].into()).await, "mesh_ports[443]");
    bad_field(sync(&w, &[80, 443], |r| r.mesh_ports = [(80, 10_000), (443, 10_000)].into()).await, "mesh_ports[443]");
    bad_field(sync(&w, &[80], |r| r.address = "a".repeat(42)).await, "address");
    assert_eq!(w.count().await, (0, 0));
}

#[tokio::test]
#[ignore = "needs a control plane: run scripts/test-real"]
async fn with_no_node_the_addresses_are_left_out_with_a_warning() {
    let w = World::on(plane::Plane::private().await).await;
    let (result, addresses) = sync(&w, &[80], |_| ()).await.unwrap();
    assert!(addresses.is_empty() && result.warnings[0].contains("--node-address"), "{result:?}");

    for (name, ready, ip) in [("down", "False", "198.51.100.1"), ("up", "True", "198.51.100.2")] {
        let addresses = [("InternalIP", "192.0.2.1"), ("ExternalIP", "2001:db8::2"), ("ExternalIP", ip)]
            .map(|(kind, ip)| serde_json::json!({"type": kind, "address": ip}));
        let status = serde_json::json!({"conditions": [{"type": "Ready", "status": ready}], "addresses": addresses});
        w.plane().post("/api/v1/nodes", serde_json::json!({"metadata": {"name": name}, "status": status})).await;
    }
    let address = eventually("a Node is found", async || sync(&w, &[80], |_| ()).await.unwrap().1.remove(&80)).await;
    assert!(address.starts_with("198.51.100.2:3"), "{address}");
}
