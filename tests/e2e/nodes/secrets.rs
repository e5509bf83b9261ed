//! What a container writes can hold secrets, so it goes only to those who ask for it.

use serde_json::json;
use svcops::pb::{self, ReadinessPolicy};
use tonic::Code;

use super::{messages::on_a_terminal_with, support::*};
use crate::support::{binary::Process, collector::Collector, table::causes, workloads::Workload, *};

on_nodes!(
    a_log_is_given_only_on_request,
    a_log_that_the_kubelet_copies_to_the_status_is_given_only_on_request,
    a_termination_message_is_given_only_on_request,
    a_readiness_probes_output_is_given_only_on_request,
    a_liveness_probes_output_is_given_only_on_request,
    a_hooks_output_is_not_given_unasked,
);

/// Containers have it in `$SECRET`, so that it is in no command.
const MARKER: &str = "hunter2";

fn with_secret(workload: Workload) -> Workload {
    workload.container("env", json!([{"name": "SECRET", "value": format!("postgres://shop:{MARKER}@db")}]))
}

fn failing_probe() -> serde_json::Value {
    json!({"exec": {"command": shell("echo $SECRET; exit 1")}, "periodSeconds": 1, "failureThreshold": 2})
}

/// Ships the workload, and waits until it shows this cause, with these words. Then looks for the marker everywhere.
async fn stays_secret(w: &World, workload: Workload, cause: &str, words: &str, is_given: bool) {
    w.ship(&with_secret(workload)).await;
    let asking = ReadinessPolicy { log_lines: 5, ..Default::default() };
    let shows = |verdict: &pb::Readiness| {
        let is_it = |found: &pb::Finding| found.reason == cause && found.message.contains(words);
        causes(verdict).iter().any(|found| is_it(found) && (!is_given || found.log.concat().contains(MARKER)))
    };
    let mut verdict = w.verdict_where("web", asking.clone(), shows).await;
    verdict.blockers.iter_mut().flat_map(|blocker| &mut blocker.causes).for_each(|cause| cause.log.clear());
    verdict.warnings.iter_mut().for_each(|warning| warning.log.clear());
    let mut texts = vec![format!("{verdict:?}")];

    let collector = Collector::start().await;
    let (kubeconfig, dns) = (w.plane().kubeconfig("svcops"), w.dns.address.to_string());
    let variables = [("OTEL_EXPORTER_OTLP_ENDPOINT", &*collector.url()), ("RUST_LOG", "trace")];
    let mut svcops = Process::serve_with(&["--kubeconfig", &kubeconfig, "--dns-server", &dns], &variables).await;
    let wait = async |policy| connect(svcops.address).await.await_ready(w.wait_request("web", 1.0, policy)).await;
    let unasked = refused(wait(Default::default()).await, Code::DeadlineExceeded, "NOT_READY", "web");
    let asked = refused(wait(asking).await, Code::DeadlineExceeded, "NOT_READY", "web");
    texts.extend([unasked.message().into(), format!("{:?}", detail::<pb::Readiness>(&unasked))]);
    texts.extend([asked.message().into(), svcops.metrics().await]);
    svcops.signal("TERM").await;
    svcops.exit().await;
    let spans = format!("{:?}", collector.spans());
    assert!(spans.contains("AwaitReady") && svcops.log().contains("NOT_READY"));
    texts.extend([spans, svcops.log()]);

    for piped in ["status", "status -o json", "wait --timeout 2s"] {
        texts.push(format!("{:?}", w.svcops(piped).await));
    }
    // Some CI systems give their jobs a terminal.
    texts.push(on_a_terminal_with(w, "CI=true", "status").await.concat());
    for text in texts {
        assert!(!text.contains(MARKER), "{text}");
    }
}

async fn a_log_is_given_only_on_request(w: &World) {
    stays_secret(w, web_app().running("echo $SECRET; exit 1").probed(), "CRASHING", "code 1", true).await;
    w.svcops("status").await.expect(1, &["--log-lines 5"]);
    w.svcops("status --log-lines 5").await.expect(1, &[MARKER]).lacks(&["--log-lines"]);
}

async fn a_log_that_the_kubelet_copies_to_the_status_is_given_only_on_request(w: &World) {
    let workload = web_app().running("echo $SECRET; exit 1").probed();
    let workload = workload.container("terminationMessagePolicy", json!("FallbackToLogsOnError"));
    stays_secret(w, workload, "CRASHING", "code 1", true).await;
}

async fn a_termination_message_is_given_only_on_request(w: &World) {
    let workload = web_app().running("echo starting; echo $SECRET >/dev/termination-log; exit 1").probed();
    stays_secret(w, workload, "CRASHING", "code 1", true).await;
}

async fn a_readiness_probes_output_is_given_only_on_request(w: &World) {
    stays_secret(w, web_app().container("readinessProbe", failing_probe()), "PROBE_FAILING", "probe failed", true)
        .await;
}

async fn a_liveness_probes_output_is_given_only_on_request(w: &World) {
    let workload = web_app().running("exec sleep 1000").probed().container("livenessProbe", failing_probe());
    stays_secret(w, workload, "CRASHING", "Liveness probe failed", true).await;
}

/// The kubelet reports it only for a moment, so that no one call is sure to find it.
async fn a_hooks_output_is_not_given_unasked(w: &World) {
    let hook = json!({"postStart": {"exec": {"command": shell("echo $SECRET >&2; exit 1")}}});
    w.ship(&with_secret(web_app().probed().container("lifecycle", hook))).await;
    w.pod_waiting("PostStartHookError").await;
    w.svcops("status").await.expect(1, &["HOOK_FAILED"]).lacks(&[MARKER]);
}
