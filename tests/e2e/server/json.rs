//! What is particular to JSON over HTTP. The other tests run over it too: see `support::json`.

use std::io::Read;

use bytes::{Bytes, BytesMut};
use http::{Request, request::Builder};
use http_body_util::{BodyExt, Full};
use serde_json::{Value, json};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

use crate::{
    security::access::every_rpc,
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
        (deep.into(), "must be a string"),
    ] {
        is_refusal(send(false, as_json(server, "EnsureService"), body).await, 400, "INVALID_FIELD", words);
    }
    for (request, status, words) in [
        (as_json(server, "Nothing"), 501, "no such RPC"),
        (as_json(server, "EnsureService").uri(format!("http://{server}/")), 404, "the path must be"),
        (as_json(server, "EnsureService").method("PUT"), 405, "POST"),
        (as_json(server, "WatchReadiness"), 415, "application/connect+json"),
        (as_json(server, "EnsureService").header("content-encoding", "br"), 501, "use gzip or none"),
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
async fn a_field_that_is_given_twice_is_refused_by_name() {
    let w = World::memory().await;
    w.ensure(web("ClusterIP")).await;
    let delete = r#"{"namespace": "shop", "name": "web", "app": "web", "dry_run": true, "dryRun": false}"#;
    for (rpc, body, words) in [
        ("DeleteService", delete, "dryRun: is given twice"),
        ("DeleteService", r#"{"dryRun": true, "dry\u0052un": null}"#, "dryRun: is given twice"),
        ("EnsureAppServices", r#"{"services": [{}], "prune": true, "services": []}"#, "services: is given twice"),
        (
            "EnsureAppServices",
            r#"{"services": [{}, {"spec": {"ports": [{"port": 1, "port": 1}]}}]}"#,
            "services[1].spec.ports[0].port: is given twice",
        ),
        ("EnsureService", r#"{"service": {"labels": {"a": "1", "a": "2"}}}"#, "service.labels[a]: is given twice"),
        ("SyncLoadBalancer", r#"{"meshPorts": {"80": 1, "+080": 2}}"#, "meshPorts[+080]: is given twice"),
        ("EnsureService", r#"{"manifest": "", "service": {}}"#, "service: cannot be given with manifest"),
    ] {
        is_refusal(send(false, as_json(w.server.address(), rpc), body).await, 400, "INVALID_FIELD", words);
    }
    assert!(w.read("web").await.is_some());
    // A null is no value, so it does not compete with the other field of its oneof.
    let with_null = ENSURE.replacen('{', r#"{"manifest": null, "#, 1).replace("web", "other");
    assert_eq!(send(false, as_json(w.server.address(), "EnsureService"), with_null).await.0, 200);
}

#[tokio::test]
async fn a_value_of_the_wrong_form_is_refused_with_the_right_one() {
    let w = World::memory().await;
    let port = |field: &str| format!(r#"{{"service": {{"spec": {{"ports": [{{{field}}}]}}}}}}"#);
    for (rpc, body, words) in [
        ("EnsureService", port(r#""targetPort": "http""#), "a name goes in targetPortName"),
        ("EnsureService", port(r#""target_port": "http""#), "a name goes in targetPortName"),
        ("EnsureService", port(r#""port": "http""#), r#"ports[0].port: must be a number, not "http""#),
        ("EnsureService", r#"{"dryRun": "true"}"#.into(), r#"dryRun: must be true or false, not "true""#),
        ("AwaitReady", r#"{"policy": {"reach": {"kind": "NODE_PORT"}}}"#.into(), "ADDRESS_KIND_NODE_PORT"),
        ("AwaitReady", r#"{"timeout": "2m"}"#.into(), r#"write "120s""#),
        ("AwaitReady", r#"{"timeout": 120}"#.into(), r#"write "120s""#),
        ("AwaitReady", r#"{"timeout": "120"}"#.into(), r#"write "120s""#),
        ("AwaitReady", r#"{"policy": {"settle": "1m 500ms"}}"#.into(), r#"write "60.5s""#),
        ("AwaitReady", r#"{"timeout": "soon"}"#.into(), r#"such as "90s""#),
    ] {
        is_refusal(send(false, as_json(w.server.address(), rpc), body).await, 400, "INVALID_FIELD", words);
    }
    let number_in_quotes = ENSURE.replace("80", r#""80""#);
    assert_eq!(send(false, as_json(w.server.address(), "EnsureService"), number_in_quotes).await.0, 200);
}

#[tokio::test]
#[cfg(target_os = "linux")]
async fn a_huge_string_in_the_wrong_place_is_refused_without_being_copied_into_a_message() {
    let huge = "\x7f".repeat((16 << 20) - 100);
    for (rpc, body) in [
        ("EnsureService", r#"{"dryRun": "HUGE"}"#),
        ("EnsureService", r#"{"service": "HUGE"}"#),
        ("EnsureService", r#"{"HUGE": 1}"#),
        ("EnsureService", r#"{"service": {"labels": {"HUGE": 1}}}"#),
        ("EnsureService", r#"{"service": {"spec": {"ports": "HUGE"}}}"#),
        ("EnsureService", r#"{"service": {"spec": {"ports": [{"port": "HUGE"}]}}}"#),
        ("AwaitReady", r#"{"timeout": "HUGE"}"#),
        ("AwaitReady", r#"{"policy": {"reach": {"kind": "HUGE"}}}"#),
        ("SyncLoadBalancer", r#"{"meshPorts": {"HUGE": 1}}"#),
        ("AwaitReady", r#""HUGE""#),
    ] {
        let svcops = Process::serve(&["--backend=memory"]).await;
        let before = svcops.peak_mib();
        let (status, answer) = send(false, as_json(svcops.address, rpc), body.replace("HUGE", &huge)).await;
        let grown = svcops.peak_mib() - before;
        assert!(status == 400 && answer.len() < 8 << 10, "{body}: {status}, {} bytes", answer.len());
        assert!(grown < 80, "{body}: {grown} MiB");
    }
}

fn gzip(text: &str) -> Vec<u8> {
    let mut compressed = Vec::new();
    flate2::read::GzEncoder::new(text.as_bytes(), flate2::Compression::fast()).read_to_end(&mut compressed).unwrap();
    compressed
}

fn gzipped_spaces(mib: usize) -> Vec<u8> {
    gzip(&" ".repeat(1 << 20)).repeat(mib)
}

fn as_stream(address: std::net::SocketAddr) -> Builder {
    post(address, "WatchReadiness").header("content-type", "application/connect+json")
}

#[tokio::test]
async fn a_request_may_be_gzipped() {
    let w = World::memory().await;
    let server = w.server.address();
    let watch = r#"{"namespace": "shop", "name": "web"}"#;
    for is_http2 in [false, true] {
        for body in [gzip(ENSURE), [gzipped_spaces(1), gzip(ENSURE)].concat()] {
            let request = as_json(server, "EnsureService").header("content-encoding", "GZIP");
            assert_eq!(send(is_http2, request, body).await.0, 200);
        }
        // A client may leave a small message as it is.
        for message in [enveloped(1, &gzip(watch)), enveloped(0, watch.as_bytes())] {
            let (_, body) = send(is_http2, as_stream(server).header("connect-content-encoding", "gzip"), message).await;
            assert!(String::from_utf8_lossy(&body).contains("READINESS_STATE_READY"), "{body:?}");
        }
    }
    let whole = gzip(ENSURE);
    for broken in [ENSURE.as_bytes(), &whole[..whole.len() - 1], &[&whole[..], b"more"].concat()] {
        let request = as_json(server, "EnsureService").header("content-encoding", "gzip");
        is_refusal(send(false, request, broken.to_vec()).await, 400, "INVALID_FIELD", "is not valid gzip");
    }
    for (request, words) in [
        (as_stream(server), "connect-content-encoding"),
        (as_stream(server).header("connect-content-encoding", "br"), "use gzip or none"),
        (as_stream(server).header("content-encoding", "gzip"), "connect-content-encoding"),
    ] {
        let (_, end) = send(false, request, enveloped(1, &gzip(watch))).await;
        assert!(end[0] == 2 && String::from_utf8_lossy(&end).contains(words), "{end:?}");
    }
}

#[tokio::test]
async fn the_limits_hold_for_what_gzip_expands_to() {
    let w = World::memory().await;
    let gzipped = |address| as_json(address, "EnsureAppServices").header("content-encoding", "gzip");
    let server = w.server.address();
    is_refusal(send(false, gzipped(server), gzipped_spaces(1_000)).await, 429, "LIMIT_EXCEEDED", "16 MiB");
    let many = gzip(&format!(r#"{{"services": [{}{{}}]}}"#, "{},".repeat(200_000)));
    is_refusal(send(false, gzipped(server), many).await, 429, "LIMIT_EXCEEDED", "250000 values");
    let stream = as_stream(server).header("connect-content-encoding", "gzip");
    let (_, end) = send(false, stream, enveloped(1, &gzipped_spaces(17))).await;
    assert!(String::from_utf8_lossy(&end).contains("LIMIT_EXCEEDED"), "{end:?}");

    // An upload that stalls holds most of the tenant's share, which leaves room for a small request only.
    let small = w.replica(&["--max-request-memory=16"]).await;
    let server = small.server.address();
    let mut stalled = TcpStream::connect(server).await.unwrap();
    stalled.write_all(head("EnsureService", "application/json", 4 << 20).as_bytes()).await.unwrap();
    let refusal = eventually("the share is used up", async || {
        Some(send(false, gzipped(server), gzipped_spaces(1)).await).filter(|(status, _)| *status != 400)
    });
    is_refusal(refusal.await, 503, "OVERLOADED", "memory for requests");
    let request = as_json(server, "EnsureService").header("content-encoding", "gzip");
    assert_eq!(send(false, request, gzip(ENSURE)).await.0, 200);
}

fn head(rpc: &str, content_type: &str, length: usize) -> String {
    format!(
        "POST /svcops.v1.ServiceOps/{rpc} HTTP/1.1\r\nHost: localhost\r\nContent-Type: {content_type}\r\n\
         Content-Length: {length}\r\n\r\n"
    )
}

fn on_the_wire(rpc: &str, body: &str) -> Vec<u8> {
    [head(rpc, "application/json", body.len()).as_bytes(), body.as_bytes()].concat()
}

#[tokio::test]
async fn a_wait_and_its_connection_are_freed_whatever_the_client_sent_before_it_closed() {
    let w = World::memory().await;
    // With one place, a connection that stayed would keep the next one out.
    let narrow = w.replica(&["--max-connections=1"]).await;
    let absent = r#"{"namespace": "shop", "name": "absent", "timeout": "3600s"}"#;
    let (unary, message) = (on_the_wire("AwaitReady", absent), enveloped(0, absent.as_bytes()));
    let stream = [head("WatchReadiness", "application/connect+json", message.len()).as_bytes(), &message].concat();
    for request in [&unary, &stream] {
        for stray in [b"\r\n".to_vec(), unary.clone(), vec![b'x'; 8 << 20]] {
            // The stray bytes begin in the request's packet, or in a later one.
            for at_once in [2, 0] {
                let mut connection = TcpStream::connect(narrow.server.address()).await.unwrap();
                connection.write_all(&[&request[..], &stray[..at_once]].concat()).await.unwrap();
                narrow.until_waiting(1).await;
                tokio::time::timeout(PATIENCE, connection.write_all(&stray[at_once..])).await.unwrap().unwrap();
                connection.shutdown().await.unwrap();
                narrow.until_waiting(0).await;
            }
        }
    }
}

#[tokio::test]
async fn requests_that_are_sent_during_a_wait_are_answered_after_it() {
    let w = World::memory().await;
    let mut connection = TcpStream::connect(w.server.address()).await.unwrap();
    connection.write_all(&on_the_wire("AwaitReady", r#"{"namespace": "shop", "name": "web"}"#)).await.unwrap();
    w.until_waiting(1).await;
    let padded = on_the_wire("GetService", &format!(r#"{{"namespace": "shop", "name": "web"}}{:20000}"#, ""));
    let last = b"GET / HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n";
    connection.write_all(&[&b"\r\n"[..], &padded, &padded, last].concat()).await.unwrap();
    w.ensure(web("ClusterIP")).await;
    let mut answers = String::new();
    tokio::time::timeout(PATIENCE, connection.read_to_string(&mut answers)).await.unwrap().unwrap();
    let statuses: Vec<_> = answers.split("HTTP/1.1 ").skip(1).map(|answer| &answer[..3]).collect();
    assert_eq!(statuses, ["200", "200", "200", "415"]);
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
