//! Finds the cluster, and builds connection pools to it.

use std::{path::Path, sync::Arc, time::Duration};

use base64::Engine;
use bytes::Bytes;
use http::{HeaderValue, Uri};
use http_body_util::Full;
use hyper::body::Incoming;
use hyper_rustls::{FixedServerNameResolver, HttpsConnectorBuilder};
use hyper_util::{
    client::legacy::{
        Client,
        connect::{Connection, HttpConnector, proxy::Tunnel},
    },
    rt::{TokioExecutor, TokioTimer},
};
use kube::{
    Config,
    client::ConfigExt,
    config::{KubeConfigOptions, Kubeconfig},
};
use parking_lot::RwLock;
use tower::{BoxError, Service, ServiceBuilder, ServiceExt, util::BoxCloneSyncService};

/// Covers the TLS handshake too: the kernel accepts connections for a server that has hung.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(4);
const PING_INTERVAL: Duration = Duration::from_secs(3);
const PING_TIMEOUT: Duration = Duration::from_secs(5);
/// Shorter than the time after which NATs and load balancers forget a connection.
const IDLE_TIMEOUT: Duration = Duration::from_secs(30);

type Stack = BoxCloneSyncService<http::Request<Full<Bytes>>, http::Response<Incoming>, BoxError>;

#[derive(Debug, thiserror::Error)]
pub enum ConnectError {
    #[error("no cluster is configured ({0}); pass --kubeconfig, or try svcops without a cluster with --backend memory")]
    NoCluster(String),
    #[error("the kubeconfig has no context {0:?}; it has: {1}")]
    NoContext(String, String),
    #[error("cannot use the kubeconfig: {0}")]
    Kubeconfig(#[from] kube::config::KubeconfigError),
    #[error("cannot use the cluster's settings: {0}")]
    Settings(BoxError),
}

pub async fn load_config(path: Option<&Path>, context: Option<&str>) -> Result<Config, ConnectError> {
    let options = KubeConfigOptions { context: context.map(str::to_owned), ..KubeConfigOptions::default() };
    let file = match (path, context) {
        (Some(path), _) => Kubeconfig::read_from(path)?,
        (None, Some(_)) => Kubeconfig::read()?,
        (None, None) => return Config::infer().await.map_err(|error| ConnectError::NoCluster(error.to_string())),
    };
    let known: Vec<&str> = file.contexts.iter().map(|context| context.name.as_str()).collect();
    if let Some(context) = context.filter(|context| !known.contains(context)) {
        return Err(ConnectError::NoContext(context.into(), known.join(", ")));
    }
    Ok(Config::from_custom_kubeconfig(file, &options).await?)
}

/// The same cluster with none of svcops' credentials: no token, client certificate or impersonation.
pub fn without_credentials(config: &Config) -> Config {
    let mut config = config.clone();
    config.auth_info = Default::default();
    config.headers.clear();
    config
}

#[derive(Clone, Copy)]
pub enum Protocol {
    /// For calls. It costs the API server less than HTTP/2, and one caller's bad token, which makes the API server
    /// close the connection, cannot disturb another caller's request.
    Http1,
    /// For watches, on which only pings can tell silence from a dead connection.
    Http2,
}

pub struct Pool {
    stack: Stack,
    reset: Box<dyn Fn() + Send + Sync>,
}

impl Pool {
    pub fn new(config: &Config, protocol: Protocol) -> Result<Self, ConnectError> {
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        match &config.proxy_url {
            None => Self::over(tcp, config, protocol),
            Some(proxy) if proxy.scheme_str() == Some("http") => {
                tunnel(proxy, tcp).and_then(|tunnel| Self::over(tunnel, config, protocol))
            }
            Some(_) => Err("only http:// proxies are supported; check proxy-url and HTTPS_PROXY".into()),
        }
        .map_err(ConnectError::Settings)
    }

    fn over<C>(connector: C, config: &Config, protocol: Protocol) -> Result<Self, BoxError>
    where
        C: Service<Uri, Error: Into<BoxError>, Future: Send + 'static> + Clone + Send + Sync + 'static,
        C::Response: Connection + hyper::rt::Read + hyper::rt::Write + Send + Unpin + 'static,
    {
        let mut tls = HttpsConnectorBuilder::new().with_tls_config(config.rustls_client_config()?).https_or_http();
        if let Some(name) = &config.tls_server_name {
            tls = tls.with_server_name_resolver(FixedServerNameResolver::new(name.clone().try_into()?));
        }
        let https = match protocol {
            Protocol::Http1 => tls.enable_http1().wrap_connector(connector),
            Protocol::Http2 => tls.enable_all_versions().wrap_connector(connector),
        };
        let connector = tower::service_fn(move |uri: Uri| {
            let connecting = tokio::time::timeout(CONNECT_TIMEOUT, https.clone().oneshot(uri));
            Box::pin(async { connecting.await.map_err(|_| BoxError::from("connecting timed out"))? })
        });
        let new_client = move || {
            Client::builder(TokioExecutor::new())
                .timer(TokioTimer::new())
                .pool_timer(TokioTimer::new())
                .pool_idle_timeout(IDLE_TIMEOUT)
                .http2_keep_alive_interval(PING_INTERVAL)
                .http2_keep_alive_timeout(PING_TIMEOUT)
                .build(connector.clone())
        };

        let client = Arc::new(RwLock::new(new_client()));
        let current = client.clone();
        let stack = ServiceBuilder::new()
            .layer(config.base_uri_layer())
            .option_layer(config.auth_layer()?)
            .layer(config.extra_headers_layer()?)
            .map_err(BoxError::from)
            .service_fn(move |request| current.read().request(request));
        Ok(Self { stack: Stack::new(stack), reset: Box::new(move || *client.write() = new_client()) })
    }

    pub async fn send(&self, request: http::Request<Full<Bytes>>) -> Result<http::Response<Incoming>, BoxError> {
        self.stack.clone().oneshot(request).await
    }

    /// Forgets the idle connections. Those in use finish their requests.
    pub fn reset(&self) {
        (self.reset)();
    }
}

fn tunnel(proxy: &Uri, tcp: HttpConnector) -> Result<Tunnel<HttpConnector>, BoxError> {
    let tunnel = Tunnel::new(proxy.clone(), tcp);
    let Some((user, _)) = proxy.authority().and_then(|authority| authority.as_str().split_once('@')) else {
        return Ok(tunnel);
    };
    let user: Vec<u8> = percent_encoding::percent_decode_str(user).collect();
    let credentials = base64::engine::general_purpose::STANDARD.encode(user);
    Ok(tunnel.with_auth(HeaderValue::try_from(format!("Basic {credentials}"))?))
}
