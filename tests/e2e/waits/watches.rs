//! A wait follows Pods and workloads by watches, and no fault of a watch makes it say READY too soon.

use std::time::Duration;

use serde_json::{Value, json};
use svcops::{
    internal::Verb,
    pb::{self, ReadinessState, ServiceSet},
};
use tonic::{Code, Streaming};

use crate::{
    security::{access::as_user, revoked::EXPIRY},
    support::{
        front::{Front, PASS},
        kubelet::{CRASHES, HOW_IT_EXITS},
        workloads::{Kind, Workload},
        *,
    },
    waits::warnings::blocking_on,
};

on_real!(
    an_upgrade_that_a_frozen_watch_has_missed_is_not_ready,
    two_tenants_who_wait_for_one_service_see_only_what_their_own_rights_show,
    a_caller_who_may_list_but_not_watch_can_check_but_not_wait,
    an_open_watch_tells_nothing_once_its_right_has_gone,
    callers_watches_beyond_what_one_connection_carries_all_work,
);

type Stream = Streaming<pb::WatchAllReadinessResponse>;

fn deployment(name: &str, is_rolled_out: bool) -> Value {
    json!({
        "metadata": {"namespace": "shop", "name": name, "uid": name},
        "spec": {"selector": {}, "template": {"metadata": {"labels": {"app": name}}}},
        "status": {"replicas": 1, "updatedReplicas": 1, "availableReplicas": u8::from(is_rolled_out)},
    })
}

fn job(is_complete: bool) -> Value {
    let conditions = Vec::from_iter(is_complete.then(|| json!({"type": "Complete", "status": "True"})));
    json!({
        "metadata": {"namespace": "shop", "name": "migrate", "uid": "migrate"},
        "spec": {"template": {"metadata": {"labels": {"app": "migrate"}}}},
        "status": {"active": 1, "conditions": conditions},
    })
}

/// A wait for a Deployment that has rolled out, among `others`, and for a Job that is at work.
async fn blocked_by_a_job(others: usize) -> (World, Stream) {
    let w = World::memory().await;
    let cluster = w.memory_cluster();
    (0..others).for_each(|n| cluster.insert_related("deployments", deployment(&format!("other-{n}"), true)));
    cluster.insert_related("deployments", deployment("web", true));
    cluster.insert_related("jobs", job(false));
    let set =
        ServiceSet { no_services: true, objects: strings(&["Deployment/web", "Job/migrate"]), ..Default::default() };
    let request = pb::WatchAllReadinessRequest { namespace: w.ns.clone(), services: Some(set), ..Default::default() };
    let mut stream = w.client().watch_all_readiness(request).await.unwrap().into_inner();
    until_said(&mut stream, "web", &[]).await;
    (w, stream)
}

/// Skips to the first verdict on `name` with exactly these blockers.
async fn until_said(stream: &mut Stream, name: &str, blockers: &[&str]) -> pb::Readiness {
    loop {
        let message = tokio::time::timeout(PATIENCE, stream.message()).await.expect("the stream is silent").unwrap();
        let mut verdicts =
            message.unwrap_or_else(|| panic!("it ended as ready before {blockers:?}")).services.into_iter();
        if let Some(verdict) = verdicts.find(|verdict| verdict.name == name && reasons(verdict) == blockers) {
            return verdict;
        }
    }
}

async fn end_of(mut stream: Stream) -> Result<String, tonic::Status> {
    let mut told = String::new();
    while let Some(message) = tokio::time::timeout(PATIENCE, stream.message()).await.expect("the stream is silent")? {
        told += &format!("{message:?}");
    }
    Ok(told)
}

/// With many others, the watch is compared with reads by name. With none, it is listed anew.
#[tokio::test]
async fn a_watch_that_lags_behind_another_gives_no_false_ready() {
    for others in [0, 50] {
        let (w, mut stream) = blocked_by_a_job(others).await;
        let cluster = w.memory_cluster();
        let _lag = cluster.intercept(Verb::WatchEvent).named("deployments").every(1).hold();
        cluster.insert_related("deployments", deployment("web", false));
        cluster.insert_related("jobs", job(true));
        until_said(&mut stream, "web", &["ROLLOUT_INCOMPLETE"]).await;
    }
}

#[tokio::test]
async fn a_watch_that_is_cut_or_expires_leaves_no_old_ready_standing() {
    for expires in [false, true] {
        let (w, mut stream) = blocked_by_a_job(0).await;
        let cluster = w.memory_cluster();
        let outage = cluster.intercept(Verb::LookUp).named("deployments").every(1).fail();
        if expires {
            cluster.expire_watches();
        } else {
            cluster.intercept(Verb::WatchEvent).named("deployments").fail();
        }
        cluster.insert_related("deployments", deployment("web", false));
        cluster.insert_related("jobs", job(true));
        assert_eq!(until_said(&mut stream, "web", &["INSPECTION_INCOMPLETE"]).await.state(), ReadinessState::Unknown);

        outage.stop();
        until_said(&mut stream, "web", &["ROLLOUT_INCOMPLETE"]).await;
        cluster.insert_related("deployments", deployment("web", true));
        end_of(stream).await.unwrap();
    }
}

#[tokio::test]
async fn a_watch_that_is_refused_halfway_ends_the_wait() {
    let (w, stream) = blocked_by_a_job(0).await;
    w.memory_cluster().intercept(Verb::Watch).named("deployments").every(1).forbid();
    w.memory_cluster().expire_watches();
    w.memory_cluster().insert_related("jobs", job(true));
    refused(end_of(stream).await, Code::PermissionDenied, "FORBIDDEN", "Deployment/web");
}

#[tokio::test]
async fn a_watch_ends_soon_after_its_last_wait() {
    let (w, stream) = blocked_by_a_job(0).await;
    let events = w.memory_cluster().intercept(Verb::WatchEvent).named("deployments").every(1).hold_reply();
    drop(stream);
    w.until_waiting(0).await;
    tokio::time::sleep(Duration::from_secs(6)).await;
    w.memory_cluster().insert_related("deployments", deployment("web", false));
    assert!(tokio::time::timeout(Duration::from_millis(500), events.reached()).await.is_err());
}

impl World {
    /// Of all Services, for a server in caller mode.
    async fn stream_as(&self, user: &str, policy: pb::ReadinessPolicy) -> Stream {
        let request =
            pb::WatchAllReadinessRequest { namespace: self.ns.clone(), policy: Some(policy), ..Default::default() };
        self.client().watch_all_readiness(as_user(&format!("{user}-token"), request)).await.unwrap().into_inner()
    }
}

async fn an_upgrade_that_a_frozen_watch_has_missed_is_not_ready(w: World) {
    let _kubelet = w.run_workloads().await;
    let workload = Workload::new(Kind::Deployment, "web");
    w.deploy(&workload).await;
    w.ensure(web("ClusterIP")).await;
    w.ensure(service("never", "ClusterIP")).await;
    let front = Front::start(&w.plane().dir, |_| PASS).await;
    let server = w.replica(&front.flags()).await;
    // Its watches stay open, for the next wait to share.
    let mut other = server.stream_as("admin", blocking_on("ROLLOUT_INCOMPLETE")).await;
    until_said(&mut other, "web", &[]).await;

    front.freeze_watches();
    w.redeploy(&workload.image(CRASHES)).await;
    let waited = server.wait("web", 3.0, blocking_on("ROLLOUT_INCOMPLETE")).await;
    refused(waited, Code::DeadlineExceeded, "NOT_READY", "ROLLOUT_INCOMPLETE");
}

async fn two_tenants_who_wait_for_one_service_see_only_what_their_own_rights_show(w: World) {
    let _kubelet = w.run_workloads().await;
    w.deploy(&Workload::new(Kind::Deployment, "hidden").labels("app=web").image(CRASHES)).await;
    w.ensure(web("ClusterIP")).await;
    w.grant(&["get", "list"], &["services"]).await;
    let server = w.replica(&["--auth", "caller"]).await;
    let policy = pb::ReadinessPolicy { inspect: Some(false), ..Default::default() };
    let mut admins = server.stream_as("admin", policy.clone()).await;
    while !format!("{:?}", admins.message().await.unwrap()).contains(HOW_IT_EXITS) {}

    let mut hers = server.stream_as("alice", policy).await;
    let mut told = String::new();
    while !told.contains("forbidden") {
        told += &format!("{:?}", hers.message().await.unwrap());
    }
    assert!(!told.contains("hidden") && !told.contains(HOW_IT_EXITS), "{told}");
}

async fn a_caller_who_may_list_but_not_watch_can_check_but_not_wait(w: World) {
    w.pod("web-0", "app=web", true).await;
    w.ensure(web("ClusterIP")).await;
    w.ready("web").await;
    w.grant(&["get", "list"], &["services", "pods", "deployments", "statefulsets", "daemonsets"]).await;
    let server = w.replica(&["--auth", "caller"]).await;
    assert_eq!(server.check_as_alice("web", blocking_on("RESTARTING")).await.unwrap().state(), ReadinessState::Ready);
    let waited = end_of(server.stream_as("alice", blocking_on("RESTARTING")).await).await;
    refused(waited, Code::PermissionDenied, "FORBIDDEN", "cannot watch resource");
}

async fn an_open_watch_tells_nothing_once_its_right_has_gone(w: World) {
    let _kubelet = w.run_workloads().await;
    let workload = Workload::new(Kind::Deployment, "web");
    w.deploy(&workload).await;
    w.ensure(web("ClusterIP")).await;
    w.ensure(service("never", "ClusterIP")).await;
    w.grant(&["list", "watch"], &["services", "pods", "deployments", "statefulsets", "daemonsets"]).await;
    let server = w.replica(&["--auth", "caller"]).await;
    let mut stream = server.stream_as("alice", blocking_on("ROLLOUT_INCOMPLETE")).await;
    until_said(&mut stream, "web", &[]).await;

    let rule = json!({"apiGroups": [""], "resources": ["services"], "verbs": ["list"]});
    w.plane()
        .patch(&format!("/apis/rbac.authorization.k8s.io/v1/namespaces/{}/roles/alice", w.ns), json!({"rules": [rule]}))
        .await;
    tokio::time::sleep(EXPIRY).await;
    w.redeploy(&workload.image(CRASHES)).await;
    let status = loop {
        match stream.message().await {
            Ok(message) => assert!(!format!("{:?}", message.unwrap()).contains("ROLLOUT_INCOMPLETE")),
            Err(status) => break status,
        }
    };
    refused(Err::<(), _>(status), Code::PermissionDenied, "FORBIDDEN", "alice");
}

/// The API server allows 100 streams on a connection here, as `scripts/control-plane` sets it.
async fn callers_watches_beyond_what_one_connection_carries_all_work(w: World) {
    let names: Vec<String> = (0..120).map(|n| format!("s{n}")).collect();
    w.batch(names.iter().map(|name| service(name, "ClusterIP")).collect(), |_| ()).await.unwrap();
    let server = w.replica(&["--auth", "caller"]).await;
    let wait = async |name: &String| {
        let policy = pb::ReadinessPolicy { min_ready_endpoints: Some(0), ..blocking_on("RESTARTING") };
        server.client().await_ready(as_user("admin-token", w.wait_request(name, 4.0, policy))).await.unwrap();
    };
    // Each watch lingers for longer than these waits may take.
    futures::future::join_all(names.iter().map(wait)).await;
}
