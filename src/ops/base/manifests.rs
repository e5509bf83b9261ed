//! Reads manifests away from the threads that serve calls.

use std::sync::Arc;

use tokio::{sync::oneshot, time::Instant};

use crate::{
    call::Call,
    model::{
        error::{Error, Reason, Result},
        limits,
        manifest::{self, Manifest, Scope, Size},
    },
    shares::Shares,
};

/// A manifest at the limits takes most of a second and over 100 MiB to read, so large ones are read one at a time, and
/// ordinary ones do not queue behind them.
const ORDINARY: Size = Size { nodes: 128 << 10, bytes: 256 << 10 };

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
        self.read_with(call, text, move |text, most| manifest::read(text, scope.clone(), most)).await
    }

    /// `read` gets the text, and the size beyond which it is to fail.
    pub async fn read_with<T: Send + 'static>(
        &self,
        call: &Call,
        text: String,
        read: impl Fn(&str, Size) -> Result<T> + Send + Sync + 'static,
    ) -> Result<T> {
        let is_short = text.len() <= ORDINARY.bytes;
        let read = Arc::new(move |most| read(&text, most));
        if is_short {
            let read = read.clone();
            match in_turn(&self.ordinary, call, move || read(ORDINARY)).await {
                // Aliases can make a short text large, which only the parser can tell.
                Err(error) if error.reason == Reason::LimitExceeded => {}
                read => return read,
            }
        }
        in_turn(&self.large, call, move || read(Size::LARGEST)).await
    }
}

async fn in_turn<T: Send + 'static>(
    readers: &Arc<Shares>,
    call: &Call,
    read: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    let failed =
        |error: &dyn std::error::Error| Error::new(Reason::Unexpected, format!("cannot read the manifest: {error}"));
    let latest_start = Instant::now() + call.remaining() / 2;
    let slot =
        readers.take(&call.tenant, Some(latest_start)).await.map_err(|shed| shed.into_error("the manifest readers"))?;
    let (sender, manifest) = oneshot::channel();
    let read = move || {
        let _slot = slot;
        let _ = sender.send(read());
    };
    std::thread::Builder::new().stack_size(limits::MANIFEST_STACK).spawn(read).map_err(|error| failed(&error))?;
    manifest.await.map_err(|error| failed(&error))?
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[tokio::test]
    async fn a_short_manifest_waits_behind_large_ones_only_if_its_aliases_make_it_large() {
        let readers = Readers::default();
        let read = async |rest: &str| {
            let service =
                "{apiVersion: v1, kind: Service, metadata: {name: a, namespace: b}, spec: {ports: [{port: 80}]}}";
            let text = format!("{service}\n---\nkind: ConfigMap\n{rest}");
            let source = ManifestText { text, scope: Scope::default() };
            readers.read(&Call::own(Duration::from_secs(60)), source).await.map(drop).map_err(|error| error.reason)
        };
        let swollen = format!("a: &a {}\nb: [{}]", "x".repeat(1_000), "*a, ".repeat(1_000));

        let busy = readers.large.take(&Call::own(Duration::ZERO).tenant, None).await.unwrap();
        assert_eq!(read("script: cd /tmp && ls *").await, Ok(()));
        assert_eq!(read("a: &a x\nb: *a").await, Ok(()));
        let mut large = std::pin::pin!(read(&swollen));
        assert!(tokio::time::timeout(Duration::from_millis(300), &mut large).await.is_err());
        drop(busy);
        assert_eq!(large.await, Ok(()));
    }
}
