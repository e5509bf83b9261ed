//! Changes to immutable fields, and Services that are on their way out.

use std::{
    sync::{Arc, OnceLock},
    time::{Duration, Instant},
};

use serde_json::json;
use svcops::{internal::Verb, pb::Outcome::*};
use tonic::Code;

use crate::support::{
    front::{Front, PASS, Treatment},
    *,
};

on_both!(
    headless_to_an_ip_and_back_needs_recreate,
    a_recreated_service_keeps_node_ports_and_others_metadata,
    a_recreated_service_keeps_its_ip_families,
    a_taken_ip_does_not_cost_the_live_service,
    a_replacement_that_cannot_be_made_deletes_nothing,
    a_service_with_finalizers_is_not_recreated,
    a_terminating_service_is_waited_for_briefly,
);
on_real!(a_recreated_service_is_exported_again);

async fn headless_to_an_ip_and_back_needs_recreate(w: World) {
    let mut uid = w.ensure(web("headless")).await.live().uid.clone();
    for kind in ["ClusterIP", "headless"] {
        refused(w.try_ensure(web(kind), |_| ()).await, Code::FailedPrecondition, "IMMUTABLE_FIELD", "spec.clusterIP");
        let dry = w.try_ensure(web(kind), |r| (r.recreate, r.dry_run) = (true, true)).await.unwrap();
        assert_eq!((dry.outcome(), &w.read("web").await.unwrap()["metadata"]["uid"]), (Recreated, &json!(uid)));

        let result = w.try_ensure(web(kind), |r| r.recreate = true).await.unwrap();
        assert_eq!((result.outcome(), result.spec().cluster_ip == "None"), (Recreated, kind == "headless"));
        assert_ne!(std::mem::replace(&mut uid, result.live().uid.clone()), uid);
        assert_eq!(w.ensure(web(kind)).await.outcome(), Unchanged);
    }
}

async fn a_recreated_service_keeps_node_ports_and_others_metadata(w: World) {
    let (first, ip) = (w.ensure(web("NodePort")).await, free_ip());
    w.edit("web", json!({"metadata": {"annotations": {"theirs": "1"}}})).await;
    let result =
        w.try_ensure(web("NodePort").with(|s| s.cluster_ip = ip.clone()), |r| r.recreate = true).await.unwrap();
    assert_eq!(
        (result.outcome(), &result.spec().cluster_ip, &result.spec().ports),
        (Recreated, &ip, &first.spec().ports)
    );
    assert_eq!(result.live().annotations["theirs"], "1");
}

async fn a_recreated_service_keeps_its_ip_families(w: World) {
    w.ensure(
        web("ClusterIP")
            .with(|s| (s.ip_families, s.ip_family_policy) = (vec!["IPv6".into()], "PreferDualStack".into())),
    )
    .await;
    for kind in ["headless", "ClusterIP"] {
        assert_eq!(w.try_ensure(web(kind), |r| r.recreate = true).await.unwrap().spec().ip_families, ["IPv6", "IPv4"]);
    }
}

async fn a_taken_ip_does_not_cost_the_live_service(w: World) {
    let taken = w.ensure(service("other", "ClusterIP")).await.spec().cluster_ip.clone();
    let before = w.ensure(web("headless").annotated("a=1")).await;
    let result = w.try_ensure(web("ClusterIP").with(|s| s.cluster_ip = taken), |r| r.recreate = true).await;
    refused(result, Code::FailedPrecondition, "ALREADY_ALLOCATED", "already allocated");

    let after = w.ensure(web("headless").annotated("a=1")).await;
    assert_eq!((after.outcome(), after.spec()), (Unchanged, before.spec()));
}

async fn a_replacement_that_cannot_be_made_deletes_nothing(w: World) {
    let uid = w.ensure(web("headless")).await.live().uid.clone();
    let only_the_cluster_refuses = web("ClusterIP").with(|s| s.traffic_distribution = "Sideways".into());
    bad_field(w.try_ensure(only_the_cluster_refuses, |r| r.recreate = true).await, "service.spec.trafficDistribution");
    assert_eq!(w.read("web").await.unwrap()["metadata"]["uid"], uid);
}

async fn a_service_with_finalizers_is_not_recreated(w: World) {
    w.ensure(web("headless")).await;
    w.hold("web", true).await;
    let result = w.try_ensure(web("ClusterIP"), |r| r.recreate = true).await;
    refused(result, Code::FailedPrecondition, "IMMUTABLE_FIELD", "delete it, wait until it has gone");
    assert!(w.read("web").await.unwrap()["metadata"]["deletionTimestamp"].is_null());
}

async fn a_terminating_service_is_waited_for_briefly(w: World) {
    w.ensure(web("ClusterIP")).await;
    w.hold("web", true).await;
    w.remove("web").await;
    refused(
        w.try_ensure(web("NodePort"), |_| ()).await,
        Code::FailedPrecondition,
        "SERVICE_TERMINATING",
        "example.com/hold",
    );

    w.count().await;
    let release = async {
        until("the ensure has seen it", async || w.count().await.0 > 0).await;
        w.hold("web", false).await;
    };
    assert_eq!(tokio::join!(w.ensure(web("NodePort")), release).0.outcome(), Created);
}

async fn a_recreated_service_is_exported_again(w: World) {
    w.install_exports().await;
    w.ensure(web("headless")).await;
    w.just_export().await;
    w.plane().patch(&w.export_path(), json!({"spec": {"exportedLabels": {"a": "1"}}})).await;

    let result = w.try_ensure(web("ClusterIP"), |r| r.recreate = true).await.unwrap();
    let export = w.plane().get(&w.export_path()).await.unwrap();
    assert_eq!(
        export["metadata"]["ownerReferences"],
        json!([{"apiVersion": "v1", "kind": "Service", "name": "web", "uid": result.live().uid}])
    );
    assert_eq!(export["spec"]["exportedLabels"]["a"], "1");

    // Also if the old Service has to be put back.
    w.ensure(service("other", "ClusterIP")).await;
    let taken = w.read("other").await.unwrap()["spec"]["clusterIP"].as_str().unwrap().to_owned();
    w.try_ensure(web("ClusterIP").with(|s| s.cluster_ip = taken), |r| r.recreate = true).await.unwrap_err();
    let export = w.plane().get(&w.export_path()).await.unwrap();
    assert_eq!(export["metadata"]["ownerReferences"][0]["uid"], w.read("web").await.unwrap()["metadata"]["uid"]);

    // But not if the export was on its way out.
    w.plane().patch(&w.export_path(), json!({"metadata": {"finalizers": ["example.com/hold"]}})).await;
    w.unexport().await;
    assert_eq!(w.try_ensure(web("headless"), |r| r.recreate = true).await.unwrap().warnings, [""; 0]);
}

#[tokio::test]
async fn the_old_service_is_put_back_if_its_replacement_is_refused() {
    let w = World::memory().await;
    let before = w.ensure(web("ClusterIP")).await;
    w.memory_cluster().intercept(Verb::Create).refuse();
    let result = w.try_ensure(web("headless"), |r| r.recreate = true).await;
    refused(result, Code::FailedPrecondition, "ADMISSION_DENIED", "the old Service was put back");
    assert_eq!(w.ensure(web("ClusterIP")).await.spec(), before.spec());
}

#[tokio::test]
async fn a_lost_reply_to_putting_it_back_does_not_cost_the_service_again() {
    let w = World::memory().await;
    w.ensure(web("ClusterIP")).await;
    let lost = w.memory_cluster().intercept(Verb::Create).nth(2).lose_reply();
    w.memory_cluster().intercept(Verb::Create).refuse();
    let result = w.try_ensure(web("headless"), |r| r.recreate = true).await;
    assert_eq!(lost.count(), 1);
    refused(result, Code::FailedPrecondition, "ADMISSION_DENIED", "the old Service was put back");
}

#[tokio::test]
async fn a_refusal_after_an_unanswered_deletion_says_that_the_service_may_be_gone() {
    let w = World::memory().await;
    w.ensure(web("ClusterIP")).await;
    w.memory_cluster().intercept(Verb::Delete).nth(2).refuse();
    w.memory_cluster().intercept(Verb::Delete).lose_reply();
    let result = w.try_ensure(web("headless"), |r| r.recreate = true).await;
    refused(result, Code::FailedPrecondition, "ADMISSION_DENIED", "may or may not have been deleted");
}

#[tokio::test]
async fn a_recreation_is_finished_even_if_the_caller_hangs_up() {
    let w = World::memory().await;
    w.ensure(web("ClusterIP")).await;
    hang_up_after_the_deletion(&w).await;
    assert_eq!(eventually("it is back", async || w.read("web").await).await["spec"]["clusterIP"], "None");
}

#[tokio::test]
async fn the_old_service_is_put_back_even_if_the_caller_hangs_up() {
    let w = World::memory().await;
    let before = w.ensure(web("ClusterIP")).await;
    w.memory_cluster().intercept(Verb::Create).refuse();
    hang_up_after_the_deletion(&w).await;
    let after = eventually("it is back", async || w.read("web").await).await;
    assert_eq!(after["spec"]["clusterIP"], before.spec().cluster_ip);
}

/// Asks for web to be re-created as a headless Service, and hangs up while there is no Service of that name.
async fn hang_up_after_the_deletion(w: &World) {
    let deletion = w.memory_cluster().intercept(Verb::Delete).hold_reply();
    let call = w.try_ensure(web("headless"), |r| r.recreate = true);
    w.hang_up("EnsureService", call, deletion.reached()).await;
    assert_eq!(w.read("web").await, None);
    deletion.release();
}

#[tokio::test]
async fn a_recreation_whose_reply_is_lost_is_still_reported_as_one() {
    let w = World::memory().await;
    w.ensure(web("headless")).await;
    for (verb, kind) in [(Verb::Delete, "ClusterIP"), (Verb::Create, "headless"), (Verb::Create, "ClusterIP")] {
        let lost = w.memory_cluster().intercept(verb).lose_reply();
        let result = w.try_ensure(web(kind), |r| r.recreate = true).await.unwrap();
        assert_eq!((result.outcome(), result.spec().cluster_ip == "None"), (Recreated, kind == "headless"));
        assert_eq!(lost.count(), 1);
    }
}

#[tokio::test]
async fn hand_made_endpoints_are_said_to_be_lost_whether_or_not_the_recreation_works() {
    let (w, bare) = (World::memory().await, |kind| web(kind).with(|s| s.selector.clear()));
    w.ensure(bare("ClusterIP")).await;
    w.memory_cluster().intercept(Verb::Create).refuse();
    let result = w.try_ensure(bare("headless"), |r| r.recreate = true).await;
    refused(result, Code::FailedPrecondition, "ADMISSION_DENIED", "write them again");
    let result = w.try_ensure(bare("headless"), |r| r.recreate = true).await.unwrap();
    assert!(result.warnings[0].contains("write them again"), "{result:?}");
}

#[tokio::test]
#[ignore = "needs a control plane: run scripts/test-real"]
async fn a_recreation_outlasts_140_seconds_of_503_after_its_deletion() {
    const OUTAGE: Duration = Duration::from_secs(140);
    let w = World::real().await;
    w.install_exports().await;
    w.ensure(web("ClusterIP")).await;
    w.just_export().await;
    let deleted_at = Arc::new(OnceLock::<Instant>::new());
    let front = Front::start(&w.plane().dir, move |request| {
        if deleted_at.get().is_some_and(|moment| moment.elapsed() < OUTAGE) {
            return Treatment::Refuse(503);
        }
        if request.method == "DELETE" {
            deleted_at.get_or_init(Instant::now);
        }
        PASS
    })
    .await;
    let replica = w.replica(&front.flags()).await;
    let result = replica.try_ensure(web("headless"), |r| r.recreate = true).await;
    refused(result, Code::DeadlineExceeded, "CLUSTER_SLOW", "will still be finished");
    assert_eq!(w.read("web").await, None);

    let back = within(OUTAGE + PATIENCE, "it is back", async || {
        tokio::time::sleep(Duration::from_secs(1)).await;
        w.read("web").await
    })
    .await;
    assert_eq!(back["spec"]["clusterIP"], "None");
    let owner = async || Some(w.plane().get(&w.export_path()).await?["metadata"]["ownerReferences"][0]["uid"].clone());
    until("it is exported again", async || owner().await.as_ref() == Some(&back["metadata"]["uid"])).await;
}
