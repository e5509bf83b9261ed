//! Follows one Service in the index, starting from a live read, and never shows anything older than that read.

use std::sync::Arc;

use crate::{
    index::{Snapshot, Subscription},
    model::{endpoints::Tally, service::Service},
};

pub struct Follower {
    subscription: Subscription,
    read: Read,
    /// Any list that the index makes after this many is newer than the read.
    listings: u64,
}

/// A Service, if it exists, and what its slices come to.
pub struct Seen {
    pub service: Option<Arc<Service>>,
    pub tally: Arc<Tally>,
}

impl Seen {
    pub fn indexed(snapshot: Snapshot) -> Self {
        Self { service: snapshot.service, tally: snapshot.tally }
    }

    /// For a Service that is newer than the index's copy.
    pub fn ahead_of(snapshot: &Snapshot, service: Option<Arc<Service>>) -> Self {
        let tally = service.as_ref().map(|service| Tally::of(service, &snapshot.slices)).unwrap_or_default();
        Self { service, tally: Arc::new(tally) }
    }
}

enum Read {
    /// The index may not have caught up with this yet.
    Found(Arc<Service>),
    /// "Not found" has no version to compare. So a Service in the index is either newer than the read or long deleted,
    /// and only another read can tell. `deleted` is the UID of one that turned out to be deleted.
    Missing { deleted: Option<String> },
    /// The index has caught up.
    Passed,
}

impl Follower {
    pub fn new(subscription: Subscription, live: Option<Service>) -> Self {
        let mut follower = Self { subscription, read: Read::Passed, listings: 0 };
        follower.restart(live, None);
        follower
    }

    /// Takes a new read, which was made because the index showed the Service with the UID `indexed_uid`.
    pub fn restart(&mut self, live: Option<Service>, indexed_uid: Option<String>) {
        self.listings = self.subscription.listings();
        self.read = live.map_or(Read::Missing { deleted: indexed_uid }, |live| Read::Found(Arc::new(live.slimmed())));
    }

    pub fn found_nothing(&self) -> bool {
        matches!(self.read, Read::Missing { .. })
    }

    /// The UID of a Service that the index shows although the read did not, if that has yet to be checked. Ask this after
    /// a look, so that a Service that appears in between is not missed.
    pub fn needs_live_read(&self) -> Option<String> {
        let Read::Missing { deleted } = &self.read else { return None };
        let uid = self.subscription.peek()?.service?.metadata.uid.clone();
        Some(uid).filter(|uid| deleted.as_ref() != Some(uid))
    }

    /// `None` while the cluster cannot be seen.
    pub fn look(&mut self) -> Option<Seen> {
        let snapshot = self.subscription.snapshot()?;
        Some(match &self.read {
            Read::Found(live) if snapshot.version < live.metadata.version() && snapshot.listings == self.listings => {
                Seen::ahead_of(&snapshot, Some(live.clone()))
            }
            Read::Missing { .. } => Seen::ahead_of(&snapshot, None),
            Read::Found(_) | Read::Passed => {
                self.read = Read::Passed;
                Seen::indexed(snapshot)
            }
        })
    }

    /// Returns once there is something new since the last look.
    pub async fn changed(&mut self) {
        self.subscription.changed().await;
    }
}
