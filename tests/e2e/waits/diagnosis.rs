//! Explanations from real Pods and Events.

use std::time::Duration;

use futures::{StreamExt, future::join_all, stream};
use serde_json::{Value, json};
use svcops::pb::{self, ReadinessPolicy, ReadinessState};
use tonic::Code;

use crate::{support::*, waits::readiness::at_least};

on_real!(
    a_typo_in_the_selector_is_pointed_out_within_the_callers_deadline,
    unready_pods_are_named_with_their_reasons,
    an_unresolved_port_lists_the_names_that_containers_have,
    pods_that_match_but_are_in_no_slice_are_explained,
    a_pending_load_balancer_shows_its_latest_warnings,
    unsettled_at_the_timeout_is_a_failure,
);

async fn a_typo_in_the_selector_is_pointed_out_within_the_callers_deadline(w: World) {
    for name in ["web-0", "web-1", "web-2"] {
        w.pod(name, "app=web", true).await;
    }
    refused(w.check("web", Default::default()).await, Code::NotFound, "SERVICE_NOT_FOUND", "web");
    w.ensure(
        web("ClusterIP").annotated(&format!("large={}", "x".repeat(100_000))).with(|s| s.selector = map("app=wbe")),
    )
    .await;

    let mut request = tonic::Request::new(w.wait_request("web", 600.0, Default::default()));
    request.set_timeout(Duration::from_secs(5));
    let expected = "app=wbe matches no Pods; 3 Pods have app=web";
    let status = refused(w.client().await_ready(request).await, Code::DeadlineExceeded, "NOT_READY", expected);
    assert_eq!(detail::<pb::Readiness>(&status).live().name, "web");

    let checked = w.check("web", Default::default()).await.unwrap();
    assert_eq!(
        (checked.state(), reasons(&checked), &*checked.blockers[0].message),
        (ReadinessState::NotReady, vec!["NO_MATCHING_PODS"], expected)
    );
}

async fn unready_pods_are_named_with_their_reasons(w: World) {
    let container = |state: Value, last: Value| json!({"containerStatuses": [{"name": "app", "image": "app", "state": state, "lastState": last}]});
    let crashed = json!({"terminated": {"exitCode": 137, "reason": "OOMKilled"}});
    for (name, status) in [
        ("crash", container(json!({"waiting": {"reason": "CrashLoopBackOff"}}), crashed)),
        ("pull", container(json!({"waiting": {"reason": "ImagePullBackOff", "message": "no such image"}}), json!({}))),
        ("probe", container(json!({"running": {}}), json!({}))),
    ] {
        w.pod(name, "app=web", false).await;
        w.pod_status(name, status).await;
    }
    w.create_pod("homeless", "app=web", None).await;
    let unschedulable =
        json!({"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": "Insufficient cpu"});
    w.pod_status("homeless", json!({"conditions": [unschedulable]})).await;
    w.ensure(web("ClusterIP")).await;

    w.blocked("web", Default::default(), &["PODS_NOT_READY"]).await;
    let blocker = w.check("web", Default::default()).await.unwrap().blockers.remove(0);
    assert!(blocker.message.contains("0 ready endpoints of 1 wanted"), "{blocker:?}");
    for (pod, reason, words) in [
        ("Pod/crash", "CRASHING", &["CrashLoopBackOff", "container app", "exited with code 137, OOMKilled"][..]),
        ("Pod/pull", "IMAGE_PULL", &["ImagePullBackOff", "container app", "no such image"]),
        ("Pod/probe", "PROBE_FAILING", &["container app runs", "readiness probe"]),
        ("Pod/homeless", "UNSCHEDULABLE", &["Unschedulable", "Insufficient cpu"]),
    ] {
        let causes: Vec<_> = blocker.causes.iter().filter(|cause| cause.object == pod).cloned().collect();
        assert!(table::is_only(&causes, reason, pod, words) && blocker.message.contains(pod), "{pod}: {blocker:?}");
    }
}

async fn an_unresolved_port_lists_the_names_that_containers_have(w: World) {
    w.pod("web-0", "app=web", true).await;
    w.ensure(
        web("ClusterIP").with(|s| s.ports = vec![named_target("good", 80, "web"), named_target("bad", 81, "htttp")]),
    )
    .await;
    let message = w.blocked("web", Default::default(), &["TARGET_PORT_UNRESOLVED"]).await.blockers.remove(0).message;
    assert!(
        message.starts_with("port bad")
            && message.contains("\"htttp\"")
            && message.ends_with("containers have \"web\" (TCP)"),
        "{message}"
    );
    w.wait("web", 60.0, ReadinessPolicy { port_names: vec!["good".into()], ..Default::default() }).await.unwrap();
}

async fn pods_that_match_but_are_in_no_slice_are_explained(w: World) {
    w.ensure_node().await;
    let ready =
        json!({"phase": "Running", "podIP": "10.244.200.1", "conditions": [{"type": "Ready", "status": "True"}]});
    for (name, node, status, family, words) in [
        ("evicted", "node", json!({"phase": "Failed", "reason": "Evicted"}), "IPv4", "evicted: Evicted"),
        ("v4", "node", ready.clone(), "IPv6", "the Service is IPv6 only, and v4 has no such address"),
        ("lost", "no-such-node", ready, "IPv4", "Node no-such-node Not Found"),
    ] {
        w.create_pod(name, &format!("app={name}"), Some(node)).await;
        w.pod_status(name, status).await;
        w.ensure(service(name, "LoadBalancer").with(|s| s.ip_families = vec![family.into()])).await;
        let explained = |readiness: &pb::Readiness| readiness.blockers[0].message.contains(words);
        let readiness =
            eventually(words, async || w.check(name, Default::default()).await.ok().filter(explained)).await;
        assert!(readiness.blockers[1].message.contains("load balancer controller"), "{readiness:?}");
    }
}

async fn a_pending_load_balancer_shows_its_latest_warnings(w: World) {
    let uid = w.ensure(web("LoadBalancer")).await.live().uid.clone();
    let message = async || w.check("web", at_least(0)).await.unwrap().blockers.remove(0).message;
    assert!(message().await.contains("check that the cluster runs a load balancer controller"));

    for (name, kind, uid, day) in [
        ("older", "Warning", &*uid, 1),
        ("newer", "Warning", &uid, 2),
        ("fine", "Normal", &uid, 3),
        ("past", "Warning", "other", 4),
    ] {
        let about = json!({"kind": "Service", "namespace": w.ns, "name": "web", "uid": uid});
        let time = format!("2020-01-0{day}T00:00:00Z");
        let event = json!({"metadata": {"name": name}, "involvedObject": about, "type": kind, "reason": "Failed", "message": name, "lastTimestamp": time});
        w.plane().post(&w.path("events"), event).await;
    }
    assert_eq!(message().await, "the load balancer has no IP or hostname yet; Failed: newer; Failed: older");
}

async fn unsettled_at_the_timeout_is_a_failure(w: World) {
    w.pod("web-0", "app=web", true).await;
    let now = k8s_openapi::jiff::Timestamp::now().to_string();
    w.pod_status("web-0", json!({"conditions": [{"type": "Ready", "status": "True", "lastTransitionTime": now}]}))
        .await;
    w.ensure(web("ClusterIP")).await;
    w.blocked("web", ReadinessPolicy { settle: seconds(3600.0), ..Default::default() }, &["SETTLING"]).await;
}

#[tokio::test]
#[ignore = "needs a control plane: run scripts/test-real"]
async fn a_thousand_endpoints_in_two_families_are_counted_exactly() {
    let (_alone, w) = (MACHINE.write().await, World::real().await);
    stream::iter(0..1_000).for_each_concurrent(16, async |n| w.pod(&format!("web-{n}"), "app=web", n >= 7).await).await;
    w.ensure(web("ClusterIP").with(|s| s.ip_family_policy = "RequireDualStack".into())).await;
    let slices = format!("/apis/discovery.k8s.io/v1/namespaces/{}/endpointslices", w.ns);
    until("both families are listed in full", async || {
        let slices = w.plane().get(&slices).await.unwrap()["items"].as_array().unwrap().clone();
        slices.len() >= 20 && slices.iter().filter_map(|slice| slice["endpoints"].as_array()).flatten().count() == 2_000
    })
    .await;

    w.wait("web", 60.0, at_least(993)).await.unwrap();
    let blocked = w.blocked("web", at_least(994), &["PODS_NOT_READY"]).await;
    assert_eq!((blocked.ready_endpoints, blocked.total_endpoints), (993, 1_000));
}

#[tokio::test]
#[ignore = "needs a control plane: run scripts/test-real"]
async fn a_thousand_timeouts_among_thousands_of_pods_share_their_lists() {
    let (_alone, w) = (MACHINE.write().await, World::real().await);
    stream::iter(0..2_500)
        .for_each_concurrent(16, async |n| w.create_pod(&format!("pod-{n}"), "app=web", None).await)
        .await;
    let names: Vec<String> = (0..50).map(|n| format!("s{n}")).collect();
    w.batch(
        names.iter().map(|name| service(name, "ClusterIP").with(|s| s.selector = map("app=wbe"))).collect(),
        |_| (),
    )
    .await
    .unwrap();
    let explained = "app=wbe matches no Pods; 2500 Pods have app=web";
    until("the miss is found", async || {
        w.check("s49", Default::default()).await.unwrap().blockers[0].message == explained
    })
    .await;

    w.count().await;
    for result in join_all(names.iter().cycle().take(1_000).map(|name| w.wait(name, 5.0, Default::default()))).await {
        refused(result, Code::DeadlineExceeded, "NOT_READY", "not ready");
    }
    // One read for each wait. A census of three pages for each would be 3,000 more.
    let (requests, _) = w.count().await;
    assert!((1_001..1_200).contains(&requests), "{requests}");
}
