//! Really connects. It follows no redirect, uses no proxy and reads no body.

use std::{io::ErrorKind, sync::Arc, time::Duration};

use async_trait::async_trait;
use bytes::Bytes;
use http::{Request, StatusCode, header};
use http_body_util::Empty;
use hyper::client::conn::http1;
use hyper_util::rt::TokioIo;
use rustls::{ClientConfig, pki_types::ServerName};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpStream,
    time::timeout,
};
use tokio_rustls::TlsConnector;
use tower::BoxError;

use super::{Knock, Knocker, Miss};
use crate::{
    model::{
        reach::HttpPath,
        service::{Scheme, addresses::Address},
    },
    transport::{USER_AGENT, any_server::AnyServer, crypto_provider},
};

const ANSWER_TIME: Duration = Duration::from_secs(5);
const HEADER_BYTES: usize = 64 << 10;

pub struct TcpKnocker;

#[async_trait]
impl Knocker for TcpKnocker {
    async fn knock(&self, Knock { to, address, path, patience }: Knock<'_>) -> Result<(), Miss> {
        let connected = timeout(patience, TcpStream::connect(to)).await.map_err(|_| Miss::Silent)?;
        let stream = connected.map_err(|error| match error.kind() {
            ErrorKind::ConnectionRefused => Miss::Refused,
            other => Miss::Unroutable(other),
        })?;
        let Some(path) = path else { return Ok(()) };
        match timeout(ANSWER_TIME, get(stream, address, path)).await {
            Ok(Ok(status)) if status.as_u16() < 400 => Ok(()),
            Ok(Ok(status)) => Err(Miss::Status(status.as_u16())),
            _ => Err(Miss::NoHttp),
        }
    }
}

async fn get(stream: TcpStream, address: &Address, path: &HttpPath) -> Result<StatusCode, BoxError> {
    let request = Request::get(path.as_str())
        .header(header::HOST, address.host_port())
        .header(header::USER_AGENT, USER_AGENT)
        .body(Empty::new())?;
    if address.scheme != Some(Scheme::Https) {
        return exchange(stream, request).await;
    }
    let config = ClientConfig::builder_with_provider(crypto_provider())
        .with_safe_default_protocol_versions()?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(AnyServer))
        .with_no_client_auth();
    let name = ServerName::try_from(address.host.clone())?;
    exchange(TlsConnector::from(Arc::new(config)).connect(name, stream).await?, request).await
}

async fn exchange(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send,
    request: Request<Empty<Bytes>>,
) -> Result<StatusCode, BoxError> {
    let (mut sender, connection) =
        http1::Builder::new().max_buf_size(HEADER_BYTES).handshake(TokioIo::new(stream)).await?;
    let mut response = std::pin::pin!(sender.send_request(request));
    let response = tokio::select! {
        response = &mut response => response,
        // The answer may have come just before the connection ended.
        _ = connection => response.await,
    };
    Ok(response?.status())
}
