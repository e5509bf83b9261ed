//! The backend trait. It is storage, not behaviour: every decision sits above it, so the logic that is tested on the
//! memory backend is the logic that runs against a cluster.

#[cfg(test)]
mod contract;
pub mod kube;
pub mod logged;
pub mod memory;
mod query;

use async_trait::async_trait;
use futures::stream::BoxStream;
use k8s_openapi::jiff::Timestamp;
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Value, value::RawValue};

pub use self::query::{LogQuery, Query};
use crate::{
    call::Call,
    model::{
        endpoints::slice::Slice,
        ensure::outcome::Written,
        error::{Error, Reason},
        export::{Import, ServiceExport},
        names::{Labels, Namespace, ServiceKey},
        service::{Metadata, Service},
        verdict::snapshot::{Probe, Probed},
    },
};

/// The API server ends any request after a minute, however slow its admission webhooks are.
pub const LONGEST_REQUEST: std::time::Duration = std::time::Duration::from_secs(65);

pub type Reply<T> = Result<T, Fault>;

/// Why a request failed. All but `Failed` mean that someone else was faster: read again and decide again.
#[derive(Debug, thiserror::Error)]
pub enum Fault {
    #[error("it already exists")]
    AlreadyExists,
    #[error("it has changed since it was read")]
    Conflict,
    #[error("it no longer exists")]
    Gone,
    #[error(transparent)]
    Failed(#[from] Error),
}

impl From<Fault> for Error {
    fn from(fault: Fault) -> Self {
        match fault {
            Fault::Failed(error) => error,
            race => Error::new(Reason::Contended, format!("another writer got in the way ({race}); try again")),
        }
    }
}

/// The object that a write was decided on. The write fails with `Conflict` if the object has changed since.
#[derive(Clone, Copy, Debug)]
pub struct Fence<'a>(pub &'a Metadata);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Propagation {
    #[default]
    Background,
    Foreground,
    Orphan,
}

/// Which part of a list to return. The default is all of it.
#[derive(Clone, Copy, Debug, Default)]
pub struct Paging<'a> {
    pub limit: Option<usize>,
    pub token: &'a str,
}

#[derive(Debug)]
pub struct Page<T> {
    /// In the order of their names.
    pub items: Vec<T>,
    /// Empty on the last page.
    pub next: String,
    /// How many objects come after this page, if the cluster says.
    pub remaining: Option<usize>,
    /// The resourceVersion at which the list was taken.
    pub version: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Watched {
    Services,
    Slices,
}

impl Watched {
    pub fn resource(self) -> &'static str {
        match self {
            Self::Services => "services",
            Self::Slices => "endpointslices",
        }
    }
}

/// What a watch reports: `Listing`, every object, `Synced`, then changes, until `Lost` starts it over.
#[derive(Clone, Debug)]
pub enum Change {
    /// Sent before the list is asked for. Whatever is not reported again by `Synced` has been deleted.
    Listing,
    Synced {
        version: u64,
    },
    Lost,
    Service(Box<Service>),
    ServiceGone {
        key: ServiceKey,
        version: u64,
    },
    Slice(Slice),
    SliceGone(Slice),
}

pub type Sink<'a> = &'a (dyn Fn(Change) + Send + Sync);

/// One line of a watch, as the API spells it.
#[derive(Debug, Deserialize)]
pub struct WatchEvent {
    #[serde(rename = "type")]
    pub kind: EventKind,
    pub object: Box<RawValue>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum EventKind {
    Added,
    Modified,
    Deleted,
    /// Its object has only a resourceVersion, to resume from.
    Bookmark,
    /// Its object says why the watch cannot go on. A backend passes that on as an error.
    Error,
}

/// It ends when the cluster ends the watch in good order, as it does every few minutes.
pub type WatchEvents = BoxStream<'static, Result<WatchEvent, Error>>;

/// A right on Services.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Right {
    Get,
    List,
    Watch,
    /// To send them requests through the API server.
    Proxy,
}

/// Pods that a simulated cluster has made for a Service that is only proposed. They go when this is dropped.
pub struct StandIn {
    pub pod_selector: Labels,
    pub _pods: Box<dyn Send + Sync>,
}

#[async_trait]
pub trait Cluster: Send + Sync {
    async fn get(&self, call: &Call, key: &ServiceKey) -> Reply<Option<Service>>;
    /// The Services that have these labels.
    async fn list(
        &self,
        call: &Call,
        namespace: &Namespace,
        labels: &Labels,
        paging: Paging<'_>,
    ) -> Reply<Page<Service>>;
    /// A field that the cluster does not know is an error, which comes before `AlreadyExists`.
    async fn create(&self, call: &Call, service: &Service, dry_run: bool) -> Reply<Written>;
    /// `patch` is a JSON merge patch.
    async fn patch(&self, call: &Call, fence: Fence<'_>, patch: Value, dry_run: bool) -> Reply<Written>;
    /// Returns the Service if finalizers still hold it.
    async fn delete(
        &self,
        call: &Call,
        fence: Fence<'_>,
        propagation: Propagation,
        dry_run: bool,
    ) -> Reply<Option<Service>>;

    /// Creates an EndpointSlice, or with a fence, applies `slice` to the one of its name as a JSON merge patch.
    async fn put_slice(&self, call: &Call, fence: Option<Fence<'_>>, slice: Value, dry_run: bool) -> Reply<()>;
    async fn delete_slice(&self, call: &Call, fence: Fence<'_>, dry_run: bool) -> Reply<()>;

    /// Reports to `sink` for ever, with svcops' own rights. `None` is every namespace.
    async fn watch(&self, what: Watched, namespace: Option<&Namespace>, sink: Sink<'_>);
    /// Gives up the watches' connection, because what it delivers is out of date. Watches that begin later use a new one.
    fn reset_watches(&self) {}
    /// The name of the user whose token the call has. `None` if the token is good, but the cluster gives no name.
    async fn user_name(&self, call: &Call) -> Reply<Option<String>>;
    /// Whether the caller has the right on all of the namespace's Services. `None` is every namespace.
    async fn is_allowed(&self, call: &Call, right: Right, namespace: Option<&Namespace>) -> Reply<bool>;

    /// `None` also if the cluster has no ServiceExport API.
    async fn get_export(&self, call: &Call, key: &ServiceKey) -> Reply<Option<ServiceExport>>;
    async fn create_export(&self, call: &Call, export: &ServiceExport) -> Reply<ServiceExport>;
    /// Returns whether finalizers still hold it.
    async fn delete_export(&self, call: &Call, fence: Fence<'_>) -> Reply<bool>;

    /// How far the cluster has come with the ServiceImport of this name.
    async fn get_import(&self, call: &Call, key: &ServiceKey) -> Reply<Import>;

    /// Objects of any other kind, each as the API spells it. `Query::page` reads them into a type.
    async fn look_up(&self, call: &Call, query: &Query, paging: Paging<'_>) -> Reply<Page<Box<RawValue>>>;
    /// Opens a watch with the caller's rights, for the changes to a list since it had this version.
    async fn follow(&self, call: &Call, query: &Query, version: u64) -> Reply<WatchEvents>;
    /// The Pods that match the selector of `service`, which need not have been written yet.
    async fn pods_of(&self, call: &Call, service: &Service, paging: Paging<'_>) -> Reply<Page<Box<RawValue>>> {
        self.look_up(call, &Query::pods_of(service), paging).await
    }
    async fn log(&self, call: &Call, query: &LogQuery) -> Reply<String>;
    /// Sends one GET to a Pod through the API server, and never repeats it.
    async fn probe(&self, call: &Call, namespace: &Namespace, probe: &Probe) -> Reply<Probed>;
    /// By the cluster's clock, which its objects' times are of.
    fn now(&self) -> Timestamp {
        Timestamp::now()
    }
    /// Whether a change takes a moment to reach the Nodes' proxies.
    fn has_proxies(&self) -> bool {
        true
    }

    /// The labels by which this cluster's controllers pick the Service's Pods.
    fn pod_selector(&self, service: &Service) -> Labels {
        service.spec.selector.clone()
    }
    /// A real cluster's Pods are there whether or not a Service selects them, so it needs none.
    fn stand_in_for(&self, _proposed: &Service) -> Option<StandIn> {
        None
    }
}

impl Query {
    /// One page of the objects, each read as a `T`.
    pub async fn page<T: DeserializeOwned>(
        &self,
        cluster: &dyn Cluster,
        call: &Call,
        paging: Paging<'_>,
    ) -> Reply<Page<T>> {
        let Page { items, next, remaining, version } = cluster.look_up(call, self, paging).await?;
        let items = items.iter().map(|json| self.parse(json)).collect::<Result<_, _>>()?;
        Ok(Page { items, next, remaining, version })
    }
}

pub fn no_export_api() -> Error {
    let message = "the cluster has no ServiceExport API (multicluster.x-k8s.io or net.gke.io); \
                   install a Multi-Cluster Services implementation and its CRDs";
    Error::new(Reason::McsNotInstalled, message)
}
