//! The backend for a real cluster.
//!
//! kube supplies configuration, credentials and TLS. Its `Api` is not used: it hides status codes and warnings, retries
//! for minutes, and cannot tell a hung server from a slow one.

mod connect;
mod exports;
mod lookups;
mod replies;
mod request;
#[cfg(test)]
mod tests;
mod transport;
mod watch;

use std::sync::Arc;

use async_trait::async_trait;
use k8s_openapi::{
    api::authorization::v1::{ResourceAttributes, SelfSubjectAccessReview, SelfSubjectAccessReviewSpec},
    apimachinery::pkg::apis::meta::v1::{DeleteOptions, Preconditions},
};
use serde_json::{Value, json, value::RawValue};

pub use self::connect::{ConnectError, load_config};
use self::{
    replies::{List, found},
    request::{Request, Verb},
    transport::Transport,
};
use super::{Call, Cluster, Fault, Fence, Page, Paging, Propagation, Query, Reply, Sink, Watched, logged};
use crate::{
    metrics::Metrics,
    model::{
        app::App,
        ensure::outcome::Written,
        error::{Error, Reason},
        export::ServiceExport,
        names::{Namespace, ServiceKey},
        phrases,
        service::Service,
    },
};

const CORE: &str = "/api/v1";

pub struct KubeCluster {
    transport: Transport,
    exports: exports::Served,
    metrics: Arc<Metrics>,
}

impl KubeCluster {
    pub fn new(config: &kube::Config, metrics: Arc<Metrics>) -> Result<Self, ConnectError> {
        Ok(Self { transport: Transport::new(config, metrics.clone())?, exports: exports::Served::default(), metrics })
    }

    async fn write(&self, call: &Call, request: Request, dry_run: bool) -> Reply<Written> {
        let answer = self.transport.send(call, &request.strict().dry_run(dry_run)).await?;
        Ok(Written { service: answer.json()?, warnings: answer.warnings })
    }
}

fn service(verb: Verb, key: &ServiceKey) -> Request {
    Request::new(verb, CORE, Some(key.namespace()), "services").named(key.name())
}

fn delete_options(Fence(object): Fence<'_>, propagation: Propagation, dry_run: bool) -> Value {
    json!(DeleteOptions {
        preconditions: Some(Preconditions {
            uid: Some(object.uid.clone()),
            resource_version: Some(object.resource_version.clone()),
        }),
        propagation_policy: Some(format!("{propagation:?}")),
        // With a body, the API server ignores `dryRun` in the query and deletes for real.
        dry_run: dry_run.then(|| vec!["All".into()]),
        ..DeleteOptions::default()
    })
}

#[async_trait]
impl Cluster for KubeCluster {
    async fn get(&self, call: &Call, key: &ServiceKey) -> Reply<Option<Service>> {
        found(self.transport.send(call, &service(Verb::Get, key)).await?.json())
    }

    async fn list(&self, call: &Call, namespace: &Namespace, app: &App, paging: Paging<'_>) -> Reply<Page<Service>> {
        let request = Request::new(Verb::List, CORE, Some(namespace), "services")
            .query("labelSelector", &phrases::selector(&app.labels()))
            .page(paging);
        let answer = self.transport.send(call, &request).await?;
        if !paging.token.is_empty() && matches!(answer.status.as_u16(), 400 | 410) {
            return Err(Error::invalid("page_token", "is not valid or has expired; start from the first page").into());
        }
        let list: List<Service> = answer.json()?;
        Ok(Page { items: list.items, next: list.metadata.next })
    }

    async fn create(&self, call: &Call, service: &Service, dry_run: bool) -> Reply<Written> {
        let request =
            Request::new(Verb::Create, CORE, Some(service.key().namespace()), "services").body(&service.to_json());
        logged::write("create", "Service", &service.metadata, dry_run, self.write(call, request, dry_run)).await
    }

    async fn patch(&self, call: &Call, Fence(object): Fence<'_>, mut patch: Value, dry_run: bool) -> Reply<Written> {
        patch["metadata"]["uid"] = object.uid.as_str().into();
        patch["metadata"]["resourceVersion"] = object.resource_version.as_str().into();
        let request = service(Verb::Patch, &object.key()).body(&patch);
        logged::write("patch", "Service", object, dry_run, self.write(call, request, dry_run)).await
    }

    async fn delete(
        &self,
        call: &Call,
        fence: Fence<'_>,
        propagation: Propagation,
        dry_run: bool,
    ) -> Reply<Option<Service>> {
        let request =
            service(Verb::Delete, &fence.0.key()).dry_run(dry_run).body(&delete_options(fence, propagation, dry_run));
        let delete = async { self.transport.send(call, &request).await?.json::<Service>() };
        let last = logged::write("delete", "Service", fence.0, dry_run, delete).await?;
        Ok(Some(last).filter(|last| last.metadata.is_terminating() && !last.metadata.finalizers.is_empty()))
    }

    async fn watch(&self, what: Watched, namespace: Option<&Namespace>, sink: Sink<'_>) {
        watch::run(&self.transport, &self.metrics, what, namespace, sink).await;
    }

    async fn authorize_list(&self, call: &Call, namespace: &Namespace) -> Reply<()> {
        let attributes = ResourceAttributes {
            namespace: Some(namespace.to_string()),
            verb: Some("list".into()),
            resource: Some("services".into()),
            ..ResourceAttributes::default()
        };
        let spec = SelfSubjectAccessReviewSpec { resource_attributes: Some(attributes), ..Default::default() };
        let request = Request::new(Verb::Create, "/apis/authorization.k8s.io/v1", None, "selfsubjectaccessreviews")
            .body(&json!(SelfSubjectAccessReview { spec, ..Default::default() }));
        let review: SelfSubjectAccessReview = self.transport.send(call, &request).await?.json()?;
        if review.status.is_some_and(|status| status.allowed) {
            return Ok(());
        }
        Err(Fault::Failed(Error::new(Reason::Forbidden, format!("the caller may not list Services in {namespace}"))))
    }

    async fn get_export(&self, call: &Call, key: &ServiceKey) -> Reply<Option<ServiceExport>> {
        self.exports.get(&self.transport, call, key).await
    }

    async fn create_export(&self, call: &Call, export: &ServiceExport) -> Reply<ServiceExport> {
        let create = self.exports.create(&self.transport, call, export);
        logged::write("create", "ServiceExport", &export.metadata, false, create).await
    }

    async fn delete_export(&self, call: &Call, fence: Fence<'_>) -> Reply<bool> {
        logged::write("delete", "ServiceExport", fence.0, false, self.exports.delete(&self.transport, call, fence))
            .await
    }

    async fn look_up(&self, call: &Call, query: &Query, paging: Paging<'_>) -> Reply<Page<Box<RawValue>>> {
        lookups::look_up(&self.transport, call, query, paging).await
    }
}
