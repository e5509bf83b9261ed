//! Accepts gRPC connections, up to a number, and gives each a task.

use std::{io, sync::Arc, time::Duration};

use tokio::{
    net::{TcpListener, TcpStream},
    sync::{OwnedSemaphorePermit, Semaphore},
    time::{sleep, timeout},
};
use tokio_util::task::TaskTracker;

use super::{connection::Connections, tls::Tls};

const HANDSHAKE_TIME: Duration = Duration::from_secs(5);
/// How often idle connections are asked to leave while a new one waits.
const CROWDED_INTERVAL: Duration = Duration::from_millis(250);

pub async fn accept(listener: &TcpListener) -> TcpStream {
    loop {
        match listener.accept().await {
            Ok((connection, _)) => {
                // Without this, each call takes 40 ms.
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

/// Returns once `connections` are told to stop, and all have closed.
pub async fn serve(listener: TcpListener, tls: Option<Arc<Tls>>, connections: Connections, max_connections: usize) {
    let connections = Arc::new(connections);
    let places = Arc::new(Semaphore::new(max_connections));
    let open = TaskTracker::new();
    let accepting = async {
        loop {
            // While this one waits for a place, later ones wait in the kernel's backlog, where they cost nothing.
            let stream = accept(&listener).await;
            let place = find_place(&places, &connections).await;
            let serving = shake_hands_and_serve(stream, tls.clone(), connections.clone());
            open.spawn(async move {
                serving.await;
                drop(place);
            });
        }
    };
    connections.stop.run_until_cancelled(accepting).await;
    // At once, so that new clients go to another replica.
    drop(listener);
    open.close();
    open.wait().await;
}

async fn find_place(places: &Arc<Semaphore>, connections: &Connections) -> OwnedSemaphorePermit {
    let mut has_warned = false;
    loop {
        if let Ok(Ok(place)) = timeout(CROWDED_INTERVAL, places.clone().acquire_owned()).await {
            return place;
        }
        if !std::mem::replace(&mut has_warned, true) {
            tracing::warn!("--max-connections is reached: idle connections are closed, and new ones wait");
        }
        connections.crowded.notify_waiters();
    }
}

async fn shake_hands_and_serve(stream: TcpStream, tls: Option<Arc<Tls>>, connections: Arc<Connections>) {
    let Some(tls) = tls else { return connections.serve(stream).await };
    let handshake = timeout(HANDSHAKE_TIME, tls.acceptor().accept(stream));
    let Some(shaken) = connections.stop.run_until_cancelled(handshake).await else { return };
    match shaken.map_err(io::Error::from).flatten() {
        Ok(stream) => connections.serve(stream).await,
        Err(error) => tracing::debug!(%error, "a TLS handshake failed"),
    }
}
