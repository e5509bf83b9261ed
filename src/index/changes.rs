//! The Services that one catalogue has yet to look at again.

use std::{
    collections::BTreeSet,
    sync::atomic::{AtomicBool, Ordering},
};

use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::model::names::{Namespace, ServiceKey};

/// A reader that stalls while Services come and go must not make the list grow for ever.
const MOST_KEYS: usize = 1_000;

pub struct ChangeList {
    /// `None`: every namespace.
    namespace: Option<Namespace>,
    pub(super) changes: Mutex<Changes>,
    /// The watches have been out of sync.
    pub(super) was_lost: AtomicBool,
    pub(super) wake: Notify,
}

#[derive(Default)]
pub struct Changes {
    pub keys: BTreeSet<ServiceKey>,
    /// There were too many to list, so any Service may have changed.
    pub has_overflowed: bool,
}

impl ChangeList {
    pub(super) fn new(namespace: Option<Namespace>) -> Self {
        Self { namespace, changes: Mutex::default(), was_lost: AtomicBool::new(false), wake: Notify::new() }
    }

    pub(super) fn namespace(&self) -> Option<&Namespace> {
        self.namespace.as_ref()
    }

    pub(super) fn post(&self, key: &ServiceKey) {
        if self.namespace.as_ref().is_some_and(|namespace| namespace != key.namespace()) {
            return;
        }
        let mut changes = self.changes.lock();
        if changes.keys.len() >= MOST_KEYS {
            changes.keys.clear();
            changes.has_overflowed = true;
        } else if !changes.has_overflowed {
            changes.keys.insert(key.clone());
        }
        self.wake.notify_one();
    }

    pub(super) fn post_loss(&self) {
        self.was_lost.store(true, Ordering::Relaxed);
        self.wake.notify_one();
    }
}
