//! Compression, and requests that never reach a handler.

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use bytes::Bytes;
use http_body_util::Full;
use serde_json::Value;
use svcops::pb;
use tonic::{Code, Status, body::Body, codec::CompressionEncoding::Gzip, transport::Endpoint};
use tower::ServiceExt;

use crate::support::{binary::Process, *};

on_both!(gzip_works_both_ways);
on_real!(a_page_token_from_the_future_is_an_invalid_field);

async fn gzip_works_both_ways(w: World) {
    let text = "x".repeat(100_000);
    let request = w.request(web("ClusterIP").annotated(&format!("large={text}")));
    let response = grpc_only(w.server.address())
        .await
        .send_compressed(Gzip)
        .accept_compressed(Gzip)
        .ensure_service(request)
        .await
        .unwrap();
    assert_eq!(response.metadata().get("grpc-encoding").unwrap(), "gzip");
    assert_eq!(response.into_inner().result.unwrap().live().annotations["large"], text);
}

#[tokio::test]
async fn the_size_limit_holds_as_sent_and_once_decompressed() {
    let w = World::memory().await;
    let request = pb::EnsureAppServicesRequest { manifest: "#".repeat(17 << 20), ..Default::default() };
    for mut client in [w.client(), grpc_only(w.server.address()).await.send_compressed(Gzip)] {
        refused(client.ensure_app_services(request.clone()).await, Code::ResourceExhausted, "LIMIT_EXCEEDED", "16 MiB");
    }
    let metrics = w.admin("/metrics").await.1;
    assert!(metrics.contains(r#"svcops_errors_total{rpc="EnsureAppServices",reason="LIMIT_EXCEEDED"} 2"#), "{metrics}");
}

async fn send(svcops: &Process, rpc: &str, encoding: &str, body: &'static [u8]) -> http::HeaderMap {
    let channel = Endpoint::new(format!("http://{}", svcops.address)).unwrap().connect_lazy();
    let request = http::Request::post(format!("/svcops.v1.ServiceOps/{rpc}"))
        .header("content-type", "application/grpc")
        .header("grpc-encoding", encoding)
        .body(Body::new(Full::new(Bytes::from_static(body))));
    channel.oneshot(request.unwrap()).await.unwrap().into_parts().0.headers
}

fn failure(headers: &http::HeaderMap) -> Result<(), Status> {
    Status::from_header_map(headers).map_or(Ok(()), Err)
}

#[tokio::test]
async fn broken_framing_has_a_reason_and_is_counted_and_logged() {
    let svcops = Process::serve(&["--backend=memory"]).await;
    let cases: [(&str, &[u8]); 8] = [
        ("identity", b""),
        ("identity", b"\0\0"),
        ("identity", b"\0\0\0\0\x09abc"),
        ("identity", b"\x07\0\0\0\0"),
        ("identity", b"\x01\0\0\0\0"),
        ("identity", b"\0\0\0\0\0\0\0\0\0\0"),
        ("identity", b"\0\0\0\0\x01\xff"),
        ("gzip", b"\x01\0\0\0\x03abc"),
    ];
    for (encoding, body) in cases {
        bad_field(failure(&send(&svcops, "GetService", encoding, body).await), "request");
    }
    let metrics = svcops.metrics().await;
    assert!(metrics.contains(r#"svcops_errors_total{rpc="GetService",reason="INVALID_FIELD"} 8"#), "{metrics}");
    assert!(metrics.contains(r#"svcops_calls_total{rpc="GetService",code="INVALID_ARGUMENT"} 8"#), "{metrics}");
    assert_eq!(svcops.lines("a call failed").len(), 8);
}

#[tokio::test]
async fn an_unknown_compression_or_rpc_is_unsupported() {
    let svcops = Process::serve(&["--backend=memory"]).await;
    let headers = send(&svcops, "GetService", "snappy", b"\x01\0\0\0\0").await;
    refused(failure(&headers), Code::Unimplemented, "UNSUPPORTED", "use gzip");
    assert_eq!(headers["grpc-accept-encoding"], "gzip,identity");
    let headers = send(&svcops, "MadeUp", "identity", b"\0\0\0\0\0").await;
    refused(failure(&headers), Code::Unimplemented, "UNSUPPORTED", "no such RPC");

    let metrics = svcops.metrics().await;
    for rpc in ["GetService", "unknown"] {
        assert!(
            metrics.contains(&format!(r#"svcops_errors_total{{rpc="{rpc}",reason="UNSUPPORTED"}} 1"#)),
            "{metrics}"
        );
    }
    assert!(!metrics.contains("MadeUp"));
}

async fn a_page_token_from_the_future_is_an_invalid_field(w: World) {
    w.ensure(service("a", "headless")).await;
    w.ensure(service("b", "headless")).await;
    let page = async |page_token| {
        let request = pb::ListAppServicesRequest {
            namespace: w.ns.clone(),
            app: "web".into(),
            page_size: 1,
            page_token,
            ..Default::default()
        };
        w.client().list_app_services(request).await
    };
    let token = page(String::new()).await.unwrap().into_inner().next_page_token;
    let mut token: Value = serde_json::from_slice(&BASE64_URL_SAFE_NO_PAD.decode(token).unwrap()).unwrap();
    token["rv"] = 99_999_999_999_u64.into();
    bad_field(page(BASE64_URL_SAFE_NO_PAD.encode(token.to_string())).await, "page_token");
}
