//! Puts svcops' version in the headers of each answer, so that a client can tell which fields it knows.

use std::task::{Context, Poll};

use futures::{TryFutureExt, future::MapOk};
use http::{HeaderValue, Response};
use tonic::server::NamedService;
use tower::Service;

use crate::model::limits::{VERSION, VERSION_HEADER};

#[derive(Clone)]
pub struct Versioned<S>(pub S);

impl<S: NamedService> NamedService for Versioned<S> {
    const NAME: &'static str = S::NAME;
}

impl<S: Service<R, Response = Response<B>>, R, B> Service<R> for Versioned<S> {
    type Response = Response<B>;
    type Error = S::Error;
    type Future = MapOk<S::Future, fn(Response<B>) -> Response<B>>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.0.poll_ready(cx)
    }

    fn call(&mut self, request: R) -> Self::Future {
        self.0.call(request).map_ok(|mut response| {
            response.headers_mut().insert(VERSION_HEADER, HeaderValue::from_static(VERSION));
            response
        })
    }
}
