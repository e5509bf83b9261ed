//! Accepts gRPC connections, up to a number, and gives each a task.

use std::{io, net::SocketAddr, sync::Arc, time::Duration};

use socket2::{SockRef, TcpKeepalive};
use tokio::{
    net::{TcpListener, TcpStream},
    time::{MissedTickBehavior, interval, sleep, timeout},
};
use tokio_util::task::TaskTracker;

use super::{config::Admits, connection::Connections, own_user, places::Places, tls::Tls};
use crate::shares::Tenant;

const HANDSHAKE_TIME: Duration = Duration::from_secs(5);
/// HTTP/1.1 has no pings, so only this frees the wait of a caller that has vanished.
const KEEPALIVE: TcpKeepalive =
    TcpKeepalive::new().with_time(Duration::from_secs(30)).with_interval(Duration::from_secs(5));
/// While connections wait, how often they look for a place, and idle ones are asked to leave.
const CROWDED_INTERVAL: Duration = Duration::from_millis(250);

pub async fn accept(listener: &TcpListener) -> (TcpStream, SocketAddr) {
    loop {
        match listener.accept().await {
            Ok((connection, peer)) => {
                // Without this, each call takes 40 ms.
                let _ = connection.set_nodelay(true);
                let _ = SockRef::from(&connection).set_tcp_keepalive(&KEEPALIVE);
                return (connection, peer);
            }
            Err(error) => {
                tracing::warn!(%error, "cannot accept a connection");
                sleep(Duration::from_millis(100)).await;
            }
        }
    }
}

/// Returns once `connections` are told to stop, and all have closed.
pub async fn serve(
    listener: TcpListener,
    tls: Option<Arc<Tls>>,
    connections: Connections,
    mut places: Places<TcpStream>,
) {
    let connections = Arc::new(connections);
    let open = TaskTracker::new();
    let start = |(stream, place)| {
        let serving = shake_hands_and_serve(stream, tls.clone(), connections.clone());
        open.spawn(async move {
            serving.await;
            drop(place);
        });
    };
    let mut turns = interval(CROWDED_INTERVAL);
    turns.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let mut was_crowded = false;
    loop {
        tokio::select! {
            () = connections.stop.cancelled() => break,
            (stream, peer) = accept(&listener) => {
                places.enter(Tenant::new(peer.ip().to_canonical().to_string()), stream).map(start);
            }
            _ = turns.tick(), if places.is_crowded() => {
                places.let_in().into_iter().for_each(start);
                if places.is_crowded() {
                    if !was_crowded {
                        tracing::warn!(
                            "--max-connections, or a peer's share of it, is reached: idle connections are closed, and \
                             new ones wait"
                        );
                    }
                    connections.crowded.notify_waiters();
                }
                was_crowded = places.is_crowded();
            }
        }
    }
    // At once, so that new clients go to another replica.
    drop((listener, places));
    open.close();
    open.wait().await;
}

async fn shake_hands_and_serve(stream: TcpStream, tls: Option<Arc<Tls>>, connections: Arc<Connections>) {
    let unwelcome = match connections.admits {
        Admits::Everyone => None,
        Admits::OwnUserAndRoot => own_user::check(&stream).err(),
    };
    let Some(tls) = tls else { return connections.serve(stream, unwelcome).await };
    let handshake = timeout(HANDSHAKE_TIME, tls.acceptor().accept(stream));
    let Some(shaken) = connections.stop.run_until_cancelled(handshake).await else { return };
    match shaken.map_err(io::Error::from).flatten() {
        Ok(stream) => connections.serve(stream, unwelcome).await,
        Err(error) => tracing::debug!(%error, "a TLS handshake failed"),
    }
}
