//! Releases that are ready now and then, and never sound.

use serde_json::{Value, json};

use super::support::*;
use crate::support::{workloads::Kind, *};

on_nodes!(
    a_wait_that_begins_in_a_back_off_fails,
    a_container_that_exits_with_zero_again_and_again_fails,
    a_liveness_probe_on_the_wrong_port_fails_the_wait_and_status,
    a_container_that_serves_for_less_than_settle_fails_at_the_timeout,
    a_sidecar_that_crashes_fails,
    pods_that_are_ready_between_evictions_fail,
    a_stateful_set_that_updates_on_deletion_must_have_all_its_members,
    a_passed_progress_deadline_starts_the_clock,
    a_crash_is_put_down_to_a_member_that_never_starts_only_for_a_while,
);

const WAIT: &str = "wait --fail-fast 15s --timeout 150s --log-lines 5";

fn has_restarted(pod: &Value) -> bool {
    container(pod)["restartCount"].as_i64() > Some(0)
}

async fn a_wait_that_begins_in_a_back_off_fails(w: &World) {
    w.ship(&web_app().running("echo giving up; sleep 3; exit 1")).await;
    w.pod_waiting("CrashLoopBackOff").await;
    // The clock outlasts a back-off, so it must survive a ready moment.
    w.svcops("wait --fail-fast 25s --timeout 150s --log-lines 5")
        .await
        .expect(1, &["CRASHING", "│ giving up", "(STUCK)"]);
}

async fn a_container_that_exits_with_zero_again_and_again_fails(w: &World) {
    w.ship(&web_app().running("sleep 4")).await;
    w.pod_where("it has restarted", has_restarted).await;
    w.svcops(WAIT).await.expect(1, &["CRASHING", "exited with code 0", "(STUCK)"]);
}

async fn a_liveness_probe_on_the_wrong_port_fails_the_wait_and_status(w: &World) {
    w.ship(&web_app().container("livenessProbe", json!({"tcpSocket": {"port": 9}, "periodSeconds": 2}))).await;
    w.status_saying("RESTARTING").await.expect(1, &["Liveness probe failed", "code 137"]);
    w.svcops(WAIT).await.expect(1, &["CRASHING", "Liveness probe failed", "(STUCK)"]);
}

async fn a_container_that_serves_for_less_than_settle_fails_at_the_timeout(w: &World) {
    w.ship(&web_app().running("httpd -p 8080 -h /www; sleep 12; exit 1")).await;
    w.svcops("wait --settle 20s --timeout 45s").await.expect(1, &["CRASHING", "(NOT_READY)"]);
}

async fn a_sidecar_that_crashes_fails(w: &World) {
    let command = shell("echo no upstream; sleep 4; exit 2");
    let sidecar = json!({"name": "proxy", "image": "busybox:1", "restartPolicy": "Always", "command": command});
    w.ship(&web_app().pod("initContainers", json!([sidecar]))).await;
    let ran = w.svcops(&format!("{WAIT} --settle 10s")).await;
    ran.expect(1, &["CRASHING", "container proxy", "│ no upstream", "(STUCK)"]);
}

async fn pods_that_are_ready_between_evictions_fail(w: &World) {
    let limit = json!({"limits": {"ephemeral-storage": "1Mi"}});
    w.ship(&web_app().running(&format!("head -c 5000000 /dev/zero >/tmp/big; {SERVE}")).container("resources", limit))
        .await;
    w.pod_where("it is evicted", |pod| pod["status"]["reason"] == "Evicted").await;
    w.svcops(WAIT).await.expect(1, &["EVICTED", "ephemeral", "(STUCK)"]);
}

async fn a_stateful_set_that_updates_on_deletion_must_have_all_its_members(w: &World) {
    let script = format!("[ $(hostname) = web-1 ] && echo no quorum && exit 1; {SERVE}");
    let set = app(Kind::StatefulSet, "web").replicas(3).running(&script).probed();
    w.ship(&set.spec("updateStrategy", json!({"type": "OnDelete"}))).await;
    w.svcops(WAIT).await.expect(1, &["CRASHING", "Pod web-1", "│ no quorum", "(STUCK)"]);
}

async fn a_passed_progress_deadline_starts_the_clock(w: &World) {
    w.ship(&web_app().running("sleep 1000").probed().spec("progressDeadlineSeconds", json!(5))).await;
    w.svcops("wait --fail-fast 5s --timeout 60s").await.expect(1, &["progress deadline", "(STUCK)"]);
}

async fn a_crash_is_put_down_to_a_member_that_never_starts_only_for_a_while(w: &World) {
    w.ship(&app(Kind::Deployment, "db").running("sleep 1000").probed()).await;
    w.ship(&web_app().running("exit 1").probed()).await;
    w.svcops("wait --fail-fast 5s --timeout 60s").await.expect(1, &["CRASHING", "(STUCK)"]);
}
