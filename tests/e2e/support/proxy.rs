//! A TCP proxy between svcops and the API server, which can stall, silently drop its connections or lose replies.

use std::sync::{
    Arc,
    atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst},
};

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream, tcp},
};

use super::plane::Plane;

pub struct Proxy {
    /// svcops' own kubeconfig, by way of the proxy.
    pub kubeconfig: tempfile::NamedTempFile,
    state: Arc<State>,
}

#[derive(Default)]
struct State {
    connections: AtomicUsize,
    /// Connections with a lower number than this pass nothing on, but stay open.
    dropped_below: AtomicUsize,
    stalled: AtomicBool,
    /// 0: none is lost.
    one_lost_in: AtomicUsize,
    replies: AtomicUsize,
}

impl Proxy {
    pub async fn start(plane: &Plane) -> Self {
        let (listener, state) = (TcpListener::bind("127.0.0.1:0").await.unwrap(), Arc::<State>::default());
        let ports = std::fs::read_to_string(plane.dir.join("ports")).unwrap();
        let api = format!("127.0.0.1:{}", ports.split(' ').next().unwrap());
        let kubeconfig = tempfile::NamedTempFile::new().unwrap();
        let direct = std::fs::read_to_string(plane.kubeconfig("svcops")).unwrap();
        std::fs::write(&kubeconfig, direct.replace(&api, &listener.local_addr().unwrap().to_string())).unwrap();

        let shared = state.clone();
        tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                let number = shared.connections.fetch_add(1, SeqCst);
                let (client, server) = (client.into_split(), TcpStream::connect(&api).await.unwrap().into_split());
                tokio::spawn(pass_on(client.0, server.1, number, false, shared.clone()));
                tokio::spawn(pass_on(server.0, client.1, number, true, shared.clone()));
            }
        });
        Self { kubeconfig, state }
    }

    pub fn flags(&self) -> [&str; 2] {
        ["--kubeconfig", self.kubeconfig.path().to_str().unwrap()]
    }

    pub fn connections(&self) -> usize {
        self.state.connections.load(SeqCst)
    }

    /// As a NAT that has forgotten them would. New connections work.
    pub fn drop_connections(&self) {
        self.state.dropped_below.store(self.connections(), SeqCst);
    }

    /// Closes a connection in place of passing on what the server sent.
    pub fn lose_one_reply_in(&self, replies: usize) {
        self.state.one_lost_in.store(replies, SeqCst);
    }

    pub fn replies(&self) -> usize {
        self.state.replies.load(SeqCst)
    }

    pub fn stall(&self, stalled: bool) {
        self.state.stalled.store(stalled, SeqCst);
    }
}

async fn pass_on(
    mut from: tcp::OwnedReadHalf,
    mut to: tcp::OwnedWriteHalf,
    number: usize,
    is_reply: bool,
    state: Arc<State>,
) {
    let mut buffer = vec![0; 16 << 10];
    while let Ok(length @ 1..) = from.read(&mut buffer).await {
        while state.stalled.load(SeqCst) {
            tokio::time::sleep(std::time::Duration::from_millis(10)).await;
        }
        if is_reply && (state.replies.fetch_add(1, SeqCst) + 1).is_multiple_of(state.one_lost_in.load(SeqCst)) {
            return;
        }
        if number >= state.dropped_below.load(SeqCst) && to.write_all(&buffer[..length]).await.is_err() {
            return;
        }
    }
}
