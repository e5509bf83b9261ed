//! The backend for a real cluster.
//!
//! A method builds a `request` with kube's builders and hands it to one of the `clients`. Each is a stack of
//! our policy (`layers`), svcops' own `credentials`, and a pool of connections (`connect`). What comes back is an
//! answer, which `replies` reads and which may be a `refusal`, or else a `failure`.
//!
//! kube's `Api` is not used, because it hides the API server's warnings and cannot carry a caller's token.

mod clients;
mod clock;
mod connect;
mod credentials;
mod events;
mod exports;
mod failure;
mod layers;
mod probe;
mod refusal;
mod replies;
mod request;
mod stale;
#[cfg(test)]
mod tests;
mod watch;

use std::sync::Arc;

use async_trait::async_trait;
use futures::{StreamExt, TryStreamExt};
use http::StatusCode;
use k8s_openapi::{
    api::{
        authentication::v1::SelfSubjectReview,
        authorization::v1::{ResourceAttributes, SelfSubjectAccessReview, SelfSubjectAccessReviewSpec},
        core::v1 as core,
        discovery::v1::EndpointSlice,
    },
    jiff::Timestamp,
};
use kube::core::params::{ListParams, WatchParams};
use serde::de::IgnoredAny;
use serde_json::{Value, value::RawValue};

use self::{
    clients::Clients,
    replies::{Answer, List, found},
    request::{Collection, Request, page},
};
pub use self::{
    connect::{ConnectError, Loaded, load_config},
    credentials::PLUGIN_OUTPUT,
    layers::slots::SlotLimits,
};
use super::{
    Cluster, Fence, LogQuery, Page, Paging, Propagation, Query, Reply, Right, Sink, WatchEvents, Watched, logged,
};
use crate::{
    call::Call,
    metrics::Metrics,
    model::{
        ensure::outcome::Written,
        error::Error,
        export::{Import, ServiceExport},
        names::{Labels, Namespace, ServiceKey},
        phrases,
        service::{Metadata, Service},
        verdict::snapshot::{Probe, Probed},
    },
};

pub struct KubeCluster {
    clients: Clients,
    exports: exports::Served,
    imports: exports::Served,
    readyz: stale::Readyz,
    metrics: Arc<Metrics>,
}

impl KubeCluster {
    pub fn new(config: &kube::Config, slots: SlotLimits, metrics: Arc<Metrics>) -> Result<Self, ConnectError> {
        Ok(Self {
            clients: Clients::new(config, slots, &metrics)?,
            readyz: stale::Readyz::default(),
            exports: exports::Served::new("serviceexports"),
            imports: exports::Served::new("serviceimports"),
            metrics,
        })
    }

    /// Reads svcops' own credentials now, so that bad ones are found at start-up. It does not ask the cluster.
    pub async fn load_credentials(&self) -> Result<(), ConnectError> {
        self.clients.load_credentials().await
    }

    /// Rights are checked first, so a kind that the cluster does not have may be refused as forbidden.
    async fn lacks_api(&self, call: &Call, query: &Query, answer: &Answer) -> bool {
        if answer.status != StatusCode::FORBIDDEN {
            return answer.is_unserved();
        }
        self.clients.send(call, Request::discovery(query.api_version)).await.is_ok_and(|group| group.is_unserved())
    }

    /// For a request whose answer has nothing of use in it.
    async fn send(&self, call: &Call, request: Request) -> Reply<()> {
        self.clients.send(call, request).await?.json::<IgnoredAny>().map(drop)
    }

    async fn write(&self, call: &Call, request: Request) -> Reply<Written> {
        let answer = self.clients.send(call, request).await?;
        Ok(Written { service: answer.json()?, warnings: answer.warnings })
    }
}

fn services(namespace: &Namespace) -> Collection {
    Collection::of::<core::Service>(Some(namespace))
}

fn slices(beside: &Metadata) -> Collection {
    Collection::of::<EndpointSlice>(Some(beside.key().namespace()))
}

fn label_selector(labels: &Labels) -> Option<String> {
    (!labels.is_empty()).then(|| phrases::selector(labels))
}

fn name_selector(query: &Query) -> Option<String> {
    let escaped = query.name.as_ref()?.replace('\\', "\\\\").replace(',', "\\,").replace('=', "\\=");
    Some(format!("metadata.name={escaped}"))
}

fn labelled(labels: &Labels, paging: Paging<'_>) -> ListParams {
    ListParams { label_selector: label_selector(labels), ..page(paging) }
}

impl<T> From<List<T>> for Page<T> {
    fn from(List { metadata, items }: List<T>) -> Self {
        Self {
            items,
            next: metadata.next,
            remaining: metadata.remaining_item_count,
            version: metadata.resource_version.parse().unwrap_or(0),
        }
    }
}

#[async_trait]
impl Cluster for KubeCluster {
    async fn get(&self, call: &Call, key: &ServiceKey) -> Reply<Option<Service>> {
        found(self.clients.send(call, services(key.namespace()).get(key.name())).await?.json())
    }

    async fn list(
        &self,
        call: &Call,
        namespace: &Namespace,
        labels: &Labels,
        paging: Paging<'_>,
    ) -> Reply<Page<Service>> {
        let request = services(namespace).list(&labelled(labels, paging));
        let answer = self.clients.send(call, request).await?;
        if !paging.token.is_empty() && (matches!(answer.status.as_u16(), 400 | 410) || answer.is_from_the_future()) {
            return Err(Error::invalid("page_token", "is not valid or has expired; start from the first page").into());
        }
        let list: List<Service> = answer.json()?;
        Ok(list.into())
    }

    async fn create(&self, call: &Call, service: &Service, dry_run: bool) -> Reply<Written> {
        let request = services(service.key().namespace()).create(&service.to_json(), dry_run);
        logged::write(call, "create", "Service", &service.metadata, dry_run, self.write(call, request)).await
    }

    async fn patch(&self, call: &Call, Fence(object): Fence<'_>, mut patch: Value, dry_run: bool) -> Reply<Written> {
        patch["metadata"]["uid"] = object.uid.as_str().into();
        patch["metadata"]["resourceVersion"] = object.resource_version.as_str().into();
        let key = object.key();
        let request = services(key.namespace()).merge_patch(key.name(), &patch, dry_run);
        logged::write(call, "patch", "Service", object, dry_run, self.write(call, request)).await
    }

    async fn delete(
        &self,
        call: &Call,
        fence: Fence<'_>,
        propagation: Propagation,
        dry_run: bool,
    ) -> Reply<Option<Service>> {
        let request = services(fence.0.key().namespace()).delete(fence, propagation, dry_run);
        let delete = async { self.clients.send(call, request).await?.json::<Service>() };
        let last = logged::write(call, "delete", "Service", fence.0, dry_run, delete).await?;
        Ok(Some(last).filter(|last| last.metadata.is_terminating() && !last.metadata.finalizers.is_empty()))
    }

    async fn put_slice(&self, call: &Call, fence: Option<Fence<'_>>, mut slice: Value, dry_run: bool) -> Reply<()> {
        let object = logged::subject(&slice);
        let (verb, request) = match fence {
            None => ("create", slices(&object).create(&slice, dry_run)),
            Some(Fence(live)) => {
                slice["metadata"]["uid"] = live.uid.as_str().into();
                slice["metadata"]["resourceVersion"] = live.resource_version.as_str().into();
                ("patch", slices(&object).merge_patch(&object.name, &slice, dry_run))
            }
        };
        logged::write(call, verb, "EndpointSlice", &object, dry_run, self.send(call, request)).await
    }

    async fn delete_slice(&self, call: &Call, fence: Fence<'_>, dry_run: bool) -> Reply<()> {
        let request = slices(fence.0).delete(fence, Propagation::Background, dry_run);
        logged::write(call, "delete", "EndpointSlice", fence.0, dry_run, self.send(call, request)).await
    }

    async fn watch(&self, what: Watched, namespace: Option<&Namespace>, sink: Sink<'_>) {
        watch::run(&self.clients, &self.readyz, &self.metrics, what, namespace, sink).await;
    }

    fn reset_watches(&self) {
        self.clients.reset_watches();
    }

    async fn user_name(&self, call: &Call) -> Reply<Option<String>> {
        let request = Collection::of::<SelfSubjectReview>(None).review(&SelfSubjectReview::default());
        let answer = self.clients.send(call, request).await?;
        // The server looks at the token first, so these two mean that it is good.
        if matches!(answer.status.as_u16(), 403 | 404) {
            return Ok(None);
        }
        Ok(answer.json::<SelfSubjectReview>()?.status.and_then(|status| status.user_info?.username))
    }

    async fn is_allowed(&self, call: &Call, right: Right, namespace: Option<&Namespace>) -> Reply<bool> {
        let (verb, subresource) = match right {
            Right::Get => ("get", None),
            Right::List => ("list", None),
            Right::Watch => ("watch", None),
            Right::Proxy => ("get", Some("proxy".into())),
        };
        let attributes = ResourceAttributes {
            namespace: namespace.map(Namespace::to_string),
            verb: Some(verb.into()),
            resource: Some("services".into()),
            subresource,
            ..ResourceAttributes::default()
        };
        let spec = SelfSubjectAccessReviewSpec { resource_attributes: Some(attributes), ..Default::default() };
        let question = SelfSubjectAccessReview { spec, ..Default::default() };
        let request = Collection::of::<SelfSubjectAccessReview>(None).review(&question);
        let review: SelfSubjectAccessReview = self.clients.send(call, request).await?.json()?;
        Ok(review.status.is_some_and(|status| status.allowed))
    }

    async fn get_export(&self, call: &Call, key: &ServiceKey) -> Reply<Option<ServiceExport>> {
        self.exports.get(&self.clients, call, key).await
    }

    async fn create_export(&self, call: &Call, export: &ServiceExport) -> Reply<ServiceExport> {
        let create = self.exports.create(&self.clients, call, export);
        logged::write(call, "create", "ServiceExport", &export.metadata, false, create).await
    }

    async fn delete_export(&self, call: &Call, fence: Fence<'_>) -> Reply<bool> {
        logged::write(call, "delete", "ServiceExport", fence.0, false, self.exports.delete(&self.clients, call, fence))
            .await
    }

    async fn get_import(&self, call: &Call, key: &ServiceKey) -> Reply<Import> {
        self.imports.get_import(&self.clients, call, key).await
    }

    async fn look_up(&self, call: &Call, query: &Query, paging: Paging<'_>) -> Reply<Page<Box<RawValue>>> {
        let params = ListParams { field_selector: name_selector(query), ..labelled(&query.labels, paging) };
        let collection = Collection::new(query.api_version, query.namespace.as_ref(), query.resource);
        let request = if query.metadata_only { collection.list_metadata(&params) } else { collection.list(&params) };
        let answer = self.clients.send(call, request.within(query.most_bytes)).await?;
        if query.is_of_an_extension() && self.lacks_api(call, query, &answer).await {
            return Ok(Page { items: Vec::new(), next: String::new(), remaining: None, version: 0 });
        }
        Ok(answer.json::<List<Box<RawValue>>>()?.into())
    }

    async fn follow(&self, call: &Call, query: &Query, version: u64) -> Reply<WatchEvents> {
        let params = WatchParams {
            label_selector: label_selector(&query.labels),
            field_selector: name_selector(query),
            ..events::params()
        };
        let collection = Collection::new(query.api_version, query.namespace.as_ref(), query.resource);
        let response = self.clients.open_as(call, collection.watch(&params, &version.to_string())).await?;
        if !response.status().is_success() {
            return Err(Answer::read(response, call.token.is_some()).await?.fault());
        }
        Ok(events::of(response).err_into().boxed())
    }

    fn now(&self) -> Timestamp {
        self.clients.clock.now()
    }

    async fn log(&self, call: &Call, query: &LogQuery) -> Reply<String> {
        self.clients.send(call, Request::log(query)).await?.text()
    }

    async fn probe(&self, call: &Call, namespace: &Namespace, probe: &Probe) -> Reply<Probed> {
        Ok(probe::send(&self.clients, call, namespace, probe).await?)
    }
}
