//! Reads manifests away from the threads that serve calls.

use std::sync::Arc;

use tokio::sync::{Semaphore, oneshot};

use super::Ops;
use crate::model::{
    error::{Error, Reason, Result},
    limits,
    manifest::{self, Manifest},
    names::Namespace,
};

/// A manifest at the limits takes most of a second and over 100 MiB to read, so those are read one at a time, and
/// ordinary ones do not queue behind them.
const LARGE: usize = 256 << 10;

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
    pub async fn read_manifest(&self, text: String, namespace: Option<Namespace>) -> Result<Manifest> {
        let failed = |error: &dyn std::error::Error| {
            Error::new(Reason::Unexpected, format!("cannot read the manifest: {error}"))
        };
        let readers = if text.len() > LARGE { &self.readers.large } else { &self.readers.ordinary };
        let slot = readers.clone().acquire_owned().await.map_err(|error| failed(&error))?;
        let (sender, manifest) = oneshot::channel();
        let read = move || {
            let _slot = slot;
            let _ = sender.send(manifest::read(&text, namespace));
        };
        std::thread::Builder::new().stack_size(limits::MANIFEST_STACK).spawn(read).map_err(|error| failed(&error))?;
        manifest.await.map_err(|error| failed(&error))?
    }
}
