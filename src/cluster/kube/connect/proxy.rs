//! Chooses the proxy as kubectl does, and opens connections through it.
//!
//! kube's proxy support is part of its default connector, which has no HTTP/2 pings, so this uses hyper-util's pieces.

use std::{
    io::{self, IoSlice},
    pin::Pin,
    task::{Context, Poll},
};

use base64::Engine;
use http::{HeaderValue, Uri};
use hyper::rt::{Read, ReadBufCursor, Write};
use hyper_util::client::legacy::connect::{
    Connected, Connection, HttpConnector,
    proxy::{SocksV5, Tunnel},
};
use percent_encoding::percent_decode_str;
use tower::{BoxError, Service, ServiceExt, util::BoxCloneSyncService};

use super::{
    error::ConnectError,
    no_proxy,
    tls::{Protocol, Tls},
    url::parse_url,
};

const KEEPALIVE: std::time::Duration = std::time::Duration::from_secs(4);

/// Gives a stream that leads to the server, before any TLS with it.
pub type Connector = BoxCloneSyncService<Uri, Stream, BoxError>;

/// `proxy_url` is the kubeconfig's, which wins over the variables and knows no exemptions.
pub fn choose(server: &Uri, proxy_url: Option<&str>) -> Result<Option<Uri>, ConnectError> {
    let (setting, text) = match proxy_url {
        Some(text) => ("the kubeconfig's proxy-url", Some(text.to_owned())),
        None if no_proxy::is_exempt(server, &variable("NO_PROXY").unwrap_or_default()) => return Ok(None),
        None if server.scheme_str() == Some("https") => ("HTTPS_PROXY", variable("HTTPS_PROXY")),
        None => ("HTTP_PROXY", variable("HTTP_PROXY")),
    };
    let url = text.map(|text| parse_url(&text, &["http", "https", "socks5", "socks5h"]));
    url.transpose().map_err(|problem| ConnectError::setting(setting, problem))
}

/// In capitals, or else in lower case.
fn variable(name: &str) -> Option<String> {
    let read = |name: &str| std::env::var(name).ok().filter(|value| !value.is_empty());
    read(name).or_else(|| read(&name.to_ascii_lowercase()))
}

/// The way to the server.
#[derive(Clone)]
pub enum Route {
    Direct,
    /// An HTTP proxy that is asked to CONNECT to an `https://` server.
    Tunnel(Proxy),
    /// An HTTP proxy that is handed the requests for an `http://` server. Most refuse to CONNECT to such a port.
    Forward(Proxy),
    Socks(Proxy),
}

#[derive(Clone)]
pub struct Proxy {
    /// Without the user and password, so that it can be shown.
    address: Uri,
    login: Option<(String, String)>,
}

/// Says that it was the proxy, and not the server, that could not be reached or that refused.
#[derive(Debug, thiserror::Error)]
#[error("through the proxy {address}")]
pub struct ProxyFailure {
    address: Uri,
    source: BoxError,
}

impl Route {
    pub fn new(config: &kube::Config) -> Result<Self, ConnectError> {
        let Some(url) = &config.proxy_url else { return Ok(Self::Direct) };
        let proxy = Proxy::new(url).map_err(|error| ConnectError::setting("the proxy's address", error))?;
        Ok(match (url.scheme_str(), config.cluster_url.scheme_str()) {
            (Some("socks5" | "socks5h"), _) => Self::Socks(proxy),
            (_, Some("https")) => Self::Tunnel(proxy),
            _ => Self::Forward(proxy),
        })
    }

    /// The `Proxy-Authorization` that each request needs. Any other route would pass the header on to the server.
    pub fn request_authorization(&self) -> Option<HeaderValue> {
        if let Self::Forward(proxy) = self { proxy.authorization() } else { None }
    }

    /// As with kubectl, `tls` serves for an `https://` proxy too.
    pub fn connector(&self, tls: &Tls) -> Connector {
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        // A request may rightly be silent for a minute. These tell that from a connection that a NAT has forgotten.
        tcp.set_keepalive(Some(KEEPALIVE));
        tcp.set_keepalive_interval(Some(KEEPALIVE));
        tcp.set_keepalive_retries(Some(2));
        match self {
            Self::Direct => Connector::new(tcp.map_response(|io| Stream::new(io, false)).map_err(BoxError::from)),
            Self::Tunnel(proxy) => {
                let mut tunnel = Tunnel::new(proxy.address.clone(), tls.wrap(tcp, Protocol::Http1));
                if let Some(authorization) = proxy.authorization() {
                    tunnel = tunnel.with_auth(authorization);
                }
                proxy.connector(tunnel, false)
            }
            Self::Forward(proxy) => {
                let address = proxy.address.clone();
                proxy.connector(tls.wrap(tcp, Protocol::Http1).map_request(move |_server| address.clone()), true)
            }
            Self::Socks(proxy) => {
                let mut socks = SocksV5::new(proxy.address.clone(), tcp);
                if let Some((user, password)) = proxy.login.clone() {
                    socks = socks.with_auth(user, password);
                }
                proxy.connector(socks, false)
            }
        }
    }
}

impl Proxy {
    fn new(url: &Uri) -> Result<Self, http::uri::InvalidUri> {
        let scheme = url.scheme_str().unwrap_or("http");
        let port = url.port_u16().unwrap_or(match scheme {
            "http" => 80,
            "https" => 443,
            _socks => 1080,
        });
        let login = url.authority().and_then(|authority| authority.as_str().rsplit_once('@')).map(|(login, _)| {
            let decode = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
            let (user, password) = login.split_once(':').unwrap_or((login, ""));
            (decode(user), decode(password))
        });
        Ok(Self { address: format!("{scheme}://{}:{port}", url.host().unwrap_or_default()).parse()?, login })
    }

    fn authorization(&self) -> Option<HeaderValue> {
        let (user, password) = self.login.as_ref()?;
        let encoded = base64::engine::general_purpose::STANDARD.encode(format!("{user}:{password}"));
        let mut value = HeaderValue::try_from(format!("Basic {encoded}")).ok()?;
        value.set_sensitive(true);
        Some(value)
    }

    fn connector<C>(&self, connector: C, forwards: bool) -> Connector
    where
        C: Service<Uri, Response: Io, Error: Into<BoxError>, Future: Send + 'static> + Clone + Send + Sync + 'static,
    {
        let address = self.address.clone();
        let blame = move |error: C::Error| BoxError::from(ProxyFailure { address, source: error.into() });
        Connector::new(connector.map_response(move |io| Stream::new(io, forwards)).map_err(blame))
    }
}

trait Io: Read + Write + Send + Unpin + 'static {}
impl<T: Read + Write + Send + Unpin + 'static> Io for T {}

/// One type for the streams of every route.
pub struct Stream {
    io: Box<dyn Io>,
    /// Makes hyper write whole URLs in its requests, from which a proxy learns where to forward them.
    forwards: bool,
}

impl Stream {
    fn new(io: impl Io, forwards: bool) -> Self {
        Self { io: Box::new(io), forwards }
    }
}

impl Connection for Stream {
    fn connected(&self) -> Connected {
        Connected::new().proxy(self.forwards)
    }
}

impl Read for Stream {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buffer: ReadBufCursor<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_read(cx, buffer)
    }
}

impl Write for Stream {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.io).poll_write(cx, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.io).poll_write_vectored(cx, slices)
    }

    fn is_write_vectored(&self) -> bool {
        self.io.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_shutdown(cx)
    }
}
