//! Sends the answers that are ready together in one write.
//!
//! h2 flushes after every message of 256 bytes or more, and has no setting for that. So each answer would cost one or two
//! writes, and each write wakes the client. With 32 callers on one connection, gathering saves an eighth of svcops'
//! processor time.

#[cfg(test)]
mod tests;

use std::{
    future::poll_fn,
    io,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
};

use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, BufWriter, ReadBuf};
use tower::BoxError;

/// Stands beside the connection, and sends what that has written to its [`Socket`].
pub struct Outbox<T>(Arc<Mutex<BufWriter<T>>>);

/// The connection's end. Its flushes are left to the [`Outbox`].
pub struct Socket<T>(Arc<Mutex<BufWriter<T>>>);

pub fn split<T: AsyncWrite>(io: T) -> (Socket<T>, Outbox<T>) {
    let shared = Arc::new(Mutex::new(BufWriter::new(io)));
    (Socket(shared.clone()), Outbox(shared))
}

impl<T: AsyncWrite + Unpin> Outbox<T> {
    /// Runs `connection`, and flushes whenever it has no more to do. While it `is_busy`, the tasks that are ready go before
    /// it, as they may have more for it to send. It never waits for one that is not ready.
    pub async fn drive(
        &self,
        mut connection: impl Future<Output = Result<(), BoxError>> + Unpin,
        is_busy: impl Fn() -> bool,
    ) -> Result<(), BoxError> {
        loop {
            let state = futures::poll!(&mut connection);
            // Even after a failure: a client that speaks another protocol learns that from the first bytes.
            let flushed = futures::poll!(poll_fn(|cx| Pin::new(&mut *self.0.lock()).poll_flush(cx)));
            match (state, flushed) {
                (Poll::Ready(ended), _) => return ended,
                (_, Poll::Ready(Err(error))) => return Err(error.into()),
                _ => futures::pending!(),
            }
            if is_busy() {
                tokio::task::yield_now().await;
            }
        }
    }
}

impl<T: AsyncRead + AsyncWrite + Unpin> AsyncRead for Socket<T> {
    fn poll_read(self: Pin<&mut Self>, cx: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut *self.0.lock()).poll_read(cx, buffer)
    }
}

impl<T: AsyncWrite + Unpin> AsyncWrite for Socket<T> {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut *self.0.lock()).poll_write(cx, bytes)
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffers: &[io::IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut *self.0.lock()).poll_write_vectored(cx, buffers)
    }

    fn is_write_vectored(&self) -> bool {
        self.0.lock().is_write_vectored()
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut *self.0.lock()).poll_shutdown(cx)
    }
}
