//! What explanations cost the API server, and what they tell a caller who has few rights.

use futures::{StreamExt, stream};
use serde_json::json;
use svcops::pb::{self, ReadinessPolicy, ReadinessState, ServiceSet};
use tonic::{Code, Status};

use crate::{
    security::access::as_user,
    support::{
        kubelet::{CRASHES, HOW_IT_EXITS},
        table::{causes, is_only},
        workloads::{Kind, Workload},
        *,
    },
    waits::warnings::blocking_on,
};

on_real!(
    a_caller_who_may_only_get_services_learns_the_verdict_and_no_more,
    block_on_needs_only_the_rights_that_decide_it,
    a_wait_by_endpoints_costs_one_read_and_needs_only_get,
    with_the_view_role_a_healthy_release_passes_and_says_what_was_not_probed,
);

impl World {
    /// For a server in caller mode.
    pub async fn check_as_alice(&self, name: &str, policy: ReadinessPolicy) -> Result<pb::Readiness, Status> {
        let request = pb::CheckReadinessRequest { namespace: self.ns.clone(), name: name.into(), policy: Some(policy) };
        Ok(self.client().check_readiness(as_user("alice-token", request)).await?.into_inner().readiness.unwrap())
    }

    async fn wait_as_alice(&self, name: &str, timeout: f64, policy: ReadinessPolicy) -> Result<(), Status> {
        self.client().await_ready(as_user("alice-token", self.wait_request(name, timeout, policy))).await.map(drop)
    }
}

async fn a_caller_who_may_only_get_services_learns_the_verdict_and_no_more(w: World) {
    let _kubelet = w.run_workloads().await;
    let other = World::real().await;
    other.pod("hidden-0", &format!("app={}", w.ns), true).await;
    let upgraded = Workload::new(Kind::Deployment, "hidden-a").labels("app=upgraded");
    w.deploy(&upgraded).await;
    w.deploy(&Workload::new(Kind::Deployment, "hidden-b").labels("app=broken").image(CRASHES)).await;
    w.ensure(service("upgraded", "ClusterIP")).await;
    w.ensure(service("broken", "ClusterIP")).await;
    w.ensure(service("lost", "ClusterIP").with(|s| s.selector = map(&format!("app={}", w.ns)))).await;
    w.ready("upgraded").await;
    w.redeploy(&upgraded.image(CRASHES)).await;
    w.grant(&["get"], &["services"]).await;
    let caller = w.replica(&["--auth", "caller"]).await;

    let mut told = String::new();
    for (name, secret, state) in [
        ("upgraded", HOW_IT_EXITS, ReadinessState::Ready),
        ("broken", HOW_IT_EXITS, ReadinessState::NotReady),
        ("lost", &other.ns, ReadinessState::NotReady),
    ] {
        w.verdict_where(name, Default::default(), |verdict| format!("{verdict:?}").contains(secret)).await;
        // An administrator's reads at the same moment must not be shared with her.
        let request = pb::CheckReadinessRequest { namespace: w.ns.clone(), name: name.into(), policy: None };
        let by_default = caller.check_as_alice(name, Default::default()).await;
        told += refused(by_default, Code::PermissionDenied, "FORBIDDEN", "inspect: false").message();
        let mut admin = caller.client();
        let as_admin = admin.check_readiness(as_user("admin-token", request));
        let verdict = tokio::join!(as_admin, caller.check_as_alice(name, by_endpoints())).1.unwrap();
        assert_eq!((verdict.state(), causes(&verdict)), (state, vec![]));
        let says_why =
            |blocker: &pb::Blocker| blocker.message.contains("Pods") && blocker.message.contains("forbidden");
        assert!(verdict.blockers.iter().all(says_why), "{verdict:?}");
        told += &format!("{verdict:?}");
    }

    for warning in ["ROLLOUT_INCOMPLETE", "TARGET_PORT_UNDECLARED", "SEVERAL_WORKLOADS", "NETWORK_POLICY_DENIES"] {
        let checked = caller.check_as_alice("upgraded", blocking_on(warning)).await.map(drop);
        for result in [checked, caller.wait_as_alice("upgraded", 60.0, blocking_on(warning)).await] {
            told += refused(result, Code::PermissionDenied, "FORBIDDEN", warning).message();
        }
    }
    // The slices decide this one, and she cannot see the crash that would fail the wait fast.
    let policy = ReadinessPolicy { fail_fast: seconds(0.1), ..blocking_on("SOME_PODS_NOT_READY") };
    let waited = caller.wait_as_alice("upgraded", 1.0, policy).await;
    told += refused(waited, Code::DeadlineExceeded, "NOT_READY", "SOME_PODS_NOT_READY").message();

    for secret in ["hidden", HOW_IT_EXITS, &other.ns] {
        assert!(!told.contains(secret), "{secret} is in {told}");
    }
    let everything = pb::CheckAllReadinessRequest { namespace: w.ns.clone(), ..Default::default() };
    let listed = caller.client().check_all_readiness(as_user("alice-token", everything)).await;
    refused(listed, Code::PermissionDenied, "FORBIDDEN", "list");
}

async fn a_wait_by_endpoints_costs_one_read_and_needs_only_get(w: World) {
    w.pod("web-0", "app=web", true).await;
    w.ensure(web("ClusterIP")).await;
    w.grant(&["get"], &["services"]).await;
    let caller = w.replica(&["--auth", "caller"]).await;
    let mut offset = w.plane().audit_length();
    caller.wait_as_alice("web", 60.0, by_endpoints()).await.unwrap();
    let mut events = w.plane().audit(&mut offset, &format!("/namespaces/{}/", w.ns)).await;
    events.retain(|event| event["user"]["username"] == "alice");
    assert_eq!(Vec::from_iter(events.iter().map(|event| &event["verb"])), ["get"]);
}

async fn with_the_view_role_a_healthy_release_passes_and_says_what_was_not_probed(w: World) {
    let _kubelet = w.run_workloads().await;
    let no_probe =
        |workload: Workload| workload.container("readinessProbe", json!(null)).container("startupProbe", json!(null));
    let release =
        format!("{}---\n{}", cli::manifest("web", 80, ""), no_probe(Workload::new(Kind::Deployment, "web")).to_json());
    w.apply(&release).await;
    let binding = ["create", "rolebinding", "view", "--clusterrole", "view", "--user", "alice"];
    kubeconfig::succeeds(w.kubectl().args(binding)).await;
    until("the right is in force", async || w.may("alice", "watch", "pods").await).await;
    let cli = w.cli_of_alice();
    cli.write("release.yaml", release);
    cli.run("wait -f release.yaml").await.expect(0, &["✓ web", "✓ Deployment/web", "NOT_PROBED", "pods/proxy"]);
}

async fn block_on_needs_only_the_rights_that_decide_it(w: World) {
    let _kubelet = w.run_workloads().await;
    w.deploy(&Workload::new(Kind::Deployment, "web")).await;
    w.ensure(web("ClusterIP")).await;
    w.grant(&["get", "list", "watch"], &["services", "pods"]).await;
    let caller = w.replica(&["--auth", "caller"]).await;

    caller.wait_as_alice("web", 60.0, blocking_on("TARGET_PORT_UNDECLARED")).await.unwrap();
    for (warning, resource) in [("ROLLOUT_INCOMPLETE", "deployments"), ("NETWORK_POLICY_DENIES", "networkpolicies")] {
        refused(
            caller.wait_as_alice("web", 60.0, blocking_on(warning)).await,
            Code::PermissionDenied,
            "FORBIDDEN",
            resource,
        );
    }
    let verdict = caller.check_as_alice("web", ReadinessPolicy { probe: Some(true), ..by_endpoints() }).await.unwrap();
    assert!(
        is_only(&verdict.warnings, "INSPECTION_INCOMPLETE", "Service/web", &["Deployments", "NetworkPolicies"]),
        "{verdict:?}"
    );
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs a control plane: run scripts/test-real"]
async fn a_hundred_failing_services_among_two_thousand_pods_are_explained_in_twenty_requests() {
    let _alone = MACHINE.write().await;
    let w = World::real().await;
    // Of the Services, 80 have 25 Pods each, one of which cannot be scheduled, and 20 have a typo in their selector.
    let create = async |n: usize| w.create_pod(&format!("pod-{n}"), &format!("app={}-{}", w.ns, n % 80), None).await;
    stream::iter(0..2_000).for_each_concurrent(16, create).await;
    let condition = json!({"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": "no room"});
    for n in 0..80 {
        w.pod_status(&format!("pod-{n}"), json!({"conditions": [condition]})).await;
    }
    let definition = |n: usize| {
        let selector = if n < 80 { format!("app={}-{n}", w.ns) } else { format!("apps={}-{}", w.ns, n - 80) };
        service(&format!("s{n:02}"), "ClusterIP").with(|s| s.selector = map(&selector))
    };
    w.batch((0..100).map(definition).collect(), |_| ()).await.unwrap();
    let is_explained = |verdict: &pb::Readiness| {
        found(&causes(verdict)).contains(&if *verdict.name < *"s80" { "UNSCHEDULABLE" } else { "SELECTOR_NEAR_MISS" })
    };
    let all = ServiceSet::default;
    until("all are explained", async || w.check_all(all()).await.unwrap().iter().all(is_explained)).await;

    // Every request of svcops but its health checks counts, also those outside the namespace.
    let mut offset = w.plane().audit_length();
    let mut requests = async || {
        let events = w.plane().audit(&mut offset, r#""username":"svcops""#).await;
        let reads = events.iter().filter(|event| event["verb"] != "watch" && event["requestURI"] != "/readyz");
        reads.map(|event| event["requestURI"].as_str().unwrap().to_owned()).collect::<Vec<_>>()
    };
    requests().await;
    assert_eq!(
        w.wait_all(all(), 60.0, ReadinessPolicy { min_ready_endpoints: Some(0), ..by_endpoints() })
            .await
            .unwrap()
            .len(),
        100
    );
    let made = requests().await;
    assert!(made.len() == 1 && made[0].starts_with(&w.path("services")), "{made:#?}");

    let verdicts = w.check_all(all()).await.unwrap();
    assert!(verdicts.len() == 100 && verdicts.iter().all(is_explained), "{verdicts:?}");
    let made = requests().await;
    assert!(made.len() <= 20, "{made:#?}");

    let status =
        refused(w.wait_all(all(), 1.0, Default::default()).await, Code::DeadlineExceeded, "NOT_READY", "100 of 100");
    let laggards: pb::UnreadyServices = detail(&status);
    assert_eq!(laggards.services.len() + laggards.omitted as usize, 100);
    assert!(!laggards.services.is_empty() && laggards.services.iter().all(is_explained), "{laggards:?}");
    let made = requests().await;
    assert!(made.len() <= 20, "{made:#?}");
}
