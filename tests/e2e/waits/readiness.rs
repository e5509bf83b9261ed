//! Readiness against the real EndpointSlice controller.

use serde_json::json;
use svcops::pb::{self, AddressKind, ReadinessPolicy};
use tonic::Code;

use crate::support::*;

on_both!(services_that_need_no_endpoints_are_ready_without_any, a_service_that_does_not_exist_yet_is_waited_for);
on_real!(
    a_wait_ends_when_a_pod_becomes_ready,
    a_new_selector_is_never_ready_on_the_old_pods,
    a_new_service_of_the_same_name_is_never_ready_on_the_old_slices,
    a_headless_service_with_no_ports_needs_a_ready_pod,
    publishing_unready_addresses_does_not_make_them_ready,
    a_load_balancer_needs_an_address_too,
    another_service_becoming_ready_has_no_effect,
    a_hand_made_slice_with_no_conditions_counts,
);

impl World {
    /// Waits until a short wait times out with exactly these blockers.
    pub async fn blocked(&self, name: &str, policy: ReadinessPolicy, expected: &[&str]) -> pb::Readiness {
        eventually(&format!("{name} is blocked by {expected:?}"), async || {
            let status = refused(self.wait(name, 0.1, policy.clone()).await, Code::DeadlineExceeded, "NOT_READY", name);
            let readiness: pb::Readiness = detail(&status);
            assert!(
                readiness
                    .blockers
                    .iter()
                    .flat_map(|blocker| blocker.message.lines())
                    .all(|line| status.message().contains(line.trim()))
            );
            (reasons(&readiness) == expected).then_some(readiness)
        })
        .await
    }

    pub async fn slice(&self, name: &str, service: &str, family: &str, endpoints: serde_json::Value) {
        let metadata = json!({"name": name, "labels": {"kubernetes.io/service-name": service}});
        let slice = json!({"metadata": metadata, "addressType": family, "ports": [{"name": "http", "port": 80}], "endpoints": endpoints});
        self.plane().post(&format!("/apis/discovery.k8s.io/v1/namespaces/{}/endpointslices", self.ns), slice).await;
    }
}

pub fn at_least(endpoints: i32) -> ReadinessPolicy {
    ReadinessPolicy { min_ready_endpoints: Some(endpoints), ..Default::default() }
}

async fn services_that_need_no_endpoints_are_ready_without_any(w: World) {
    for (definition, policy) in [
        (service("alias", "ExternalName"), Default::default()),
        (service("manual", "ClusterIP").with(|s| s.selector.clear()), at_least(0)),
        (service("peers", "headless").with(|s| s.selector.clear()), Default::default()),
        (service("idle", "ClusterIP").annotated("simulator.svcops/state=no-endpoints"), at_least(0)),
    ] {
        let name = w.ensure(definition).await.name;
        let readiness = w.wait(&name, 60.0, policy).await.unwrap();
        assert_eq!((readiness.state(), readiness.ready_endpoints), (pb::ReadinessState::Ready, 0));
    }
}

async fn a_service_that_does_not_exist_yet_is_waited_for(w: World) {
    w.blocked("web", Default::default(), &["SERVICE_NOT_FOUND"]).await;
    let create = async {
        w.until_waiting(1).await;
        w.ensure(web("ExternalName")).await
    };
    let (readiness, created) = tokio::join!(w.ready("web"), create);
    assert_eq!(readiness.live().uid, created.live().uid);

    w.hold("web", true).await;
    w.remove("web").await;
    w.blocked("web", Default::default(), &["SERVICE_TERMINATING"]).await;
    w.hold("web", false).await;
    w.blocked("web", Default::default(), &["SERVICE_NOT_FOUND"]).await;
}

async fn a_wait_ends_when_a_pod_becomes_ready(w: World) {
    w.pod("web-0", "app=web", false).await;
    w.ensure(web("ClusterIP").with(|s| s.ip_family_policy = "RequireDualStack".into())).await;
    let blocked = w.blocked("web", Default::default(), &["PODS_NOT_READY"]).await;
    assert_eq!((blocked.ready_endpoints, blocked.total_endpoints), (0, 1));

    w.count().await;
    let start = async {
        w.until_waiting(1).await;
        w.set_ready("web-0", true).await;
    };
    let readiness = tokio::join!(w.wait("web", 60.0, by_endpoints()), start).0.unwrap();
    assert_eq!(
        (readiness.ready_endpoints, readiness.addresses(AddressKind::ClusterIp).len(), w.count().await),
        (1, 2, (1, 0))
    );
}

async fn a_new_selector_is_never_ready_on_the_old_pods(w: World) {
    w.pod("web-0", "app=web", true).await;
    for _ in 0..20 {
        w.ensure(web("ClusterIP")).await;
        w.wait("web", 60.0, by_endpoints()).await.unwrap();
        w.force(web("ClusterIP").with(|s| s.selector = map("app=nothing"))).await;
        refused(w.wait("web", 0.15, by_endpoints()).await, Code::DeadlineExceeded, "NOT_READY", "web");
    }
}

async fn a_new_service_of_the_same_name_is_never_ready_on_the_old_slices(w: World) {
    w.pod("web-0", "app=web", true).await;
    w.ensure(web("ClusterIP")).await;
    w.ready("web").await;
    // Orphaning keeps the old slice, at the same generation as the new Service's.
    w.plane().delete(&w.path("services/web?propagationPolicy=Orphan")).await;
    until("it is gone", async || w.read("web").await.is_none()).await;
    w.ensure(web("ClusterIP").with(|s| s.selector = map("app=nothing"))).await;
    refused(w.wait("web", 0.3, by_endpoints()).await, Code::DeadlineExceeded, "NOT_READY", "web");
}

async fn a_headless_service_with_no_ports_needs_a_ready_pod(w: World) {
    w.ensure(web("headless").with(|s| s.ports.clear())).await;
    w.blocked("web", Default::default(), &["NO_MATCHING_PODS"]).await;
    w.pod("web-0", "app=web", true).await;
    assert_eq!(w.ready("web").await.addresses(AddressKind::ClusterDns), [format!("web.{}.svc.cluster.local", w.ns)]);
}

async fn publishing_unready_addresses_does_not_make_them_ready(w: World) {
    w.pod("web-0", "app=web", false).await;
    w.ensure(web("headless").with(|s| s.publish_not_ready_addresses = true)).await;
    assert_eq!(w.blocked("web", Default::default(), &["PODS_NOT_READY"]).await.total_endpoints, 1);
}

async fn a_load_balancer_needs_an_address_too(w: World) {
    w.ensure(web("LoadBalancer")).await;
    w.blocked("web", Default::default(), &["NO_MATCHING_PODS", "LOAD_BALANCER_PENDING"]).await;
    w.pod("web-0", "app=web", true).await;
    w.blocked("web", Default::default(), &["LOAD_BALANCER_PENDING"]).await;
    w.wait("web", 60.0, ReadinessPolicy { skip_load_balancer: true, ..Default::default() }).await.unwrap();

    w.ensure(web("LoadBalancer").with(|s| s.external_ips = vec!["198.51.100.7".into()])).await;
    assert_eq!(w.ready("web").await.addresses(AddressKind::ExternalIp), ["198.51.100.7:80"]);

    w.ensure(web("LoadBalancer")).await;
    let status = json!({"status": {"loadBalancer": {"ingress": [{"hostname": "lb.example.com"}]}}});
    w.plane().patch(&w.path("services/web/status"), status).await;
    assert_eq!(w.ready("web").await.addresses(AddressKind::LoadBalancer), ["lb.example.com:80"]);
}

async fn another_service_becoming_ready_has_no_effect(w: World) {
    w.ensure(web("ClusterIP")).await;
    let other = async {
        w.until_waiting(1).await;
        w.pod("db-0", "app=db", true).await;
        w.ensure(service("db", "ClusterIP")).await;
        w.ready("db").await
    };
    tokio::select! {
        result = w.wait("web", 60.0, Default::default()) => panic!("the wait ended: {result:?}"),
        _ = other => {}
    }
    w.blocked("web", Default::default(), &["NO_MATCHING_PODS"]).await;
}

async fn a_hand_made_slice_with_no_conditions_counts(w: World) {
    w.ensure(web("ClusterIP").with(|s| s.selector.clear())).await;
    w.blocked("web", at_least(1), &["NO_ENDPOINTS"]).await;
    w.slice("manual", "web", "IPv4", json!([{"addresses": ["198.51.100.1"], "conditions": {}}])).await;
    assert_eq!(w.wait("web", 60.0, at_least(1)).await.unwrap().ready_endpoints, 1);
}
