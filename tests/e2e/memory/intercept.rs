//! The memory backend's interceptions, on which the tests of races rely.

use futures::future::join_all;
use svcops::{
    internal::{Choice, Interception, Verb},
    pb::{self, Outcome::*},
};
use tonic::{Code, Status};

use crate::support::*;

async fn get(w: &World, name: &str) -> Result<pb::Service, Status> {
    let request = pb::GetServiceRequest { namespace: w.ns.clone(), name: name.into() };
    Ok(w.client().get_service(request).await?.into_inner().service.unwrap())
}

/// Whether each of six reads of web succeeds.
async fn six_reads(w: &World) -> Vec<bool> {
    let mut successes = Vec::new();
    for _ in 0..6 {
        successes.push(get(w, "web").await.is_ok());
    }
    successes
}

#[tokio::test]
async fn a_held_request_takes_effect_after_what_happens_meanwhile() {
    let w = World::memory().await;
    let creation = w.memory_cluster().intercept(Verb::Create).hold();
    let rival = async {
        creation.reached().await;
        w.insert("web", "svcops/app=db").await;
        creation.release();
    };
    let (result, ()) = tokio::join!(w.try_ensure(web("ClusterIP"), |_| ()), rival);
    refused(result, Code::FailedPrecondition, "NOT_OWNED", "app \"db\"");
}

#[tokio::test]
async fn a_held_reply_tells_of_the_time_before_it_was_held() {
    let w = World::memory().await;
    w.insert("web", "").await;
    let read = w.memory_cluster().intercept(Verb::Get).hold_reply();
    let rival = async {
        read.reached().await;
        w.remove("web").await;
        read.release();
    };
    assert_eq!(tokio::join!(get(&w, "web"), rival).0.unwrap().name, "web");
}

#[tokio::test]
async fn a_hold_can_gather_requests_and_lets_them_go_when_it_is_dropped() {
    let w = World::memory().await;
    let creations = w.memory_cluster().intercept(Verb::Create).every(1).hold();
    let calls = join_all(["a", "b", "c"].map(|name| w.ensure(service(name, "ClusterIP"))));
    let observer = async {
        creations.reached_by(3).await;
        assert_eq!(w.names().await, [""; 0]);
        drop(creations);
    };
    tokio::join!(calls, observer);
    assert_eq!(w.names().await, ["a", "b", "c"]);
}

#[tokio::test]
async fn of_the_three_faults_only_a_lost_reply_takes_effect() {
    let w = World::memory().await;
    type Inject = fn(Choice) -> Interception;
    let faults: [(Inject, _, _); 3] = [
        (Choice::refuse, "ADMISSION_DENIED", false),
        (Choice::fail, "CLUSTER_UNREACHABLE", false),
        (Choice::lose_reply, "CLUSTER_UNREACHABLE", true),
    ];
    for (fault, expected, takes_effect) in faults {
        // The first request creates. Should svcops then look or try again, it is refused.
        let retry = w.memory_cluster().intercept_any().nth(2).refuse();
        let creation = fault(w.memory_cluster().intercept(Verb::Create));
        w.try_ensure(web("ClusterIP"), |_| ()).await.unwrap_err();
        retry.stop();
        assert_eq!((creation.count(), w.read("web").await.is_some()), (1, takes_effect));

        let reads = fault(w.memory_cluster().intercept(Verb::Get).every(1));
        assert_eq!(reason(&get(&w, "web").await.unwrap_err()), expected);
        reads.stop();
    }
}

#[tokio::test]
async fn a_request_can_be_held_and_then_refused() {
    let w = World::memory().await;
    let refusal = w.memory_cluster().intercept(Verb::Create).refuse();
    let creation = w.memory_cluster().intercept(Verb::Create).hold();
    let observer = async {
        creation.reached().await;
        assert_eq!(refusal.count(), 0);
        creation.release();
    };
    let (result, ()) = tokio::join!(w.try_ensure(web("ClusterIP"), |_| ()), observer);
    refused(result, Code::FailedPrecondition, "ADMISSION_DENIED", "injected");
}

#[tokio::test]
async fn requests_are_chosen_by_their_turn_until_the_interception_is_stopped() {
    let w = World::memory().await;
    w.insert("web", "").await;
    w.memory_cluster().intercept(Verb::Get).nth(2).refuse();
    assert_eq!(six_reads(&w).await, [true, false, true, true, true, true]);

    let every_third = w.memory_cluster().intercept_any().every(3).refuse();
    assert_eq!(six_reads(&w).await, [true, true, false, true, true, false]);
    every_third.stop();
    assert_eq!(six_reads(&w).await, [true; 6]);
    assert_eq!(every_third.count(), 2);
}

#[tokio::test]
async fn requests_are_chosen_by_verb_and_name() {
    let w = World::memory().await;
    w.memory_cluster().intercept(Verb::Patch).named("b").refuse();
    w.memory_cluster().intercept(Verb::List).refuse();
    for name in ["a", "b"] {
        assert_eq!(w.ensure(service(name, "ClusterIP")).await.outcome(), Created);
    }
    assert_eq!(w.ensure(service("a", "NodePort")).await.outcome(), Updated);
    let update = w.try_ensure(service("b", "NodePort"), |_| ()).await;
    refused(update, Code::FailedPrecondition, "ADMISSION_DENIED", "injected");
    let batch = w.batch(vec![service("a", "NodePort")], |_| ()).await;
    refused(batch, Code::FailedPrecondition, "ADMISSION_DENIED", "injected");
}

#[tokio::test]
async fn dry_runs_are_intercepted_only_on_request() {
    let w = World::memory().await;
    let writes = || w.memory_cluster().intercept_writes().every(1);
    let cases = [
        ("a", writes(), [true, false]),
        ("b", writes().dry_runs(), [false, true]),
        ("c", writes().dry_runs_too(), [false, false]),
    ];
    for (name, choice, expected) in cases {
        let refusal = choice.refuse();
        let dry = w.try_ensure(service(name, "ClusterIP"), |r| r.dry_run = true).await;
        let real = w.try_ensure(service(name, "ClusterIP"), |_| ()).await;
        assert_eq!([dry.is_ok(), real.is_ok()], expected, "{name}");
        refusal.stop();
    }
}
