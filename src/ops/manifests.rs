//! Reads manifests away from the threads that serve calls.

use std::sync::Arc;

use tokio::sync::{Semaphore, oneshot};

use super::Ops;
use crate::model::{
    error::{Error, Reason, Result},
    limits,
    manifest::{self, Manifest, Scope},
};

/// A manifest at the limits takes most of a second and over 100 MiB to read, so those are read one at a time, and
/// ordinary ones do not queue behind them.
const LARGE: usize = 256 << 10;

/// How a request gives its Services.
pub enum Source<T> {
    Typed(T),
    Manifest(ManifestText),
}

pub struct ManifestText {
    pub text: String,
    pub scope: Scope,
}

pub struct Readers {
    ordinary: Arc<Semaphore>,
    large: Arc<Semaphore>,
}

impl Default for Readers {
    fn default() -> Self {
        Self { ordinary: Arc::new(Semaphore::new(2)), large: Arc::new(Semaphore::new(1)) }
    }
}

impl Ops {
    pub(super) async fn read_manifest(&self, ManifestText { text, scope }: ManifestText) -> Result<Manifest> {
        let failed = |error: &dyn std::error::Error| {
            Error::new(Reason::Unexpected, format!("cannot read the manifest: {error}"))
        };
        let readers = if text.len() > LARGE { &self.readers.large } else { &self.readers.ordinary };
        let slot = readers.clone().acquire_owned().await.map_err(|error| failed(&error))?;
        let (sender, manifest) = oneshot::channel();
        let read = move || {
            let _slot = slot;
            let _ = sender.send(manifest::read(&text, scope));
        };
        std::thread::Builder::new().stack_size(limits::MANIFEST_STACK).spawn(read).map_err(|error| failed(&error))?;
        manifest.await.map_err(|error| failed(&error))?
    }
}
