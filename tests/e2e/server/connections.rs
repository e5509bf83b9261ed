//! How long connections live, and how many there may be.

use std::{net::SocketAddr, time::Duration};

use futures::future::join_all;
use http::Request;
use hyper::client::conn::http2::{self, SendRequest};
use hyper_util::rt::{TokioExecutor, TokioIo};
use svcops::pb;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    time::timeout,
};
use tonic::{Code, body::Body};
use tonic_health::pb::{HealthCheckRequest, health_client::HealthClient};
use tower::ServiceExt;

use crate::support::{
    binary::{Process, SVCOPS, http_get},
    *,
};

/// HTTP/2's preface, and empty settings.
const GREETING: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0";

/// A client of exactly one connection, which it never replaces, and a handle that tells when that was told to go.
async fn one_connection(address: SocketAddr) -> (SendRequest<Body>, pb::service_ops_client::ServiceOpsClient<Sender>) {
    let stream = TokioIo::new(TcpStream::connect(address).await.unwrap());
    let (sender, connection) = http2::handshake(TokioExecutor::new(), stream).await.unwrap();
    tokio::spawn(connection);
    let handle = sender.clone();
    let service = tower::service_fn(move |request: Request<Body>| sender.clone().send_request(request));
    let origin = format!("http://{address}").parse().unwrap();
    (handle, pb::service_ops_client::ServiceOpsClient::with_origin(service.boxed_clone(), origin))
}

type Sender = tower::util::BoxCloneService<Request<Body>, http::Response<hyper::body::Incoming>, hyper::Error>;

fn get() -> pb::GetServiceRequest {
    pb::GetServiceRequest { namespace: "shop".into(), name: "absent".into() }
}

async fn is_served(address: SocketAddr) {
    let answer = timeout(PATIENCE, async { connect(address).await.get_service(get()).await }).await.unwrap();
    refused(answer, Code::NotFound, "SERVICE_NOT_FOUND", "absent");
}

async fn is_closed(mut stream: TcpStream) {
    // A reset is as good as an end.
    let _ = timeout(PATIENCE, stream.read_to_end(&mut Vec::new())).await.expect("the connection stayed open");
}

#[tokio::test]
async fn an_old_connection_takes_no_new_calls_and_its_open_waits_survive() {
    let w = World::memory().await;
    let aging = w.replica(&["--max-connection-age=2s"]).await;
    let (_, mut client) = one_connection(aging.server.address()).await;
    let wait = tokio::spawn({
        let (mut client, request) = (client.clone(), w.wait_request("web", 600.0, Default::default()));
        async move { client.await_ready(request).await }
    });
    aging.until_waiting(1).await;
    until("it takes no new calls", async || client.get_service(get()).await.unwrap_err().code() != Code::NotFound)
        .await;

    // A connection that starts now shows when as much time again has passed.
    let (later, mut later_client) = one_connection(aging.server.address()).await;
    later_client.get_service(get()).await.unwrap_err();
    until("a later connection has closed", async || later.is_closed()).await;

    // An ordinary client connects again by itself.
    aging.ensure(web("ClusterIP")).await;
    assert_eq!(wait.await.unwrap().unwrap().into_inner().readiness.unwrap().state(), pb::ReadinessState::Ready);
}

#[tokio::test]
async fn connections_that_make_no_request_are_closed_and_those_that_did_are_kept() {
    let w = World::memory().await;
    let (grpc, admin) = (w.server.address(), w.server.admin_address().unwrap());
    let (_, mut client) = one_connection(grpc).await;
    client.get_service(get()).await.unwrap_err();

    let openings = [(grpc, &[][..]), (grpc, &GREETING[..9]), (grpc, GREETING), (admin, &[]), (admin, b"GET /liv")];
    join_all(openings.map(async |(address, opening)| {
        let mut stream = TcpStream::connect(address).await.unwrap();
        stream.write_all(opening).await.unwrap();
        is_closed(stream).await;
    }))
    .await;
    refused(client.get_service(get()).await, Code::NotFound, "SERVICE_NOT_FOUND", "absent");
}

#[tokio::test]
async fn at_the_limit_an_idle_connection_makes_room_and_a_busy_one_stays() {
    let svcops = Process::serve(&["--backend=memory", "--max-connections=2"]).await;
    let (_, mut busy) = one_connection(svcops.address).await;
    let request = pb::WatchReadinessRequest {
        namespace: "shop".into(),
        name: "web".into(),
        timeout: seconds(600.0),
        policy: None,
    };
    let _stream = busy.watch_readiness(request).await.unwrap();
    let (idle, mut idle_client) = one_connection(svcops.address).await;
    idle_client.get_service(get()).await.unwrap_err();

    is_served(svcops.address).await;
    until("the idle connection has closed", async || idle.is_closed()).await;
    refused(busy.get_service(get()).await, Code::NotFound, "SERVICE_NOT_FOUND", "absent");
}

/// Only Linux has all of 127.0.0.0/8 on loopback.
#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_peer_with_a_thousand_busy_connections_leaves_room_for_others() {
    let svcops = Process::serve(&["--backend=memory"]).await;
    let watch_health = async || {
        let socket = tokio::net::TcpSocket::new_v4().unwrap();
        socket.bind("127.0.0.2:0".parse().unwrap()).unwrap();
        let stream = TokioIo::new(socket.connect(svcops.address).await.ok()?);
        let (sender, connection) = http2::handshake(TokioExecutor::new(), stream).await.ok()?;
        tokio::spawn(connection);
        let service = tower::service_fn(move |request: Request<Body>| sender.clone().send_request(request));
        let mut client = HealthClient::with_origin(service, format!("http://{}", svcops.address).parse().unwrap());
        Some((client.watch(HealthCheckRequest::default()).await.ok()?, client))
    };
    // Those that get no place wait, or are closed. The others stay open for as long as `watches` does.
    let mut watches = Vec::new();
    loop {
        let before = watches.len();
        let batch = join_all((0..100).map(|_| timeout(Duration::from_secs(2), watch_health()))).await;
        watches.extend(batch.into_iter().flatten().flatten());
        if watches.len() == before {
            break;
        }
    }
    assert!((800..1000).contains(&watches.len()), "{}", watches.len());
    is_served(svcops.address).await;
}

#[tokio::test]
async fn silent_connections_do_not_use_up_the_file_descriptors() {
    let mut command = tokio::process::Command::new("sh");
    command.args(["-c", "ulimit -n 96 && exec \"$@\"", "sh", SVCOPS, "serve", "--backend=memory", "--log-format=json"]);
    command.args(["--listen=127.0.0.1:0", "--admin-listen=127.0.0.1:0"]);
    let svcops = Process::start(command).await;
    let mut silent = Vec::new();
    for _ in 0..100 {
        silent.push(TcpStream::connect(svcops.address).await.unwrap());
        silent.push(TcpStream::connect(svcops.admin).await.unwrap());
    }

    assert_eq!(http_get(svcops.admin, "/livez").await.0, 200);
    is_served(svcops.address).await;
    assert_eq!(svcops.lines("cannot accept a connection"), [] as [serde_json::Value; 0]);
}

#[tokio::test]
async fn one_connection_holds_ten_thousand_waits_and_still_takes_a_large_request() {
    let w = World::memory().await;
    let mut streams = Vec::new();
    for _ in 0..200 {
        streams.extend(join_all((0..50).map(|_| w.watch("absent", 3600.0))).await);
    }
    w.until_waiting(10_000).await;
    let request = pb::EnsureAppServicesRequest {
        namespace: w.ns.clone(),
        app: "web".into(),
        manifest: format!("{}#{}", crate::ensure::manifests::WEB, "x".repeat(2 << 20)),
        ..Default::default()
    };
    assert_eq!(w.client().ensure_app_services(request).await.unwrap().into_inner().results.len(), 1);
}

#[tokio::test]
async fn one_connection_can_open_ten_thousand_waits_at_once() {
    let w = World::memory().await;
    // With a runtime of their own, the calls are sent faster than the server reads them.
    let (address, request) = (w.server.address(), w.wait_request("web", 600.0, Default::default()));
    let waits = tokio::task::spawn_blocking(move || {
        tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(async {
            let client = connect(address).await;
            let wait = |_| {
                let (mut client, request) = (client.clone(), request.clone());
                async move { client.await_ready(request).await.map(drop) }
            };
            futures::future::try_join_all((0..10_000).map(wait)).await
        })
    });
    let release = async {
        w.until_waiting(10_000).await;
        w.ensure(web("ExternalName")).await;
    };
    let (answers, ()) = tokio::join!(async { waits.await.unwrap().unwrap() }, release);
    assert_eq!(answers.len(), 10_000);
}
