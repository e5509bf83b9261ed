//! A reader of all Services of a namespace, or of all namespaces.

use std::sync::{Arc, atomic::Ordering};

use super::{
    changes::{ChangeList, Changes},
    shard::Shard,
    state::Snapshot,
};
use crate::model::names::{Namespace, ServiceKey};

/// Dropping it frees all that it held.
pub struct CatalogueSubscription {
    shards: Vec<Arc<Shard>>,
    list: Arc<ChangeList>,
}

impl CatalogueSubscription {
    pub(super) fn new(shards: Vec<Arc<Shard>>, namespace: Option<Namespace>) -> Self {
        let list = Arc::new(ChangeList::new(namespace));
        shards.iter().for_each(|shard| shard.state.write().add_catalogue(list.clone()));
        Self { shards, list }
    }

    /// What has changed since the last call.
    pub fn take(&self) -> Changes {
        std::mem::take(&mut self.list.changes.lock())
    }

    /// Whether the watches have been out of sync since it began. Changes of that time are not listed.
    pub fn was_lost(&self) -> bool {
        self.list.was_lost.load(Ordering::Relaxed)
    }

    /// The first `most` Services that come after `last`, by namespace and name.
    pub fn keys_after(&self, last: Option<&ServiceKey>, most: usize) -> Vec<ServiceKey> {
        let of_shard = |shard: &Arc<Shard>| shard.state.read().keys_after(self.list.namespace(), last, most);
        let mut keys: Vec<ServiceKey> = self.shards.iter().flat_map(of_shard).collect();
        keys.sort();
        keys.truncate(most);
        keys
    }

    /// `None` while the watches are not in sync.
    pub fn snapshot(&self, key: &ServiceKey) -> Option<Snapshot> {
        let has_it = |shard: &&Arc<Shard>| shard.namespace.as_ref().is_none_or(|own| own == key.namespace());
        self.shards.iter().find(has_it)?.state.read().snapshot(key)
    }

    /// Returns once there may be something new to take.
    pub async fn changed(&self) {
        self.list.wake.notified().await;
    }
}

impl Drop for CatalogueSubscription {
    fn drop(&mut self) {
        self.shards.iter().for_each(|shard| shard.state.write().remove_catalogue(&self.list));
    }
}
