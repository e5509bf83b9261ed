//! Reads manifests away from the threads that serve calls.

use std::sync::Arc;

use tokio::{sync::oneshot, time::Instant};

use crate::{
    call::Call,
    model::{
        error::{Error, Reason, Result},
        limits,
        manifest::{self, Manifest, Scope},
    },
    shares::Shares,
};

/// A manifest at the limits takes most of a second and over 100 MiB to read, so those are read one at a time, and
/// ordinary ones do not queue behind them. Aliases can take a short text to the limits too.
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
    ordinary: Arc<Shares>,
    large: Arc<Shares>,
}

impl Default for Readers {
    fn default() -> Self {
        Self { ordinary: Shares::new(2, 1), large: Shares::new(1, 1) }
    }
}

impl Readers {
    pub async fn read(&self, call: &Call, ManifestText { text, scope }: ManifestText) -> Result<Manifest> {
        let failed = |error: &dyn std::error::Error| {
            Error::new(Reason::Unexpected, format!("cannot read the manifest: {error}"))
        };
        let may_have_aliases = text.contains('&') && text.contains('*');
        let readers = if text.len() > LARGE || may_have_aliases { &self.large } else { &self.ordinary };
        let latest_start = Instant::now() + call.remaining() / 2;
        let slot = readers
            .take(&call.tenant, Some(latest_start))
            .await
            .map_err(|shed| shed.into_error("the manifest readers"))?;
        let (sender, manifest) = oneshot::channel();
        let read = move || {
            let _slot = slot;
            let _ = sender.send(manifest::read(&text, scope));
        };
        std::thread::Builder::new().stack_size(limits::MANIFEST_STACK).spawn(read).map_err(|error| failed(&error))?;
        manifest.await.map_err(|error| failed(&error))?
    }
}
