//! A cutover beside other writers, and one that is cut off.

use serde_json::json;
use svcops::{
    internal::Verb,
    pb::{self, Outcome::*},
};
use tonic::Code;

use crate::{
    changes::cutover::{on_track, reverting, within},
    support::{binary::Process, *},
};

on_real!(
    wherever_it_is_cut_off_the_service_is_whole_and_a_repeat_finishes,
    of_two_cutovers_at_once_one_is_told_that_it_lost,
    an_edit_during_the_wait_is_not_overwritten,
    a_revert_is_logged_and_needs_old_pods_that_serve,
    a_shutdown_ends_a_cutover_as_it_does_a_wait,
);

/// Blue serves, and green has a Pod that is not ready yet.
async fn blue_and_green(w: &World) {
    w.pod("blue", "app=web,track=blue", true).await;
    w.pod("green", "app=web,track=green", false).await;
    w.cut_over(on_track("blue"), brisk(within(60.0))).await.unwrap();
}

fn brisk(how: pb::Cutover) -> pb::Cutover {
    pb::Cutover { policy: Some(pb::ReadinessPolicy { settle: seconds(0.1), ..Default::default() }), ..how }
}

async fn until_on(w: &World, track: &str) {
    until(track, async || w.track().await == track).await;
}

async fn until_it_watches_pods(svcops: &Process) {
    until("it waits", async || svcops.metrics().await.contains(r#"verb="watch",resource="pods""#)).await;
}

async fn wherever_it_is_cut_off_the_service_is_whole_and_a_repeat_finishes(w: World) {
    blue_and_green(&w).await;
    let others = async || {
        let listed = w.kubectl().args(["get", "services,endpoints,configmaps,pods", "-o", "name"]).output().await;
        listed.unwrap().stdout
    };
    let before = others().await;
    for (step, is_killed) in [1, 3, 4].into_iter().flat_map(|step| [(step, true), (step, false)]) {
        w.set_ready("green", step > 1).await;
        let mut svcops = w.process("svcops", &[]).await;
        let request =
            pb::EnsureServiceRequest { cutover: Some(brisk(reverting(600.0))), ..w.request(on_track("green")) };
        let mut client = connect(svcops.address).await;
        let is_in_the_step = async {
            if step == 1 {
                until_it_watches_pods(&svcops).await
            } else {
                until_on(&w, "green").await
            }
            if step == 4 {
                let long_enough =
                    pb::ReadinessPolicy { settle: seconds(4.0), inspect: Some(false), ..Default::default() };
                w.wait("web", 60.0, long_enough).await.unwrap();
            }
        };
        let mut call = Box::pin(client.ensure_service(request));
        tokio::select! {
            answer = &mut call => panic!("it ended in step {step}: {answer:?}"),
            () = is_in_the_step => {}
        }
        if is_killed {
            svcops.signal("KILL").await;
            svcops.exit().await;
        } else {
            drop(call);
            until("it has stopped", async || svcops.metrics().await.contains("svcops_open_waits 0\n")).await;
        }
        w.set_ready("green", true).await;
        assert_eq!((&*w.track().await, &others().await), (if step == 1 { "blue" } else { "green" }, &before));

        let repeated = w.cut_over(on_track("green"), brisk(within(60.0))).await.unwrap();
        assert_eq!(repeated.outcome(), if step == 1 { Updated } else { Unchanged });
        assert_eq!(repeated.readiness.unwrap().endpoints[0].pod, "green");
        w.cut_over(on_track("blue"), brisk(within(60.0))).await.unwrap();
    }
}

async fn of_two_cutovers_at_once_one_is_told_that_it_lost(w: World) {
    blue_and_green(&w).await;
    w.pod("red", "app=web,track=red", false).await;
    let other = w.replica(&[]).await;
    let red = on_track("red").with(|s| s.ports = vec![named_target("http", 80, "web")]);
    let release = async {
        tokio::join!(w.until_waiting(1), other.until_waiting(1));
        tokio::join!(w.set_ready("green", true), w.set_ready("red", true));
    };
    let (green, red, ()) = tokio::join!(
        w.cut_over(on_track("green"), brisk(within(60.0))),
        other.cut_over(red, brisk(within(60.0))),
        release
    );
    let (winner, loser) = if green.is_ok() { (green, red) } else { (red, green) };
    refused(loser, Code::FailedPrecondition, "VERSION_MISMATCH", "someone else");
    assert_eq!(w.ready("web").await.spec(), winner.unwrap().spec());
}

async fn an_edit_during_the_wait_is_not_overwritten(w: World) {
    blue_and_green(&w).await;
    let meanwhile = async |edit| {
        let mut offset = w.plane().audit_length();
        let is_judging = |event: &serde_json::Value| event["requestURI"].as_str().unwrap().contains("track%3Dgreen");
        until("it waits", async || w.plane().audit(&mut offset, &w.ns).await.iter().any(is_judging)).await;
        w.edit("web", edit).await;
        w.set_ready("green", true).await;
    };
    // A replica that is already watching those Pods would not ask for them again.
    let cutover = async || w.replica(&[]).await.cut_over(on_track("green"), brisk(within(60.0))).await;
    let ((), failed) = tokio::join!(meanwhile(json!({"spec": {"sessionAffinity": "ClientIP"}})), cutover());
    refused(failed, Code::FailedPrecondition, "VERSION_MISMATCH", "while this call waited");
    assert_eq!(w.track().await, "blue");

    // What controllers write all the time is no reason to fail.
    w.set_ready("green", false).await;
    let ((), result) = tokio::join!(meanwhile(json!({"metadata": {"annotations": {"theirs": "1"}}})), cutover());
    assert_eq!((&*result.unwrap().live().annotations["theirs"], &*w.track().await), ("1", "green"));
}

async fn a_revert_is_logged_and_needs_old_pods_that_serve(w: World) {
    blue_and_green(&w).await;
    let svcops = w.process("svcops", &[]).await;
    for (is_blue_ready, reason, words, track) in
        [(true, "REVERTED", "back", "blue"), (false, "STUCK", "its old Pods are not ready any more", "green")]
    {
        w.set_ready("green", true).await;
        let request =
            pb::EnsureServiceRequest { cutover: Some(brisk(reverting(60.0))), ..w.request(on_track("green")) };
        let mut client = connect(svcops.address).await;
        let fail = async {
            until_on(&w, "green").await;
            w.set_ready("blue", is_blue_ready).await;
            w.set_ready("green", false).await;
        };
        refused(tokio::join!(client.ensure_service(request), fail).0, Code::FailedPrecondition, reason, words);
        assert_eq!(w.track().await, track);
        if is_blue_ready {
            w.ready("web").await;
        }
    }
    let reasons = Vec::from_iter(svcops.lines("write").into_iter().map(|line| line["reason"].clone()));
    assert_eq!(json!(reasons), json!([null, "REVERTED", null]));
}

async fn a_shutdown_ends_a_cutover_as_it_does_a_wait(w: World) {
    blue_and_green(&w).await;
    let mut svcops = w.process("svcops", &["--max-waits", "8"]).await;
    let request = pb::EnsureServiceRequest { cutover: Some(within(600.0)), ..w.request(on_track("green")) };
    let mut client = connect(svcops.address).await;
    let stop = async {
        until_it_watches_pods(&svcops).await;
        assert!(svcops.metrics().await.contains("svcops_open_waits 1\n"));
        svcops.signal("TERM").await;
    };
    refused(
        tokio::join!(client.ensure_service(request), stop).0,
        Code::Unavailable,
        "SHUTTING_DOWN",
        "nothing was written",
    );
    assert!(svcops.exit().await.success() && w.track().await == "blue");
}

#[tokio::test]
async fn a_revert_never_overwrites_someone_elses_write() {
    let w = World::serving_blue().await;
    let revert = w.memory_cluster().intercept(Verb::Patch).nth(2).hold();
    let edit = async {
        revert.reached().await;
        w.edit("web", json!({"spec": {"selector": {"track": "red"}}})).await;
        revert.release();
    };
    let crashing = on_track("green").annotated("simulator.svcops/state=crashes-after-switch");
    let (failed, ()) = tokio::join!(w.cut_over(crashing, reverting(60.0)), edit);
    refused(failed, Code::FailedPrecondition, "STUCK", "was not reverted, as someone else has changed it");
    assert_eq!(w.track().await, "red");
}

#[tokio::test]
async fn a_verdict_on_someone_elses_targets_is_no_success() {
    let w = World::serving_blue().await;
    let write = w.memory_cluster().intercept(Verb::Patch).hold_reply();
    let edit = async {
        write.reached().await;
        w.edit("web", json!({"spec": {"selector": {"track": "red"}}})).await;
        write.release();
    };
    let (failed, ()) = tokio::join!(w.cut_over(on_track("green"), within(60.0)), edit);
    refused(failed, Code::FailedPrecondition, "VERSION_MISMATCH", "other targets");
}
