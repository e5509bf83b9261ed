//! Each cause that a kubelet or a scheduler takes part in, as they really report it.

use serde_json::{Value, json};

use super::support::*;
use crate::support::{
    workloads::{Kind, Workload},
    *,
};

on_nodes!(
    an_image_that_cannot_be_pulled,
    a_missing_secret,
    a_command_that_does_not_exist,
    an_init_container_that_crashes,
    a_container_that_runs_out_of_memory,
    a_startup_probe_that_never_passes,
    a_hook_that_fails,
    causes_that_need_no_person,
    a_mount_failure_that_has_passed_is_no_cause,
    a_pod_that_is_evicted_before_it_is_ready,
    pods_of_a_deployment_that_the_kubelet_rejects,
    pods_of_a_stateful_set_that_are_evicted,
    pods_of_a_daemon_set_that_are_evicted,
    a_broken_pod_that_its_stateful_set_will_not_replace,
    a_sidecars_event_is_not_blamed_on_the_app,
);

const WAIT: &str = "wait --fail-fast 6s --timeout 150s --log-lines 5";

async fn is_stuck(w: &World, workload: Workload, words: &[&str]) -> cli::Ran {
    w.ship(&workload).await;
    let ran = w.svcops(WAIT).await;
    ran.expect(1, words).expect(1, &["(STUCK)"]);
    ran
}

fn hook(script: &str) -> Value {
    json!({"postStart": {"exec": {"command": shell(script)}}})
}

fn mounting_settings(workload: Workload) -> Workload {
    workload
        .pod("volumes", json!([{"name": "config", "configMap": {"name": "settings"}}]))
        .container("volumeMounts", json!([{"name": "config", "mountPath": "/config"}]))
}

fn filling_its_disk(kind: Kind) -> Workload {
    let workload = app(kind, "web").running("head -c 5000000 /dev/zero >/tmp/big; sleep 1000").probed();
    workload.container("resources", json!({"limits": {"ephemeral-storage": "1Mi"}}))
}

async fn an_image_that_cannot_be_pulled(w: &World) {
    is_stuck(w, web_app().image(BAD_IMAGE), &["IMAGE_PULL", BAD_IMAGE, "lookup registry.example"]).await;
}

async fn a_missing_secret(w: &World) {
    let workload = web_app().container("envFrom", json!([{"secretRef": {"name": "credentials"}}]));
    is_stuck(w, workload, &["CONFIG_ERROR", r#"secret "credentials" not found"#]).await;
}

async fn a_command_that_does_not_exist(w: &World) {
    let ran =
        is_stuck(w, web_app().container("command", json!(["/nope"])), &["CONFIG_ERROR", "/nope: no such file"]).await;
    ran.lacks(&["containerd", "kubectl"]);
}

async fn an_init_container_that_crashes(w: &World) {
    let init = json!({"name": "migrate", "image": "busybox:1", "command": shell("echo no such table; exit 3")});
    let words = ["CRASHING", "init container migrate", "code 3", "│ no such table"];
    is_stuck(w, web_app().pod("initContainers", json!([init])), &words).await;
}

async fn a_container_that_runs_out_of_memory(w: &World) {
    let workload =
        web_app().running("exec tail /dev/zero").container("resources", json!({"limits": {"memory": "16Mi"}}));
    is_stuck(w, workload.probed(), &["CRASHING", "code 137"]).await;
}

async fn a_startup_probe_that_never_passes(w: &World) {
    let probe = json!({"httpGet": {"port": 9}, "periodSeconds": 2});
    is_stuck(w, web_app().container("startupProbe", probe), &["CRASHING", "Startup probe failed"]).await;
}

async fn a_hook_that_fails(w: &World) {
    w.ship(&web_app().container("lifecycle", hook("exit 7"))).await;
    // It passes through several states in that time.
    let ran = w.svcops("wait --fail-fast 20s --timeout 90s").await;
    ran.expect(1, &["HOOK_FAILED", "postStart", "exit 7", "(STUCK)"]).lacks(&["kubectl"]);
}

async fn causes_that_need_no_person(w: &World) {
    let named = |name| app(Kind::Deployment, name);
    let waiting = json!([{"name": "migrate", "image": "busybox:1", "command": ["sleep", "1000"]}]);
    let not_found = json!({"httpGet": {"port": 8080, "path": "/missing"}, "periodSeconds": 1});
    let rows = [
        (
            named("hook").container("lifecycle", hook("sleep 1000")),
            "HOOK_FAILED",
            "has not returned (sh -c sleep 1000)",
        ),
        (mounting_settings(named("mount")), "MOUNT_FAILED", r#"configmap "settings" not found"#),
        (named("init").pod("initContainers", waiting), "INITIALIZING", "init container migrate"),
        (named("probe").container("readinessProbe", not_found), "PROBE_FAILING", "statuscode: 404"),
        (
            named("gate").pod("readinessGates", json!([{"conditionType": "example.com/in"}])),
            "READINESS_GATE",
            "example.com/in",
        ),
        (
            named("large").container("resources", json!({"requests": {"cpu": "500"}})),
            "UNSCHEDULABLE",
            "Insufficient cpu",
        ),
        (named("orphan").pod("schedulerName", json!("nobody")), "UNSCHEDULABLE", "the scheduler nobody"),
        (
            named("held").pod("schedulingGates", json!([{"name": "example.com/quota"}])),
            "UNSCHEDULABLE",
            "gate example.com/quota",
        ),
    ];
    for (workload, ..) in &rows {
        w.ship(workload).await;
    }
    for (workload, cause, words) in &rows {
        let is_it = |verdict: &_| table::is_only(&table::causes(verdict), cause, &workload.object(), &[words]);
        let cause = table::causes(&w.verdict_where(&workload.name, Default::default(), is_it).await).remove(0);
        assert!(cause.pod.starts_with(&workload.name) && cause.since.is_some(), "{cause:?}");
        assert_eq!(cause.message.contains("add capacity"), workload.name == "large", "{cause:?}");
    }
    w.svcops("wait --fail-fast 1s --timeout 6s").await.expect(1, &["(NOT_READY)"]);
}

async fn a_mount_failure_that_has_passed_is_no_cause(w: &World) {
    // The hook keeps the kubelet from writing a status, as a long pull does.
    w.ship(&mounting_settings(web_app()).container("lifecycle", hook("sleep 1000"))).await;
    w.status_saying("MOUNT_FAILED").await;
    w.plane().post(&w.path("configmaps"), json!({"metadata": {"name": "settings"}})).await;
    w.status_saying("HOOK_FAILED").await.lacks(&["MOUNT_FAILED"]);
}

async fn a_pod_that_is_evicted_before_it_is_ready(w: &World) {
    is_stuck(w, filling_its_disk(Kind::Deployment), &["EVICTED", "ephemeral"]).await.lacks(&["PROBE_FAILING"]);
}

async fn pods_of_a_stateful_set_that_are_evicted(w: &World) {
    is_stuck(w, filling_its_disk(Kind::StatefulSet), &["EVICTED", "ephemeral"]).await;
}

async fn pods_of_a_daemon_set_that_are_evicted(w: &World) {
    let on_one_node =
        filling_its_disk(Kind::DaemonSet).pod("nodeSelector", json!({"kubernetes.io/hostname": "node-a"}));
    is_stuck(w, on_one_node, &["EVICTED", "ephemeral"]).await;
}

async fn pods_of_a_deployment_that_the_kubelet_rejects(w: &World) {
    w.limit_pods(5).await;
    let workload =
        web_app().pod("nodeName", json!("node-a")).container("resources", json!({"requests": {"cpu": "500"}}));
    is_stuck(w, workload, &["EVICTED", "OutOfcpu"]).await;
}

async fn a_broken_pod_that_its_stateful_set_will_not_replace(w: &World) {
    let set = app(Kind::StatefulSet, "web");
    w.ship(&set.clone().image(BAD_IMAGE)).await;
    w.status_saying("IMAGE_PULL").await;
    w.redeploy(&set).await;
    let command = format!("      kubectl -n {} delete pod web-0\n", w.ns);
    w.svcops(WAIT).await.expect(1, &["STALE_POD", &command, "(STUCK)"]).lacks(&["IMAGE_PULL"]);

    w.plane().delete(&w.path("pods/web-0")).await;
    w.passes(WAIT).await;
}

async fn a_sidecars_event_is_not_blamed_on_the_app(w: &World) {
    let sidecar = json!({
        "name": "proxy", "image": "busybox:1", "restartPolicy": "Always",
        "command": shell("sleep 3; exec httpd -f -p 9000"),
        "startupProbe": {"tcpSocket": {"port": 9000}, "periodSeconds": 1, "failureThreshold": 60},
    });
    let workload = web_app().running("exit 143").probed().pod("initContainers", json!([sidecar]));
    is_stuck(w, workload, &["CRASHING", "container app"]).await.lacks(&["probe"]);
}
