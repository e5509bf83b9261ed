//! Pools of connections to the API server. kube's own has no HTTP/2 pings, and cannot be emptied.

use std::{sync::Arc, time::Duration};

use futures::{TryFutureExt, future::BoxFuture};
use http::{Response, Uri, header::PROXY_AUTHORIZATION};
use hyper::body::Incoming;
use hyper_rustls::MaybeHttpsStream;
use hyper_util::{
    client::legacy::{self, Client},
    rt::{TokioExecutor, TokioTimer},
};
use kube::client::Body;
use parking_lot::Mutex;
use rustls::sign::CertifiedKey;
use tower::{BoxError, ServiceExt, util::BoxCloneSyncService};

use super::{
    error::ConnectError,
    proxy::{Route, Stream},
    tls::{Protocol, Tls},
};

/// Covers the TLS handshake too: the kernel accepts connections for a server that has hung.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(4);
const PING_INTERVAL: Duration = Duration::from_secs(3);
const PING_TIMEOUT: Duration = Duration::from_secs(5);
/// Shorter than the time after which NATs and load balancers forget a connection.
const IDLE_TIMEOUT: Duration = Duration::from_secs(30);
/// HTTP/2 queues, with no error, the streams beyond what the server allows on one connection. It should allow at least 100.
const STREAMS_PER_CONNECTION: usize = 90;

type Connector = BoxCloneSyncService<Uri, MaybeHttpsStream<Stream>, BoxError>;

#[derive(Debug, thiserror::Error)]
#[error("connecting timed out")]
pub struct ConnectTimeout;

/// How to open a connection to the API server.
#[derive(Clone)]
pub struct Dialer {
    route: Route,
    tls: Tls,
}

pub struct Pool {
    dialer: Dialer,
    protocol: Protocol,
    current: Mutex<Connections>,
}

struct Connections {
    connector: Connector,
    lanes: Vec<Lane>,
}

/// Over HTTP/2 it is one connection. Over HTTP/1.1 it opens as many as it needs.
#[derive(Clone)]
struct Lane {
    client: Client<Connector, Body>,
    /// Each open stream holds a copy.
    streams: Arc<()>,
}

impl Dialer {
    pub fn new(config: &kube::Config) -> Result<Self, ConnectError> {
        Ok(Self { route: Route::new(config)?, tls: Tls::new(config)? })
    }

    /// A pool that presents no client certificate until it is given one.
    pub fn pool(&self, protocol: Protocol) -> Arc<Pool> {
        let current = Mutex::new(Connections::new(self.connector(protocol, None)));
        Arc::new(Pool { dialer: self.clone(), protocol, current })
    }

    fn connector(&self, protocol: Protocol, certificate: Option<Arc<CertifiedKey>>) -> Connector {
        let tls = certificate.map_or_else(|| self.tls.clone(), |certificate| self.tls.presenting(certificate));
        let connector = tls.wrap(self.route.connector(&tls), protocol);
        Connector::new(tower::service_fn(move |server: Uri| -> BoxFuture<'static, _> {
            let connecting: BoxFuture<'static, Result<_, BoxError>> = Box::pin(connector.clone().oneshot(server));
            let connecting = tokio::time::timeout(CONNECT_TIMEOUT, connecting);
            Box::pin(async { connecting.await.map_err(|_| ConnectTimeout)? })
        }))
    }
}

impl Connections {
    fn new(connector: Connector) -> Self {
        Self { connector, lanes: Vec::new() }
    }

    fn lane_with_room(&mut self) -> Lane {
        if let Some(lane) = self.lanes.iter().find(|lane| Arc::strong_count(&lane.streams) <= STREAMS_PER_CONNECTION) {
            return lane.clone();
        }
        let client = Client::builder(TokioExecutor::new())
            .timer(TokioTimer::new())
            .pool_timer(TokioTimer::new())
            .pool_idle_timeout(IDLE_TIMEOUT)
            .http2_keep_alive_interval(PING_INTERVAL)
            .http2_keep_alive_timeout(PING_TIMEOUT)
            .build(self.connector.clone());
        let lane = Lane { client, streams: Arc::default() };
        self.lanes.push(lane.clone());
        lane
    }
}

impl Pool {
    /// Over HTTP/2, the stream counts against its connection for as long as the response's extensions are kept.
    pub fn send(
        &self,
        mut request: http::Request<Body>,
    ) -> impl Future<Output = Result<Response<Incoming>, legacy::Error>> + use<> {
        if let Some(authorization) = self.dialer.route.request_authorization() {
            request.headers_mut().insert(PROXY_AUTHORIZATION, authorization);
        }
        let Lane { client, streams } = self.current.lock().lane_with_room();
        let stream = matches!(self.protocol, Protocol::Http2).then_some(streams);
        client.request(request).map_ok(|mut response| {
            if let Some(stream) = stream {
                response.extensions_mut().insert(stream);
            }
            response
        })
    }

    /// Forgets the idle connections. Those in use finish their requests.
    pub fn reset(&self) {
        let mut current = self.current.lock();
        *current = Connections::new(current.connector.clone());
    }

    /// Later requests go on new connections, as a connection keeps the certificate that it was opened with.
    pub fn present(&self, certificate: Option<Arc<CertifiedKey>>) {
        *self.current.lock() = Connections::new(self.dialer.connector(self.protocol, certificate));
    }
}
