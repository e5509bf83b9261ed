//! The cached way: our re-implementation of controller-runtime's `CreateOrUpdate`. It reads from a reflector, and updates
//! when something differs.

use std::time::Duration;

use futures::StreamExt;
use k8s_openapi::api::core::v1::Service;
use kube::{
    Api, ResourceExt,
    api::PostParams,
    runtime::{
        reflector::{self, ObjectRef, Store},
        watcher,
    },
};
use serde_json::{Value, from_value};
use tokio_util::task::AbortOnDropHandle;

use crate::Result;

pub struct Cached {
    api: Api<Service>,
    store: Store<Service>,
    _watch: AbortOnDropHandle<()>,
}

impl Cached {
    pub async fn start(api: Api<Service>) -> Result<Self> {
        let (store, writer) = reflector::store();
        let watch =
            reflector::reflector(writer, watcher(api.clone(), watcher::Config::default())).for_each(async |_| ());
        let _watch = AbortOnDropHandle::new(tokio::spawn(watch));
        store.wait_until_ready().await?;
        Ok(Self { api, store, _watch })
    }

    /// The Service must exist. A conflict is tried again after 5 ms, as a controller's queue would.
    pub async fn update(&self, manifest: Value) -> Result {
        let wanted: Service = from_value(manifest)?;
        let key = ObjectRef::new(&wanted.name_any()).within(self.api.namespace().unwrap_or_default());
        loop {
            let cached = self.store.get(&key).ok_or("it is not in the cache")?;
            let mut changed = Service::clone(&cached);
            let target = wanted.spec.as_ref().and_then(|spec| spec.ports.as_ref()?.first()?.target_port.clone());
            for port in changed.spec.iter_mut().flat_map(|spec| spec.ports.iter_mut().flatten()) {
                port.target_port.clone_from(&target);
            }
            if changed == *cached {
                return Ok(());
            }
            match self.api.replace(&wanted.name_any(), &PostParams::default(), &changed).await {
                Err(kube::Error::Api(status)) if status.code == 409 => {
                    tokio::time::sleep(Duration::from_millis(5)).await
                }
                updated => return Ok(updated.map(drop)?),
            }
        }
    }
}
