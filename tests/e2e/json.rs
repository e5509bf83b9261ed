//! What is particular to JSON over HTTP. The other tests run over it too: see `support::json`.

use bytes::{Bytes, BytesMut};
use http::{Request, request::Builder};
use http_body_util::{BodyExt, Full};
use serde_json::{Value, json};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

use crate::{
    access::every_rpc,
    support::{
        binary::Process,
        json::{enveloped, http_client, next_envelope, relay_to},
        *,
    },
};

on_real!(a_caller_is_known_before_the_body_is_read_and_has_only_their_own_rights);

const ENSURE: &str = r#"{"namespace": "shop", "service": {"name": "web", "spec": {"selector": {"app": "web"}, "ports": [{"port": 80}]}}}"#;

fn post(address: std::net::SocketAddr, rpc: &str) -> Builder {
    Request::post(format!("http://{address}/svcops.v1.ServiceOps/{rpc}"))
}

fn as_json(address: std::net::SocketAddr, rpc: &str) -> Builder {
    post(address, rpc).header("content-type", "application/json")
}

async fn send(is_http2: bool, request: Builder, body: impl Into<Bytes>) -> (u16, Bytes) {
    let response = http_client(is_http2).request(request.body(Full::new(body.into())).unwrap()).await.unwrap();
    assert!(response.headers().keys().all(|name| !name.as_str().starts_with("access-control")));
    (response.status().as_u16(), response.into_body().collect().await.unwrap().to_bytes())
}

#[track_caller]
fn is_refusal((status, body): (u16, Bytes), expected: u16, reason: &str, words: &str) -> Value {
    let error: Value = serde_json::from_slice(&body).unwrap();
    assert_eq!((status, error["details"][0]["debug"]["reason"].as_str()), (expected, Some(reason)), "{error}");
    assert!(error["message"].as_str().unwrap().contains(words), "{error}");
    error
}

/// Sends only a request's head, and returns the start of the answer.
async fn answer_to_head(address: std::net::SocketAddr, rest: &str) -> String {
    let mut connection = TcpStream::connect(address).await.unwrap();
    let head = format!(
        "POST /svcops.v1.ServiceOps/EnsureService HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n{rest}\r\n\r\n"
    );
    connection.write_all(head.as_bytes()).await.unwrap();
    let mut answer = [0; 12];
    tokio::time::timeout(PATIENCE / 4, connection.read_exact(&mut answer)).await.unwrap().unwrap();
    String::from_utf8_lossy(&answer).into()
}

#[tokio::test]
async fn every_rpc_has_the_same_answer_and_metrics_as_over_grpc() {
    let mut counted = Vec::new();
    for is_json in [false, true] {
        json::IS_ON.set(is_json);
        let w = World::memory().await;
        for (rpc, result) in every_rpc(w.client(), &w.ns, "").await {
            assert!(result.is_ok(), "{rpc}: {result:?}");
        }
        w.check("missing", Default::default()).await.unwrap_err();
        let is_count = |line: &&str| {
            ["svcops_calls", "svcops_errors", "svcops_outcomes"].iter().any(|name| line.starts_with(name))
                && !line.contains("Watch")
        };
        counted.push(
            w.admin("/metrics")
                .await
                .1
                .lines()
                .filter(is_count)
                .map(String::from)
                .collect::<std::collections::BTreeSet<_>>(),
        );
    }
    assert!(counted[0].len() > 16);
    assert_eq!(counted[0], counted[1]);
}

#[tokio::test]
async fn an_error_has_its_http_status_and_readable_details() {
    let w = World::memory().await;
    let server = w.server.address();
    for is_http2 in [false, true] {
        let (status, body) = send(
            is_http2,
            post(server, "EnsureService").header("content-type", "Application/JSON; charset=utf-8"),
            format!("\u{feff}{ENSURE}\r\n"),
        )
        .await;
        assert_eq!((status, &serde_json::from_slice::<Value>(&body).unwrap()["result"]["name"]), (200, &json!("web")));

        let absent = r#"{"namespace": "shop", "name": "absent"}"#;
        is_refusal(send(is_http2, as_json(server, "GetService"), absent).await, 404, "SERVICE_NOT_FOUND", "absent");
        let late = send(is_http2, as_json(server, "AwaitReady").header("connect-timeout-ms", "500"), absent).await;
        let error = is_refusal(late, 504, "NOT_READY", "does not exist");
        assert_eq!(
            (&error["code"], &error["details"][1]["debug"]["blockers"][0]["reason"]),
            (&json!("deadline_exceeded"), &json!("SERVICE_NOT_FOUND"))
        );

        let watch = post(server, "WatchReadiness").header("content-type", "application/connect+json");
        let (status, body) = send(is_http2, watch, enveloped(0, br#"{"namespace": "shop", "name": "web"}"#)).await;
        let mut body = BytesMut::from(body);
        let envelopes: Vec<_> = std::iter::from_fn(|| next_envelope(&mut body)).collect();
        let [.., (0, ready), (2, end)] = &envelopes[..] else { panic!("{envelopes:?}") };
        assert!(status == 200 && end == "{}\n" && String::from_utf8_lossy(ready).contains("READINESS_STATE_READY"));
    }
}

#[tokio::test]
async fn what_is_not_a_call_is_refused_with_the_reason() {
    let w = World::memory().await;
    let server = w.server.address();
    let deep = format!(r#"{{"service": {{"labels": {{"a": {}"#, "[".repeat(100_000));
    for (body, words) in [
        (Bytes::from(r#"{"namespace": "shop", "servcie": {}}"#), "servcie"),
        (r#"{"service": {"spec": {"prots": []}}}"#.into(), "prots"),
        (r#"{"namespace": 7}"#.into(), "line 1 column"),
        (r#"{"service": {"spec": {"ports": [{"targetPort": "http"}]}}}"#.into(), "service.spec.ports[0].targetPort"),
        (r#"{"namespace": "shop",}"#.into(), "trailing comma"),
        (format!("{ENSURE}{ENSURE}").into(), "trailing characters"),
        ("".into(), "EOF"),
        (Bytes::from_static(b"\xff\xfe{\0}\0"), "not UTF-8"),
        (deep.into(), "expected a string"),
    ] {
        is_refusal(send(false, as_json(server, "EnsureService"), body).await, 400, "INVALID_FIELD", words);
    }
    for (request, status, words) in [
        (as_json(server, "Nothing"), 501, "no such RPC"),
        (as_json(server, "EnsureService").uri(format!("http://{server}/")), 404, "the path must be"),
        (as_json(server, "EnsureService").method("PUT"), 405, "POST"),
        (as_json(server, "WatchReadiness"), 415, "application/connect+json"),
        (as_json(server, "EnsureService").header("content-encoding", "gzip"), 501, "compressed"),
    ] {
        is_refusal(send(false, request, ENSURE).await, status, "UNSUPPORTED", words);
    }
    is_refusal(
        send(false, as_json(server, "EnsureService").header("connect-timeout-ms", "5s"), ENSURE).await,
        400,
        "INVALID_FIELD",
        "milliseconds",
    );
    let (_, bare) =
        send(false, post(server, "WatchReadiness").header("content-type", "application/connect+json"), "{}").await;
    assert!(bare[0] == 2 && String::from_utf8_lossy(&bare).contains("enveloped"), "{bare:?}");
    assert_eq!(w.count().await, (0, 0));
}

#[tokio::test]
async fn what_a_web_page_could_send_is_refused() {
    let w = World::memory().await;
    let server = w.server.address();
    let ensure = || as_json(server, "EnsureService");
    for is_http2 in [false, true] {
        for (request, words) in [
            (ensure().header("origin", "http://localhost"), "Origin"),
            (ensure().header("origin", "null"), "Origin"),
            (post(server, "EnsureService").method("OPTIONS").header("origin", "https://page.example"), "Origin"),
            (ensure().header("host", "page.example:50051"), "Host"),
            (ensure().header("host", "localhost.page.example"), "Host"),
            (ensure().header("host", "127.0.0.1.page.example"), "Host"),
        ] {
            is_refusal(send(is_http2, request, ENSURE).await, 403, "FORBIDDEN", words);
        }
        for content_type in [
            "text/plain",
            "text/plain; application/json",
            "application/x-www-form-urlencoded",
            "multipart/form-data",
            "application/grpc-web",
            "application/proto",
        ] {
            let request = post(server, "EnsureService").header("content-type", content_type);
            is_refusal(send(is_http2, request, ENSURE).await, 415, "UNSUPPORTED", "application/json");
        }
        is_refusal(send(is_http2, post(server, "EnsureService"), ENSURE).await, 415, "UNSUPPORTED", "content type");
    }
    let message = enveloped(0, &prost::Message::encode_to_vec(&w.request(web("ClusterIP"))));
    is_refusal(
        send(false, post(server, "EnsureService").header("content-type", "application/grpc"), message).await,
        415,
        "UNSUPPORTED",
        "HTTP/2",
    );
    assert_eq!(w.count().await, (0, 0));
    for host in ["localhost", "LOCALHOST:1", "[::1]:50051", "127.0.0.2"] {
        assert_eq!(send(false, ensure().header("host", host), ENSURE).await.0, 200, "{host}");
    }
}

#[tokio::test]
#[cfg(target_os = "linux")]
async fn huge_requests_are_refused_within_the_memory_bound() {
    let svcops = Process::serve(&["--backend=memory"]).await;
    assert_eq!(answer_to_head(svcops.address, "Content-Length: 16777217").await, "HTTP/1.1 429");
    // This client reads no answer until it has sent everything.
    let (mut connection, mut answer) = (TcpStream::connect(svcops.address).await.unwrap(), [0; 12]);
    let head = "POST /svcops.v1.ServiceOps/GetService HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\nContent-Length: 20000000\r\n\r\n";
    connection.write_all((head.to_owned() + &" ".repeat(20_000_000)).as_bytes()).await.unwrap();
    connection.read_exact(&mut answer).await.unwrap();
    assert_eq!(&answer, b"HTTP/1.1 429");

    let services = |item: &str, count| Bytes::from(format!(r#"{{"services": [{}{{}}]}}"#, item.repeat(count)));
    let bodies = [services("{},", 5_000_000), services(r#"{"name":"a"},"#, 120_000), "[".repeat(15 << 20).into()];
    let flood = bodies
        .iter()
        .cycle()
        .take(12)
        .map(|body| send(true, as_json(svcops.address, "EnsureAppServices"), body.clone()));
    for (status, body) in futures::future::join_all(flood).await {
        assert!(matches!(status, 429 | 503), "{status} {body:?}");
    }
    is_refusal(
        send(true, as_json(svcops.address, "EnsureAppServices"), bodies[0].clone()).await,
        429,
        "LIMIT_EXCEEDED",
        "250000 values",
    );
    assert!(svcops.peak_mib() < 384, "{} MiB", svcops.peak_mib());
}

#[tokio::test]
async fn a_wait_over_http_1_ends_with_its_connection_or_with_the_server() {
    let w = World::memory().await;
    let wait = || send(false, as_json(w.server.address(), "AwaitReady"), r#"{"namespace": "shop", "name": "absent"}"#);
    w.hang_up("AwaitReady", wait(), w.until_waiting(1)).await;
    w.until_waiting(0).await;
    let waiting = tokio::spawn(wait());
    w.until_waiting(1).await;
    w.server.shutdown().await.unwrap();
    is_refusal(waiting.await.unwrap(), 503, "SHUTTING_DOWN", "call again");
}

async fn a_caller_is_known_before_the_body_is_read_and_has_only_their_own_rights(w: World) {
    let server = w.replica(&["--auth=caller"]).await;
    let address = server.server.address();
    for token in ["", "\r\nAuthorization: Bearer wrong"] {
        assert_eq!(answer_to_head(address, &format!("Content-Length: 1000000{token}")).await, "HTTP/1.1 401");
    }
    w.install_exports().await;
    let client = grpc_only(relay_to(address).await).await;
    for (rpc, result) in every_rpc(client.clone(), &w.ns, "bob-token").await {
        assert_eq!(result.map_err(|status| reason(&status)), Err("FORBIDDEN".into()), "{rpc}");
    }
    for (rpc, result) in every_rpc(client, &w.ns, "admin-token").await {
        assert!(result.is_ok(), "{rpc}: {result:?}");
    }
}
