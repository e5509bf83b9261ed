//! Bounds what health and reflection can cost. They need no token, so they get none of the tenants' memory: each has a
//! number of places, shared between peers.

use std::{
    convert::Infallible,
    sync::Arc,
    task::{Context, Poll},
};

use futures::{
    FutureExt, TryFutureExt,
    future::{BoxFuture, ready},
};
use http::{Request, Response};
use http_body_util::BodyExt;
use tonic::{Status, body::Body, server::NamedService};
use tower::Service;

use super::{memory::GREED, peer};
use crate::shares::Shares;

/// Their requests hold one name each.
pub const REQUEST_BYTES: usize = 4 << 10;
/// There is a place for each so many bytes of `--max-request-memory`. A call that nobody reads takes less than that.
pub const BYTES_FOR_HEALTH: usize = 64 << 10;
pub const BYTES_FOR_REFLECTION: usize = 512 << 10;

#[derive(Clone)]
pub struct Places(Arc<Shares>);

#[derive(Clone)]
pub struct Public<S> {
    places: Places,
    inner: S,
}

impl Places {
    pub fn new(count: usize) -> Self {
        Self(Shares::new(count, GREED))
    }

    /// Each call to `inner` holds a place until its last message has been sent.
    pub fn guard<S>(&self, inner: S) -> Public<S> {
        Public { places: self.clone(), inner }
    }
}

impl<S> Service<Request<Body>> for Public<S>
where
    S: Service<Request<Body>, Response = Response<Body>, Error = Infallible, Future: Send + 'static>,
{
    type Response = Response<Body>;
    type Error = Infallible;
    type Future = BoxFuture<'static, Result<Response<Body>, Infallible>>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        self.inner.poll_ready(cx)
    }

    fn call(&mut self, request: Request<Body>) -> Self::Future {
        let place = match self.places.0.try_take(&peer::tenant(request.extensions()), 1) {
            Ok(place) => place,
            Err(shed) => {
                let refusal = Status::from(shed.into_error("open health and reflection calls"));
                return ready(Ok(refusal.into_http())).boxed();
            }
        };
        let holding_place = move |frame| {
            let _held = &place;
            frame
        };
        self.inner
            .call(request)
            .map_ok(|response| response.map(|body| Body::new(body.map_frame(holding_place))))
            .boxed()
    }
}

impl<S: NamedService> NamedService for Public<S> {
    const NAME: &'static str = S::NAME;
}
