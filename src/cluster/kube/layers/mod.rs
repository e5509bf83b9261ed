//! svcops' policy for requests to the API server, as tower layers with one concern each. `clients` stacks them.
//!
//! Most are an `async fn(state, request, next)`, made into a layer by [`from_fn`]. They learn about a request from its
//! [`Purpose`].

pub mod credentials;
pub mod deadline;
pub mod hang;
pub mod metrics;
pub mod retry;
pub mod slots;

use std::{
    sync::Arc,
    task::{Context, Poll},
};

use futures::future::BoxFuture;
use http::Response;
use http_body_util::{BodyExt, LengthLimitError, Limited};
use hyper::body::Incoming;
use kube::client::Body;
use tower::{BoxError, Layer, Service, ServiceExt};

use super::{
    failure::{Failure, LARGEST_ANSWER},
    request::Purpose,
};

pub type Request = http::Request<Body>;
/// `B` is the body: a stream, until [`read_body`] has read it.
pub type Outcome<B> = Result<Response<B>, Failure>;

/// The rest of the stack.
pub struct Next<B>(Arc<dyn Fn(Request) -> BoxFuture<'static, Outcome<B>> + Send + Sync>);

impl<B: 'static> Next<B> {
    pub fn new<F>(send: impl Fn(Request) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Outcome<B>> + Send + 'static,
    {
        Self(Arc::new(move |request| Box::pin(send(request))))
    }

    /// Lets a layer from a library stand below one of ours.
    pub fn from_service<S>(service: S) -> Self
    where
        S: Service<Request, Response = Response<B>, Error: Into<BoxError>, Future: Send>,
        S: Clone + Send + Sync + 'static,
    {
        Self::new(move |request| {
            let sending = service.clone().oneshot(request);
            async { sending.await.map_err(|error| Failure::from_boxed(error.into())) }
        })
    }

    pub fn run(&self, request: Request) -> BoxFuture<'static, Outcome<B>> {
        (self.0)(request)
    }
}

impl<B> Clone for Next<B> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<B: 'static> Service<Request> for Next<B> {
    type Response = Response<B>;
    type Error = Failure;
    type Future = BoxFuture<'static, Outcome<B>>;

    /// A layer that has to wait does so in its future, where the call's deadline covers it.
    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Failure>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request) -> Self::Future {
        self.run(request)
    }
}

/// A layer that hands each request to `handle`, along with `state` and the rest of the stack.
pub fn from_fn<T, H, F, Inner, Outer>(state: T, handle: H) -> impl Layer<Next<Inner>, Service = Next<Outer>>
where
    T: Clone + Send + Sync + 'static,
    H: Fn(T, Request, Next<Inner>) -> F + Copy + Send + Sync + 'static,
    F: Future<Output = Outcome<Outer>> + Send + 'static,
    Inner: 'static,
    Outer: 'static,
{
    tower::layer::layer_fn(move |next: Next<Inner>| {
        let state = state.clone();
        Next::new(move |request| handle(state.clone(), request, next.clone()))
    })
}

/// Reads the whole answer, so that the layers above cover a body that stalls or breaks too.
pub async fn read_body((): (), request: Request, next: Next<Incoming>) -> Outcome<Body> {
    let most_bytes = purpose(&request)?.most_bytes.unwrap_or(LARGEST_ANSWER);
    let (head, body) = next.run(request).await?.into_parts();
    let failure =
        |error: BoxError| if error.is::<LengthLimitError>() { Failure::TooLarge } else { Failure::Broken(error) };
    let body = Limited::new(body, most_bytes).collect().await.map_err(failure)?;
    Ok(Response::from_parts(head, body.to_bytes().into()))
}

fn purpose(request: &Request) -> Result<&Purpose, Failure> {
    let purpose = request.extensions().get::<Arc<Purpose>>();
    purpose.map(Arc::as_ref).ok_or_else(|| Failure::Build("it has no `Purpose` among its extensions".into()))
}

/// A copy to send again. `None` if the body is a stream.
fn duplicate(request: &Request) -> Option<Request> {
    let mut copy = Request::new(request.body().try_clone()?);
    *copy.method_mut() = request.method().clone();
    *copy.uri_mut() = request.uri().clone();
    *copy.headers_mut() = request.headers().clone();
    *copy.extensions_mut() = request.extensions().clone();
    Some(copy)
}
