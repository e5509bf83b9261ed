//! What READY would hide, with real workloads; and that healthy apps get no warning.

use serde_json::{Value, json};
use svcops::pb::{self, ReadinessPolicy, ReadinessState};
use tonic::Code;

use crate::{
    support::{
        kubelet::{CRASHES, HOW_IT_EXITS, RUNS_ONCE},
        table::{causes, is_only, run_cases},
        workloads::{ALL_KINDS, Kind, Workload},
        *,
    },
    waits::readiness::at_least,
};

on_both!(an_unknown_warning_cannot_be_blocked_on);
on_real!(
    healthy_apps_get_no_warning,
    a_network_policy_warns_only_if_nothing_may_reach_the_port,
    a_wait_for_a_rollout_fails_fast_or_ends_with_it,
    warnings_that_need_no_look_up_come_with_every_wait,
);

pub fn blocking_on(warning: &str) -> ReadinessPolicy {
    ReadinessPolicy { block_on: strings(&[warning]), ..by_endpoints() }
}

/// Looks for every warning, and blocks on none.
fn inspecting() -> ReadinessPolicy {
    blocking_on("EXTERNAL_NAME_IS_IP")
}

#[derive(Clone, Copy, Debug)]
enum Flaw {
    MostPodsCrash,
    NewPodsCrash,
    WrongTargetPort,
    WrongProtocol,
    SecondWorkload,
    DefaultDeny,
    LocalTraffic,
}

/// A warning that a flaw must give.
struct Expected {
    reason: &'static str,
    object: String,
    words: Vec<String>,
}

async fn add_network_policy(w: &World, name: &str, spec: Value) {
    let path = format!("/apis/networking.k8s.io/v1/namespaces/{}/networkpolicies", w.ns);
    w.plane().post(&path, json!({"metadata": {"name": name}, "spec": spec})).await;
}

/// Gives a healthy workload and its Service the flaw.
async fn spoil(w: &World, workload: Workload, flaw: Flaw) -> Expected {
    let expect =
        |reason, object: &str, words: &[&str]| Expected { reason, object: object.into(), words: strings(words) };
    let object = workload.object();
    match flaw {
        Flaw::MostPodsCrash => unreachable!("that workload is never healthy"),
        Flaw::NewPodsCrash => {
            w.redeploy(&workload.image(CRASHES)).await;
            expect("ROLLOUT_INCOMPLETE", &object, &[HOW_IT_EXITS])
        }
        Flaw::WrongTargetPort => {
            w.force(web("ClusterIP").with(|s| s.ports = vec![port("http", 8080)])).await;
            expect("TARGET_PORT_UNDECLARED", &object, &["8080", "80/TCP"])
        }
        Flaw::WrongProtocol => {
            w.force(web("ClusterIP").with(|s| s.ports = vec![udp("http", 80)])).await;
            expect("TARGET_PORT_UNDECLARED", &object, &["80/UDP", "80/TCP"])
        }
        Flaw::SecondWorkload => {
            let second = Workload::new(workload.kind, "console").labels("app=web,component=console");
            w.deploy(&second).await;
            expect("SEVERAL_WORKLOADS", "Service/web", &[&object, &second.object()])
        }
        Flaw::DefaultDeny => {
            add_network_policy(w, "default-deny", json!({"podSelector": {}})).await;
            expect("NETWORK_POLICY_DENIES", "NetworkPolicy/default-deny", &["80"])
        }
        Flaw::LocalTraffic => {
            w.force(web("ClusterIP").with(|s| s.internal_traffic_policy = "Local".into())).await;
            expect("LOCAL_TRAFFIC_POLICY", "Service/web", &["worker-"])
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs a control plane: run scripts/test-real"]
async fn each_flaw_of_each_kind_of_workload_is_a_warning_and_can_block() {
    use Flaw::*;
    let flaws =
        [MostPodsCrash, NewPodsCrash, WrongTargetPort, WrongProtocol, SecondWorkload, DefaultDeny, LocalTraffic];
    let cases = flaws.into_iter().flat_map(|flaw| ALL_KINDS.iter().map(move |&kind| (kind, flaw)));
    // A Job has no rollouts.
    let cases = cases.filter(|case| !matches!(case, (Kind::Job, NewPodsCrash)));
    run_cases(cases.map(|case| (format!("{case:?}"), case)), async |w, (kind, flaw)| {
        let workload = Workload::new(kind, "web").replicas(2);
        w.ensure(web("ClusterIP")).await;
        let expected = if let MostPodsCrash = flaw {
            let object = workload.object();
            w.deploy(&workload.replicas(if kind == Kind::DaemonSet { 3 } else { 5 }).image(RUNS_ONCE)).await;
            let share = if kind == Kind::DaemonSet { "2 of 3" } else { "4 of 5" };
            Expected { reason: "SOME_PODS_NOT_READY", object, words: strings(&[share, HOW_IT_EXITS]) }
        } else {
            w.deploy(&workload).await;
            w.verdict_where("web", at_least(2), |v| v.blockers.is_empty() && v.warnings.is_empty()).await;
            spoil(w, workload, flaw).await
        };

        let words: Vec<&str> = expected.words.iter().map(String::as_str).collect();
        let is_warned = |verdict: &pb::Readiness| {
            // Pods that crash are both unready and in the way of a rollout.
            let mut warnings = verdict.warnings.clone();
            warnings
                .retain(|warning| warning.reason == expected.reason || !matches!(flaw, MostPodsCrash | NewPodsCrash));
            verdict.state() == ReadinessState::Ready && is_only(&warnings, expected.reason, &expected.object, &words)
        };
        w.verdict_where("web", inspecting(), is_warned).await;
        let inspected = w.wait("web", 60.0, inspecting()).await.unwrap();
        assert!(is_warned(&inspected), "{inspected:?}");

        // Without look-ups, only what the slices show is known.
        w.count().await;
        for verdict in
            [w.wait("web", 60.0, by_endpoints()).await.unwrap(), w.check("web", by_endpoints()).await.unwrap()]
        {
            let shown = if let MostPodsCrash | NewPodsCrash = flaw { vec!["SOME_PODS_NOT_READY"] } else { vec![] };
            assert_eq!(found(&verdict.warnings), shown);
        }
        assert_eq!(w.count().await, (2, 0));

        let checked = w.check("web", blocking_on(expected.reason)).await.unwrap();
        assert_eq!((checked.state(), reasons(&checked)), (ReadinessState::NotReady, vec![expected.reason]));
        assert!(!found(&checked.warnings).contains(&expected.reason), "{checked:?}");
        let waited = w.wait("web", 0.5, blocking_on(expected.reason)).await;
        let status = refused(waited, Code::DeadlineExceeded, "NOT_READY", expected.reason);
        assert!(words.iter().all(|word| status.message().contains(word)), "{status:?}");
    })
    .await;
}

async fn a_wait_for_a_rollout_fails_fast_or_ends_with_it(w: World) {
    let _kubelet = w.run_workloads().await;
    let policy = ReadinessPolicy::default();
    let workload = Workload::new(Kind::Deployment, "web").replicas(2).spec("progressDeadlineSeconds", json!(2));
    w.deploy(&workload).await;
    w.ensure(web("ClusterIP")).await;
    assert_eq!(w.wait("web", 60.0, policy.clone()).await.unwrap().ready_endpoints, 2);

    // Straight after the change, as in a pipeline: the controller may not have seen it yet.
    w.redeploy(&workload.clone().image(CRASHES)).await;
    let stuck = w.wait("web", 60.0, ReadinessPolicy { fail_fast: seconds(0.5), ..policy.clone() }).await;
    let verdict: pb::Readiness = detail(&refused(stuck, Code::FailedPrecondition, "STUCK", HOW_IT_EXITS));
    assert_eq!((reasons(&verdict), found(&causes(&verdict))), (vec!["ROLLOUT_INCOMPLETE"], vec!["CRASHING"]));
    w.verdict_where("web", policy.clone(), |verdict| verdict.blockers[0].message.contains("deadline")).await;

    let mend = async {
        w.until_waiting(1).await;
        w.redeploy(&workload.image("app:2")).await;
    };
    tokio::join!(w.wait("web", 60.0, policy), mend).0.unwrap();
    kubeconfig::succeeds(w.kubectl().args(["rollout", "status", "deployment/web", "--timeout=1s"])).await;
    let deployment = w.plane().get(&format!("/apis/apps/v1/namespaces/{}/deployments/web", w.ns)).await.unwrap();
    assert_eq!((&deployment["status"]["replicas"], &deployment["status"]["updatedReplicas"]), (&json!(2), &json!(2)));
}

async fn healthy_apps_get_no_warning(w: World) {
    let _kubelet = w.run_workloads().await;
    let deployment = |name| Workload::new(Kind::Deployment, name);
    let sidecar = json!({"name": "proxy", "image": "app", "restartPolicy": "Always", "ports": [{"containerPort": 80}]});
    let other_port = json!([{"containerPort": 9090}]);
    let workloads = [
        deployment("reviews-v1").labels("app=reviews,version=v1"),
        deployment("reviews-v2").labels("app=reviews,version=v2"),
        deployment("stable").labels("app=shop"),
        deployment("canary").labels("app=shop,track=canary"),
        deployment("blue").labels("app=idle,colour=blue"),
        deployment("green").labels("app=idle,colour=green").replicas(0),
        deployment("undeclared").container("ports", json!([])),
        deployment("meshed").container("ports", other_port).pod("initContainers", json!([sidecar])),
        deployment("twin-a").labels("app=twins"),
        deployment("twin-b").labels("app=twins"),
        deployment("migrated"),
        Workload::new(Kind::Job, "migration").labels("app=migrated"),
        Workload::new(Kind::StatefulSet, "db").replicas(3),
        Workload::new(Kind::StatefulSet, "manual").spec("updateStrategy", json!({"type": "OnDelete"})),
        Workload::new(Kind::DaemonSet, "agent").replicas(3),
        Workload::new(Kind::Job, "training").replicas(2),
    ];
    for workload in &workloads {
        w.deploy(workload).await;
    }
    // A Service made by another tool is judged alike.
    w.apply("apiVersion: v1\nkind: Service\nmetadata: {name: db}\nspec: {clusterIP: None, selector: {app: db}}").await;
    w.ensure(service("alias", "ExternalName")).await;
    let endpoints = [
        ("reviews", 2),
        ("shop", 2),
        ("idle", 1),
        ("undeclared", 1),
        ("meshed", 1),
        ("manual", 1),
        ("agent", 3),
        ("training", 2),
    ];
    for (name, _) in endpoints {
        w.ensure(service(name, "ClusterIP")).await;
    }
    for (name, wanted) in endpoints.into_iter().chain([("db", 3), ("alias", 0)]) {
        w.verdict_where(name, at_least(wanted), |v| v.blockers.is_empty() && v.warnings.is_empty()).await;
    }

    // Their neighbours do get one.
    for (name, words) in
        [("twins", ["Deployment/twin-a", "Deployment/twin-b"]), ("migrated", ["Deployment/migrated", "Job/migration"])]
    {
        w.ensure(service(name, "ClusterIP")).await;
        w.verdict_where(name, at_least(2), |v| {
            is_only(&v.warnings, "SEVERAL_WORKLOADS", &format!("Service/{name}"), &words)
        })
        .await;
    }
}

async fn a_network_policy_warns_only_if_nothing_may_reach_the_port(w: World) {
    let from_clients = json!([{"podSelector": {"matchLabels": {"role": "client"}}}]);
    // Each Pod's container has the port 8080, named "web".
    for (name, spec, denies) in [
        ("no-rules", json!({"ingress": []}), true),
        ("other-port", json!({"ingress": [{"ports": [{"port": 9090}]}]}), true),
        ("service-port", json!({"ingress": [{"ports": [{"port": 80}]}]}), true),
        ("other-protocol", json!({"ingress": [{"ports": [{"port": 8080, "protocol": "UDP"}]}]}), true),
        ("other-name", json!({"ingress": [{"ports": [{"port": "metrics"}]}]}), true),
        ("egress-only", json!({"policyTypes": ["Egress"]}), false),
        ("anything", json!({"ingress": [{}]}), false),
        ("some-clients", json!({"ingress": [{"from": from_clients}]}), false),
        ("by-number", json!({"ingress": [{"ports": [{"port": 8080}]}]}), false),
        ("by-name", json!({"ingress": [{"ports": [{"port": "web"}]}]}), false),
        ("by-range", json!({"ingress": [{"ports": [{"port": 8000, "endPort": 9000}]}]}), false),
        ("by-protocol", json!({"ingress": [{"ports": [{"protocol": "TCP"}]}]}), false),
    ] {
        let mut spec = spec;
        spec["podSelector"] = json!({"matchExpressions": [{"key": "app", "operator": "In", "values": [name]}]});
        add_network_policy(&w, name, spec).await;
        w.pod(name, &format!("app={name}"), true).await;
        w.ensure(service(name, "ClusterIP").with(|s| s.ports = vec![named_target("http", 80, "web")])).await;
        let verdict = w.wait(name, 60.0, inspecting()).await.unwrap();
        assert_eq!(found(&verdict.warnings), if denies { vec!["NETWORK_POLICY_DENIES"] } else { vec![] }, "{name}");
    }

    // Policies add up, and a wait notices a change that no watch shows.
    let admit = async {
        w.until_waiting(1).await;
        add_network_policy(&w, "admit-all", json!({"podSelector": {}, "ingress": [{}]})).await;
    };
    tokio::join!(w.wait("no-rules", 60.0, blocking_on("NETWORK_POLICY_DENIES")), admit).0.unwrap();
}

async fn warnings_that_need_no_look_up_come_with_every_wait(w: World) {
    w.ensure(service("manual", "ClusterIP").with(|s| s.selector.clear())).await;
    let asking_for = |ip: &str| web("LoadBalancer").with(|s| s.load_balancer_ip = ip.into());
    w.ensure(asking_for("203.0.113.1")).await;
    let status = json!({"status": {"loadBalancer": {"ingress": [{"ip": "203.0.113.1"}]}}});
    w.plane().patch(&w.path("services/web/status"), status).await;
    w.pod("web-0", "app=web", true).await;
    assert_eq!(w.wait("web", 60.0, by_endpoints()).await.unwrap().warnings, []);
    w.try_ensure(asking_for("203.0.113.2"), |r| r.protect = Some(false)).await.unwrap();

    for (name, reason, words) in [
        ("manual", "NO_ENDPOINTS", &["selector"][..]),
        ("web", "LOAD_BALANCER_IP_MISMATCH", &["203.0.113.1", "203.0.113.2"]),
    ] {
        w.count().await;
        let verdict = w.wait(name, 60.0, by_endpoints()).await.unwrap();
        assert!(is_only(&verdict.warnings, reason, &format!("Service/{name}"), words), "{verdict:?}");
        assert_eq!(w.count().await, (1, 0));
        refused(w.wait(name, 0.2, blocking_on(reason)).await, Code::DeadlineExceeded, "NOT_READY", reason);
    }
}

async fn an_unknown_warning_cannot_be_blocked_on(w: World) {
    for name in ["ROLLOUT", "rollout_incomplete", "CRASHING"] {
        let result = w.wait("web", 1.0, blocking_on(name)).await;
        let status = refused(result, Code::InvalidArgument, "INVALID_FIELD", "policy.block_on");
        assert!(status.message().contains("ROLLOUT_INCOMPLETE"), "{status:?}");
    }
    assert_eq!(w.count().await, (0, 0));
}
