//! Hands a wait's verdicts to its stream. The wait is a task of its own, so that it keeps its timeout and frees what it
//! holds however slowly the caller reads.

use std::{collections::VecDeque, sync::Arc};

use futures::{Stream, stream};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio_util::task::AbortOnDropHandle;

/// A reader that is further behind than this misses the verdicts in between.
const BACKLOG: usize = 2;

pub struct Mailbox<T> {
    /// Each message, and whether it is the last.
    queue: Mutex<VecDeque<(T, bool)>>,
    filled: Notify,
}

impl<T> Mailbox<T> {
    pub fn post(&self, message: T, is_last: bool) {
        let mut queue = self.queue.lock();
        if !is_last {
            queue.truncate(BACKLOG - 1);
        }
        queue.push_back((message, is_last));
        self.filled.notify_one();
    }

    async fn take(&self) -> (T, bool) {
        loop {
            if let Some(entry) = self.queue.lock().pop_front() {
                return entry;
            }
            self.filled.notified().await;
        }
    }
}

/// What `producer` posts, up to its last message. Dropping the stream ends the producer.
pub fn stream<T, F>(producer: impl FnOnce(Arc<Mailbox<T>>) -> F) -> impl Stream<Item = T>
where
    F: Future<Output = ()> + Send + 'static,
{
    let mailbox = Arc::new(Mailbox { queue: Mutex::default(), filled: Notify::new() });
    let task = AbortOnDropHandle::new(tokio::spawn(producer(mailbox.clone())));
    stream::unfold(Some((mailbox, task)), |state| async move {
        let (message, is_last) = state.as_ref()?.0.take().await;
        Some((message, state.filter(|_| !is_last)))
    })
}
