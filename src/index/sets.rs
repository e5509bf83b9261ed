//! Waiters on a whole namespace. Each is told which Services have changed, so that it looks at those alone.

use std::{collections::BTreeSet, sync::Arc};

use super::{
    inbox::{Changes, Inbox},
    shard::Shard,
    state::Snapshot,
};
use crate::model::names::{Namespace, ServiceKey};

/// One waiter's interest in a namespace. Dropping it frees all that it held.
pub struct SetSubscription {
    shard: Arc<Shard>,
    namespace: Namespace,
    inbox: Arc<Inbox>,
    /// Whether `take` has yet to give a snapshot of every known name.
    is_new: bool,
}

impl SetSubscription {
    pub(super) fn new(shard: Arc<Shard>, namespace: Namespace) -> Self {
        let inbox = shard.state.write().subscribe_to_all(&namespace);
        Self { shard, namespace, inbox, is_new: true }
    }

    /// How many times the Services have been listed. A later list is newer than any read made before now.
    pub fn listings(&self) -> u64 {
        self.shard.state.read().listings()
    }

    /// The Services that may have changed since the last call, all as of one moment. `known` has the names that the waiter
    /// follows, and `may_join` says which others are worth a look. `None` while the watches are not in sync.
    pub fn take(&mut self, known: &BTreeSet<String>, may_join: bool) -> Option<Vec<(String, Snapshot)>> {
        // Changes are posted under the write lock, so none can come between these two lines and the snapshots.
        let state = self.shard.state.read();
        let Changes { mut names, everything } = self.inbox.take();
        if !state.is_synced() {
            return None;
        }
        if std::mem::take(&mut self.is_new) || everything {
            names.extend(known.iter().cloned());
        }
        if !may_join {
            names.retain(|name| known.contains(name));
        } else if everything {
            names.extend(state.names_in(&self.namespace));
        }
        let snapshot = |name: String| {
            let snapshot = state.snapshot(&ServiceKey::stored(self.namespace.as_str(), &name))?;
            Some((name, snapshot))
        };
        names.into_iter().map(snapshot).collect()
    }

    /// Returns once there may be something new to take.
    pub async fn changed(&self) {
        self.inbox.changed().await;
    }
}

impl Drop for SetSubscription {
    fn drop(&mut self) {
        self.shard.state.write().unsubscribe_from_all(&self.namespace, &self.inbox);
    }
}
