//! Accepts connections, and serves gRPC on them.

use std::{io, sync::Arc, time::Duration};

use futures::stream;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::{TcpListener, TcpStream},
    sync::mpsc,
    time::{sleep, timeout},
};
use tokio_util::sync::CancellationToken;
use tonic::{service::Routes, transport::server::Connected};

use super::tls::Tls;

const HANDSHAKE_TIME: Duration = Duration::from_secs(5);
/// A caller that vanishes without closing its connection is noticed after these two, and its waits are freed.
const PING_INTERVAL: Duration = Duration::from_secs(30);
const PING_TIMEOUT: Duration = Duration::from_secs(20);

pub async fn accept(listener: &TcpListener) -> TcpStream {
    loop {
        match listener.accept().await {
            Ok((connection, _)) => {
                // tonic sets this only on listeners of its own. Without it, each call takes 40 ms.
                let _ = connection.set_nodelay(true);
                return connection;
            }
            Err(error) => {
                tracing::warn!(%error, "cannot accept a connection");
                sleep(Duration::from_millis(100)).await;
            }
        }
    }
}

pub async fn serve(
    listener: TcpListener,
    tls: Option<Arc<Tls>>,
    routes: Routes,
    stop: CancellationToken,
) -> Result<(), tonic::transport::Error> {
    let Some(tls) = tls else {
        return serve_with(listener, routes, stop, |connection| std::future::ready(Ok(connection))).await;
    };
    serve_with(listener, routes, stop, move |connection| tls.acceptor().accept(connection)).await
}

async fn serve_with<C, F>(
    listener: TcpListener,
    routes: Routes,
    stop: CancellationToken,
    handshake: impl Fn(TcpStream) -> F,
) -> Result<(), tonic::transport::Error>
where
    C: AsyncRead + AsyncWrite + Connected + Unpin + Send + 'static,
    F: Future<Output = io::Result<C>> + Send + 'static,
{
    let (sender, mut accepted) = mpsc::unbounded_channel::<io::Result<C>>();
    // This owns the listener, so that a shutdown closes it at once and new clients go to another replica.
    let accepting = async move {
        loop {
            // Each handshake has its own task, so that a client that stalls in one holds up nobody.
            let (handshake, sender) = (timeout(HANDSHAKE_TIME, handshake(accept(&listener).await)), sender.clone());
            tokio::spawn(async move {
                match handshake.await.map_err(io::Error::from).flatten() {
                    Ok(connection) => drop(sender.send(Ok(connection))),
                    Err(error) => tracing::debug!(%error, "a TLS handshake failed"),
                }
            });
        }
    };
    let server = tonic::transport::Server::builder()
        .http2_keepalive_interval(Some(PING_INTERVAL))
        .http2_keepalive_timeout(Some(PING_TIMEOUT))
        .serve_with_incoming_shutdown(
            routes.prepare(),
            stream::poll_fn(move |cx| accepted.poll_recv(cx)),
            stop.cancelled(),
        );
    tokio::join!(server, stop.run_until_cancelled(accepting)).0
}
