//! The changes that one waiter on a namespace has yet to look at.

use std::collections::BTreeSet;

use parking_lot::Mutex;
use tokio::sync::Notify;

#[derive(Default)]
pub struct Inbox {
    changes: Mutex<Changes>,
    wake: Notify,
}

#[derive(Default)]
pub struct Changes {
    pub names: BTreeSet<String>,
    /// The watches were lost or are back, so anything may have changed.
    pub everything: bool,
}

impl Inbox {
    pub fn post(&self, name: &str) {
        self.changes.lock().names.insert(name.into());
        self.wake.notify_one();
    }

    pub fn post_everything(&self) {
        self.changes.lock().everything = true;
        self.wake.notify_one();
    }

    pub fn take(&self) -> Changes {
        std::mem::take(&mut self.changes.lock())
    }

    pub async fn changed(&self) {
        self.wake.notified().await;
    }
}
