//! On a paused clock, with the test feeding the index, so that it can lag behind the cluster.

use std::{sync::Arc, time::Duration};

use serde_json::json;
use tokio::time::{Instant, sleep};

use super::{
    request::{Mode, Scope, WaitRequest},
    wait::{Step, Wait},
};
use crate::{
    call::Call,
    cluster::{Change, Watched, memory::MemoryCluster},
    model::{
        error::{Reason, Result},
        limits,
        names::ServiceKey,
        service::Service,
        verdict::Policy,
    },
    ops::Ops,
};

struct Rig {
    ops: Arc<Ops>,
    cluster: MemoryCluster,
    started: Instant,
}

impl Rig {
    fn new() -> Self {
        let cluster = MemoryCluster::default();
        let rig = Self { ops: Ops::on(&cluster), cluster, started: Instant::now() };
        rig.feed(Watched::Services, Change::Synced { version: 0 });
        rig.feed(Watched::Slices, Change::Synced { version: 0 });
        rig
    }

    /// With "web" in the cluster and in the index.
    fn with_service() -> Self {
        let rig = Self::new();
        rig.create("ClusterIP");
        rig.catch_up();
        rig
    }

    fn feed(&self, what: Watched, change: Change) {
        self.ops.waits.base.index.feed(what, change);
    }

    fn create(&self, kind: &str) {
        let spec =
            json!({"type": kind, "externalName": "example.com", "selector": {"app": "web"}, "ports": [{"port": 80}]});
        self.cluster.insert(json!({"metadata": {"namespace": "shop", "name": "web"}, "spec": spec})).unwrap();
    }

    fn catch_up(&self) {
        let service: Service = serde_json::from_value(self.cluster.read("shop", "web").unwrap()).unwrap();
        self.feed(Watched::Services, Change::Service(Box::new(service)));
    }

    fn endpoints(&self, addresses: &[&str]) {
        let metadata = json!({"namespace": "shop", "name": "slice", "labels": {"kubernetes.io/service-name": "web"}});
        let endpoints: Vec<_> = addresses.iter().map(|address| json!({"addresses": [address]})).collect();
        let slice =
            serde_json::from_value(json!({"metadata": metadata, "ports": [{"port": 80}], "endpoints": endpoints}))
                .unwrap();
        self.feed(Watched::Slices, Change::Slice(slice));
    }

    async fn wait(&self, timeout: u64, settle: u64, deadline: u64, progress: bool) -> Result<Wait> {
        let policy = Policy { settle: Duration::from_secs(settle), ..Policy::default() };
        let request = WaitRequest {
            scope: Scope::One(ServiceKey::stored("shop", "web")),
            policy,
            timeout: Some(Duration::from_secs(timeout)),
        };
        let mode = if progress { Mode::Stream } else { Mode::Await };
        Wait::begin(&self.ops.waits, &Call::own(Duration::from_secs(deadline)), request, mode).await
    }

    /// Each step of a wait, as "<second> <step> <blockers>", while `meanwhile` runs.
    async fn steps(&self, wait: Result<Wait>, meanwhile: impl Future<Output = ()>) -> Vec<String> {
        let follow = async {
            let (mut wait, mut steps) = (wait.unwrap(), Vec::new());
            loop {
                let (name, readiness) = match wait.step().await.unwrap() {
                    Step::Progress(readiness) => ("progress", readiness),
                    Step::Ready(readiness) => ("ready", readiness),
                    Step::Failed(_, readiness) => ("timeout", readiness),
                };
                let blockers: String =
                    readiness[0].blockers().iter().map(|blocker| format!(" {}", blocker.reason.name())).collect();
                steps.push(format!("{} {name}{blockers}", self.started.elapsed().as_secs()));
                if name != "progress" {
                    return steps;
                }
            }
        };
        tokio::join!(follow, meanwhile).0
    }
}

async fn after(seconds: u64) {
    sleep(Duration::from_secs(seconds)).await;
}

#[tokio::test(start_paused = true)]
async fn settling_starts_over_when_the_ready_endpoints_change_but_not_when_they_repeat() {
    let rig = Rig::with_service();
    rig.endpoints(&["a"]);
    let meanwhile = async {
        after(6).await;
        rig.endpoints(&["b"]);
        after(6).await;
        rig.endpoints(&["b"]);
    };
    let steps = rig.steps(rig.wait(600, 10, 3600, true).await, meanwhile).await;
    assert_eq!(steps, ["0 progress SETTLING", "6 progress SETTLING", "16 ready"]);
}

#[tokio::test(start_paused = true)]
async fn unsettled_at_the_timeout_is_a_failure() {
    let rig = Rig::with_service();
    rig.endpoints(&["a"]);
    assert_eq!(rig.steps(rig.wait(5, 60, 3600, false).await, async {}).await, ["5 timeout SETTLING"]);
}

#[tokio::test(start_paused = true)]
async fn a_wait_looks_up_pods_only_at_its_timeout() {
    let rig = Rig::with_service();
    rig.endpoints(&[]);
    let meanwhile = async {
        after(599).await;
        assert_eq!(rig.cluster.requests_and_writes(), (1, 0));
    };
    assert_eq!(rig.steps(rig.wait(600, 0, 3600, false).await, meanwhile).await, ["600 timeout NO_MATCHING_PODS"]);
}

#[tokio::test(start_paused = true)]
async fn a_shorter_deadline_is_used_in_full_and_still_gets_the_explanation() {
    let rig = Rig::with_service();
    rig.endpoints(&[]);
    assert_eq!(rig.steps(rig.wait(600, 0, 30, false).await, async {}).await, ["30 timeout NO_MATCHING_PODS"]);
}

#[tokio::test(start_paused = true)]
async fn a_blocker_that_appears_in_the_last_moment_is_still_explained() {
    let rig = Rig::with_service();
    let meanwhile = async {
        after(29).await;
        rig.endpoints(&[]);
    };
    assert_eq!(rig.steps(rig.wait(600, 0, 30, false).await, meanwhile).await, ["30 timeout NO_MATCHING_PODS"]);
}

#[tokio::test(start_paused = true)]
async fn a_stream_sends_each_different_verdict_and_explains_one_that_lasts() {
    let rig = Rig::new();
    let meanwhile = async {
        after(1).await;
        rig.create("ClusterIP");
        rig.catch_up();
        after(1).await;
        rig.endpoints(&[]);
        after(58).await;
        rig.feed(Watched::Slices, Change::Lost);
        after(10).await;
        rig.endpoints(&["a"]);
        rig.feed(Watched::Slices, Change::Synced { version: 0 });
    };
    let expected = [
        "0 progress SERVICE_NOT_FOUND",
        "1 progress ENDPOINTS_PENDING",
        "2 progress NO_MATCHING_PODS",
        "60 progress CLUSTER_UNREACHABLE",
        "70 ready",
    ];
    assert_eq!(rig.steps(rig.wait(600, 0, 3600, true).await, meanwhile).await, expected);
}

#[tokio::test(start_paused = true)]
async fn an_index_that_lags_behind_a_change_is_not_believed() {
    let rig = Rig::new();
    rig.create("ExternalName");
    rig.catch_up();
    rig.cluster.edit("shop", "web", &json!({"spec": {"type": "ClusterIP"}})).unwrap();
    assert_eq!(rig.steps(rig.wait(5, 0, 3600, false).await, async {}).await, ["5 timeout ENDPOINTS_PENDING"]);
}

#[tokio::test(start_paused = true)]
async fn an_index_that_lags_behind_a_deletion_is_not_believed() {
    let rig = Rig::new();
    rig.create("ExternalName");
    rig.catch_up();
    rig.cluster.remove("shop", "web").unwrap();
    assert_eq!(rig.steps(rig.wait(5, 0, 3600, false).await, async {}).await, ["5 timeout SERVICE_NOT_FOUND"]);
    assert_eq!(rig.cluster.requests_and_writes(), (2, 0));
}

#[tokio::test(start_paused = true)]
async fn the_wait_beyond_one_callers_share_is_refused_until_another_ends() {
    let (rig, mut open) = (Rig::with_service(), Vec::new());
    for _ in 0..limits::OPEN_WAITS / 8 * 7 {
        open.push(rig.wait(5, 0, 3600, false).await.unwrap());
    }
    let error = rig.wait(5, 0, 3600, false).await.err().unwrap();
    assert!(error.reason == Reason::LimitExceeded && error.message.contains("20000 open waits"));
    let another = Call { tenant: crate::shares::Tenant::new("another"), ..Call::own(Duration::ZERO) };
    assert!(rig.ops.lifecycle.open_wait(&another).is_ok());
    open.pop();
    assert!(rig.wait(5, 0, 3600, false).await.is_ok());
}
