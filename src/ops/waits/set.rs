//! Follows a set of Services in the index, starting from a live list, and never shows anything older than that list.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::core::v1 as core;
use parking_lot::Mutex;

use super::tools::Waits;
use crate::{
    call::Call,
    cluster::Query,
    index::{SetSubscription, Snapshot},
    model::{
        error::Result,
        limits,
        names::{Labels, Namespace, selects},
        service::Service,
        verdict::ServiceSet,
    },
    ops::base::Seen,
};

/// More names than this are listed together if they are a quarter of their namespace, as that is then the cheaper way.
const FEW_NAMES: usize = 8;
const LISTS_AT_ONCE: usize = 16;
/// About what a parsed Service takes besides its annotations.
const SERVICE_BYTES: usize = 3 << 10;

pub struct SetFollower {
    subscription: SetSubscription,
    /// `None` for a set of names.
    labels: Option<Labels>,
    /// The names that are or were in the set.
    followed: BTreeSet<String>,
    listed: HashMap<String, Listed>,
    /// That of the list which had all of the set, if one did.
    list_version: u64,
    /// Any list that the index makes after this many is newer than ours.
    listings: u64,
}

/// What the live list said about one name.
enum Listed {
    Found(Arc<Service>),
    Missing {
        at_version: u64,
    },
    /// The index has caught up, so the list's copy need not be kept.
    Passed,
}

impl SetFollower {
    /// The list also authorises the caller. `admit` is asked for each member as it arrives, so that a set for which there is no
    /// room is not read to its end.
    pub async fn open(
        waits: &Waits,
        call: &Call,
        namespace: &Namespace,
        set: &ServiceSet,
        admit: &(impl Fn() -> Result<()> + Sync),
    ) -> Result<Self> {
        let (index, room) = (&waits.base.index, &waits.reads.room);
        let subscription = index.subscribe_to_all(namespace)?;
        let (labels, names) = match set {
            ServiceSet::Names(names) => (None, Some(names)),
            ServiceSet::Group(group) => (Some(group.labels()), None),
        };
        let query = Query::all::<core::Service>(Some(namespace)).labelled(labels.clone().unwrap_or_default());
        let found = Mutex::new((HashMap::new(), room.charge(call, 0)));
        let take = |json: &_| {
            let service = query.parse::<Service>(json)?.slimmed();
            let (listed, charge) = &mut *found.lock();
            if names.is_none_or(|names| names.contains(&service.metadata.name)) {
                admit()?;
                charge.add(SERVICE_BYTES + limits::bytes_of(&service.metadata.annotations))?;
                listed.insert(service.metadata.name.clone(), Listed::Found(Arc::new(service)));
            }
            if listed.len() > limits::SERVICES_PER_CALL { Err(limits::too_many_services()) } else { Ok(()) }
        };
        let list_one = async |name: String| {
            let at_version = room.list(call, &query.clone().named(&name), take).await?;
            found.lock().0.entry(name).or_insert(Listed::Missing { at_version });
            Result::<()>::Ok(())
        };
        let list_version =
            match names.filter(|names| names.len() <= FEW_NAMES || names.len() < index.count_in(namespace) / 4) {
                Some(names) => stream::iter(names.clone())
                    .map(list_one)
                    .buffer_unordered(LISTS_AT_ONCE)
                    .try_collect()
                    .await
                    .map(|()| 0)?,
                None => room.list(call, &query, take).await?,
            };

        let (listed, _) = found.into_inner();
        if let Some(newest) =
            listed.values().filter_map(Listed::service).max_by_key(|service| service.metadata.version())
        {
            index.note_read(newest, None);
        }
        let followed = names.cloned().unwrap_or_else(|| listed.keys().cloned().collect());
        Ok(Self { listings: subscription.listings(), subscription, labels, followed, listed, list_version })
    }

    /// The Services that may have changed since the last look, all as of one moment. `None` while the cluster cannot be seen.
    pub fn look(&mut self) -> Result<Option<Vec<(String, Seen)>>> {
        let Some(snapshots) = self.subscription.take(&self.followed, self.labels.is_some()) else { return Ok(None) };
        let mut changed = Vec::new();
        for (name, snapshot) in snapshots {
            let seen = self.newest(&name, snapshot);
            let joins = |labels| seen.service.as_ref().is_some_and(|service| selects(labels, &service.metadata.labels));
            if self.labels.as_ref().is_some_and(joins) {
                self.followed.insert(name.clone());
            }
            let is_followed = match seen.service {
                None if self.labels.is_some() => self.followed.remove(&name),
                _ => self.followed.contains(&name),
            };
            changed.extend(is_followed.then_some((name, seen)));
        }
        if self.followed.len() > limits::SERVICES_PER_CALL {
            Err(limits::too_many_services())
        } else {
            Ok(Some(changed))
        }
    }

    /// Returns once there may be something new since the last look.
    pub async fn changed(&self) {
        self.subscription.changed().await;
    }

    /// The index's copy or the list's, whichever is newer.
    fn newest(&mut self, name: &str, snapshot: Snapshot) -> Seen {
        // If the list lacks it, a copy from before the list has since been deleted or relabelled.
        let (version, service) = match self.listed.get(name) {
            Some(Listed::Found(service)) => (service.metadata.version(), Some(service.clone())),
            Some(Listed::Missing { at_version }) => (*at_version, None),
            Some(Listed::Passed) => return Seen::indexed(snapshot),
            None => (self.list_version, None),
        };
        if snapshot.version < version && snapshot.listings == self.listings {
            return Seen::ahead_of(&snapshot, service);
        }
        if let Some(listed) = self.listed.get_mut(name) {
            *listed = Listed::Passed;
        }
        Seen::indexed(snapshot)
    }
}

impl Listed {
    fn service(&self) -> Option<&Service> {
        if let Self::Found(service) = self { Some(service) } else { None }
    }
}
