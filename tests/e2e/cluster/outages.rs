//! An API server that dies, hangs or is cut off. Run with `--nocapture` to see how long each recovery took.

use std::time::{Duration, Instant};

use futures::future::join_all;
use serde_json::json;
use svcops::pb::{self, ReadinessState};
use tonic::{Code, Status};

use crate::support::{binary::http_get, plane::Plane, proxy::Proxy, *};

on_real!(a_silently_dropped_connection_is_noticed_and_no_deletion_is_missed);

/// With this deadline, a server that is too slow to notice the outage gives CLUSTER_SLOW instead.
async fn find_within(mut client: Client, ns: &str, seconds: u64) -> Result<(), Status> {
    let find =
        pb::FindAppServiceRequest { namespace: ns.into(), app: "web".into(), allow_stale: true, ..Default::default() };
    let mut request = tonic::Request::new(find);
    request.set_timeout(Duration::from_secs(seconds));
    client.find_app_service(request).await.map(drop)
}

async fn ensure_within(w: &World, seconds: u64) -> Result<(), Status> {
    let mut request = tonic::Request::new(w.request(web("ClusterIP")));
    request.set_timeout(Duration::from_secs(seconds));
    w.client().ensure_service(request).await.map(drop)
}

#[tokio::test]
#[ignore = "needs a control plane: run scripts/test-real"]
async fn a_dead_api_server_is_unavailable_and_its_return_loses_nothing() {
    let w = World::on(Plane::private().await).await;
    w.batch(vec![web("ClusterIP"), service("doomed", "ClusterIP")], |_| ()).await.unwrap();
    // This one sleeps through the API server's return and what follows, so only a new list can tell it.
    let sleeper = w.process("svcops", &[]).await;
    let client = connect(sleeper.address).await;
    let mut streams = [
        w.watch("web", 600.0).await,
        Verdicts::open(client.clone(), &w.ns, "web", 600.0).await,
        Verdicts::open(client, &w.ns, "doomed", 600.0).await,
    ];

    w.plane().control("kill-api").await;
    let killed = Instant::now();
    for stream in &mut streams {
        assert_eq!(stream.until(&["CLUSTER_UNREACHABLE"]).await.state(), ReadinessState::Unknown);
    }
    refused(ensure_within(&w, 5).await, Code::Unavailable, "CLUSTER_UNREACHABLE", "cannot reach");
    refused(find_within(w.client(), &w.ns, 5).await, Code::Unavailable, "CLUSTER_UNREACHABLE", "cannot reach");
    eprintln!("UNKNOWN and UNAVAILABLE {:?} after the kill", killed.elapsed());
    assert_eq!((w.admin("/livez").await.0, w.admin("/readyz").await.0), (200, 503));
    until("the gauge falls", async || w.admin("/metrics").await.1.contains("svcops_watch_healthy 0")).await;

    sleeper.signal("STOP").await;
    let restart = async {
        w.plane().control("start-api").await;
        Instant::now()
    };
    let resume = async {
        assert_eq!(streams[0].next().await.unwrap().unwrap().state(), ReadinessState::NotReady);
        Instant::now()
    };
    let (back, resumed) = tokio::join!(restart, resume);
    eprintln!("the wait resumed {:?} after the API server was ready", resumed.saturating_duration_since(back));
    ensure_within(&w, 30).await.unwrap();

    w.remove("doomed").await;
    w.edit("web", json!({"spec": {"type": "ExternalName", "externalName": "db.example"}})).await;
    sleeper.signal("CONT").await;
    streams[0].until(&[]).await;
    streams[1].until(&[]).await;
    streams[2].until(&["SERVICE_NOT_FOUND"]).await;
    assert_eq!(http_get(sleeper.admin, "/readyz").await.0, 200);
}

#[tokio::test]
#[ignore = "needs a control plane: run scripts/test-real"]
async fn a_hung_api_server_is_noticed_within_15_seconds() {
    let w = World::on(Plane::private().await).await;
    w.ensure(web("ClusterIP")).await;
    let mut stream = w.watch("web", 600.0).await;

    w.plane().control("pause-api").await;
    let paused = Instant::now();
    let notice = async {
        let status = refused(
            w.wait("web", 15.0, Default::default()).await,
            Code::Unavailable,
            "CLUSTER_UNREACHABLE",
            "API server",
        );
        eprintln!("UNAVAILABLE {:?} after the SIGSTOP: {}", paused.elapsed(), status.message());
    };
    let unknown = async {
        tokio::time::timeout(Duration::from_secs(15), stream.until(&["CLUSTER_UNREACHABLE"])).await.unwrap();
        eprintln!("UNKNOWN {:?} after the SIGSTOP", paused.elapsed());
    };
    for result in tokio::join!(join_all((0..100).map(|_| ensure_within(&w, 15))), notice, unknown).0 {
        refused(result, Code::Unavailable, "CLUSTER_UNREACHABLE", "API server");
    }

    w.plane().control("resume-api").await;
    let resumed = Instant::now();
    assert_eq!(stream.next().await.unwrap().unwrap().state(), ReadinessState::NotReady);
    eprintln!("the wait resumed {:?} after the SIGCONT", resumed.elapsed());
    ensure_within(&w, 30).await.unwrap();
}

async fn a_silently_dropped_connection_is_noticed_and_no_deletion_is_missed(w: World) {
    let proxy = Proxy::start(w.plane()).await;
    let behind = w.replica(&proxy.flags()).await;
    behind.ensure(web("ClusterIP")).await;
    until("it is indexed", async || find_within(behind.client(), &w.ns, 30).await.is_ok()).await;
    let mut stream = behind.watch("web", 600.0).await;

    proxy.drop_connections();
    w.remove("web").await;
    stream.until(&["SERVICE_NOT_FOUND"]).await;
    refused(find_within(behind.client(), &w.ns, 30).await, Code::NotFound, "SERVICE_NOT_FOUND", "web");
    // The calls' idle connections died too, and must not be used again.
    ensure_within(&behind, 5).await.unwrap();
}
