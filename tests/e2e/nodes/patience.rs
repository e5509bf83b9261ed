//! Releases that look broken for longer than `--fail-fast`, and then work. STUCK would be a lie.

use std::time::Duration;

use serde_json::json;
use tokio::time::sleep;

use super::support::*;
use crate::support::{workloads::Kind, *};

on_nodes!(
    one_crash_and_then_a_slow_start_passes,
    two_crashes_and_then_a_slow_start_pass,
    a_fix_with_a_long_min_ready_time_passes_while_the_old_pod_crashes,
    a_label_that_the_app_sets_after_a_slow_start_is_awaited,
    the_index_of_a_later_member_is_awaited,
    a_refusal_that_a_pod_has_outdated_is_forgotten,
    a_fix_passes_while_the_old_revision_is_still_refused,
    a_failed_test_pod_with_the_same_labels_is_not_blamed,
    crashing_until_another_member_is_up_passes,
    crashing_until_a_container_beside_it_is_up_passes,
    crashing_until_a_peer_is_up_passes,
    crashing_until_another_namespace_is_up_passes,
    a_restart_holds_up_a_wait_only_until_it_is_outlived,
);

const WAIT: &str = "wait --fail-fast 6s --timeout 150s";
/// Four times this covers the try that follows the other's start.
const WAIT_FOR_ANOTHER: &str = "wait --fail-fast 18s --timeout 150s";

fn slowly(seconds: u32) -> String {
    format!("sleep {seconds}; {SERVE}")
}

fn needing(host: &str) -> String {
    format!("timeout 2 wget -qO- http://{host}/ || exit 1")
}

fn after_crashes(crashes: u32, script: &str) -> String {
    format!("echo >>/state/runs; [ $(wc -l </state/runs) -le {crashes} ] && exit 1; {script}")
}

async fn one_crash_and_then_a_slow_start_passes(w: &World) {
    w.ship(&web_app().with_state().running(&after_crashes(1, &slowly(20))).probed()).await;
    w.passes(WAIT).await;
}

async fn two_crashes_and_then_a_slow_start_pass(w: &World) {
    w.ship(&web_app().with_state().running(&after_crashes(2, &slowly(25))).probed()).await;
    w.passes("wait --fail-fast 30s --timeout 150s").await;
}

async fn a_fix_with_a_long_min_ready_time_passes_while_the_old_pod_crashes(w: &World) {
    let workload = web_app().probed().spec("minReadySeconds", json!(20));
    w.ship(&workload.clone().running("exit 1")).await;
    w.pod_waiting("CrashLoopBackOff").await;
    w.redeploy(&workload.running(SERVE)).await;
    w.passes(WAIT).await;
}

async fn a_label_that_the_app_sets_after_a_slow_start_is_awaited(w: &World) {
    w.deploy(&app(Kind::StatefulSet, "web").running(&slowly(5)).probed()).await;
    w.ensure(in_front_of("web").with(|s| s.selector = map("app=web,role=primary"))).await;
    let elect = async {
        w.status_saying("the label role=primary is awaited").await.lacks(&["SELECTOR_NEAR_MISS"]);
        sleep(Duration::from_secs(15)).await;
        w.plane().patch(&w.path("pods/web-0"), json!({"metadata": {"labels": {"role": "primary"}}})).await;
    };
    tokio::join!(w.passes(WAIT), elect);
}

async fn the_index_of_a_later_member_is_awaited(w: &World) {
    w.deploy(&app(Kind::StatefulSet, "web").replicas(2).running(&slowly(12)).probed()).await;
    w.ensure(in_front_of("web").with(|s| s.selector = map("app=web,apps.kubernetes.io/pod-index=1"))).await;
    w.passes(WAIT).await;
}

async fn a_refusal_that_a_pod_has_outdated_is_forgotten(w: &World) {
    let set = app(Kind::StatefulSet, "web").replicas(2).running(&slowly(12)).probed();
    w.ship(&set.pod("serviceAccountName", json!("robot"))).await;
    w.status_saying("PODS_NOT_CREATED").await;
    w.plane().post(&w.path("serviceaccounts"), json!({"metadata": {"name": "robot"}})).await;
    w.pod_where("a Pod is made", |_| true).await;
    w.passes(WAIT).await;
}

async fn a_fix_passes_while_the_old_revision_is_still_refused(w: &World) {
    let workload = web_app().replicas(2).running(&slowly(12)).probed();
    w.ship(&workload.clone().pod("serviceAccountName", json!("typo"))).await;
    w.status_saying("PODS_NOT_CREATED").await;
    w.redeploy(&workload.pod("serviceAccountName", json!("default"))).await;
    w.passes(WAIT).await;
}

async fn a_failed_test_pod_with_the_same_labels_is_not_blamed(w: &World) {
    let spec = web_app().running("exit 1").pod("restartPolicy", json!("Never")).pod;
    w.plane()
        .post(&w.path("pods"), json!({"metadata": {"name": "test", "labels": {"app": "web"}}, "spec": spec}))
        .await;
    w.pod_where("the test has failed", |pod| pod["status"]["phase"] == "Failed").await;
    w.ship(&web_app().running(&slowly(15)).probed()).await;
    w.passes(WAIT).await;
}

async fn crashing_until_another_member_is_up_passes(w: &World) {
    w.ship(&app(Kind::Deployment, "db").running(&slowly(20)).probed()).await;
    w.ship(&web_app().running(&format!("{}; {SERVE}", needing("db"))).probed()).await;
    w.passes(WAIT_FOR_ANOTHER).await;
}

async fn crashing_until_a_container_beside_it_is_up_passes(w: &World) {
    let mut workload = web_app().running(&format!("wget -qO- http://127.0.0.1:9000/ || exit 1; {SERVE}")).probed();
    let probe = json!({"tcpSocket": {"port": 9000}, "periodSeconds": 1});
    let command = shell("sleep 22; exec httpd -f -p 9000 -h /www");
    let proxy = json!({"name": "proxy", "image": "busybox:1", "command": command, "readinessProbe": probe});
    workload.pod["containers"].as_array_mut().unwrap().push(proxy);
    w.ship(&workload).await;
    w.passes(WAIT_FOR_ANOTHER).await;
}

async fn crashing_until_a_peer_is_up_passes(w: &World) {
    let script = format!("if [ $(hostname) = web-0 ]; then sleep 22; else {}; fi; {SERVE}", needing("web"));
    let set = app(Kind::StatefulSet, "web").replicas(2).spec("podManagementPolicy", json!("Parallel"));
    w.ship(&set.running(&script).probed()).await;
    w.passes(WAIT_FOR_ANOTHER).await;
}

async fn crashing_until_another_namespace_is_up_passes(w: &World) {
    let other = World::real().await;
    other.ship(&app(Kind::Deployment, "db").running(&slowly(28)).probed()).await;
    w.ship(&web_app().running(&format!("{}; {SERVE}", needing(&format!("db.{}", other.ns)))).probed()).await;
    let cli = cli::Cli::new(format!("--kubeconfig {}", w.plane().kubeconfig("svcops")));
    let of = |name, w: &World| cli::manifest(name, 80, &format!("namespace: {},", w.ns));
    cli.write("release.yaml", format!("{}---\n{}", of("db", &other), of("web", w)));
    let wait = cli.command("wait -f release.yaml --fail-fast 25s --timeout 150s").spawn().unwrap();
    cli::Ran::within(LONGEST_WAIT, wait).await.expect(0, &["/web", "/db"]);
    other.clear().await;
}

async fn a_restart_holds_up_a_wait_only_until_it_is_outlived(w: &World) {
    w.ship(&web_app().with_state().running(&after_crashes(1, SERVE)).probed()).await;
    w.svcops(WAIT).await.expect(0, &["✓ web", "warning RESTARTING", "1 restart"]);
    let running = &w.pods().await[0];
    let since: k8s_openapi::jiff::Timestamp =
        container(running)["state"]["running"]["startedAt"].as_str().unwrap().parse().unwrap();
    assert!(k8s_openapi::jiff::Timestamp::now().duration_since(since).as_secs() >= 10);
}
