//! The latest changes to objects, from which a watch can resume as it does on a real cluster.

use std::{collections::VecDeque, sync::Arc};

use tokio::sync::watch;

use super::related::Related;
use crate::{
    cluster::{EventKind, Query, WatchEvent},
    model::error::{Error, Reason, Result},
};

/// A watch that is further behind than this many changes has expired.
const KEPT: usize = 4_096;

#[derive(Default)]
pub struct Journal {
    changes: VecDeque<Change>,
    /// The version of the latest change that is no longer kept.
    forgotten: u64,
    grown: watch::Sender<()>,
}

struct Change {
    version: u64,
    before: Option<Arc<Related>>,
    after: Option<Arc<Related>>,
}

impl Journal {
    pub fn record(&mut self, version: u64, before: Option<Arc<Related>>, after: Option<Arc<Related>>) {
        if self.changes.len() == KEPT {
            self.forgotten = self.changes.pop_front().map_or(0, |change| change.version);
        }
        self.changes.push_back(Change { version, before, after });
        self.grown.send_replace(());
    }

    /// Has every watch expire that has not seen all changes up to `version`.
    pub fn forget(&mut self, version: u64) {
        self.changes.clear();
        self.forgotten = version;
        self.grown.send_replace(());
    }

    pub fn subscribe(&self) -> watch::Receiver<()> {
        self.grown.subscribe()
    }

    /// The first change to the query's objects after `version`, which moves past all that were looked at.
    pub fn next_for(&self, query: &Query, version: &mut u64) -> Result<Option<WatchEvent>> {
        if *version < self.forgotten {
            return Err(Error::new(Reason::ClusterUnreachable, "the watch ended with 410: too old resource version"));
        }
        for change in self.changes.range(self.changes.partition_point(|change| change.version <= *version)..) {
            *version = change.version;
            let [before, after] =
                [&change.before, &change.after].map(|one| one.as_ref().filter(|one| one.matches(query)));
            let (kind, mut json) = match (before, after) {
                (None, None) => continue,
                (Some(before), None) => (EventKind::Deleted, before.json.clone()),
                (None, Some(after)) => (EventKind::Added, after.json.clone()),
                (Some(_), Some(after)) => (EventKind::Modified, after.json.clone()),
            };
            json["metadata"]["resourceVersion"] = version.to_string().into();
            let object = serde_json::value::to_raw_value(&json).map_err(|error| query.unreadable(error))?;
            return Ok(Some(WatchEvent { kind, object }));
        }
        Ok(None)
    }
}
