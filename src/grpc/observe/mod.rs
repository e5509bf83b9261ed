//! The outermost layer around ServiceOps. Every call is counted, traced and, if it fails, logged, whether or not it
//! reaches a handler.
//!
//! The layer opens a `Record` and puts it in the request's extensions. The layers inside add what they learn: who is
//! calling, and about what. The record is finished as the call's status passes through here on its way out.

mod failure_log;
mod record;
mod span;
mod subject;

use std::{
    convert::Infallible,
    sync::{Arc, LazyLock},
    task::{Context, Poll},
};

use futures::{FutureExt, TryFutureExt, future::BoxFuture};
use http::{HeaderValue, Request, Response};
use http_body_util::BodyExt;
use prost::Message;
use prost_types::FileDescriptorSet;
use tonic::{Code, Status, body::Body, server::NamedService};
use tower::Service;

use self::failure_log::FailureLog;
pub use self::{record::Record, subject::HasSubject};
use super::{SERVICE_NAME, generated::DESCRIPTORS};
use crate::{
    metrics::Metrics,
    model::{
        error::{Error, Reason},
        limits,
        phrases::words,
    },
};

static RPCS: LazyLock<Vec<String>> = LazyLock::new(|| {
    let files = FileDescriptorSet::decode(DESCRIPTORS).unwrap_or_default().file;
    let methods = files.into_iter().flat_map(|file| file.service).flat_map(|service| service.method);
    methods.filter_map(|method| method.name).collect()
});

#[derive(Clone)]
pub struct Observed<S> {
    inner: S,
    metrics: Arc<Metrics>,
    failures: Arc<FailureLog>,
}

impl<S> Observed<S> {
    pub fn new(inner: S, metrics: Arc<Metrics>) -> Self {
        Self { inner, metrics, failures: Arc::default() }
    }
}

impl<S> NamedService for Observed<S> {
    const NAME: &'static str = SERVICE_NAME;
}

impl<S> Service<Request<Body>> for Observed<S>
where
    S: Service<Request<Body>, Response = Response<Body>, Error = Infallible>,
    S::Future: Send + 'static,
{
    type Response = Response<Body>;
    type Error = Infallible;
    type Future = BoxFuture<'static, Result<Response<Body>, Infallible>>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        self.inner.poll_ready(cx)
    }

    fn call(&mut self, mut request: Request<Body>) -> Self::Future {
        let rpc = rpc(request.uri().path());
        let record = Arc::new(Record::open(rpc, &request, self.metrics.clone(), self.failures.clone()));
        request.extensions_mut().insert(record.clone());
        let answering = self.inner.call(request.map(|body| noticing_hang_up(body, record.clone())));
        answering.map_ok(move |response| settle(response, record)).boxed()
    }
}

/// The path is the caller's text, so it becomes a metric's label only if it names an RPC.
fn rpc(path: &str) -> &'static str {
    let method = path.rsplit('/').next().unwrap_or_default();
    RPCS.iter().find(|rpc| *rpc == method).map_or("unknown", String::as_str)
}

/// To tonic, an upload that the caller broke off looks like broken framing.
fn noticing_hang_up(body: Body, record: Arc<Record>) -> Body {
    Body::new(body.map_err(move |error| {
        record.abandon();
        error
    }))
}

/// Records how the call ends, and makes sure that a failure has a reason.
fn settle(response: Response<Body>, record: Arc<Record>) -> Response<Body> {
    let status = response.extensions().get::<Status>().cloned().or_else(|| Status::from_header_map(response.headers()));
    let Some(status) = status else { return response.map(|body| noticing_trailers(body, record)) };
    if !status.details().is_empty() {
        record.finish(&status);
        return response;
    }
    let status = Status::from(explain(&status));
    record.finish(&status);
    let mut response: Response<Body> = status.into_http();
    // gRPC asks for this when a compression is refused, so that the client can choose another.
    response.headers_mut().insert("grpc-accept-encoding", HeaderValue::from_static("gzip,identity"));
    response
}

/// A call that has begun to answer can still fail. Its status comes last.
fn noticing_trailers(body: Body, record: Arc<Record>) -> Body {
    Body::new(body.map_frame(move |frame| {
        if let Some(status) = frame.trailers_ref().and_then(Status::from_header_map) {
            record.finish(&status);
        }
        frame
    }))
}

/// What one of tonic's own refusals means. They have no details, and svcops' own always do.
fn explain(refusal: &Status) -> Error {
    match refusal.code() {
        // The first is for the size as sent, the second for the size once decompressed.
        Code::OutOfRange | Code::ResourceExhausted => limits::too_large(),
        Code::Unimplemented if refusal.metadata().contains_key("grpc-accept-encoding") => {
            Error::new(Reason::Unsupported, "the request's compression is not supported; use gzip or none")
        }
        Code::Unimplemented => Error::new(Reason::Unsupported, "this version of svcops has no such RPC"),
        _ => Error::invalid("request", format!("is not one whole gRPC message: {}", words(refusal.message(), 200))),
    }
}
