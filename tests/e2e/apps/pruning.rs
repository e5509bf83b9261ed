//! Pruning among cancelled and concurrent calls. `SVCOPS_TEST_SEED` picks other rounds.

use std::collections::BTreeSet;

use fastrand::Rng;
use futures::future::join_all;
use svcops::{
    internal::Verb,
    pb::{self, Outcome::*},
};
use tonic::{Code, Status};

use crate::support::*;

on_both!(
    a_cancelled_prune_deletes_nothing_that_a_later_call_was_told_it_has,
    a_surplus_service_that_changed_since_the_list_is_not_pruned,
    of_two_prunes_at_once_one_set_survives,
    after_each_round_of_concurrent_and_cancelled_prunes_a_whole_set_is_there,
);

async fn prune_to(w: &World, names: &[&str]) -> Result<Vec<pb::ServiceResult>, Status> {
    w.batch(names.iter().map(|name| service(name, "")).collect(), |r| r.prune = true).await
}

async fn a_cancelled_prune_deletes_nothing_that_a_later_call_was_told_it_has(w: World) {
    prune_to(&w, &["a", "b"]).await.unwrap();
    let slow = w.replica(&[]).await;
    let creation = w.hold_creation("c").await;
    slow.hang_up("EnsureAppServices", prune_to(&slow, &["a", "c"]), creation.reached()).await;
    assert_eq!(outcomes(&prune_to(&w, &["a", "b"]).await.unwrap()), [("a", Unchanged), ("b", Unchanged)]);

    creation.release();
    // A shutdown waits for the work that goes on without its caller.
    slow.server.shutdown().await.unwrap();
    assert_eq!(w.names().await, ["a", "b", "c"]);
}

async fn a_surplus_service_that_changed_since_the_list_is_not_pruned(w: World) {
    prune_to(&w, &["wanted", "held"]).await.unwrap();
    let creation = w.hold_creation("new").await;
    let meanwhile = async {
        creation.reached().await;
        w.ensure(service("wanted", "").annotated("a=1")).await;
        // What controllers do to a Service is no sign that anyone wants it.
        w.hold("held", true).await;
        creation.release();
    };
    let status = refused(tokio::join!(prune_to(&w, &["new"]), meanwhile).0, Code::Aborted, "CONTENDED", "wanted");
    let results = detail::<pb::PartialResults>(&status).results;
    assert_eq!(outcomes(&results), [("new", Created), ("held", Terminating), ("wanted", Failed)]);
    assert!(w.read("wanted").await.is_some());
}

async fn of_two_prunes_at_once_one_set_survives(w: World) {
    let other = w.replica(&[]).await;
    for _ in 0..20 {
        prune_to(&w, &["x", "y"]).await.unwrap();
        let (x, y) = tokio::join!(prune_to(&w, &["x"]), prune_to(&other, &["y"]));
        assert!(!w.names().await.is_empty(), "{x:?}\n{y:?}");
        for error in [x, y].into_iter().filter_map(Result::err) {
            assert_eq!(reason(&error), "CONTENDED", "{error:?}");
        }
    }
}

async fn after_each_round_of_concurrent_and_cancelled_prunes_a_whole_set_is_there(w: World) {
    const NAMES: [&str; 6] = ["a", "b", "c", "d", "e", "f"];
    let mut rng = Rng::with_seed(seed());
    let (mut cancelled, mut pruned) = (0, 0);
    for round in 0..15 {
        prune_to(&w, &NAMES[rng.usize(..3)..]).await.unwrap();
        let replicas = [w.replica(&[]).await, w.replica(&[]).await];
        let sets: Vec<Vec<&str>> = (0..rng.usize(2..=4))
            .map(|_| {
                let size = rng.usize(1..=3);
                rng.choose_multiple(NAMES, size)
            })
            .collect();
        // The first call is never cancelled. Others leave once the test has made so many reads of its own.
        let patience: Vec<_> = (0..sets.len()).map(|i| (i > 0 && rng.bool()).then(|| rng.usize(..12))).collect();
        let call = async |i: usize| {
            let leave = async {
                let Some(reads) = patience[i] else { return std::future::pending().await };
                for _ in 0..reads {
                    w.read("a").await;
                    tokio::task::yield_now().await;
                }
            };
            tokio::select! {
                result = prune_to(&replicas[i % 2], &sets[i]) => Some(result),
                () = leave => None,
            }
        };
        for result in join_all((0..sets.len()).map(call)).await {
            match result {
                None => cancelled += 1,
                Some(Ok(results)) => pruned += results.iter().filter(|result| result.outcome() == Deleted).count(),
                Some(Err(status)) => assert_eq!(reason(&status), "CONTENDED", "{status:?}"),
            }
        }
        join_all(replicas.map(|replica| replica.server.shutdown())).await;

        let left: BTreeSet<String> = w.names().await.into_iter().collect();
        let is_whole = |set: &Vec<&str>| set.iter().all(|name| left.contains(*name));
        assert!(sets.iter().any(is_whole), "seed {}, round {round}: {sets:?} left {left:?}", seed());
    }
    assert!(cancelled > 2 && pruned > 5, "{cancelled} cancelled, {pruned} pruned");
}

#[tokio::test]
async fn at_whichever_request_a_call_is_cancelled_it_starts_no_deletion_afterwards() {
    // More than are deleted at a time, so that some deletions have yet to start when the first have.
    let surplus: Vec<String> = (0..40).map(|n| format!("old-{n}")).collect();
    let all: Vec<&str> = surplus.iter().map(String::as_str).chain(["kept"]).collect();
    let mut rng = Rng::with_seed(seed());
    // The call lists, reads, rehearses 41 writes, creates, marks, and makes 40 deletions.
    for nth in [1, 2, 44, 45, 46, 47].into_iter().chain((0..10).map(|_| rng.usize(3..=85))) {
        let w = World::memory().await;
        prune_to(&w, &all).await.unwrap();
        let caller = w.replica(&[]).await;
        let request = w.memory_cluster().intercept_any().dry_runs_too().nth(nth).hold();
        caller.hang_up("EnsureAppServices", prune_to(&caller, &["kept", "new"]), request.reached()).await;

        let later_deletions = w.memory_cluster().intercept(Verb::Delete).every(1).fail();
        let before = w.names().await;
        request.release();
        caller.server.shutdown().await.unwrap();
        assert_eq!(later_deletions.count(), 0, "request {nth}");
        let after = w.names().await;
        assert!(before.iter().all(|name| after.contains(name)), "request {nth}");
    }
}

#[tokio::test]
async fn a_prune_stops_if_another_has_taken_what_it_keeps() {
    let w = World::memory().await;
    prune_to(&w, &["x", "y"]).await.unwrap();
    let mark = w.memory_cluster().intercept(Verb::Patch).named("x").hold();
    let other = async {
        mark.reached().await;
        prune_to(&w, &["y"]).await.unwrap();
        mark.release();
    };
    refused(tokio::join!(prune_to(&w, &["x"]), other).0, Code::Aborted, "CONTENDED", "nothing was pruned");
    assert_eq!(w.names().await, ["y"]);
    assert_eq!(outcomes(&prune_to(&w, &["y"]).await.unwrap()), [("y", Unchanged)]);
}
