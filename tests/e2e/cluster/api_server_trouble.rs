//! An API server that hangs, is slow, refuses connections or is not yet warm.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    time::Duration,
};

use parking_lot::Mutex;
use tokio::net::TcpSocket;
use tonic::Code;

use crate::support::{
    binary::Process,
    front::{Front, PASS, Treatment},
    *,
};

on_real!(
    a_write_to_a_hung_server_may_have_taken_effect,
    a_write_whose_connection_is_refused_has_not,
    a_slow_server_is_probed_at_a_path_that_flow_control_exempts,
    a_watch_that_is_refused_while_the_cache_warms_is_repeated_without_its_list,
);

const DOUBT: &str = "may have taken effect";

async fn serve(w: &World, front: &Front) -> Process {
    let dns = w.dns.address.to_string();
    Process::serve(&[&front.flags()[..], &["--dns-server", &dns, "--namespace", &w.ns]].concat()).await
}

async fn ensure(w: &World, svcops: &Process, dry_run: bool) -> Result<(), tonic::Status> {
    let request = svcops::pb::EnsureServiceRequest { dry_run, ..w.request(web("ClusterIP")) };
    connect(svcops.address).await.ensure_service(request).await.map(drop)
}

async fn a_write_to_a_hung_server_may_have_taken_effect(w: World) {
    w.ensure(service("old", "ClusterIP")).await;
    // It hangs at the first write, so each call has a server of its own.
    let hanging = async || {
        let has_hung = Arc::<AtomicBool>::default();
        let front = Front::start(&w.plane().dir, move |request| {
            has_hung.fetch_or(request.method != "GET", SeqCst);
            if has_hung.load(SeqCst) { Treatment::Delay(Duration::from_secs(3600)) } else { PASS }
        });
        let front = front.await;
        (serve(&w, &front).await, front)
    };
    let [real, dry] = [false, true].map(async |dry_run| ensure(&w, &hanging().await.0, dry_run).await);
    let delete = async {
        let (svcops, _front) = hanging().await;
        let request = svcops::pb::DeleteServiceRequest {
            namespace: w.ns.clone(),
            name: "old".into(),
            app: "web".into(),
            ..Default::default()
        };
        connect(svcops.address).await.delete_service(request).await.map(drop)
    };
    let (real, dry, delete) = tokio::join!(real, dry, delete);
    for (result, is_in_doubt) in [(real, true), (dry, false), (delete, true)] {
        let status = refused(result, Code::Unavailable, "CLUSTER_UNREACHABLE", "has not answered");
        assert_eq!(status.message().matches(DOUBT).count(), usize::from(is_in_doubt), "{status}");
    }
}

async fn a_write_whose_connection_is_refused_has_not(w: World) {
    let front = Front::start(&w.plane().dir, |_| PASS).await;
    let svcops = serve(&w, &front).await;
    let settings = kube::config::Kubeconfig::read_from(&front.kubeconfig).unwrap();
    let server = settings.clusters[0].cluster.clone().unwrap().server.unwrap();
    let address = server.trim_start_matches("http://").parse().unwrap();
    // The watches keep their connections, so the index says that the Service has to be created.
    drop(front);
    let _closed_port = eventually("the front has stopped listening", async || {
        let socket = TcpSocket::new_v4().unwrap();
        socket.set_reuseaddr(true).unwrap();
        socket.bind(address).ok().map(|()| socket)
    })
    .await;

    let status = refused(ensure(&w, &svcops, false).await, Code::Unavailable, "CLUSTER_UNREACHABLE", "refused");
    assert!(!status.message().contains(DOUBT), "{status}");
    assert_eq!(svcops.lines("write")[0]["outcome"], "CLUSTER_UNREACHABLE");
}

async fn a_slow_server_is_probed_at_a_path_that_flow_control_exempts(w: World) {
    let probes = Arc::<Mutex<Vec<String>>>::default();
    let seen = probes.clone();
    let front = Front::start(&w.plane().dir, move |request| {
        if !request.headers.contains_key("authorization") {
            seen.lock().push(request.uri.path().into());
        }
        if request.method == "POST" { Treatment::Delay(Duration::from_secs(6)) } else { PASS }
    })
    .await;
    ensure(&w, &serve(&w, &front).await, false).await.unwrap();

    let schema = w.plane().get("/apis/flowcontrol.apiserver.k8s.io/v1/flowschemas/probes").await.unwrap();
    assert_eq!(schema["spec"]["priorityLevelConfiguration"]["name"], "exempt");
    let exempt = schema["spec"]["rules"][0]["nonResourceRules"][0]["nonResourceURLs"].as_array().unwrap();
    let probes = probes.lock();
    assert!(!probes.is_empty() && probes.iter().all(|path| exempt.contains(&path.as_str().into())), "{probes:?}");
}

async fn a_watch_that_is_refused_while_the_cache_warms_is_repeated_without_its_list(w: World) {
    // Enough to outlast the time for which a call goes on after a 429.
    const REFUSALS: usize = 15;
    let requests = Arc::<Mutex<Vec<&str>>>::default();
    let seen = requests.clone();
    let front = Front::start(&w.plane().dir, move |request| {
        if !request.uri.path().ends_with("/services") {
            return PASS;
        }
        let is_watch = request.uri.query().is_some_and(|query| query.contains("watch=true"));
        let mut seen = seen.lock();
        seen.push(if is_watch { "watch" } else { "list" });
        if is_watch && seen.len() <= 1 + REFUSALS { Treatment::Refuse(429) } else { PASS }
    })
    .await;
    let began = std::time::Instant::now();
    let _ready = serve(&w, &front).await;
    assert!(began.elapsed() > Duration::from_secs(4), "it did not pause");
    assert_eq!(*requests.lock(), [&["list"][..], &["watch"; REFUSALS + 1]].concat());
}
