//! What the shared watches have seen, and who waits on it.
//!
//! There are two watches, of Services and of EndpointSlices, for the whole cluster or for each served namespace. A change
//! wakes only the waiters of the Service that it concerns.

mod ahead;
mod catalogue;
mod changes;
mod inbox;
mod lag;
mod sets;
mod shard;
mod state;

use std::{sync::Arc, time::Duration};

use parking_lot::{Mutex, RwLock};
use tokio::sync::watch;

pub use self::{catalogue::CatalogueSubscription, changes::Changes, sets::SetSubscription, state::Snapshot};
use self::{lag::Lag, shard::Shard, state::State};
use crate::{
    cluster::{Change, Cluster, Watched},
    metrics::Metrics,
    model::{
        endpoints::slice::Slice,
        error::{Error, Reason, Result},
        names::{Namespace, ServiceKey},
        service::{Metadata, Service},
    },
};

pub struct Index {
    shards: Vec<Arc<Shard>>,
    /// Stands for the namespaces that are served but not watched. It is never in sync.
    unwatched: Option<Arc<Shard>>,
    health: watch::Sender<Health>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Health {
    /// No namespace is in sync, or the first list of one is still being read.
    Down,
    /// Some namespaces cannot be watched, as when one is deleted with its Role. That must not cost the others' service.
    Partial,
    Synced,
}

impl Health {
    pub fn is_serving(self) -> bool {
        self != Self::Down
    }
}

/// One waiter's interest in one Service. Dropping it frees all that it held.
pub struct Subscription {
    shard: Arc<Shard>,
    key: ServiceKey,
    changes: watch::Receiver<()>,
}

impl Index {
    /// An empty list means every namespace.
    pub fn new(namespaces: &[Namespace]) -> Self {
        let scopes = if namespaces.is_empty() { vec![None] } else { namespaces.iter().cloned().map(Some).collect() };
        let shards = scopes.into_iter().map(|namespace| {
            Arc::new(Shard {
                namespace,
                state: RwLock::default(),
                lag: Mutex::default(),
                restarts: watch::Sender::new(()),
            })
        });
        Self { shards: shards.collect(), unwatched: None, health: watch::Sender::new(Health::Down) }
    }

    /// Serves every namespace, but watches only these, which may be none.
    pub fn watching_only(namespaces: &[Namespace]) -> Self {
        let mut index = Self::new(namespaces);
        index.shards.retain(|shard| shard.namespace.is_some());
        index.unwatched = Self::new(&[]).shards.pop();
        index
    }

    /// A namespace whose watch has failed, and is not in sync again. `Some(None)` is the watch of them all.
    pub fn failing_namespace(&self) -> Option<Option<&Namespace>> {
        let is_failing = |state: &State| !state.is_synced() && !state.is_starting();
        Some(self.shards.iter().find(|shard| is_failing(&shard.state.read()))?.namespace.as_ref())
    }

    /// Feeds the index for as long as the future is polled.
    pub async fn follow(&self, cluster: &dyn Cluster, what: Watched, metrics: &Metrics) {
        let watches = self.shards.iter().map(|shard| async move {
            let mut restarts = shard.restarts.subscribe();
            let sink = |change| self.apply(shard, what, change);
            loop {
                tokio::select! {
                    () = cluster.watch(what, shard.namespace.as_ref(), &sink) => return,
                    _ = restarts.changed() => {}
                }
                metrics.watch_restarts(what.resource()).inc();
                sink(Change::Lost);
            }
        });
        futures::future::join_all(watches).await;
    }

    /// Has the watches start over whenever live reads show the index to be stale, for as long as the future is polled.
    pub async fn guard(&self, cluster: &dyn Cluster) {
        loop {
            tokio::time::sleep(Duration::from_secs(1)).await;
            for shard in &self.shards {
                let version = shard.state.read().version();
                let remembered = shard.state.read().newest_remembered();
                let mut lag = shard.lag.lock();
                // What was read during a list could not be compared with the index then.
                if let (Some(remembered), Some(version)) = (remembered, version) {
                    lag.note_read(remembered, version);
                }
                // A watch that is down will list anyway.
                let why = version.and_then(|version| lag.judge(version));
                if version.is_none() || why.is_some() {
                    *lag = Lag::None;
                }
                if let Some(why) = why {
                    tracing::warn!(
                        namespace = shard.namespace.as_ref().map(Namespace::as_str),
                        why,
                        "the index is stale; listing again"
                    );
                    cluster.reset_watches();
                    shard.restarts.send_replace(());
                }
            }
        }
    }

    /// The version of the index's copy of a Service. To be asked before a live read, for `note_read`.
    pub fn version_of(&self, key: &ServiceKey) -> Option<u64> {
        self.shard(key.namespace()).ok()?.state.read().version_of(key)
    }

    /// The newest copy of a Service that this replica has seen, or `Some(None)` if it knows of no such Service. `None` if
    /// the index is not to be trusted.
    pub fn latest(&self, key: &ServiceKey) -> Option<Option<Service>> {
        let shard = self.shard(key.namespace()).ok()?;
        if *shard.lag.lock() == Lag::Backwards {
            return None;
        }
        shard.state.read().latest(key)
    }

    /// Compares the index with what a live read or a write returned, which cannot be older than what it had `before`.
    pub fn note_read(&self, live: &Service, before: Option<u64>) {
        let Ok(shard) = self.shard(live.key().namespace()) else { return };
        let version = live.metadata.version();
        let index_version = shard.state.read().version();
        if index_version.is_some() && before > Some(version) {
            *shard.lag.lock() = Lag::Backwards;
        } else if shard.state.read().awaits(version) {
            if let Some(index_version) = index_version {
                shard.lag.lock().note_read(version, index_version);
            }
            let slim = live.clone().slimmed();
            shard.state.write().remember(slim);
        }
    }

    /// Notes that a Service which was `last` seen like this no longer exists.
    pub fn note_gone(&self, last: &Metadata) {
        let key = last.key();
        if let Ok(shard) = self.shard(key.namespace()) {
            shard.state.write().bury(key, last.version());
        }
    }

    fn apply(&self, shard: &Shard, what: Watched, change: Change) {
        let affects_health = matches!(change, Change::Listing | Change::Synced { .. } | Change::Lost);
        shard.state.write().apply(what, change);
        if affects_health {
            self.health.send_if_modified(|health| {
                let now = self.judge_health();
                std::mem::replace(health, now) != now
            });
        }
    }

    fn judge_health(&self) -> Health {
        let count = |test: fn(&State) -> bool| self.shards.iter().filter(|shard| test(&shard.state.read())).count();
        match (count(State::is_synced), count(State::is_starting)) {
            (synced, _) if synced == self.shards.len() => Health::Synced,
            (1.., 0) => Health::Partial,
            _ => Health::Down,
        }
    }

    /// Stands in for the watches.
    #[cfg(test)]
    pub fn feed(&self, what: Watched, change: Change) {
        self.apply(&self.shards[0], what, change);
    }

    pub fn health(&self) -> watch::Receiver<Health> {
        self.health.subscribe()
    }

    /// Fails for a namespace that this server does not serve.
    pub fn shard(&self, namespace: &Namespace) -> Result<&Arc<Shard>> {
        self.shards
            .iter()
            .chain(&self.unwatched)
            .find(|shard| shard.namespace.as_ref().is_none_or(|own| own == namespace))
            .ok_or_else(|| {
                Error::new(
                    Reason::NamespaceNotServed,
                    format!("this svcops does not serve the namespace {namespace}; see its --namespace flags"),
                )
            })
    }

    /// The namespaces that this server serves. `None`: all.
    pub fn namespaces(&self) -> Option<Vec<Namespace>> {
        self.shards.iter().chain(&self.unwatched).map(|shard| shard.namespace.clone()).collect()
    }

    /// `None` if they are not being watched right now.
    pub fn slices_of(&self, key: &ServiceKey) -> Option<Vec<Arc<Slice>>> {
        let state = self.shard(key.namespace()).ok()?.state.read();
        state.is_synced().then(|| state.slices_of(key))
    }

    /// The slices that were last seen, even if the watch has since been lost.
    pub fn last_slices_of(&self, key: &ServiceKey) -> Vec<Arc<Slice>> {
        self.shard(key.namespace()).map(|shard| shard.state.read().slices_of(key)).unwrap_or_default()
    }

    /// How many Services it has in the namespace.
    pub fn count_in(&self, namespace: &Namespace) -> usize {
        self.shard(namespace).map_or(0, |shard| shard.state.read().names_in(namespace).count())
    }

    pub fn subscribe_to_all(&self, namespace: &Namespace) -> Result<SetSubscription> {
        Ok(SetSubscription::new(self.shard(namespace)?.clone(), namespace.clone()))
    }

    /// `None`: to every namespace that this server serves.
    pub fn subscribe_to_catalogue(&self, namespace: Option<&Namespace>) -> Result<CatalogueSubscription> {
        let shards = match namespace {
            Some(namespace) => vec![self.shard(namespace)?.clone()],
            None => self.shards.iter().chain(&self.unwatched).cloned().collect(),
        };
        Ok(CatalogueSubscription::new(shards, namespace.cloned()))
    }

    pub fn subscribe(&self, key: &ServiceKey) -> Result<Subscription> {
        let shard = self.shard(key.namespace())?.clone();
        let changes = shard.state.write().subscribe(key);
        Ok(Subscription { shard, key: key.clone(), changes })
    }
}

impl Subscription {
    /// `None` while the watches are not in sync.
    pub fn snapshot(&mut self) -> Option<Snapshot> {
        self.changes.mark_unchanged();
        self.peek()
    }

    /// A snapshot that `changed` takes no notice of.
    pub fn peek(&self) -> Option<Snapshot> {
        self.shard.state.read().snapshot(&self.key)
    }

    /// How many times the Services have been listed. A later list is newer than any read made before now.
    pub fn listings(&self) -> u64 {
        self.shard.state.read().listings()
    }

    /// Returns once there is something new since the last snapshot.
    pub async fn changed(&mut self) {
        // The sender lives for as long as any subscription does.
        let _ = self.changes.changed().await;
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        self.shard.state.write().unsubscribe(&self.key);
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::cluster::memory::MemoryCluster;

    #[tokio::test(start_paused = true)]
    async fn a_version_that_was_read_during_a_list_and_is_never_delivered_restarts_the_watches() {
        let index = Index::new(&[]);
        let restarts = index.shards[0].restarts.subscribe();
        let feed = |change: fn() -> Change| [Watched::Services, Watched::Slices].map(|what| index.feed(what, change()));
        feed(|| Change::Listing);
        // A late reply, from before etcd was restored.
        let metadata = json!({"namespace": "shop", "name": "web", "resourceVersion": "99"});
        index.note_read(&serde_json::from_value(json!({"metadata": metadata})).unwrap(), None);
        feed(|| Change::Synced { version: 7 });
        let _ = tokio::time::timeout(Duration::from_secs(7), index.guard(&MemoryCluster::default())).await;
        assert!(restarts.has_changed().unwrap());
    }
}
