//! Lets a client over HTTP/1.1 finish sending a request that has been refused.
//!
//! Closing the connection on unread bytes would reset it, and most clients would then report that in place of the refusal.

use std::{
    pin::Pin,
    task::{Context, Poll},
    time::Duration,
};

use bytes::Bytes;
use http::{Request, header};
use http_body::{Body as HttpBody, Frame};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use tokio::time::timeout;
use tonic::body::Body;

const TIME: Duration = Duration::from_secs(5);

/// What is left of it when it is dropped is read and thrown away.
struct Lingering(Option<Incoming>);

pub fn lingering(request: Request<Incoming>) -> Request<Body> {
    // Such a client sends no body until it is asked to.
    let waits_to_send = request.headers().contains_key(header::EXPECT);
    request.map(|body| if waits_to_send { Body::new(body) } else { Body::new(Lingering(Some(body))) })
}

impl HttpBody for Lingering {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        self.0.as_mut().map_or(Poll::Ready(None), |body| Pin::new(body).poll_frame(cx))
    }
}

impl Drop for Lingering {
    fn drop(&mut self) {
        if let Some(mut body) = self.0.take().filter(|body| !body.is_end_stream())
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            runtime.spawn(async move { timeout(TIME, async { while let Some(Ok(_)) = body.frame().await {} }).await });
        }
    }
}
