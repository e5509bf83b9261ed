//! SIGTERM.

use std::time::{Duration, Instant};

use svcops::pb::{self, Outcome};
use tonic::Code;
use tonic_health::pb::{HealthCheckRequest, health_check_response::ServingStatus, health_client::HealthClient};

use crate::support::{
    binary::{Process, http_get},
    proxy::Proxy,
    *,
};

on_real!(a_write_in_flight_finishes);

async fn until_metric(svcops: &Process, line: &str) {
    until(line, async || http_get(svcops.admin, "/metrics").await.1.contains(line)).await;
}

async fn exits_cleanly(svcops: &mut Process, signalled: Instant) {
    let status = tokio::time::timeout_at((signalled + Duration::from_secs(10)).into(), svcops.exit())
        .await
        .expect("it outstayed its 10 s");
    eprintln!("exited {:?} after SIGTERM", signalled.elapsed());
    assert_eq!(status.code(), Some(0));
}

#[tokio::test]
async fn waits_and_streams_end_unavailable_and_the_process_exits() {
    let mut svcops = Process::serve(&["--backend", "memory"]).await;
    let mut client = connect(svcops.address).await;
    let channel = tonic::transport::Endpoint::new(format!("http://{}", svcops.address)).unwrap().connect_lazy();
    // This stream never ends by itself.
    let mut health = HealthClient::new(channel).watch(HealthCheckRequest::default()).await.unwrap().into_inner();
    while health.message().await.unwrap().unwrap().status() != ServingStatus::Serving {}
    let mut stream = Verdicts::open(client.clone(), "shop", "web", 600.0).await;

    let wait = client.await_ready(pb::AwaitReadyRequest {
        namespace: "shop".into(),
        name: "web".into(),
        ..Default::default()
    });
    let stop = async {
        until_metric(&svcops, "svcops_open_waits 2").await;
        svcops.signal("TERM").await;
        Instant::now()
    };
    let (waited, signalled) = tokio::join!(wait, stop);
    refused(waited, Code::Unavailable, "SHUTTING_DOWN", "shutting down");
    refused(stream.end().await, Code::Unavailable, "SHUTTING_DOWN", "shutting down");
    assert_eq!(health.message().await.unwrap().unwrap().status(), ServingStatus::NotServing);
    exits_cleanly(&mut svcops, signalled).await;
}

async fn a_write_in_flight_finishes(w: World) {
    let (proxy, dns) = (Proxy::start(w.plane()).await, w.dns.address.to_string());
    let mut svcops = Process::serve(&[&proxy.flags()[..], &["--dns-server", &dns]].concat()).await;
    let mut client = connect(svcops.address).await;
    let mut stream = Verdicts::open(client.clone(), &w.ns, "other", 600.0).await;

    // The stream's read left one idle connection. Two calls need one more, which shows that both have begun.
    proxy.stall(true);
    let (connections, mut second) = (proxy.connections(), client.clone());
    let stop = async {
        until("the calls have begun", async || proxy.connections() > connections).await;
        svcops.signal("TERM").await;
        let signalled = Instant::now();
        refused(stream.end().await, Code::Unavailable, "SHUTTING_DOWN", "shutting down");
        assert_eq!((http_get(svcops.admin, "/readyz").await.0, http_get(svcops.admin, "/livez").await.0), (503, 200));
        proxy.stall(false);
        signalled
    };
    let batch = pb::EnsureAppServicesRequest {
        namespace: w.ns.clone(),
        app: "web".into(),
        services: vec![service("db", "ClusterIP")],
        ..Default::default()
    };
    let (one, many, signalled) =
        tokio::join!(client.ensure_service(w.request(web("ClusterIP"))), second.ensure_app_services(batch), stop);
    assert_eq!(
        [one.unwrap().into_inner().result.unwrap().outcome(), many.unwrap().into_inner().results[0].outcome()],
        [Outcome::Created; 2]
    );
    exits_cleanly(&mut svcops, signalled).await;
    assert_eq!(w.names().await, ["db", "web"]);
}
