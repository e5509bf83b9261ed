//! Lets any test run over JSON: a relay takes its gRPC calls, and makes each as a Connect client would.

use std::{
    cell::Cell,
    convert::Infallible,
    net::SocketAddr,
    sync::{Arc, LazyLock},
};

use base64::{Engine, prelude::BASE64_STANDARD_NO_PAD};
use bytes::{Buf, Bytes, BytesMut};
use futures::{StreamExt, stream};
use http::{HeaderMap, Request, Response};
use http_body::Frame;
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::{body::Incoming, server::conn::http2, service::service_fn};
use hyper_util::{
    client::legacy::{Client, connect::HttpConnector},
    rt::{TokioExecutor, TokioIo},
};
use prost::Message;
use prost_reflect::{DescriptorPool, DynamicMessage, MessageDescriptor};
use serde_json::Value;
use tokio::{net::TcpListener, sync::Semaphore};
use tonic::{Code, Status, body::Body};

thread_local! {
    /// Whether this test's clients go through the relay. `SVCOPS_TEST_JSON` turns that on for all.
    pub static IS_ON: Cell<bool> = Cell::new(std::env::var_os("SVCOPS_TEST_JSON").is_some());
}

static POOL: LazyLock<DescriptorPool> = LazyLock::new(|| {
    DescriptorPool::decode(&include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"))[..]).unwrap()
});

pub type HttpClient = Client<HttpConnector, Full<Bytes>>;

pub fn http_client(is_http2: bool) -> HttpClient {
    let mut connector = HttpConnector::new();
    connector.set_nodelay(true);
    Client::builder(TokioExecutor::new()).http2_only(is_http2).build(connector)
}

pub fn enveloped(flags: u8, message: &[u8]) -> Bytes {
    [&[flags], &u32::try_from(message.len()).unwrap().to_be_bytes()[..], message].concat().into()
}

/// Takes one envelope off the front, if all of it is there.
pub fn next_envelope(buffer: &mut BytesMut) -> Option<(u8, Bytes)> {
    let length = buffer.get(1..5)?.get_u32() as usize;
    (buffer.len() >= 5 + length).then(|| (buffer[0], buffer.split_to(5 + length).freeze().slice(5..)))
}

/// A few calls at a time use HTTP/1.1, which takes a connection for each, and the rest HTTP/2.
pub async fn relay_to(server: SocketAddr) -> SocketAddr {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (address, clients, turns) =
        (listener.local_addr().unwrap(), [false, true].map(http_client), Arc::new(Semaphore::new(4)));
    let service = service_fn(move |request| {
        let turn = turns.clone().try_acquire_owned();
        let client = clients[usize::from(turn.is_err())].clone();
        async move {
            let response = relay(client, server, request).await.unwrap_or_else(Status::into_http);
            drop(turn);
            Ok::<_, Infallible>(response)
        }
    });
    tokio::spawn(async move {
        while let Ok((connection, _)) = listener.accept().await {
            connection.set_nodelay(true).unwrap();
            let mut settings = http2::Builder::new(TokioExecutor::new());
            tokio::spawn(
                settings.max_concurrent_streams(None).serve_connection(TokioIo::new(connection), service.clone()),
            );
        }
    });
    address
}

async fn relay(client: HttpClient, server: SocketAddr, call: Request<Incoming>) -> Result<Response<Body>, Status> {
    let (head, body) = call.into_parts();
    let service = POOL.get_service_by_name("svcops.v1.ServiceOps").unwrap();
    let method = service.methods().find(|method| head.uri.path().ends_with(&format!("/{}", method.name()))).unwrap();
    let message = DynamicMessage::decode(method.input(), body.collect().await.unwrap().to_bytes().slice(5..)).unwrap();
    let json = serde_json::to_vec(&message).unwrap();
    let is_stream = method.is_server_streaming();

    let mut request = Request::post(format!("http://{server}{}", head.uri.path()));
    for (name, value) in &head.headers {
        request = match name.as_str() {
            "authorization" | "traceparent" | "tracestate" => request.header(name, value),
            "grpc-timeout" => request.header("connect-timeout-ms", milliseconds(value.to_str().unwrap())),
            _ => request,
        };
    }
    let (content_type, body) =
        if is_stream { ("application/connect+json", enveloped(0, &json)) } else { ("application/json", json.into()) };
    let request = request.header("content-type", content_type).body(Full::new(body)).unwrap();
    let (mut head, body) =
        client.request(request).await.map_err(|error| Status::unavailable(error.to_string()))?.into_parts();
    assert_eq!(head.headers.remove("content-type").unwrap(), content_type);
    head.headers.remove("content-length");
    head.headers.remove("transfer-encoding");
    head.headers.remove("connection");

    let frames = if is_stream {
        let mut frames = Box::pin(frames_of_stream(method.output(), body).peekable());
        // A gRPC call that is refused at once has no messages, and its client sees that sooner.
        if let Some(Err(status)) = frames.as_mut().peek().await {
            return Err(status.clone());
        }
        frames.boxed()
    } else {
        let json = body.collect().await.map_err(|error| Status::unavailable(error.to_string()))?.to_bytes();
        if head.status != 200 {
            return Err(status(&serde_json::from_slice(&json).unwrap(), head.headers));
        }
        stream::iter([Ok(protobuf(method.output(), &json)), Err(Status::ok(""))]).boxed()
    };
    let frames = frames.map(|frame| {
        Ok::<_, Infallible>(frame.map(Frame::data).unwrap_or_else(|status| {
            let mut trailers = HeaderMap::new();
            status.add_header(&mut trailers).unwrap();
            Frame::trailers(trailers)
        }))
    });
    head.headers.insert("content-type", "application/grpc".parse().unwrap());
    let mut response = Response::new(Body::new(StreamBody::new(frames)));
    *response.headers_mut() = head.headers;
    Ok(response)
}

/// Each message, and last the status.
fn frames_of_stream(kind: MessageDescriptor, body: Incoming) -> impl futures::Stream<Item = Result<Bytes, Status>> {
    stream::unfold(Some((kind, body, BytesMut::new())), async |state| {
        let (kind, mut body, mut buffer) = state?;
        let (flags, json) = loop {
            if let Some(envelope) = next_envelope(&mut buffer) {
                break envelope;
            }
            let Some(Ok(frame)) = body.frame().await else { return Some((Err(Status::unavailable("cut off")), None)) };
            buffer.extend(frame.into_data().unwrap());
        };
        if flags == 0 {
            return Some((Ok(protobuf(kind.clone(), &json)), Some((kind, body, buffer))));
        }
        let end: Value = serde_json::from_slice(&json).unwrap();
        let entry =
            |(name, values): (&String, &Value)| (name.parse().unwrap(), values[0].as_str().unwrap().parse().unwrap());
        let metadata = end["metadata"].as_object().into_iter().flatten().map(entry).collect();
        Some((Err(end.get("error").map_or(Status::ok(""), |error| status(error, metadata))), None))
    })
}

fn protobuf(kind: MessageDescriptor, json: &[u8]) -> Bytes {
    let message = DynamicMessage::deserialize(kind, &mut serde_json::Deserializer::from_slice(json)).unwrap();
    enveloped(0, &message.encode_to_vec())
}

fn status(error: &Value, metadata: HeaderMap) -> Status {
    let name = error["code"].as_str().unwrap().replace('_', "");
    let code = (1..=16).map(Code::from).find(|code| format!("{code:?}").eq_ignore_ascii_case(&name)).unwrap();
    let any = |detail: &Value| {
        assert!(detail["debug"].is_object(), "{detail}");
        let value = BASE64_STANDARD_NO_PAD.decode(detail["value"].as_str().unwrap()).unwrap();
        prost_types::Any { type_url: format!("type.googleapis.com/{}", detail["type"].as_str().unwrap()), value }
    };
    let (message, details) =
        (error["message"].as_str().unwrap(), error["details"].as_array().unwrap().iter().map(any).collect());
    let details = tonic_types::Status { code: code.into(), message: message.into(), details }.encode_to_vec();
    Status::with_details_and_metadata(
        code,
        message,
        details.into(),
        tonic::metadata::MetadataMap::from_headers(metadata),
    )
}

fn milliseconds(grpc_timeout: &str) -> u64 {
    let (digits, unit) = grpc_timeout.split_at(grpc_timeout.len() - 1);
    let nanoseconds = [("n", 1), ("u", 1_000), ("m", 1_000_000), ("S", 1_000_000_000)]
        .into_iter()
        .find(|(own, _)| *own == unit)
        .unwrap()
        .1;
    digits.parse::<u64>().unwrap() * nanoseconds / 1_000_000
}
