//! A wait costs what its question costs, says what it could not read, and shares the replica fairly.

use std::{
    collections::BTreeMap,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
    time::Duration,
};

use futures::{StreamExt, future::join_all, stream};
use parking_lot::Mutex;
use serde_json::{Value, json};
use svcops::pb::{self, ReadinessState};
use tokio::time::sleep;
use tonic::{Code, transport::Channel};

use crate::{
    security::access::as_user,
    support::{
        cli::{Cli, Ran},
        front::{Front, PASS, Treatment, is_from},
        kubelet::CRASHES,
        plane::Plane,
        table::causes,
        workloads::{Kind, Workload},
        *,
    },
    waits::{readiness::at_least, sets::named, warnings::blocking_on},
};

on_real!(
    what_only_the_last_of_501_pods_shows_still_blocks,
    a_wait_that_cannot_read_the_pods_says_so_and_exits_2,
    a_tenants_slow_or_throttled_lists_hold_up_no_other,
    a_shared_token_review_outlasts_the_call_that_began_it,
);

const FOR_EVER: Duration = Duration::from_secs(3600);

impl World {
    pub fn cli_through(&self, front: &Front) -> Cli {
        Cli::new(format!("{} -n {} --dns-server {}", front.flags().join(" "), self.ns, self.dns.address))
    }

    /// Pods that nothing schedules, each with this much more in its metadata.
    pub async fn idle_pods(&self, count: usize, metadata: impl Fn(usize) -> Value) {
        self.create_pod("first", "app=first", None).await;
        let create = async |n| {
            let mut metadata = metadata(n);
            metadata["name"] = format!("idle-{n}").into();
            let spec = json!({"schedulerName": "nobody", "containers": [{"name": "app", "image": "app"}]});
            self.plane().post(&self.path("pods"), json!({"metadata": metadata, "spec": spec})).await;
        };
        stream::iter(0..count).for_each_concurrent(16, create).await;
    }
}

/// How many requests there have been for each path.
type Requests = Arc<Mutex<BTreeMap<String, usize>>>;

/// A front that counts every request but the health checks.
pub async fn counting_front(w: &World) -> (Front, Requests) {
    let requests = Requests::default();
    let counts = requests.clone();
    let front = Front::start(&w.plane().dir, move |request| {
        if !["/readyz", "/livez"].contains(&request.uri.path()) {
            *counts.lock().entry(request.uri.path().into()).or_default() += 1;
        }
        PASS
    });
    (front.await, requests)
}

/// Returns once there has been no request for two seconds, and then checks that none follows in fifteen more.
async fn assert_goes_silent(requests: &Requests, what: &str) {
    let count = eventually("the requests stop", async || {
        let before = requests.lock().clone();
        sleep(Duration::from_secs(2)).await;
        (!before.is_empty() && before == *requests.lock()).then_some(before)
    });
    let before = count.await;
    sleep(Duration::from_secs(15)).await;
    assert_eq!(*requests.lock(), before, "{what}");
}

/// The wait makes no request once it has read what blocks it.
pub async fn assert_silent_while_blocked(w: &World, arguments: &str) {
    let (front, requests) = counting_front(w).await;
    let cli = w.cli_through(&front);
    let mut wait = cli.command(&format!("wait --fail-fast 0 {arguments}")).spawn().unwrap();
    assert_goes_silent(&requests, arguments).await;
    assert!(wait.try_wait().unwrap().is_none(), "{:?}", Ran::of(wait).await);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs a control plane: run scripts/test-real"]
async fn two_hundred_blocked_waits_read_each_object_once_and_then_ask_nothing() {
    let (_alone, w) = (MACHINE.write().await, World::real().await);
    let _kubelet = w.run_workloads().await;
    let names: Vec<String> = (0..200).map(|n| format!("app-{n}")).collect();
    let deploy = async |name: &String| w.deploy(&Workload::new(Kind::Deployment, name).image(CRASHES)).await;
    stream::iter(&names).for_each_concurrent(16, deploy).await;
    w.batch(names.iter().map(|name| service(name, "ClusterIP")).collect(), |_| ()).await.unwrap();
    let is_crashing =
        |verdict: &pb::Readiness| verdict.total_endpoints == 1 && found(&causes(verdict)).contains(&"CRASHING");
    until("all crash", async || w.check_all(Default::default()).await.unwrap().iter().all(is_crashing)).await;

    let mut bytes = Vec::new();
    for count in [20, 200] {
        let (front, requests) = counting_front(&w).await;
        let server = w.replica(&[&front.flags()[..], &["--namespace", &w.ns]].concat()).await;
        let before = front.bytes();
        let waits =
            join_all(names[..count].iter().map(|name| server.wait(name, 600.0, blocking_on("ROLLOUT_INCOMPLETE"))));
        tokio::select! {
            ended = waits => panic!("{ended:?}"),
            () = assert_goes_silent(&requests, "blocked waits") => bytes.push(front.bytes() - before),
        }
    }
    assert!(bytes[1] <= 10 * bytes[0], "{bytes:?}");
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs a control plane: run scripts/test-real"]
async fn a_blocked_wait_among_two_thousand_pods_asks_nothing() {
    let (alone, w) = (MACHINE.write().await, World::real().await);
    let _kubelet = w.run_workloads().await;
    w.idle_pods(2_000, |n| json!({"labels": {"app": format!("other-{}", n % 50)}})).await;
    let healthy: Vec<String> = (0..11).map(|n| format!("s{n}")).collect();
    let (small, large) =
        (Workload::new(Kind::Deployment, "small"), Workload::new(Kind::Deployment, "large").replicas(150));
    for workload in
        healthy.iter().map(|name| Workload::new(Kind::Deployment, name)).chain([small.clone(), large.clone()])
    {
        w.deploy(&workload).await;
        w.ensure(service(&workload.name, "ClusterIP")).await;
    }
    w.wait_all(Default::default(), 120.0, blocking_on("ROLLOUT_INCOMPLETE")).await.unwrap();
    w.ensure(service("typo", "ClusterIP").with(|s| s.selector = map("app=smal"))).await;
    w.redeploy(&small.image(CRASHES)).await;
    w.redeploy(&large.image(CRASHES)).await;
    // A quarter more, and a quarter fewer old ones.
    w.verdict_where("large", Default::default(), |v| (v.ready_endpoints, v.total_endpoints) == (113, 188)).await;
    let _turn = alone.downgrade();

    let sets = ["small", "large", "typo"].map(|blocked| format!("{} {blocked}", healthy.join(" ")));
    join_all(sets.iter().map(|set| assert_silent_while_blocked(&w, set))).await;
}

async fn what_only_the_last_of_501_pods_shows_still_blocks(w: World) {
    w.idle_pods(500, |_| json!({"labels": {"app": "web"}})).await;
    let owner = json!({"apiVersion": "example.com/v1", "kind": "Console", "name": "c", "uid": "1", "controller": true});
    let metadata = json!({"name": "z-last", "labels": {"app": "web"}, "ownerReferences": [owner]});
    let spec = json!({"schedulerName": "nobody", "containers": [{"name": "app", "image": "app"}]});
    w.plane().post(&w.path("pods"), json!({"metadata": metadata, "spec": spec})).await;
    w.ensure(web("ClusterIP")).await;
    let wait = "wait web --min-ready 0 --block-on SEVERAL_WORKLOADS --timeout 1s";
    w.cli().expect(&[(wait, 1, "Console/c", "NOT_READY")]).await;
}

async fn a_wait_that_cannot_read_the_pods_says_so_and_exits_2(w: World) {
    w.pod("web-0", "app=web", true).await;
    w.ensure(web("ClusterIP")).await;
    w.ready("web").await;
    let treat = |request: &http::request::Parts| {
        if request.uri.path().ends_with("/pods") { Treatment::Refuse(500) } else { PASS }
    };
    let front = Front::start(&w.plane().dir, treat).await;
    w.cli_through(&front).expect(&[("wait web --timeout 2s", 2, "? web 1/1 INSPECTION_INCOMPLETE", "timed out")]).await;

    let blind = w.replica(&front.flags()).await;
    let waited = blind.wait("web", 1.0, blocking_on("RESTARTING")).await;
    let status = refused(waited, Code::DeadlineExceeded, "NOT_READY", "RESTARTING cannot be ruled out");
    assert_eq!(detail::<pb::Readiness>(&status).state(), ReadinessState::Unknown);
}

async fn a_tenants_slow_or_throttled_lists_hold_up_no_other(w: World) {
    w.make_alice_its_admin().await;
    w.pod("web-0", "app=web", true).await;
    w.ensure(web("ClusterIP")).await;
    w.ready("web").await;
    let names: Vec<String> = (0..24).map(|n| format!("s{n}")).collect();
    w.batch(names.iter().map(|name| service(name, "ClusterIP")).collect(), |_| ()).await.unwrap();
    for is_throttled in [false, true] {
        let lists = Arc::new(AtomicUsize::new(0));
        let counter = lists.clone();
        let front = Front::start(&w.plane().dir, move |request| {
            if !is_from(request, "alice") || !request.uri.path().ends_with("/pods") {
                return PASS;
            }
            counter.fetch_add(1, SeqCst);
            if is_throttled { Treatment::Refuse(429) } else { Treatment::Delay(FOR_EVER) }
        })
        .await;
        let caller = w.replica(&[&front.flags()[..], &["--auth", "caller"]].concat()).await;
        let wait = async |name: &String| {
            let request = as_user("alice-token", w.wait_request(name, 600.0, blocking_on("ROLLOUT_INCOMPLETE")));
            caller.client().await_ready(request).await
        };
        let check = async {
            caller.until_waiting(24).await;
            until("her lists are under way", async || lists.load(SeqCst) >= 8).await;
            // Her turns last longer than this, so one that had to queue behind them would have a gap.
            let request = pb::CheckReadinessRequest { namespace: w.ns.clone(), name: "web".into(), policy: None };
            let mut request = as_user("admin-token", request);
            request.set_timeout(Duration::from_secs(4));
            caller.client().check_readiness(request).await.unwrap().into_inner().readiness.unwrap()
        };
        tokio::select! {
            ended = join_all(names.iter().map(wait)) => panic!("{ended:?}"),
            verdict = check => assert_eq!(found(&verdict.warnings), ["TARGET_PORT_UNDECLARED"]),
        }
    }
}

async fn a_shared_token_review_outlasts_the_call_that_began_it(w: World) {
    w.ensure(web("ClusterIP")).await;
    let reviews = Arc::new(AtomicUsize::new(0));
    let counter = reviews.clone();
    let front = Front::start(&w.plane().dir, move |request| match request.uri.path().ends_with("selfsubjectreviews") {
        true => Treatment::Delay(Duration::from_secs(3 + counter.fetch_add(1, SeqCst) as u64)),
        false => PASS,
    })
    .await;
    let caller = w.replica(&[&front.flags()[..], &["--auth", "caller"]].concat()).await;
    let get = async |seconds| {
        let mut request = as_user("admin-token", pb::GetServiceRequest { namespace: w.ns.clone(), name: "web".into() });
        request.set_timeout(Duration::from_secs(seconds));
        caller.client().get_service(request).await
    };
    let patient = async {
        until("the review is under way", async || reviews.load(SeqCst) == 1).await;
        get(30).await
    };
    let (hasty, patient) = tokio::join!(get(2), patient);
    assert!(hasty.is_err() && patient.is_ok(), "{patient:?}");
}

/// These fill a control plane, so they share one of their own.
#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs a control plane: run scripts/test-real"]
async fn large_objects_and_large_namespaces_are_read_whole_and_within_bounds() {
    let plane = Plane::private().await;
    large_pods(&World::on(plane.clone()).await).await;
    one_name_among_large_services(&World::on(plane.clone()).await).await;
    a_rollout_behind_five_thousand_others(&World::on(plane.clone()).await).await;
    let w = World::on(plane).await;
    two_thousand_services_among_twenty_thousand_pods(&w).await;
    many_callers_on_two_thousand_services(&w).await;
}

async fn large_pods(w: &World) {
    w.idle_pods(290, |_| json!({"labels": {"app": "large"}, "annotations": {"notes": "x".repeat(240_000)}})).await;
    for name in ["a", "b", "c", "d"] {
        w.pod(name, &format!("app={name}"), true).await;
        w.ensure(service(name, "ClusterIP")).await;
    }
    let front = Front::start(&w.plane().dir, |_| PASS).await;
    w.cli_through(&front).expect(&[("wait d", 0, "✓ d", "")]).await;
    assert!(front.bytes() < 240_000, "{}", front.bytes());

    // Each has a selector of its own, so that no two share a read.
    let names: Vec<String> = (0..8).map(|n| format!("large-{n}")).collect();
    let labels: serde_json::Map<String, Value> = names.iter().map(|name| (name.clone(), "yes".into())).collect();
    for n in 0..250 {
        w.plane().patch(&w.path(&format!("pods/idle-{n}")), json!({"metadata": {"labels": labels}})).await;
    }
    let svcops = w.process("svcops", &[]).await;
    let check = async |name: &String| {
        w.ensure(service(name, "ClusterIP").with(|s| s.selector = map(&format!("{name}=yes")))).await;
        let request = pb::CheckReadinessRequest { namespace: w.ns.clone(), name: name.clone(), policy: None };
        until("the slices are there", async || {
            let verdict = connect(svcops.address).await.check_readiness(request.clone()).await.unwrap().into_inner();
            reasons(&verdict.readiness.unwrap()) != ["ENDPOINTS_PENDING"]
        })
        .await;
    };
    join_all(names.iter().map(check)).await;
    let request = pb::CheckReadinessRequest { namespace: w.ns.clone(), name: names[0].clone(), policy: None };
    let verdict = connect(svcops.address).await.check_readiness(request).await.unwrap().into_inner().readiness.unwrap();
    assert!(verdict.blockers[0].message.contains("and 249 more"), "{verdict:?}");
    assert!(svcops.peak_mib() < 192, "{} MiB", svcops.peak_mib());
}

async fn one_name_among_large_services(w: &World) {
    let create = async |n| {
        let metadata = json!({"name": format!("s{n}"), "annotations": {"notes": "x".repeat(250_000)}});
        w.plane().post(&w.path("services"), json!({"metadata": metadata, "spec": {"clusterIP": "None"}})).await;
    };
    stream::iter(0..100).for_each_concurrent(8, create).await;
    let svcops = w.process("svcops", &["--namespace", &w.ns]).await;
    let check = async |_| {
        let request = pb::CheckAllReadinessRequest {
            namespace: w.ns.clone(),
            services: Some(named(&["s7"])),
            ..Default::default()
        };
        connect(svcops.address).await.check_all_readiness(request).await.unwrap().into_inner().services.len()
    };
    assert_eq!(join_all((0..32).map(check)).await, [1; 32]);
    assert!(svcops.peak_mib() < 192, "{} MiB", svcops.peak_mib());
}

async fn many_callers_on_two_thousand_services(w: &World) {
    let svcops = w.process("svcops", &["--namespace", &w.ns]).await;
    let policy = Some(pb::ReadinessPolicy { inspect: Some(false), ..at_least(0) });
    let client = connect(svcops.address).await;
    let wait = async |n: usize| {
        let services = Some(named(&[&format!("s{n}"), &format!("s{}", n + 1_000)]));
        let request =
            pb::AwaitAllReadyRequest { namespace: w.ns.clone(), services, policy: policy.clone(), timeout: None };
        client.clone().await_all_ready(request).await.unwrap().into_inner().services.len()
    };
    assert_eq!(join_all((0..200).map(wait)).await, [2; 200]);

    let stalling =
        Channel::from_shared(format!("http://{}", svcops.address)).unwrap().initial_stream_window_size(1_000);
    let mut unread = Vec::new();
    for _ in 0..150 {
        let request =
            pb::WatchAllReadinessRequest { namespace: w.ns.clone(), policy: policy.clone(), ..Default::default() };
        let stream = Client::new(stalling.connect().await.unwrap()).watch_all_readiness(request).await;
        unread.push(stream.map_err(|status| assert_eq!(reason(&status), "LIMIT_EXCEEDED")));
    }
    assert!(unread[0].is_ok() && svcops.peak_mib() < 384, "{} MiB", svcops.peak_mib());
}

async fn a_rollout_behind_five_thousand_others(w: &World) {
    let _kubelet = w.run_workloads().await;
    let other = |n| Workload::new(Kind::Deployment, &format!("other-{n}")).replicas(0).spec("paused", json!(true));
    stream::iter(0..5_001).for_each_concurrent(16, async |n| w.deploy(&other(n)).await).await;
    let workload = Workload::new(Kind::Deployment, "web");
    w.deploy(&workload).await;
    w.ensure(web("ClusterIP")).await;
    // Its controller first works through the others.
    w.wait("web", 300.0, Default::default()).await.unwrap();
    w.redeploy(&workload.image(CRASHES)).await;
    w.cli().expect(&[("wait web --fail-fast 1s", 1, "ROLLOUT_INCOMPLETE", "STUCK")]).await;
}

async fn two_thousand_services_among_twenty_thousand_pods(w: &World) {
    w.idle_pods(20_000, |n| json!({"labels": {"app": format!("s{}", n % 2_000)}})).await;
    let create = async |n| {
        let spec = json!({"clusterIP": "None", "selector": {"app": format!("s{n}")}, "ports": [{"port": 80}]});
        w.plane().post(&w.path("services"), json!({"metadata": {"name": format!("s{n}")}, "spec": spec})).await;
    };
    stream::iter(0..2_000).for_each_concurrent(16, create).await;
    let slices = format!("/apis/discovery.k8s.io/v1/namespaces/{}/endpointslices", w.ns);
    within(5 * PATIENCE, "each has its slice", async || {
        sleep(Duration::from_secs(3)).await;
        (w.plane().get(&slices).await.unwrap()["items"].as_array().unwrap().len() == 2_000).then_some(())
    })
    .await;

    // No Pod need be ready, as every one is read all the same.
    let front = Front::start(&w.plane().dir, |_| PASS).await;
    let cli = w.cli_through(&front);
    let ran = Ran::within(5 * PATIENCE, cli.command("wait --min-ready 0").spawn().unwrap()).await;
    assert!(ran.exit == 0 && ran.stdout.lines().count() == 2_000, "{}", ran.stderr);
    assert!(front.requests() <= 100 && front.bytes() > 20_000 * 300, "{} {}", front.requests(), front.bytes());
}
