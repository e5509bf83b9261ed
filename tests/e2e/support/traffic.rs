//! A steady stream of new connections, each with one GET. The benchmark uses it too.

use std::{io, time::Duration};

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    sync::oneshot,
    task::{JoinHandle, JoinSet},
    time::{Instant, interval, timeout},
};

/// A request that takes longer than this has failed, unless its traffic has a patience of its own.
pub const PATIENCE: Duration = Duration::from_secs(3);

pub struct Traffic {
    stop: oneshot::Sender<()>,
    task: JoinHandle<Vec<Request>>,
}

pub struct Request {
    pub began: Instant,
    /// The body of an answer with the status 200, or what happened instead.
    pub page: io::Result<String>,
}

impl Traffic {
    /// It takes the `addresses` in turn.
    pub fn start(addresses: Vec<String>, per_second: u32, patience: Duration) -> Self {
        let (stop, mut stopped) = oneshot::channel();
        let task = tokio::spawn(async move {
            let (mut ticks, mut requests) = (interval(Duration::from_secs(1) / per_second), JoinSet::new());
            for address in addresses.into_iter().cycle() {
                tokio::select! {
                    began = ticks.tick() => requests.spawn(async move { Request { began, page: get(&address, patience).await } }),
                    _ = &mut stopped => break,
                };
            }
            requests.join_all().await
        });
        Self { stop, task }
    }

    pub async fn stop(self) -> Vec<Request> {
        drop(self.stop);
        self.task.await.expect("the traffic has panicked")
    }
}

pub async fn page_at(address: &str) -> Option<String> {
    get(address, PATIENCE).await.ok()
}

async fn get(address: &str, patience: Duration) -> io::Result<String> {
    let request = async {
        let (mut connection, mut answer) = (TcpStream::connect(address).await?, String::new());
        connection.write_all(b"GET / HTTP/1.0\r\n\r\n").await?;
        connection.read_to_string(&mut answer).await.map(|_| answer)
    };
    let answer = timeout(patience, request).await??;
    match answer.split_once("\r\n\r\n") {
        Some((head, body)) if head.split(' ').nth(1) == Some("200") => Ok(body.trim().into()),
        _ => Err(io::Error::other(format!("the answer was {answer:?}"))),
    }
}
