//! Workloads with no Service, and Jobs.

use serde_json::json;

use super::support::*;
use crate::support::{
    cli::{Ran, manifest},
    workloads::{Kind, Workload},
    *,
};

on_nodes!(
    a_worker_that_crashes_fails_the_wait_unless_it_is_skipped,
    a_failed_migration_ends_the_wait_at_once_with_its_log,
    a_job_that_deletes_its_pod_still_shows_the_log,
    a_job_that_needs_a_second_try_passes,
    a_job_that_keeps_failing_is_stuck_before_it_gives_up,
    a_job_of_many_pods_passes_though_a_few_fail,
    a_job_that_is_deleted_as_it_fails_still_fails_the_wait,
    a_job_that_is_deleted_as_it_completes_passes,
    settle_covers_a_worker,
    a_workload_that_comes_late_passes_though_another_namespace_has_its_labels,
    a_workload_is_not_left_as_ready_while_its_service_says_that_it_crashes,
);

fn job(script: &str, backoff_limit: u32) -> Workload {
    app(Kind::Job, "migrate")
        .running(script)
        .pod("restartPolicy", json!("Never"))
        .spec("backoffLimit", json!(backoff_limit))
}

/// Each Pod learns in $FAILURES how many have failed before it at the same task.
fn counting_failures(job: Workload) -> Workload {
    let count = json!({"fieldPath": "metadata.annotations['batch.kubernetes.io/job-index-failure-count']"});
    job.container("env", json!([{"name": "FAILURES", "valueFrom": {"fieldRef": count}}]))
        .spec("completionMode", json!("Indexed"))
        .spec("completions", json!(1))
        .spec("backoffLimitPerIndex", json!(3))
}

async fn failed_pods(w: &World) -> usize {
    w.pods().await.iter().filter(|pod| pod["status"]["phase"] == "Failed").count()
}

/// Ships it beside a healthy "web", and waits for the file that has both.
async fn judge(w: &World, workload: &Workload, flags: &[&str]) -> Vec<Ran> {
    w.ship(&web_app()).await;
    w.passes("wait").await;
    w.deploy(workload).await;
    let cli = w.own_cli();
    cli.write(
        "release.yaml",
        format!("{}---\n{}\n---\n{}\n", manifest("web", 80, ""), web_app().to_json(), workload.to_json()),
    );
    let mut all = Vec::new();
    for flags in flags {
        let wait = cli.command(&format!("wait -f release.yaml --timeout 150s --log-lines 5 {flags}")).spawn().unwrap();
        all.push(Ran::within(LONGEST_WAIT, wait).await);
    }
    all
}

async fn a_worker_that_crashes_fails_the_wait_unless_it_is_skipped(w: &World) {
    let worker = app(Kind::Deployment, "worker").running("echo no queue; exit 1").probed();
    let ran = judge(w, &worker, &["--skip Deployment/worker", "--fail-fast 6s"]).await;
    ran[0].expect(0, &["✓ web"]);
    ran[1].expect(1, &["✗ Deployment/worker", "CRASHING", "│ no queue", "2 of 3 ready (STUCK)"]);
}

async fn a_failed_migration_ends_the_wait_at_once_with_its_log(w: &World) {
    let ran = judge(w, &job("echo no such column; exit 3", 0), &["--skip Job", "--fail-fast 1h"]).await;
    ran[0].expect(0, &["✓ web"]);
    ran[1].expect(1, &["JOB_FAILED", "BackoffLimitExceeded", "code 3", "│ no such column", "(STUCK)"]);
}

async fn a_job_that_deletes_its_pod_still_shows_the_log(w: &World) {
    let job = job("echo no such column; exit 3", 2).pod("restartPolicy", json!("OnFailure"));
    judge(w, &job, &["--workloads --fail-fast 1h"]).await[0].expect(1, &["JOB_FAILED", "│ no such column", "(STUCK)"]);
}

async fn a_job_that_needs_a_second_try_passes(w: &World) {
    w.deploy(&counting_failures(job("[ $FAILURES = 0 ] && exit 1; sleep 8", 3))).await;
    w.svcops("wait Job/migrate --fail-fast 3s --timeout 150s").await.expect(0, &["✓ Job/migrate  1/1"]);
    assert_eq!(failed_pods(w).await, 1);
}

async fn a_job_of_many_pods_passes_though_a_few_fail(w: &World) {
    let script =
        "case $JOB_COMPLETION_INDEX,$FAILURES in 0,*) ;; 1,0|2,0) sleep 6; exit 1;; 3,0) sleep 18; exit 1;; esac";
    let job = counting_failures(job(script, 6)).spec("completions", json!(4)).spec("parallelism", json!(4));
    w.deploy(&job).await;
    w.svcops("wait Job/migrate --fail-fast 5s --timeout 150s").await.expect(0, &["✓ Job/migrate  4/4"]);
    assert_eq!(failed_pods(w).await, 3);
}

async fn a_job_that_is_deleted_as_it_fails_still_fails_the_wait(w: &World) {
    let job = job("sleep 15; exit 3", 0).spec("ttlSecondsAfterFinished", json!(0));
    judge(w, &job, &["--workloads"]).await[0].expect(1, &["JOB_FAILED", "BackoffLimitExceeded", "(STUCK)"]);
}

async fn a_job_that_is_deleted_as_it_completes_passes(w: &World) {
    let job = job("sleep 15", 0).spec("ttlSecondsAfterFinished", json!(0));
    judge(w, &job, &["--workloads"]).await[0].expect(0, &["✓ web"]);
}

async fn a_job_that_keeps_failing_is_stuck_before_it_gives_up(w: &World) {
    w.deploy(&job("echo no such column; exit 3", 6)).await;
    w.svcops("wait Job/migrate --fail-fast 5s --timeout 150s --log-lines 5")
        .await
        .expect(1, &["CRASHING", "│ no such column", "(STUCK)"]);
}

async fn a_workload_that_comes_late_passes_though_another_namespace_has_its_labels(w: &World) {
    let (staging, late) = (World::real().await, app(Kind::Deployment, "late"));
    staging.deploy(&late).await;
    until("staging has its Pod", async || !staging.pods().await.is_empty()).await;
    w.ensure(in_front_of("late")).await;
    let deploy_late = async {
        tokio::time::sleep(std::time::Duration::from_secs(15)).await;
        w.deploy(&late).await;
    };
    let (ran, ()) = tokio::join!(w.svcops("wait late Deployment/late --fail-fast 3s"), deploy_late);
    ran.expect(0, &["✓ late", "✓ Deployment/late"]);
    staging.clear().await;
}

async fn settle_covers_a_worker(w: &World) {
    let worker = app(Kind::Deployment, "worker").running("sleep 6; exit 1");
    judge(w, &worker, &["--workloads --settle 12s --fail-fast 10s"]).await[0].expect(1, &["CRASHING", "(STUCK)"]);
}

async fn a_workload_is_not_left_as_ready_while_its_service_says_that_it_crashes(w: &World) {
    let script = "[ -e /state/ran ] && exit 1; touch /state/ran; httpd -p 8080 -h /www; sleep 15; exit 1";
    w.ship(&web_app().with_state().running(script).probed()).await;
    w.deploy(&job("sleep 1000", 0)).await;
    let ran = w.svcops("wait --workloads --fail-fast 5s --timeout 150s").await;
    ran.expect(1, &["✗ web", "✗ Deployment/web", "CRASHING", "(STUCK)"]);
}
