//! An OpenTelemetry collector on loopback, which speaks both gRPC and HTTP.

use std::{convert::Infallible, sync::Arc};

use bytes::Bytes;
use http::{HeaderMap, Request, Response};
use http_body_util::{BodyExt, Full};
use hyper::{body::Incoming, service::service_fn};
use hyper_util::{
    rt::{TokioExecutor, TokioIo},
    server::conn::auto,
};
use opentelemetry_proto::tonic::{
    collector::trace::v1::ExportTraceServiceRequest,
    common::v1::{KeyValue, any_value::Value},
    trace::v1::Span,
};
use parking_lot::Mutex;
use prost::Message;
use tokio::net::TcpListener;
use tokio_util::task::AbortOnDropHandle;
use tonic::body::Body;

#[derive(Clone, Debug)]
pub struct Export {
    pub path: String,
    pub headers: HeaderMap,
    pub message: ExportTraceServiceRequest,
}

pub struct Collector {
    pub port: u16,
    exports: Arc<Mutex<Vec<Export>>>,
    _task: AbortOnDropHandle<()>,
}

impl Collector {
    pub async fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let port = listener.local_addr().unwrap().port();
        let exports = Arc::<Mutex<Vec<Export>>>::default();
        let received = exports.clone();
        let task = tokio::spawn(async move {
            loop {
                let connection = TokioIo::new(listener.accept().await.unwrap().0);
                let received = received.clone();
                let service = service_fn(move |request| receive(request, received.clone()));
                tokio::spawn(async move {
                    let _ = auto::Builder::new(TokioExecutor::new()).serve_connection(connection, service).await;
                });
            }
        });
        Self { port, exports, _task: AbortOnDropHandle::new(task) }
    }

    pub fn url(&self) -> String {
        format!("http://127.0.0.1:{}", self.port)
    }

    pub fn exports(&self) -> Vec<Export> {
        self.exports.lock().clone()
    }

    pub fn spans(&self) -> Vec<Span> {
        let resources = self.exports().into_iter().flat_map(|export| export.message.resource_spans);
        resources.flat_map(|resource| resource.scope_spans).flat_map(|scope| scope.spans).collect()
    }
}

async fn receive(request: Request<Incoming>, exports: Arc<Mutex<Vec<Export>>>) -> Result<Response<Body>, Infallible> {
    let (head, body) = request.into_parts();
    let body = body.collect().await.unwrap().to_bytes();
    let is_grpc = head.headers["content-type"] == "application/grpc";
    let message = ExportTraceServiceRequest::decode(if is_grpc { &body[5..] } else { &body[..] }).unwrap();
    exports.lock().push(Export { path: head.uri.path().into(), headers: head.headers, message });
    if !is_grpc {
        return Ok(Response::new(Body::empty()));
    }
    let ok = HeaderMap::from_iter([(tonic::Status::GRPC_STATUS, 0.into())]);
    let empty_message = Full::new(Bytes::from_static(&[0; 5])).with_trailers(std::future::ready(Some(Ok(ok))));
    Ok(Response::builder().header("content-type", "application/grpc").body(Body::new(empty_message)).unwrap())
}

/// The text of an attribute, or "" if there is none.
pub fn attribute<'a>(attributes: &'a [KeyValue], key: &str) -> &'a str {
    let found = attributes.iter().find(|attribute| attribute.key == key);
    match found.and_then(|attribute| attribute.value.as_ref()?.value.as_ref()) {
        Some(Value::StringValue(text)) => text,
        _ => "",
    }
}
