//! With no policy and no flag, READY means that it works, and a failure names its cause.

use serde_json::json;
use svcops::pb;
use tonic::Code;

use super::support::*;
use crate::support::{workloads::Kind, *};

on_nodes!(
    the_first_request_after_a_plain_wait_is_answered,
    a_plain_wait_does_not_pass_a_crashing_upgrade_or_a_crash_loop,
    reach_does_not_count_the_answers_of_the_old_target,
    a_pod_that_is_never_ready_for_long_fails,
    a_file_that_has_not_been_applied_does_not_pass,
    a_job_that_shares_the_labels_is_waited_out,
    a_dead_port_behind_a_meshs_proxy_is_not_probed,
    a_paused_deployment_and_a_missing_storage_class_need_a_person,
    a_failed_test_of_an_earlier_release_does_not_count,
    a_jobs_own_container_is_blamed_and_not_its_sidecar,
    a_job_that_is_held_open_names_the_container_that_runs,
    a_liveness_probe_that_kills_a_slow_starter_is_named,
    the_head_of_a_stack_trace_is_shown_and_a_crash_is_told_once,
    members_that_need_each_others_names_are_told_how_to_get_them,
);

impl World {
    async fn fails_plainly(&self, name: &str, timeout: f64, words: &str) {
        refused(self.wait(name, timeout, Default::default()).await, Code::DeadlineExceeded, "NOT_READY", words);
    }
}

async fn the_first_request_after_a_plain_wait_is_answered(w: &World) {
    w.deploy(&web_app().probed()).await;
    for name in ["web", "second", "third"] {
        w.ensure(pb::ServiceDefinition { name: name.into(), ..in_front_of("web") }).await;
        let verdict = w.ready(name).await;
        assert!(w.answers(verdict.addresses(pb::AddressKind::ClusterIp)[0]).await, "{name}");
    }
}

async fn a_plain_wait_does_not_pass_a_crashing_upgrade_or_a_crash_loop(w: &World) {
    w.ship(&web_app()).await;
    w.ship(&app(Kind::Deployment, "looping").running("httpd -p 8080 -h /www; sleep 4; exit 1")).await;
    w.ready("web").await;
    w.redeploy(&web_app().probed().running("exit 3")).await;
    tokio::join!(
        w.fails_plainly("web", 20.0, "exited with code 3"),
        w.fails_plainly("looping", 20.0, "exited with code 1")
    );
}

async fn reach_does_not_count_the_answers_of_the_old_target(w: &World) {
    w.ship(&web_app()).await;
    w.ready("web").await;
    w.force(in_front_of("web").with(|spec| spec.ports[0].target = Some(pb::service_port::Target::TargetPort(8081))))
        .await;
    w.fails_plainly("web", 3.0, "NOT_LISTENING").await;

    w.force(in_front_of("web").with(|spec| spec.r#type = "NodePort".into())).await;
    w.ready("web").await;
    w.edit("web", json!({"spec": {"ports": [{"name": "http", "port": 80, "targetPort": 8081}]}})).await;
    w.svcops("wait web --probe=false --reach=/ --timeout 6s").await.expect(1, &["UNREACHABLE"]);
}

async fn a_pod_that_is_never_ready_for_long_fails(w: &World) {
    let script = "httpd -p 8080 -h /www; while true; do touch /tmp/up; sleep 7; rm /tmp/up; sleep 5; done";
    let probe = json!({"exec": {"command": ["test", "-f", "/tmp/up"]}, "periodSeconds": 1, "failureThreshold": 1});
    w.ship(&web_app().running(script).container("readinessProbe", probe)).await;
    w.fails_plainly("web", 35.0, "").await;
}

async fn a_file_that_has_not_been_applied_does_not_pass(w: &World) {
    w.deploy(&web_app()).await;
    let cli = w.own_cli();
    cli.write("release.json", web_app().image("busybox:2").to_json().to_string());
    cli.run("wait -f release.json --timeout 3s").await.expect(1, &["NOT_APPLIED", "busybox:2", "busybox:1"]);
}

async fn a_job_that_shares_the_labels_is_waited_out(w: &World) {
    w.ship(&web_app()).await;
    w.deploy(&app(Kind::Job, "migrate").labels("app=web").running("sleep 25")).await;
    w.pod_where("the Job runs", |pod| {
        pod["metadata"]["labels"]["job-name"].is_string() && container(pod)["ready"] == true
    })
    .await;
    w.svcops("wait web --fail-fast 5s").await.expect(0, &["✓ web"]);
    assert!(w.pods().await.iter().any(|pod| pod["status"]["phase"] == "Succeeded"));
}

async fn a_dead_port_behind_a_meshs_proxy_is_not_probed(w: &World) {
    let answer = "printf \"HTTP/1.1 503 No\\r\\nserver: envoy\\r\\nContent-Length: 0\\r\\n\\r\\n\"";
    let proxy = shell(&format!("exec nc -ll -p 8080 -e sh -c 'read line; {answer}; sleep 0.2'"));
    w.ship(&web_app().container("command", proxy)).await;
    w.svcops("wait web --settle 1s").await.expect(0, &["NOT_PROBED", "a proxy in its Pod"]);
    w.svcops("wait web --block-on NOT_PROBED --timeout 3s").await.expect(1, &["NOT_PROBED"]);
}

async fn a_paused_deployment_and_a_missing_storage_class_need_a_person(w: &World) {
    w.ship(&web_app()).await;
    w.svcops("wait web --settle 0").await.expect(0, &[]);
    w.redeploy(&web_app().probed().spec("paused", json!(true))).await;
    w.svcops("wait web --fail-fast 3s").await.expect(1, &["rollout resume", "(STUCK)"]);

    let spec = json!({"storageClassName": "fast", "accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Mi"}}});
    w.plane().post(&w.path("persistentvolumeclaims"), json!({"metadata": {"name": "data"}, "spec": spec})).await;
    let volumes = json!([{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]);
    w.ship(&app(Kind::Deployment, "db").pod("volumes", volumes)).await;
    w.svcops("wait db --fail-fast 3s").await.expect(1, &["VOLUME_PENDING", "(STUCK)"]);
}

async fn a_failed_test_of_an_earlier_release_does_not_count(w: &World) {
    let failing = |name| {
        app(Kind::Job, name).running("exit 1").pod("restartPolicy", json!("Never")).spec("backoffLimit", json!(0))
    };
    let hook = |moment| json!({"labels": {"release": "shop"}, "annotations": {"helm.sh/hook": moment}});
    w.deploy_with(&web_app(), json!({"labels": {"release": "shop"}})).await;
    w.deploy_with(&failing("test"), hook("test")).await;
    w.svcops("wait -l release=shop").await.expect(0, &["✓ Deployment/web"]).lacks(&["Job/test"]);
    w.deploy_with(&failing("migrate"), hook("post-install,pre-upgrade")).await;
    w.svcops("wait -l release=shop").await.expect(1, &["✗ Job/migrate"]);
}

async fn a_jobs_own_container_is_blamed_and_not_its_sidecar(w: &World) {
    let command = shell("trap 'exit 143' TERM; sleep 600 & wait");
    let sidecar = json!([{"name": "tunnel", "image": "busybox:1", "restartPolicy": "Always", "command": command}]);
    let job = app(Kind::Job, "migrate").running("sleep 1; exit 1").pod("initContainers", sidecar);
    w.deploy(&job.pod("restartPolicy", json!("Never")).spec("backoffLimit", json!(0))).await;
    w.svcops("wait Job/migrate").await.expect(1, &["exited with code 1"]).lacks(&["143"]);
}

async fn a_job_that_is_held_open_names_the_container_that_runs(w: &World) {
    let container = |name, script| json!({"name": name, "image": "busybox:1", "command": shell(script)});
    w.deploy(
        &app(Kind::Job, "migrate")
            .pod("containers", json!([container("app", "true"), container("tunnel", "sleep 600")])),
    )
    .await;
    w.pod_where("one has finished", |pod| super::support::container(pod)["state"]["terminated"].is_object()).await;
    w.svcops("wait Job/migrate --timeout 3s").await.expect(1, &["tunnel still runs"]);
}

async fn a_liveness_probe_that_kills_a_slow_starter_is_named(w: &World) {
    let probe = json!({"httpGet": {"port": 8080}, "periodSeconds": 1, "failureThreshold": 2});
    let script = format!("trap 'exit 143' TERM; sleep 60 & wait; {SERVE}");
    w.ship(&web_app().probed().running(&script).container("livenessProbe", probe)).await;
    w.svcops("wait web --fail-fast 5s").await.expect(1, &["is stopped for failing its liveness probe"]);
}

async fn the_head_of_a_stack_trace_is_shown_and_a_crash_is_told_once(w: &World) {
    let script = "echo Caused by: no database; for n in $(seq 40); do echo \"\tat shop.Main.run$n\"; done; exit 1";
    w.ship(&web_app().probed().running(script)).await;
    let ran = w.svcops("wait --workloads --fail-fast 3s --log-lines 5").await;
    ran.expect(1, &["✗ web", "✗ Deployment/web", "shop.Main.run40"]);
    assert_eq!(ran.stdout.matches("Caused by: no database").count(), 1, "{}", ran.stdout);
}

async fn members_that_need_each_others_names_are_told_how_to_get_them(w: &World) {
    w.ensure(in_front_of("web").with(|spec| spec.cluster_ip = "None".into())).await;
    let members = app(Kind::StatefulSet, "web").replicas(2).spec("podManagementPolicy", json!("Parallel"));
    w.deploy(&members.probed().running("sleep 600")).await;
    w.status_saying("publishNotReadyAddresses on Service/web").await;
}
