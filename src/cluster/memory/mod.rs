//! A cluster in memory. It stores, defaults, allocates and checks preconditions; the simulator plays its controllers.
//!
//! What it does not model is listed in docs/memory-backend.md.

mod admit;
pub mod intercept;
mod journal;
mod outside;
mod related;
mod scenario;
pub mod simulator;
mod store;

use std::sync::Arc;

use async_trait::async_trait;
use futures::{StreamExt, stream};
use parking_lot::Mutex;
use serde_json::{Value, value::RawValue};
use tokio::sync::mpsc;

use self::{
    intercept::{Request, Rules, Verb},
    store::Store,
};
use super::{
    Change, Cluster, Fault, Fence, LogQuery, Page, Paging, Propagation, Query, Reply, Right, Sink, StandIn,
    WatchEvents, Watched, logged,
};
use crate::{
    call::Call,
    model::{
        ensure::outcome::Written,
        error::Error,
        export::{Import, ServiceExport},
        names::{Labels, Namespace, ServiceKey, selects},
        service::{Service, managers::SVCOPS},
        verdict::snapshot::{Probe, Probed},
    },
};

const TOKEN_PREFIX: &str = "after:";

/// Clones share one store.
#[derive(Clone, Default)]
pub struct MemoryCluster {
    store: Arc<Mutex<Store>>,
    rules: Rules,
}

impl MemoryCluster {
    /// Runs a request. Yielding first lets concurrent calls interleave as they would over a network.
    async fn request<T>(&self, request: Request<'_>, run: impl FnOnce(&mut Store) -> Reply<T>) -> Reply<T> {
        tokio::task::yield_now().await;
        self.store.lock().count(request.is_real_write());
        self.rules.apply(request, || run(&mut self.store.lock())).await
    }
}

#[async_trait]
impl Cluster for MemoryCluster {
    async fn get(&self, _: &Call, key: &ServiceKey) -> Reply<Option<Service>> {
        self.request(Verb::Get.of(key.name()), |store| Ok(store.services.get(key).cloned())).await
    }

    async fn list(&self, _: &Call, namespace: &Namespace, labels: &Labels, paging: Paging<'_>) -> Reply<Page<Service>> {
        let after = paging.token.strip_prefix(TOKEN_PREFIX).or(paging.token.is_empty().then_some(""));
        let after = after
            .ok_or_else(|| Error::invalid("page_token", "is not valid or has expired; start from the first page"))?;
        self.request(Verb::List.unnamed(), |store| {
            let mut all = store
                .in_namespace(namespace)
                .filter(|s| s.metadata.name.as_str() > after && selects(labels, &s.metadata.labels));
            let services: Vec<Service> = all.by_ref().take(paging.limit.unwrap_or(usize::MAX)).cloned().collect();
            let next = all.next().and(services.last()).map(|last| format!("{TOKEN_PREFIX}{}", last.metadata.name));
            Ok(Page { items: services, next: next.unwrap_or_default(), remaining: None, version: store.version })
        })
        .await
    }

    async fn create(&self, call: &Call, service: &Service, dry_run: bool) -> Reply<Written> {
        let request = Verb::Create.of(&service.metadata.name).dry_run(dry_run);
        let create = self.request(request, |store| store.create(service.clone(), SVCOPS, dry_run));
        let service = logged::write(call, "create", "Service", &service.metadata, dry_run, create).await?;
        Ok(Written { service, warnings: Vec::new() })
    }

    async fn patch(&self, call: &Call, fence: Fence<'_>, patch: Value, dry_run: bool) -> Reply<Written> {
        let request = Verb::Patch.of(&fence.0.name).dry_run(dry_run);
        let write = self.request(request, |store| store.patch(fence, &patch, SVCOPS, dry_run));
        let service = logged::write(call, "patch", "Service", fence.0, dry_run, write).await?;
        Ok(Written { service, warnings: Vec::new() })
    }

    async fn delete(
        &self,
        call: &Call,
        fence: Fence<'_>,
        propagation: Propagation,
        dry_run: bool,
    ) -> Reply<Option<Service>> {
        let request = Verb::Delete.of(&fence.0.name).dry_run(dry_run);
        let delete = self.request(request, |store| store.delete(fence, propagation, dry_run));
        logged::write(call, "delete", "Service", fence.0, dry_run, delete).await
    }

    async fn put_slice(&self, call: &Call, fence: Option<Fence<'_>>, slice: Value, dry_run: bool) -> Reply<()> {
        let (object, verb) = (logged::subject(&slice), if fence.is_some() { "patch" } else { "create" });
        let request = Verb::WriteSlice.of(&object.name).dry_run(dry_run);
        let write = self.request(request, |store| store.put_slice(fence, slice, dry_run));
        logged::write(call, verb, "EndpointSlice", &object, dry_run, write).await
    }

    async fn delete_slice(&self, call: &Call, fence: Fence<'_>, dry_run: bool) -> Reply<()> {
        let request = Verb::WriteSlice.of(&fence.0.name).dry_run(dry_run);
        let delete = self.request(request, |store| store.delete_slice(fence, dry_run));
        logged::write(call, "delete", "EndpointSlice", fence.0, dry_run, delete).await
    }

    async fn watch(&self, what: Watched, namespace: Option<&Namespace>, sink: Sink<'_>) {
        let (sender, mut changes) = mpsc::unbounded_channel::<Change>();
        self.store.lock().add_watcher(what, namespace.cloned(), sender);
        while let Some(change) = changes.recv().await {
            sink(change);
        }
    }

    async fn user_name(&self, _: &Call) -> Reply<Option<String>> {
        self.request(Verb::Authorize.unnamed(), |_| Ok(None)).await
    }

    async fn is_allowed(&self, _: &Call, _: Right, _: Option<&Namespace>) -> Reply<bool> {
        // There are no users here; the server refuses `--auth caller` with this backend.
        self.request(Verb::Authorize.unnamed(), |_| Ok(true)).await
    }

    async fn get_export(&self, _: &Call, key: &ServiceKey) -> Reply<Option<ServiceExport>> {
        self.request(Verb::GetExport.of(key.name()), |store| Ok(store.exports.get(key).cloned())).await
    }

    async fn create_export(&self, call: &Call, export: &ServiceExport) -> Reply<ServiceExport> {
        let request = Verb::CreateExport.of(&export.metadata.name);
        let create = self.request(request, |store| store.create_export(export.clone()));
        logged::write(call, "create", "ServiceExport", &export.metadata, false, create).await
    }

    async fn delete_export(&self, call: &Call, fence: Fence<'_>) -> Reply<bool> {
        let delete = self.request(Verb::DeleteExport.of(&fence.0.name), |store| {
            let key = fence.0.key();
            store::check(fence, &store.exports.get(&key).ok_or(Fault::Gone)?.metadata)?;
            Ok(store.delete_export(&key))
        });
        logged::write(call, "delete", "ServiceExport", fence.0, false, delete).await
    }

    async fn get_import(&self, _: &Call, _: &ServiceKey) -> Reply<Import> {
        // The simulator's DNS has no cache, so it needs no imports.
        Ok(Import::Unknown)
    }

    async fn look_up(&self, _: &Call, query: &Query, paging: Paging<'_>) -> Reply<Page<Box<RawValue>>> {
        let request = Verb::LookUp.of(query.resource);
        let list = |store: &mut Store| match query.resource {
            "namespaces" => related::page(store.namespaces(query).iter(), query, paging, store.version),
            "services" => related::page(store.services_as_related(query).iter(), query, paging, store.version),
            _ => related::page(store.all_related(), query, paging, store.version),
        };
        // Tests count the requests in a namespace, as they do from a real audit log.
        match query.namespace {
            Some(_) => self.request(request, list).await,
            None => self.rules.apply(request, || list(&mut self.store.lock())).await,
        }
    }

    async fn follow(&self, _: &Call, query: &Query, version: u64) -> Reply<WatchEvents> {
        let changes = self.request(Verb::Watch.of(query.resource), |store| Ok(store.journal.subscribe())).await?;
        let start = (self.clone(), query.clone(), version, changes);
        let events = stream::try_unfold(start, async |(cluster, query, mut version, mut changes)| {
            let event = loop {
                if let Some(event) = cluster.store.lock().journal.next_for(&query, &mut version)? {
                    break event;
                }
                // The store has the sender, so the channel cannot close.
                let _ = changes.changed().await;
            };
            let event = cluster.rules.apply(Verb::WatchEvent.of(query.resource), || Ok(event)).await?;
            Ok(Some((event, (cluster, query, version, changes))))
        });
        Ok(events.boxed())
    }

    async fn pods_of(&self, _: &Call, service: &Service, paging: Paging<'_>) -> Reply<Page<Box<RawValue>>> {
        let query = Query::pods_of(service);
        self.request(Verb::LookUp.of(query.resource), |store| {
            let simulated = store.has_pods_for_any_selector().then(|| simulator::objects_behind(service));
            match &simulated {
                Some(objects) => related::page(objects.iter(), &query, paging, store.version),
                None => related::page(store.related.iter().map(Arc::as_ref), &query, paging, store.version),
            }
        })
        .await
    }

    async fn log(&self, _: &Call, query: &LogQuery) -> Reply<String> {
        self.request(Verb::LookUp.of(related::LOGS), |store| related::log(store.all_related(), query)).await
    }

    async fn probe(&self, _: &Call, namespace: &Namespace, probe: &Probe) -> Reply<Probed> {
        self.request(Verb::LookUp.of(related::PROXY), |store| Ok(related::probe(store.all_related(), namespace, probe)))
            .await
    }

    fn has_proxies(&self) -> bool {
        false
    }

    fn pod_selector(&self, service: &Service) -> Labels {
        simulator::pod_selector(service)
    }

    fn stand_in_for(&self, proposed: &Service) -> Option<StandIn> {
        simulator::stand_in_for(&self.store, proposed)
    }
}
