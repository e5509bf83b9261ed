//! A lost reply is not a failure.

use svcops::{
    internal::Verb,
    pb::{self, Outcome::*},
};
use tonic::Code;

use crate::support::{proxy::Proxy, *};

fn many(services: usize) -> Vec<pb::ServiceDefinition> {
    (0..services).map(|n| service(&format!("s{n}"), "headless")).collect()
}

/// `w` loses replies, and `observer` does not.
async fn batches_succeed_at_the_first_try(w: &World, observer: &World) {
    let batch = async |services, prune| {
        let request = pb::EnsureAppServicesRequest {
            namespace: w.ns.clone(),
            app: "web".into(),
            services,
            prune,
            ..Default::default()
        };
        let mut request = tonic::Request::new(request);
        request.set_timeout(PATIENCE * 3);
        w.client().ensure_app_services(request).await.unwrap().into_inner().results
    };
    let count = |results: &[pb::ServiceResult], outcome| results.iter().filter(|r| r.outcome() == outcome).count();
    assert_eq!(count(&batch(many(300), false).await, Created), 300);
    let results = batch(many(90), true).await;
    assert_eq!((count(&results, Unchanged), count(&results, Deleted), observer.names().await.len()), (90, 210, 90));
}

#[tokio::test]
async fn a_batch_of_300_gets_through_when_one_reply_in_100_is_lost_in_memory() {
    let w = World::memory().await;
    let lost = w.memory_cluster().intercept_any().dry_runs_too().every(100).lose_reply();
    batches_succeed_at_the_first_try(&w, &w).await;
    assert!(lost.count() > 10);
}

#[tokio::test]
#[ignore = "needs a control plane: run scripts/test-real"]
async fn a_batch_of_300_gets_through_when_one_reply_in_100_is_lost() {
    let (_alone, w) = (MACHINE.write().await, World::real().await);
    let proxy = Proxy::start(w.plane()).await;
    let behind = w.replica(&proxy.flags()).await;
    proxy.lose_one_reply_in(100);
    batches_succeed_at_the_first_try(&behind, &w).await;
    assert!(proxy.replies() > 1_000, "{}", proxy.replies());
}

#[tokio::test]
async fn a_write_whose_request_or_reply_is_lost_is_reported_as_what_it_was() {
    let w = World::memory().await;
    for took_effect in [true, false] {
        let lose = |verb| {
            let choice = w.memory_cluster().intercept(verb);
            if took_effect { choice.lose_reply() } else { choice.fail() }
        };
        let lost = [Verb::Create, Verb::Patch, Verb::Delete].map(lose);
        let created = w.ensure(web("")).await;
        let version = created.live().resource_version.clone();
        let updated = w
            .try_ensure(web("").with(|s| s.ports[0].port = 81), |r| {
                (r.expected_version, r.protect) = (version, Some(false))
            })
            .await
            .unwrap();
        assert_eq!((created.outcome(), updated.outcome(), &*updated.changes[0].path), (Created, Updated, "spec.ports"));
        assert_eq!(found(&updated.risks), ["PORT_REMOVED"]);
        assert_eq!(outcomes(&w.delete_app("web", |_| ()).await.unwrap()), [("web", Deleted)]);
        assert_eq!(lost.map(|lost| lost.count()), [1; 3]);
    }
}

#[tokio::test]
async fn a_creation_whose_reply_was_lost_is_among_a_failed_batchs_results() {
    let w = World::memory().await;
    let outage = w.memory_cluster().intercept(Verb::Create).named("s2").every(1).fail();
    refused(w.batch(many(3), |_| ()).await, Code::Unavailable, "CLUSTER_UNREACHABLE", "what was written stays");
    assert_eq!(w.names().await, ["s0", "s1"]);

    outage.stop();
    w.memory_cluster().intercept(Verb::Create).named("s2").lose_reply();
    w.memory_cluster().intercept(Verb::Create).named("s3").refuse();
    let status = refused(w.batch(many(4), |_| ()).await, Code::FailedPrecondition, "ADMISSION_DENIED", "stays");
    let created = &detail::<svcops::pb::PartialResults>(&status).results[2];
    assert_eq!((created.outcome(), w.names().await.len()), (Created, 3));
    assert_eq!(w.read("s2").await.unwrap()["metadata"]["uid"], created.live().uid);
}
