//! Notices that a client over HTTP/1.1 has left while its call is in progress.
//!
//! hyper stops reading once it holds any byte beyond the current request, be it only a CRLF. It then cannot see the
//! connection close, and a wait would keep its place for up to an hour. So from the end of a request to the end of its
//! answer, this reads on in hyper's stead, and keeps the bytes for it.

use std::{
    future::poll_fn,
    io,
    pin::Pin,
    sync::{
        Arc, Weak,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    task::{Context, Poll},
};

use bytes::{Buf, BytesMut};
use http::Request;
use http_body_util::BodyExt;
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tonic::body::Body;
use tower::BoxError;

/// Of what a client sends ahead, this much is kept. The rest is dropped, and the connection ends after what was kept.
const MOST_KEPT: usize = 64 << 10;

struct Shared<T> {
    io: T,
    kept: BytesMut,
    has_dropped_bytes: bool,
    /// Whether the request of the call in progress has been read to its end. It is dead between calls.
    is_request_read: Weak<AtomicBool>,
}

/// The connection's end.
pub struct Socket<T>(Arc<Mutex<Shared<T>>>);

/// Stands beside the connection, and reads from its [`Socket`] when the connection has no reason to.
pub struct Lookout<T>(Arc<Mutex<Shared<T>>>);

/// The call is in progress until this is dropped.
pub struct Watched {
    _is_request_read: Arc<AtomicBool>,
}

pub fn split<T>(io: T) -> (Socket<T>, Lookout<T>) {
    let shared = Shared { io, kept: BytesMut::new(), has_dropped_bytes: false, is_request_read: Weak::new() };
    let shared = Arc::new(Mutex::new(shared));
    (Socket(shared.clone()), Lookout(shared))
}

impl<T> Clone for Lookout<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T: AsyncRead + Unpin> Lookout<T> {
    pub fn watch(&self, request: Request<Body>) -> (Request<Body>, Watched) {
        let is_request_read = Arc::new(AtomicBool::new(false));
        let flag = Arc::downgrade(&is_request_read);
        self.0.lock().is_request_read = flag.clone();
        // A body may be polled again after its end, which an async block would not survive.
        let at_the_end = poll_fn(move |_| {
            flag.upgrade().inspect(|flag| flag.store(true, Relaxed));
            Poll::Ready(None)
        });
        (request.map(|body| Body::new(body.with_trailers(at_the_end))), Watched { _is_request_read: is_request_read })
    }

    /// Runs `connection`, and fails if its client leaves. A call over HTTP/1.1 runs inside its connection, so looking
    /// after each turn of that misses nothing.
    pub fn beside(
        &self,
        mut connection: impl Future<Output = Result<(), BoxError>> + Unpin,
    ) -> impl Future<Output = Result<(), BoxError>> + Unpin {
        poll_fn(move |cx| match Pin::new(&mut connection).poll(cx) {
            Poll::Pending => self.0.lock().poll_hang_up(cx).map(|error| Err(error.into())),
            ended => ended,
        })
    }
}

impl<T: AsyncRead + Unpin> Shared<T> {
    fn poll_hang_up(&mut self, cx: &mut Context<'_>) -> Poll<io::Error> {
        if !self.is_request_read.upgrade().is_some_and(|is_read| is_read.load(Relaxed)) {
            return Poll::Pending;
        }
        let mut space = [0; 4 << 10];
        loop {
            let mut read = ReadBuf::new(&mut space);
            if let Err(error) = std::task::ready!(Pin::new(&mut self.io).poll_read(cx, &mut read)) {
                return Poll::Ready(error);
            }
            if read.filled().is_empty() {
                return Poll::Ready(io::Error::new(io::ErrorKind::UnexpectedEof, "the client left during a call"));
            }
            self.has_dropped_bytes |= self.kept.len() >= MOST_KEPT;
            if !self.has_dropped_bytes {
                self.kept.extend_from_slice(read.filled());
            }
        }
    }
}

impl<T: AsyncRead + Unpin> AsyncRead for Socket<T> {
    fn poll_read(self: Pin<&mut Self>, cx: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let shared = &mut *self.0.lock();
        if shared.kept.is_empty() && !shared.has_dropped_bytes {
            return Pin::new(&mut shared.io).poll_read(cx, buffer);
        }
        let length = shared.kept.len().min(buffer.remaining());
        buffer.put_slice(&shared.kept[..length]);
        shared.kept.advance(length);
        Poll::Ready(Ok(()))
    }
}

impl<T: AsyncWrite + Unpin> AsyncWrite for Socket<T> {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.0.lock().io).poll_write(cx, bytes)
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffers: &[io::IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.0.lock().io).poll_write_vectored(cx, buffers)
    }

    fn is_write_vectored(&self) -> bool {
        self.0.lock().io.is_write_vectored()
    }

    fn poll_flush(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0.lock().io).poll_flush(cx)
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0.lock().io).poll_shutdown(cx)
    }
}
