//! Serves gRPC and JSON on one connection, and decides when the connection ends.
//!
//! This uses hyper directly. tonic's server can neither bound a stream's send buffer nor close one idle connection.

use std::{pin::pin, sync::Arc, time::Duration};

use futures::{FutureExt, TryFutureExt};
use http_body_util::BodyExt;
use hyper::{body::Incoming, service::service_fn};
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    server::conn::auto,
};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    sync::Notify,
    time::{sleep, timeout},
};
use tokio_util::{sync::CancellationToken, task::TaskTracker};
use tonic::{body::Body, service::Routes, transport::server::Connected};
use tower::{BoxError, ServiceExt};

use super::{config::Admits, gather, hang_up, linger::lingering};
use crate::{
    grpc::{Unwelcome, json},
    model::limits,
};

/// A caller that vanishes without closing its connection is noticed after these two, and its waits are freed.
const PING_INTERVAL: Duration = Duration::from_secs(30);
const PING_TIMEOUT: Duration = Duration::from_secs(20);
/// HTTP/1.1 has no pings, and its clients connect again as they need to.
const HTTP1_IDLE_TIME: Duration = Duration::from_secs(120);
const FIRST_CALL_TIME: Duration = Duration::from_secs(10);
/// For a client that was about to make its first call when it was told to go.
const PARTING_TIME: Duration = Duration::from_secs(1);
/// A connection this new keeps its place, or newcomers would push each other out before any made a call.
const NEWCOMER_TIME: Duration = Duration::from_secs(1);

/// What a connection may send that nothing has read yet. h2 also closes one that has more than about one small unread
/// message for each 500 bytes of this, so it must be large enough for 10,000 calls that arrive at once.
const CONNECTION_WINDOW: u32 = 5 << 20;
/// A stream whose client does not read is asked for no more messages beyond this. A larger message still goes whole.
const SEND_BUFFER: usize = 16 << 10;
const HEADER_BYTES: u32 = 16 << 10;
/// Above the default limit on open waits, so that a client meets that error instead of queueing in silence.
const STREAMS: u32 = 25_000;

/// What all connections share.
pub struct Connections {
    pub routes: Routes,
    pub is_on_loopback: bool,
    pub admits: Admits,
    pub max_age: Option<Duration>,
    /// Tells connections with no call in progress that a new one is waiting for a place.
    pub crowded: Arc<Notify>,
    pub stop: CancellationToken,
}

/// hyper runs each call over HTTP/2 as a task, until its last message is sent. So the tasks tell whether a connection is
/// idle. A call over HTTP/1.1 holds a token in place of one.
#[derive(Clone, Default)]
struct Calls(TaskTracker);

impl<F: Future<Output = ()> + Send + 'static> hyper::rt::Executor<F> for Calls {
    fn execute(&self, call: F) {
        self.0.spawn(call);
    }
}

impl Connections {
    /// If the client is `unwelcome`, each of its calls is answered with the reason.
    pub async fn serve(
        &self,
        io: impl AsyncRead + AsyncWrite + Connected + Unpin + Send + 'static,
        unwelcome: Option<Unwelcome>,
    ) {
        let peer = io.connect_info();
        let (io, lookout) = hang_up::split(io);
        let calls = Calls::default();
        let first_call = CancellationToken::new();
        let service = service_fn({
            let (routes, is_on_loopback, calls) = (self.routes.clone(), self.is_on_loopback, calls.clone());
            let (first_call, lookout) = (first_call.clone(), lookout.clone());
            move |mut request: http::Request<Incoming>| {
                first_call.cancel();
                request.extensions_mut().insert(peer.clone());
                if let Some(unwelcome) = &unwelcome {
                    request.extensions_mut().insert(unwelcome.clone());
                }
                if json::is_grpc(&request) {
                    return routes.clone().oneshot(request).left_future();
                }
                let (request, token) = match request.version() {
                    http::Version::HTTP_2 => (request.map(Body::new), None),
                    _ => {
                        let (request, watched) = lookout.watch(lingering(request));
                        (request, Some((calls.0.token(), watched)))
                    }
                };
                let answering = json::serve(routes.clone(), is_on_loopback, request);
                answering.map_ok(|response| response.map(|body| holding(token, body))).boxed().right_future()
            }
        });
        let (socket, outbox) = gather::split(io);
        let settings = settings(calls.clone());
        let mut connection = pin!(settings.serve_connection(TokioIo::new(socket), service));
        let is_busy = || calls.0.len() > 1;

        tokio::select! {
            ended = outbox.drive(lookout.beside(&mut connection), is_busy) => return note(ended),
            () = self.stop.cancelled() => {}
            () = self.old_age() => {}
            () = self.crowded_out(&calls) => {}
            Err(_silent) = timeout(FIRST_CALL_TIME, first_call.cancelled()) => {}
        }
        // GOAWAY sends new calls to a new connection. Open ones go on for as long as they take, so no wait is cut.
        connection.as_mut().graceful_shutdown();
        tokio::select! {
            ended = outbox.drive(lookout.beside(&mut connection), is_busy) => note(ended),
            // A client that never spoke will not answer the GOAWAY either.
            Err(_silent) = timeout(PARTING_TIME, first_call.cancelled()) => {}
        }
    }

    async fn old_age(&self) {
        match self.max_age {
            // Clients that came together do not all come back together.
            Some(age) => sleep(age.mul_f64(0.9 + fastrand::f64() / 5.0)).await,
            None => std::future::pending().await,
        }
    }

    async fn crowded_out(&self, calls: &Calls) {
        sleep(NEWCOMER_TIME).await;
        loop {
            self.crowded.notified().await;
            if calls.0.is_empty() {
                return;
            }
        }
    }
}

/// `body`, which keeps `token` until it is dropped.
fn holding(token: impl Send + 'static, body: Body) -> Body {
    Body::new(body.map_err(move |error| {
        let _held = &token;
        error
    }))
}

fn settings(calls: Calls) -> auto::Builder<Calls> {
    let mut settings = auto::Builder::new(calls);
    settings
        .http1()
        .timer(TokioTimer::new())
        .header_read_timeout(HTTP1_IDLE_TIME)
        .max_buf_size(2 * HEADER_BYTES as usize);
    settings
        .http2()
        .timer(TokioTimer::new())
        .keep_alive_interval(PING_INTERVAL)
        .keep_alive_timeout(PING_TIMEOUT)
        .initial_connection_window_size(CONNECTION_WINDOW)
        .initial_stream_window_size(limits::UNREAD_BYTES)
        .max_send_buf_size(SEND_BUFFER)
        .max_header_list_size(HEADER_BYTES)
        .max_concurrent_streams(STREAMS);
    settings
}

fn note(ended: Result<(), BoxError>) {
    if let Err(error) = ended {
        tracing::debug!(%error, "a connection failed");
    }
}
