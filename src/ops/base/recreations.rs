//! The re-creations that are under way. While one lasts, its Service exists only in this process, so a shutdown waits
//! for it, and whatever cuts it short says what is gone and how to get it back.

use std::{
    path::PathBuf,
    sync::{Arc, OnceLock},
};

use parking_lot::Mutex;
use tokio_util::task::{TaskTracker, task_tracker::TaskTrackerToken};

use crate::model::names::ServiceKey;

/// Stands in for the log, in a process that has none.
pub trait Journal: Send + Sync {
    /// Keeps the manifest of a replacement. Returns its file, which is removed once it is no longer needed.
    fn keep(&self, key: &ServiceKey, manifest: &str) -> Option<PathBuf>;
    fn report(&self, loss: &str, file: Option<&PathBuf>);
}

/// What the cluster would lack if a re-creation stopped now.
#[derive(Clone, Copy, PartialEq)]
pub enum Missing {
    Nothing,
    PerhapsService,
    Service,
    Export,
}

#[derive(Default)]
pub struct Recreations {
    journal: Option<Box<dyn Journal>>,
    open: Mutex<Vec<Arc<Entry>>>,
    tracker: TaskTracker,
}

struct Entry {
    key: ServiceKey,
    file: OnceLock<PathBuf>,
    missing: Mutex<Missing>,
}

/// One re-creation, which ends when this is dropped.
pub struct Recreation {
    all: Arc<Recreations>,
    entry: Arc<Entry>,
    _awaited: TaskTrackerToken,
}

impl Recreations {
    pub fn with_journal(journal: impl Journal + 'static) -> Self {
        Self { journal: Some(Box::new(journal)), ..Self::default() }
    }

    pub(super) fn begin(self: &Arc<Self>, key: ServiceKey) -> Recreation {
        let entry = Arc::new(Entry { key, file: OnceLock::new(), missing: Mutex::new(Missing::Nothing) });
        self.open.lock().push(entry.clone());
        Recreation { all: self.clone(), entry, _awaited: self.tracker.token() }
    }

    pub(super) async fn until_none(&self) {
        self.tracker.close();
        self.tracker.wait().await;
    }

    pub fn under_way(&self) -> Vec<ServiceKey> {
        self.open.lock().iter().map(|entry| entry.key.clone()).collect()
    }

    /// For a process that is about to exit without them.
    pub fn abandon(&self) {
        self.open.lock().drain(..).for_each(|entry| self.end(&entry));
    }

    fn end(&self, Entry { key, file, missing }: &Entry) {
        let loss = match *missing.lock() {
            Missing::Nothing => return drop(file.get().map(std::fs::remove_file)),
            Missing::PerhapsService => format!("Service {key} may be deleted, and has not been created again"),
            Missing::Service => format!("Service {key} is deleted, and is not known to have been created again"),
            Missing::Export => format!("Service {key} exists, but its export has not been made again"),
        };
        match &self.journal {
            Some(journal) => journal.report(&loss, file.get()),
            None => tracing::error!(
                service = %key,
                loss,
                "a re-creation was not finished: give kubectl apply the replacement that was logged when it began"
            ),
        }
    }
}

impl Recreation {
    /// To be called before the deletion.
    pub fn keep(&self, manifest: &str) {
        if let Some(file) = self.all.journal.as_ref().and_then(|journal| journal.keep(&self.entry.key, manifest)) {
            self.entry.file.get_or_init(|| file);
        }
    }

    pub fn now_lacks(&self, missing: Missing) {
        *self.entry.missing.lock() = missing;
    }
}

impl Drop for Recreation {
    fn drop(&mut self) {
        let mut open = self.all.open.lock();
        open.extract_if(.., |entry| Arc::ptr_eq(entry, &self.entry)).for_each(|entry| self.all.end(&entry));
    }
}
