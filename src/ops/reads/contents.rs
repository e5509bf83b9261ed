//! The objects of one list, reduced to what the rules read, and how a watch's events change them.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use serde::Deserialize;
use serde_json::value::RawValue;
use tokio::time::Instant;

use super::room::Charge;
use crate::{
    cluster::{EventKind, Query},
    model::{
        error::{Error, Reason, Result},
        verdict::snapshot::{Fact, Kept, Need, Objects},
    },
};

const MOST_OBJECTS: usize = 30_000;
/// How long the last state of a deleted object is kept, for the waits that have yet to look.
const DELETED_KEPT: Duration = Duration::from_secs(60);

pub struct Contents {
    objects: BTreeMap<Arc<str>, Stored>,
    /// It has every change up to this resourceVersion.
    pub version: u64,
    pub charge: Charge,
    /// Made when a wait first looks after a change, and shared by all that look until the next.
    published: Option<Arc<Fact>>,
}

#[derive(Clone)]
pub struct Stored {
    kept: Arc<dyn Kept>,
    version: u64,
    deleted_at: Option<Instant>,
}

/// An object's name and resourceVersion.
#[derive(Deserialize)]
pub struct Identity {
    metadata: IdentityFields,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct IdentityFields {
    name: String,
    resource_version: String,
}

impl Identity {
    pub fn version(&self) -> u64 {
        self.metadata.resource_version.parse().unwrap_or(0)
    }
}

impl Contents {
    pub fn new(charge: Charge) -> Self {
        Self { objects: BTreeMap::new(), version: 0, charge, published: None }
    }

    pub fn fact(&mut self) -> Arc<Fact> {
        let objects = self.objects.iter().map(|(name, stored)| (name.clone(), stored.kept.clone()));
        self.published.get_or_insert_with(|| Arc::new(Fact::Objects(Objects::new(objects)))).clone()
    }

    /// How many objects exist.
    pub fn count(&self) -> usize {
        self.objects.values().filter(|stored| stored.deleted_at.is_none()).count()
    }

    /// `None` if there is no such object.
    pub fn version_of(&self, name: &str) -> Option<u64> {
        self.objects.get(name).filter(|stored| stored.deleted_at.is_none()).map(|stored| stored.version)
    }

    pub fn bytes(&self) -> usize {
        self.objects.values().map(|stored| stored.kept.bytes()).sum()
    }

    /// What it has of this very version of an object. A new list shares that, and need not parse it or pay for it again.
    pub fn unchanged(&self, object: &Identity) -> Option<Stored> {
        let name = &*object.metadata.name;
        self.objects.get(name).filter(|_| self.version_of(name) == Some(object.version())).cloned()
    }

    pub fn put_unchanged(&mut self, object: Identity, stored: Stored) {
        self.objects.insert(object.metadata.name.into(), stored);
    }

    /// Returns whether anything that the rules read may have changed.
    pub fn put(&mut self, need: &Need, query: &Query, object: Identity, json: &RawValue) -> Result<bool> {
        let kept = need.reduce(json.get()).map_err(|error| query.unreadable(error))?;
        self.replace(object, kept, None)
    }

    /// Takes in a watch's event, and returns what `put` does.
    pub fn apply(
        &mut self,
        need: &Need,
        query: &Query,
        kind: EventKind,
        object: Identity,
        json: &RawValue,
    ) -> Result<bool> {
        // A list may have overtaken the watch.
        let is_news = object.version() > self.version;
        self.version = self.version.max(object.version());
        match kind {
            EventKind::Added | EventKind::Modified if is_news => self.put(need, query, object, json),
            EventKind::Deleted if is_news || self.version_of(&object.metadata.name).is_none() => {
                let last_state = need.reduce_deleted(json.get());
                if last_state.is_some() {
                    self.forget_old_deletions();
                }
                self.replace(object, last_state, Some(Instant::now()))
            }
            _ => Ok(false),
        }
    }

    /// A list has no deleted objects, so it takes them over from the contents that it replaces.
    pub fn inherit_deletions(&mut self, earlier: &mut Self) {
        earlier.forget_old_deletions();
        for (name, stored) in earlier.objects.iter().filter(|(_, stored)| stored.deleted_at.is_some()) {
            self.objects.entry(name.clone()).or_insert_with(|| stored.clone());
        }
    }

    fn forget_old_deletions(&mut self) {
        let old =
            self.objects.extract_if(.., |_, stored| stored.deleted_at.is_some_and(|at| at.elapsed() > DELETED_KEPT));
        self.charge.remove(old.map(|(_, stored)| stored.kept.bytes()).sum());
    }

    fn replace(&mut self, object: Identity, kept: Option<Arc<dyn Kept>>, deleted_at: Option<Instant>) -> Result<bool> {
        let (version, name) = (object.version(), object.metadata.name);
        let old = self.objects.remove(&*name).inspect(|old| self.charge.remove(old.kept.bytes()));
        if old.is_none() && kept.is_none() {
            return Ok(false);
        }
        self.published = None;
        if let Some(kept) = kept {
            if self.objects.len() >= MOST_OBJECTS {
                return Err(Error::new(Reason::LimitExceeded, format!("there are more than {MOST_OBJECTS} of them")));
            }
            self.charge.add(kept.bytes())?;
            self.objects.insert(name.into(), Stored { kept, version, deleted_at });
        }
        Ok(true)
    }
}
