//! Exports under the controllers that people run, each played by API writes: GKE's, AWS Cloud Map, and one that is dead.

use std::time::Duration;

use futures::future::join_all;
use serde_json::{Value, json};
use svcops::pb::{self, ExportState, Outcome};
use tonic::{Code, Status};

use crate::support::*;

on_both!(another_clusters_dns_record_is_not_enough, require_confirmed_waits_for_the_controller_even_without_dns,);
on_real!(
    gkes_conditions_confirm_an_export,
    gkes_conflict_is_reported_as_one,
    a_controller_that_writes_no_conditions_is_told_from_none,
    a_recreated_service_is_exported_again_after_a_finalizer_of_ten_seconds,
    an_export_is_made_again_after_the_call_if_the_finalizer_outlasts_it,
    waits_for_one_export_share_their_reads,
);

/// Exports "web", whose name already resolves. `state` is for the simulator; on a real cluster the test answers.
async fn prepare(w: &World, state: &str) {
    w.install_exports().await;
    if w.try_plane().is_some() {
        w.pod("web-0", "app=web", true).await;
    }
    w.ensure(web("ClusterIP").annotated(&format!("simulator.svcops/state={state}"))).await;
    w.wait("web", 60.0, by_endpoints()).await.unwrap();
    w.just_export().await;
    w.dns.publish(&w.export_name(), &["198.51.100.1"]).await;
}

async fn export_confirmed(w: &World, timeout: f64, skip_dns: bool) -> Result<pb::ExportServiceResponse, Status> {
    w.export(timeout, |r| (r.require_confirmed, r.skip_dns) = (Some(true), skip_dns)).await
}

async fn hold_export(w: &World, held: bool) {
    w.plane().patch(&w.export_path(), json!({"metadata": {"finalizers": held.then_some(["example.com/mcs"])}})).await;
}

async fn another_clusters_dns_record_is_not_enough(w: World) {
    prepare(&w, "export-unconfirmed").await;
    refused(w.export(1.0, |_| ()).await, Code::DeadlineExceeded, "EXPORT_PENDING", "no controller has answered");
    let warnings = w.export(60.0, |r| r.require_confirmed = Some(false)).await.unwrap().warnings;
    assert!(warnings[0].contains("another cluster may be the one answering"), "{warnings:?}");
    for skip_dns in [false, true] {
        let result = export_confirmed(&w, 1.0, skip_dns).await;
        let status = refused(result, Code::DeadlineExceeded, "EXPORT_PENDING", "is not confirmed");
        assert!(status.message().contains("no controller has answered"), "{}", status.message());
    }
}

async fn require_confirmed_waits_for_the_controller_even_without_dns(w: World) {
    prepare(&w, "export-pending").await;
    let answer = async |state: &str, condition: &str| match w.try_plane() {
        Some(_) => w.answer_export(&[condition]).await,
        None => w.edit("web", json!({"metadata": {"annotations": {"simulator.svcops/state": state}}})).await,
    };
    let confirm = async {
        w.until_waiting(2).await;
        answer("ready", "Ready/True/Exported").await;
    };
    let (with_dns, without, ()) =
        tokio::join!(export_confirmed(&w, 60.0, false), export_confirmed(&w, 60.0, true), confirm);
    for (response, ips) in [(with_dns.unwrap(), 1), (without.unwrap(), 0)] {
        let export = response.export.unwrap();
        assert_eq!((export.state(), export.ips.len(), response.warnings), (ExportState::Exported, ips, vec![]));
    }

    answer("export-invalid", "Valid/False/UnsupportedServiceType").await;
    refused(
        export_confirmed(&w, 60.0, true).await,
        Code::FailedPrecondition,
        "EXPORT_INVALID",
        "UnsupportedServiceType",
    );
}

async fn gkes_conditions_confirm_an_export(w: World) {
    prepare(&w, "").await;
    w.answer_export(&["Initialized/True/"]).await;
    assert_eq!(w.get_export().await.state(), ExportState::Pending);
    w.answer_export(&["Initialized/True/", "Exported/True/"]).await;
    assert_eq!(w.get_export().await.state(), ExportState::Exported);
    assert_eq!(export_confirmed(&w, 60.0, false).await.unwrap().warnings, [""; 0]);
}

async fn gkes_conflict_is_reported_as_one(w: World) {
    prepare(&w, "").await;
    w.answer_export(&["Initialized/True/", "Exported/False/Conflict"]).await;
    for skip_dns in [false, true] {
        let response = w.export(60.0, |r| (r.skip_dns, r.require_confirmed) = (skip_dns, Some(false))).await.unwrap();
        assert_eq!(response.export.unwrap().state(), ExportState::Pending);
        assert!(response.warnings[0].starts_with("another cluster exports this Service differently"));
    }
    refused(w.export(1.0, |_| ()).await, Code::DeadlineExceeded, "EXPORT_PENDING", "in conflict with");
}

async fn a_controller_that_writes_no_conditions_is_told_from_none(w: World) {
    prepare(&w, "").await;
    hold_export(&w, true).await;
    assert_eq!(w.export(60.0, |_| ()).await.unwrap().warnings, [""; 0]);
    let advice = "AWS Cloud Map never writes conditions, so with it leave out require_confirmed";
    refused(export_confirmed(&w, 1.0, false).await, Code::DeadlineExceeded, "EXPORT_PENDING", advice);
}

/// Makes "web" headless, in a call with this deadline.
async fn recreate(w: &World, deadline: Duration) -> pb::ServiceResult {
    let mut request = tonic::Request::new(pb::EnsureServiceRequest { recreate: true, ..w.request(web("headless")) });
    request.set_timeout(deadline);
    let result = w.client().ensure_service(request).await.unwrap().into_inner().result.unwrap();
    assert_eq!(result.outcome(), Outcome::Recreated);
    result
}

async fn export_owner(w: &World) -> Option<Value> {
    Some(w.plane().get(&w.export_path()).await?["metadata"]["ownerReferences"][0]["uid"].take())
}

async fn a_recreated_service_is_exported_again_after_a_finalizer_of_ten_seconds(w: World) {
    prepare(&w, "").await;
    hold_export(&w, true).await;
    let slow_controller = async {
        let metadata = async || w.plane().get(&w.export_path()).await.unwrap()["metadata"].take();
        until("the export is being deleted", async || metadata().await["deletionTimestamp"].is_string()).await;
        // This is the input, not a wait for something to happen.
        tokio::time::sleep(Duration::from_secs(10)).await;
        hold_export(&w, false).await;
    };
    let result = tokio::join!(recreate(&w, PATIENCE), slow_controller).0;
    assert_eq!(export_owner(&w).await, Some(json!(result.live().uid)));
    assert_eq!(result.warnings, [""; 0]);
}

async fn an_export_is_made_again_after_the_call_if_the_finalizer_outlasts_it(w: World) {
    prepare(&w, "").await;
    hold_export(&w, true).await;
    let result = recreate(&w, Duration::from_secs(6)).await;
    assert!(result.warnings[0].contains("not been made again yet"), "{:?}", result.warnings);
    hold_export(&w, false).await;
    until("the export is made again", async || export_owner(&w).await == Some(json!(result.live().uid))).await;
}

/// How the polls slow down is tested in `ops::export`, on a paused clock.
async fn waits_for_one_export_share_their_reads(w: World) {
    const WAITS: usize = 50;
    prepare(&w, "").await;
    w.count().await;
    for result in join_all((0..WAITS).map(|_| export_confirmed(&w, 3.0, true))).await {
        refused(result, Code::DeadlineExceeded, "EXPORT_PENDING", "is not confirmed");
    }
    // Each call reads the Service once and the export twice for itself. Unshared, each would also poll 12 times.
    let polls = w.count().await.0.saturating_sub(3 * WAITS);
    assert!(polls < 2 * WAITS, "{polls}");
}
