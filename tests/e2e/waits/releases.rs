//! Workloads and Jobs as members of a set, and healthy releases that must raise no alarm.

use serde_json::{Value, json};
use svcops::pb::{self, ReadinessPolicy, ServiceSet};
use tonic::Code;

use crate::{
    security::access::as_user,
    support::{
        cli::{Cli, manifest},
        kubelet::{CRASHES, HOW_IT_EXITS},
        table::{causes, is_only},
        workloads::{Kind, Workload},
        *,
    },
    waits::costs::{assert_silent_while_blocked, counting_front},
};

on_both!(a_set_that_makes_no_sense_is_refused,);
on_real!(
    a_kind_alone_is_all_that_have_the_labels,
    a_caller_who_may_not_read_an_object_is_refused,
    an_argo_rollout_is_judged_by_its_own_status,
    a_job_that_was_seen_to_end_stays_so_when_it_is_deleted,
    what_is_meant_to_be_empty_passes,
    a_file_is_judged_where_it_says_and_its_hooks_if_they_are_there,
    a_mistyped_namespace_is_named,
    a_healthy_release_takes_a_few_requests_for_each_kind_and_a_blocked_one_none,
);

fn only(objects: &[&str]) -> ServiceSet {
    ServiceSet { objects: strings(objects), no_services: true, ..Default::default() }
}

fn members(verdicts: &[pb::Readiness]) -> Vec<String> {
    verdicts.iter().map(|verdict| format!("{}/{}", verdict.kind, verdict.name)).collect()
}

fn failing_fast(after: f64) -> ReadinessPolicy {
    ReadinessPolicy { fail_fast: seconds(after), ..Default::default() }
}

impl World {
    async fn end_pod_of(&self, job: &str, code: i32) {
        let pods = self.path(&format!("pods?labelSelector=job-name={job}"));
        let running = eventually("the Job's Pod runs", async || {
            let pod = self.plane().get(&pods).await.unwrap()["items"][0].clone();
            (pod["status"]["phase"] == "Running").then_some(pod)
        });
        let mut pod = running.await;
        let name = pod["metadata"]["name"].take();
        let mut container = pod["status"]["containerStatuses"][0].take();
        container["state"] = json!({"terminated": {"exitCode": code}});
        let status = json!({"phase": if code == 0 { "Succeeded" } else { "Failed" }, "containerStatuses": [container]});
        self.pod_status(name.as_str().unwrap(), status).await;
    }
}

async fn a_set_that_makes_no_sense_is_refused(w: World) {
    for (set, field) in [
        (only(&["CronJob/nightly"]), "services.objects[0]"),
        (only(&["Job/a", "Job/b,c=d"]), "services.objects[1]"),
        (only(&["Job/"]), "services.objects[0]"),
        (only(&[]), "services.no_services"),
        (ServiceSet { skip: strings(&["web:"]), ..Default::default() }, "services.skip[0]"),
        (ServiceSet { skip: strings(&["Pod/web"]), ..Default::default() }, "services.skip[0]"),
    ] {
        bad_field(w.check_all(set).await, field);
    }
    let policy = ReadinessPolicy { allow_idle: strings(&["admin"]), ..Default::default() };
    bad_field(w.wait_all(Default::default(), 1.0, policy).await, "policy.allow_idle[0]");
    assert_eq!(w.count().await, (0, 0));
}

#[tokio::test]
async fn the_simulator_has_jobs_rollouts_and_idle_workloads() {
    let w = World::memory().await;
    for state in ["job-complete", "job-failed", "rollout-aborted", "scaled-to-zero"] {
        w.ensure(service(state, "ClusterIP").annotated(&format!("simulator.svcops/state={state}"))).await;
    }
    let idle = ReadinessPolicy { allow_idle: strings(&["deployment/scaled-to-zero"]), ..Default::default() };
    assert_eq!(found(&w.wait("scaled-to-zero", 60.0, idle).await.unwrap().warnings), ["IDLE"]);
    w.cli()
        .expect(&[
            (
                "wait job-complete Job/job-complete-migrate Deployment/job-complete",
                0,
                "✓ Job/job-complete-migrate 1/1",
                "",
            ),
            (
                "wait Job/job-failed-migrate --log-lines 5",
                1,
                "│ fatal: DATABASE_URL is not set",
                "0 of 1 ready (STUCK)",
            ),
            ("wait rollout-aborted", 1, "ROLLOUT_ABORTED: Rollout/rollout-aborted", "STUCK"),
            ("status --workloads", 1, "JOB_FAILED", ""),
            ("status Job/absent", 1, "OBJECT_NOT_FOUND", ""),
            ("status scaled-to-zero", 1, "add --allow-idle or --skip scaled-to-zero", ""),
            (
                "wait --workloads --allow-idle --skip rollout-aborted,Rollout/rollout-aborted,Job/job-failed-migrate",
                0,
                "IDLE",
                "",
            ),
        ])
        .await;
}

#[tokio::test]
async fn status_looks_at_every_simulated_namespace() {
    status_looks_everywhere(World::memory().await).await;
}

/// Other tests would count its requests in their namespaces.
#[tokio::test]
#[ignore = "needs a control plane: run scripts/test-real"]
async fn status_looks_at_every_namespace() {
    let _alone = MACHINE.write().await;
    status_looks_everywhere(World::real().await).await;
}

async fn status_looks_everywhere(w: World) {
    let other = w.other_namespace().await;
    let label = format!("test={}", w.ns);
    for namespace in [&w.ns, &other] {
        let definition = pb::ServiceDefinition { labels: map(&label), ..service("alias", "ExternalName") };
        w.try_ensure(definition, |request| request.namespace.clone_from(namespace)).await.unwrap();
    }
    let through_server = format!("--server {}", w.server.address());
    let in_process = w.try_plane().map(|plane| format!("--kubeconfig {}", plane.kubeconfig("svcops")));
    for flags in in_process.into_iter().chain([through_server]) {
        let ran = Cli::new(flags).run(&format!("status -A -l {label}")).await;
        let has = |namespace| ran.stdout.contains(&format!("✓ {namespace}/alias"));
        assert!(ran.exit == 0 && has(&w.ns) && has(&other) && ran.stdout.lines().count() == 2, "{ran:?}");
    }
}

async fn a_kind_alone_is_all_that_have_the_labels(w: World) {
    let _kubelet = w.run_workloads().await;
    let set = ServiceSet { selector: map("release=shop"), ..only(&["Deployment", "Job", "Rollout"]) };
    refused(
        w.wait_all(set.clone(), 1.0, Default::default()).await,
        Code::DeadlineExceeded,
        "NOT_READY",
        "no such object",
    );

    let waiting = w.wait_all(set.clone(), 60.0, Default::default());
    let deploy = async {
        let owner = json!({"apiVersion": "batch/v1", "kind": "CronJob", "name": "nightly", "uid": "1"});
        let labels = json!({"release": "shop"});
        // The finalizer keeps it, though its owner does not exist.
        let scheduled = json!({"labels": labels, "ownerReferences": [owner], "finalizers": ["example.com/hold"]});
        w.deploy_with(&Workload::new(Kind::Job, "nightly-1"), scheduled).await;
        w.deploy(&Workload::new(Kind::Deployment, "unrelated").image(CRASHES)).await;
        w.deploy_with(&Workload::new(Kind::Deployment, "worker"), json!({"labels": labels})).await;
    };
    assert_eq!(members(&tokio::join!(waiting, deploy).0.unwrap()), ["Deployment/worker"]);

    let everything = ServiceSet { objects: strings(&["Deployment"]), ..Default::default() };
    let status =
        refused(w.wait_all(everything, 60.0, failing_fast(0.5)).await, Code::FailedPrecondition, "STUCK", HOW_IT_EXITS);
    assert_eq!(members(&detail::<pb::UnreadyServices>(&status).services), ["Deployment/unrelated"]);
}

async fn a_caller_who_may_not_read_an_object_is_refused(w: World) {
    w.grant(&["list", "watch"], &["services", "pods"]).await;
    let caller = w.replica(&["--auth", "caller"]).await;
    for object in ["Deployment/worker", "Job/migrate?", "StatefulSet", "Rollout/canary"] {
        let request =
            pb::AwaitAllReadyRequest { namespace: w.ns.clone(), services: Some(only(&[object])), ..Default::default() };
        refused(
            caller.client().await_all_ready(as_user("alice-token", request)).await,
            Code::PermissionDenied,
            "FORBIDDEN",
            "list",
        );
    }
}

async fn an_argo_rollout_is_judged_by_its_own_status(w: World) {
    w.plane().install_crd("argoproj.io", "v1alpha1", "Rollout").await;
    let rollouts = format!("/apis/argoproj.io/v1alpha1/namespaces/{}/rollouts", w.ns);
    let spec = json!({"selector": {"matchLabels": {"app": "web"}}});
    w.plane()
        .post(
            &rollouts,
            json!({"apiVersion": "argoproj.io/v1alpha1", "kind": "Rollout", "metadata": {"name": "web"}, "spec": spec}),
        )
        .await;
    let set_status = async |mut status: Value| {
        status["observedGeneration"] = "1".into();
        w.plane().patch(&format!("{rollouts}/web/status"), json!({"status": status})).await;
    };
    // An owner of an unknown API is one that the garbage collector leaves alone.
    let owner =
        json!({"apiVersion": "example.com/v1", "kind": "ReplicaSet", "name": "web-h", "uid": "1", "controller": true});
    w.pod("web-h-0", "app=web,rollouts-pod-template-hash=h", true).await;
    w.plane().patch(&w.path("pods/web-h-0"), json!({"metadata": {"ownerReferences": [owner]}})).await;
    w.ensure(web("ClusterIP")).await;
    let cli = w.cli();

    set_status(json!({"phase": "Degraded", "message": "ProgressDeadlineExceeded"})).await;
    cli.expect(&[("wait web --fail-fast 1s", 1, "it is Degraded", "STUCK")]).await;
    set_status(json!({"abort": true, "message": "RolloutAborted: analysis failed"})).await;
    cli.expect(&[
        ("wait web --fail-fast 1h", 1, "ROLLOUT_ABORTED", "STUCK"),
        ("wait Rollout/web", 1, "analysis failed", "STUCK"),
    ])
    .await;

    // With the rights of the `view` role of a cluster that has no Argo.
    let role = json!({"kind": "ClusterRole", "name": "view"});
    let binding =
        json!({"metadata": {"name": "view"}, "roleRef": role, "subjects": [{"kind": "User", "name": "alice"}]});
    w.plane().post(&format!("/apis/rbac.authorization.k8s.io/v1/namespaces/{}/rolebindings", w.ns), binding).await;
    until("the right is in force", async || w.may("alice", "list", "pods").await).await;
    let rows = [
        ("wait --workloads", 0, "the status of Rollout/web was not read", ""),
        ("wait Rollout/web", 2, "", "FORBIDDEN"),
    ];
    w.cli_of_alice().expect(&rows).await;

    set_status(json!({"phase": "Healthy", "abort": false})).await;
    cli.expect(&[("wait --workloads", 0, "✓ Rollout/web 1/1", "")]).await;
}

async fn a_job_that_was_seen_to_end_stays_so_when_it_is_deleted(w: World) {
    let _kubelet = w.run_workloads().await;
    for (name, code) in [("good", 0), ("bad", 1)] {
        w.deploy(&Workload::new(Kind::Job, name).pod("restartPolicy", json!("Never")).spec("backoffLimit", json!(0)))
            .await;
        w.end_pod_of(name, code).await;
    }
    let set =
        ServiceSet { names: strings(&["late"]), objects: strings(&["Job/good", "Job/bad?"]), ..Default::default() };
    let request = pb::WatchAllReadinessRequest {
        namespace: w.ns.clone(),
        services: Some(set),
        timeout: seconds(20.0),
        policy: None,
    };
    let mut stream = w.client().watch_all_readiness(request).await.unwrap().into_inner();
    let (mut has_completed, mut has_failed) = (false, false);
    while !(has_completed && has_failed) {
        for verdict in stream.message().await.unwrap().unwrap().services {
            has_completed |= verdict.name == "good" && verdict.blockers.is_empty();
            has_failed |= found(&causes(&verdict)) == ["JOB_FAILED"];
        }
    }
    for name in ["good", "bad"] {
        w.plane().delete(&format!("/apis/batch/v1/namespaces/{}/jobs/{name}?propagationPolicy=Background", w.ns)).await;
    }
    w.ensure(service("late", "ExternalName")).await;
    let ended = loop {
        match stream.message().await {
            Ok(Some(_)) => {}
            ended => break ended,
        }
    };
    let laggards =
        detail::<pb::UnreadyServices>(&refused(ended, Code::DeadlineExceeded, "NOT_READY", "1 of 3")).services;
    assert!(is_only(&causes(&laggards[0]), "JOB_FAILED", "Job/bad", &["BackoffLimitExceeded"]), "{laggards:?}");
}

async fn what_is_meant_to_be_empty_passes(w: World) {
    let _kubelet = w.run_workloads().await;
    let (admin, cache) =
        (Workload::new(Kind::Deployment, "admin").replicas(0), Workload::new(Kind::Deployment, "cache"));
    w.deploy(&admin).await;
    w.deploy(&cache).await;
    w.ensure(service("admin", "ClusterIP")).await;
    w.ensure(service("typo", "ClusterIP").with(|s| s.selector = map("app=admni"))).await;
    w.ensure(service("engine", "ClusterIP").with(|s| s.selector = map("engine=none"))).await;
    let ports = |other| vec![named_target("http", 80, "http"), named_target(other, 81, other)];
    w.ensure(service("cache", "ClusterIP").with(|s| s.ports = ports("http-metrics"))).await;
    w.ensure(service("debug", "ClusterIP").with(|s| (s.selector, s.ports) = (map("app=cache"), ports("pprof")))).await;
    w.verdict_where("debug", Default::default(), |verdict| reasons(verdict) == ["TARGET_PORT_UNRESOLVED"]).await;
    let cli = w.cli();
    cli.write("admin.yaml", format!("{}---\n{}", manifest("admin", 80, ""), admin.to_json()));
    cli.expect(&[
        ("wait -f admin.yaml", 0, "warning IDLE: Deployment/admin", ""),
        ("wait admin --timeout 1s", 1, "add --allow-idle", "timed out"),
        ("wait admin --allow-idle", 0, "IDLE", ""),
        ("wait typo --allow-idle --fail-fast 1s", 1, "SELECTOR_NEAR_MISS", "STUCK"),
        ("wait typo Deployment/late --fail-fast 1s --timeout 4s", 1, "SELECTOR_NEAR_MISS", "timed out"),
        ("wait typo Ingress/late --fail-fast 1s", 1, "SELECTOR_NEAR_MISS", "STUCK"),
        ("wait cache", 0, "warning TARGET_PORT_UNRESOLVED", ""),
        ("wait engine debug --allow-idle --timeout 1s", 1, "add --skip engine", "timed out"),
        ("wait debug --timeout 1s", 1, "add --skip debug:pprof", "timed out"),
        ("wait engine debug --skip engine --skip debug:81", 0, "✓ debug", ""),
    ])
    .await;
    let waited = w.wait_all(crate::waits::sets::named(&["engine", "debug"]), 1.0, Default::default()).await;
    refused(waited, Code::DeadlineExceeded, "NOT_READY", r#""debug:pprof", "engine" in skip"#);
}

async fn a_file_is_judged_where_it_says_and_its_hooks_if_they_are_there(w: World) {
    let (_kubelet, other) = (w.run_workloads().await, World::real().await);
    let agent = Workload::new(Kind::DaemonSet, "agent");
    w.deploy(&agent).await;
    other.ensure(service("dns", "ExternalName")).await;
    let job = |metadata: Value, spec: Value| json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata, "spec": spec});
    let hook = job(json!({"name": "hook", "annotations": {"helm.sh/hook": "pre-delete"}}), json!({}));
    let brief = job(json!({"name": "brief"}), json!({"ttlSecondsAfterFinished": 0}));
    let cli = w.cli();
    cli.write("agent.yaml", format!("{}\n---\n{hook}\n---\n{brief}\n", agent.to_json()));
    cli.write("seed.json", job(json!({"name": "seed"}), json!({})).to_string());
    cli.write("dns.yaml", manifest("dns", 53, &format!("namespace: {},", other.ns)));
    cli.expect(&[
        ("wait -f agent.yaml --no-rollout", 2, "", "--workloads judges"),
        ("wait -f agent.yaml", 0, "✓ DaemonSet/agent 1/1", "not checked: Job/brief (not found)"),
        ("wait -f agent.yaml -f seed.json --timeout 1s", 1, "Job/seed does not exist", "1 of 2 ready"),
        ("wait -f agent.yaml -f dns.yaml --no-rollout", 0, "✓ dns", "not checked: DaemonSet/agent, Job/brief"),
        ("status -f agent.yaml -f dns.yaml", 0, &format!("✓ {}/dns", other.ns), ""),
        ("apply -f dns.yaml --app dns", 2, "", "is not in the namespace"),
    ])
    .await;
}

async fn a_mistyped_namespace_is_named(w: World) {
    let cli = Cli::new(format!("--server {} -n no-{}", w.server.address(), w.ns));
    let words = format!("the namespace no-{} does not exist", w.ns);
    cli.expect(&[
        ("status", 1, &words, ""),
        ("wait web --timeout 1s", 1, &words, ""),
        ("status Job/seed", 1, &words, ""),
    ])
    .await;
    w.cli().expect(&[("status", 1, "has no Service", "")]).await;
}

async fn a_healthy_release_takes_a_few_requests_for_each_kind_and_a_blocked_one_none(w: World) {
    let _kubelet = w.run_workloads().await;
    let kinds = [Kind::Deployment, Kind::Deployment, Kind::StatefulSet, Kind::DaemonSet];
    for n in 0..12 {
        w.deploy(&Workload::new(kinds[n % 4], &format!("w{n}"))).await;
        if n < 9 {
            w.ensure(service(&format!("w{n}"), "ClusterIP")).await;
        }
    }
    w.deploy(&Workload::new(Kind::Job, "migrate")).await;
    w.end_pod_of("migrate", 0).await;
    w.cli().expect(&[("wait --workloads", 0, "✓ Job/migrate", "")]).await;

    let (front, requests) = counting_front(&w).await;
    let ran = w.cli_through(&front).run("wait --workloads").await;
    assert!(ran.exit == 0 && ran.stdout.lines().count() == 22, "{ran:?}");
    // A kind is listed and watched. It is listed once more if the wait had to wait, as it may for the proxies.
    let by_path = requests.lock().clone();
    assert!(by_path.len() <= 13 && by_path.values().all(|&count| count <= 4), "{by_path:#?}");

    w.deploy(&Workload::new(Kind::Deployment, "worker").image(CRASHES)).await;
    w.deploy(&Workload::new(Kind::Job, "endless")).await;
    tokio::join!(
        assert_silent_while_blocked(&w, "--workloads --skip Job/endless"),
        assert_silent_while_blocked(&w, "--workloads --skip Deployment/worker"),
    );
}
