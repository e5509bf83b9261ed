//! The memory backend produces each blocker and each export failure on request.

use svcops::pb::{self, ExportState, Outcome, ReadinessPolicy, ReadinessState};
use tonic::Code;

use crate::support::*;

fn simulating(state: &str) -> pb::ServiceDefinition {
    let definition = web("LoadBalancer").with(|s| s.ports = vec![named_target("http", 80, "web")]);
    pb::ServiceDefinition { annotations: [("simulator.svcops/state".into(), state.into())].into(), ..definition }
}

#[tokio::test]
async fn each_blocker_can_be_asked_for() {
    let w = World::memory().await;
    for (state, blockers, words) in [
        ("endpoints-pending", &["ENDPOINTS_PENDING"][..], "do not reflect"),
        ("NO_ENDPOINTS", &["NO_ENDPOINTS"], "0 ready endpoints of 1 wanted"),
        ("selector-near-miss", &["NO_MATCHING_PODS"], "app=web matches no Pods; 3 Pods have app=wbe"),
        (
            "crashing",
            &["PODS_NOT_READY"],
            "CrashLoopBackOff: exited with code 1, Error; 3 restarts) in Pod web-0 and 2 more",
        ),
        ("target-port-unresolved", &["TARGET_PORT_UNRESOLVED"], "\"other\""),
        ("unschedulable", &["PODS_NOT_READY"], "Unschedulable"),
        ("load-balancer-pending", &["LOAD_BALANCER_PENDING"], "SyncLoadBalancerFailed"),
        ("image-pull, load-balancer-pending", &["PODS_NOT_READY", "LOAD_BALANCER_PENDING"], "ImagePullBackOff"),
        ("cluster-unreachable", &["CLUSTER_UNREACHABLE"], "keeps trying"),
    ] {
        w.ensure(simulating(state)).await;
        let readiness = eventually(state, async || {
            w.check("web", Default::default()).await.ok().filter(|r| reasons(r) == blockers)
        })
        .await;
        assert!(readiness.blockers[0].message.contains(words), "{state}: {readiness:?}");
        assert_eq!(readiness.state() == ReadinessState::Unknown, state == "cluster-unreachable");
    }

    w.ensure(simulating("settling,service-terminating")).await;
    w.wait("web", 60.0, ReadinessPolicy { settle: seconds(0.0), ..Default::default() }).await.unwrap();
    w.blocked("web", Default::default(), &["SETTLING"]).await;
    assert_eq!(w.delete_app("web", |_| ()).await.unwrap()[0].outcome(), Outcome::Terminating);
    w.blocked("web", Default::default(), &["SERVICE_TERMINATING"]).await;
}

/// Each Service has the same selector, and a state of its own.
async fn diagnosed(w: &World, states: &[&str], edit: impl Fn(&str, &mut pb::ServiceSpec)) -> Vec<pb::Readiness> {
    let mut verdicts = Vec::new();
    for state in states {
        let name = state.to_lowercase().replace('_', "-");
        let definition = pb::ServiceDefinition { name: name.clone(), ..simulating(state) };
        w.ensure(definition.with(|spec| edit(state, spec))).await;
        let is_simulated = |verdict: &pb::Readiness| !reasons(verdict).contains(&"ENDPOINTS_PENDING");
        verdicts
            .push(eventually(state, async || w.check(&name, Default::default()).await.ok().filter(is_simulated)).await);
    }
    verdicts
}

#[tokio::test]
async fn each_cause_can_be_asked_for() {
    for causes in [
        &["SELECTOR_NEAR_MISS"][..],
        &["PODS_IN_OTHER_NAMESPACE"],
        &[
            "SCALED_TO_ZERO",
            "PODS_NOT_CREATED",
            "UNSCHEDULABLE",
            "VOLUME_PENDING",
            "MOUNT_FAILED",
            "IMAGE_PULL",
            "CONFIG_ERROR",
            "CRASHING",
            "INITIALIZING",
            "PROBE_FAILING",
            "READINESS_GATE",
            "LOAD_BALANCER_REFUSED",
            "EVICTED",
            "HOOK_FAILED",
            "STALE_POD",
            "NODE_LOST",
        ],
    ] {
        for (cause, verdict) in causes.iter().zip(diagnosed(&World::memory().await, causes, |_, _| ()).await) {
            let [blocker] = &verdict.blockers[..] else { panic!("{cause}: {verdict:?}") };
            assert_eq!(found(&blocker.causes), [*cause], "{blocker:?}");
            assert!(blocker.message.starts_with(&blocker.causes[0].message), "{blocker:?}");
        }
    }
}

#[tokio::test]
async fn each_warning_can_be_asked_for_and_a_healthy_service_has_none() {
    let w = World::memory().await;
    let states = [
        "ready",
        "SOME_PODS_NOT_READY",
        "NO_ENDPOINTS",
        "LOAD_BALANCER_IP_MISMATCH",
        "ROLLOUT_INCOMPLETE",
        "RESTARTING",
        "TARGET_PORT_UNDECLARED",
        "SEVERAL_WORKLOADS",
        "NETWORK_POLICY_DENIES",
        "LOCAL_TRAFFIC_POLICY",
    ];
    let verdicts = diagnosed(&w, &states, |state, spec| {
        spec.ports = vec![port("http", 80)];
        spec.load_balancer_ip = "198.51.100.1".into();
        spec.internal_traffic_policy = "Local".into();
        if state == "NO_ENDPOINTS" {
            spec.selector.clear();
        }
    });
    for (state, verdict) in states.into_iter().zip(verdicts.await) {
        let is_simulated = |verdict: &pb::Readiness| !reasons(verdict).contains(&"LOAD_BALANCER_PENDING");
        let check = async || w.check(&verdict.name, Default::default()).await.ok().filter(is_simulated);
        let verdict = eventually(state, check).await;
        let expected = match state {
            "ready" => (vec![], vec![]),
            "ROLLOUT_INCOMPLETE" => (vec![state], vec!["SOME_PODS_NOT_READY"]),
            "NO_ENDPOINTS" | "RESTARTING" => (vec![state], vec![]),
            _ => (vec![], vec![state]),
        };
        assert_eq!((reasons(&verdict), found(&verdict.warnings)), expected, "{verdict:?}");
    }
}

#[tokio::test]
async fn a_crash_has_a_log_for_those_who_ask() {
    let w = World::memory().await;
    let verdict = diagnosed(&w, &["crashing"], |_, _| ()).await.remove(0);
    assert!(!format!("{verdict:?}").contains("DATABASE_URL"), "{verdict:?}");

    let policy = ReadinessPolicy { log_lines: 2, fail_fast: seconds(0.1), ..Default::default() };
    let status = refused(w.wait("crashing", 60.0, policy).await, Code::FailedPrecondition, "STUCK", "crashes");
    let cause = table::causes(&detail(&status)).remove(0);
    assert_eq!(cause.log, ["reading the configuration", "fatal: DATABASE_URL is not set"]);
    assert_eq!((&*cause.pod, &*cause.container, cause.since.is_some()), ("crashing-0", "app", true));
    for log_lines in [-1, 51] {
        bad_field(w.check("crashing", ReadinessPolicy { log_lines, ..Default::default() }).await, "policy.log_lines");
    }
}

#[tokio::test]
async fn each_export_failure_can_be_asked_for() {
    let w = World::memory().await;
    for (state, code, reason, words, left) in [
        ("mcs-not-installed", Code::FailedPrecondition, "MCS_NOT_INSTALLED", "CRDs", ExportState::NotExported),
        ("export-invalid", Code::FailedPrecondition, "EXPORT_INVALID", "UnsupportedServiceType", ExportState::Invalid),
        (
            "export-pending",
            Code::DeadlineExceeded,
            "EXPORT_PENDING",
            "no controller has answered",
            ExportState::Pending,
        ),
        ("export-no-dns", Code::DeadlineExceeded, "EXPORT_PENDING", "Ready=True", ExportState::Exported),
    ] {
        w.ensure(simulating(state)).await;
        refused(w.export(1.0, |_| ()).await, code, reason, words);
        assert_eq!(w.get_export().await.state(), left);
        w.unexport().await;
    }
    let ip = w.ensure(simulating("export-conflict")).await.spec().cluster_ip.clone();
    let response = w.export(60.0, |r| r.cluster_id = "east".into()).await.unwrap();
    assert_eq!((response.export.unwrap().ips, response.warnings.len()), (vec![ip], 1));
}

#[tokio::test]
async fn an_unknown_state_is_refused_with_the_known_ones() {
    let result = World::memory().await.try_ensure(simulating("broken"), |_| ()).await;
    refused(result, Code::InvalidArgument, "INVALID_FIELD", "use one of ready, endpoints-pending");
}

#[tokio::test]
async fn a_new_state_holds_from_the_very_next_call() {
    let w = World::memory().await;
    for state in ["crashing", "load-balancer-pending"] {
        w.ensure(simulating("ready")).await;
        w.ready("web").await;
        assert_eq!(w.export(60.0, |_| ()).await.unwrap().warnings.len(), 0);
        w.ensure(simulating(&format!("{state},export-conflict"))).await;
        assert_eq!(w.check("web", Default::default()).await.unwrap().state(), ReadinessState::NotReady);
        assert!(w.export(60.0, |_| ()).await.unwrap().warnings[0].contains("conflict"));
    }
}
