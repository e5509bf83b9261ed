//! Hands a wait's verdicts to its stream. The wait is a task of its own, so that it keeps its timeout and frees what it
//! holds however slowly the caller reads.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
};

use futures::{Stream, stream};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio_util::task::AbortOnDropHandle;
use tonic::Status;

use crate::{model::verdict::Readiness, ops::base::Addressed, shares::Lease};

/// A reader that is further behind than this misses the verdicts in between, and gets each Service's latest.
const BACKLOG: usize = 2;

pub type Message = Result<Vec<Addressed<Readiness>>, Status>;

pub struct Mailbox {
    /// Each message, and whether it is the last.
    queue: Mutex<VecDeque<(Message, bool)>>,
    filled: Notify,
    /// The wait's share of the replica, which its last message takes up until the caller has read that.
    lease: Mutex<Option<Lease>>,
}

impl Mailbox {
    pub fn post(&self, mut verdicts: Vec<Addressed<Readiness>>) {
        let mut queue = self.queue.lock();
        if queue.len() >= BACKLOG
            && let Some((Ok(earlier), _)) = queue.pop_back()
        {
            let by_name: BTreeMap<_, _> =
                earlier.into_iter().chain(verdicts).map(|verdict| (verdict.value.key(), verdict)).collect();
            verdicts = by_name.into_values().collect();
        }
        queue.push_back((Ok(verdicts), false));
        self.filled.notify_one();
    }

    pub fn close(&self, last: Message, lease: Option<Lease>) {
        *self.lease.lock() = lease;
        self.queue.lock().push_back((last, true));
        self.filled.notify_one();
    }

    async fn take(&self) -> (Message, bool) {
        loop {
            if let Some(entry) = self.queue.lock().pop_front() {
                return entry;
            }
            self.filled.notified().await;
        }
    }
}

/// What `producer` posts, up to its last message. Dropping the stream ends the producer.
pub fn stream<F>(producer: impl FnOnce(Arc<Mailbox>) -> F) -> impl Stream<Item = Message>
where
    F: Future<Output = ()> + Send + 'static,
{
    let mailbox = Arc::new(Mailbox { queue: Mutex::default(), filled: Notify::new(), lease: Mutex::default() });
    let task = AbortOnDropHandle::new(tokio::spawn(producer(mailbox.clone())));
    stream::unfold((mailbox, task, false), async |(mailbox, task, has_ended)| {
        if has_ended {
            return None;
        }
        let (message, is_last) = mailbox.take().await;
        Some((message, (mailbox, task, is_last)))
    })
}
