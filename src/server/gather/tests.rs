//! A whole connection, on a pipe that counts the server's writes.

use std::{
    convert::Infallible,
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
};

use bytes::Bytes;
use futures::future::{BoxFuture, join_all};
use http::{Request, Response};
use http_body_util::{BodyExt, Empty, Full};
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt, DuplexStream},
    sync::Barrier,
};
use tonic::{body::Body, server::NamedService, service::Routes, transport::server::Connected};

use super::*;
use crate::server::{config::Admits, connection::Connections};

struct Counted(DuplexStream, Arc<AtomicUsize>);

impl Connected for Counted {
    type ConnectInfo = ();

    fn connect_info(&self) {}
}

impl AsyncRead for Counted {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_read(cx, buffer)
    }
}

impl AsyncWrite for Counted {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[io::IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffers: &[io::IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let written = std::task::ready!(Pin::new(&mut self.0).poll_write_vectored(cx, buffers));
        self.1.fetch_add(1, Relaxed);
        Poll::Ready(written)
    }

    /// As a TCP socket is.
    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_shutdown(cx)
    }
}

/// Answers all of its calls at once, when the last has come.
#[derive(Clone)]
struct Together {
    calls: Arc<Barrier>,
    answer: Bytes,
}

impl NamedService for Together {
    const NAME: &'static str = "test.Together";
}

impl tower::Service<Request<Body>> for Together {
    type Response = Response<Body>;
    type Error = Infallible;
    type Future = BoxFuture<'static, Result<Response<Body>, Infallible>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, _: Request<Body>) -> Self::Future {
        let Self { calls, answer } = self.clone();
        Box::pin(async move {
            calls.wait().await;
            Ok(Response::new(Body::new(Full::new(answer))))
        })
    }
}

/// Serves on `pipe`, and gives the count of its writes.
fn serve(pipe: DuplexStream, calls: usize, answer: Bytes) -> Arc<AtomicUsize> {
    let routes = Routes::new(Together { calls: Arc::new(Barrier::new(calls)), answer });
    let connections = Connections {
        routes,
        is_on_loopback: true,
        admits: Admits::Everyone,
        max_age: None,
        crowded: Arc::default(),
        stop: Default::default(),
    };
    let writes = Arc::<AtomicUsize>::default();
    let io = Counted(pipe, writes.clone());
    tokio::spawn(async move { connections.serve(io, None).await });
    writes
}

/// How many writes it takes, the handshake included. Every answer must arrive whole.
async fn writes_for(calls: usize, answer_bytes: usize, pipe_bytes: usize) -> usize {
    let answer: Bytes = (0..answer_bytes).map(|i| (i % 251) as u8).collect();
    let (near, far) = tokio::io::duplex(pipe_bytes);
    let writes = serve(far, calls, answer.clone());
    let (client, connection) =
        hyper::client::conn::http2::handshake(TokioExecutor::new(), TokioIo::new(near)).await.unwrap();
    tokio::spawn(connection);
    let call = async |_| {
        let request = Request::post("http://svcops/test.Together/Call")
            .header("content-type", "application/grpc")
            .body(Empty::<Bytes>::new())
            .unwrap();
        let response = client.clone().send_request(request).await.unwrap();
        assert_eq!(response.collect().await.unwrap().to_bytes(), answer);
    };
    join_all((0..calls).map(call)).await;
    writes.load(Relaxed)
}

// One worker keeps the order fixed. Unlike the single-threaded runtime, it runs a task as soon as another has woken it.
#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn answers_that_are_ready_together_share_their_writes() {
    for answer_bytes in [100, 500, 1500] {
        let writes = writes_for(32, answer_bytes, 1 << 20).await;
        assert!(writes < 16, "{writes} writes for 32 answers of {answer_bytes} bytes");
    }
}

#[tokio::test]
async fn the_last_bytes_reach_a_client_that_takes_few_at_a_time() {
    for answer_bytes in [500, 100_000] {
        let writes = writes_for(3, answer_bytes, 100).await;
        assert!(writes >= 3 * answer_bytes / 100, "the pipe held nothing back");
    }
}

#[tokio::test]
async fn a_client_of_another_protocol_gets_an_answer() {
    let (mut near, far) = tokio::io::duplex(1000);
    near.write_all(b"\x16\x03\x01\0\0").await.unwrap();
    serve(far, 1, Bytes::new());
    let mut received = Vec::new();
    near.read_to_end(&mut received).await.unwrap();
    assert!(received.starts_with(b"HTTP/1.1 400"));
}
