//! What to read besides Services: a list of Pods, Events, Nodes and the like, or a container's log.

use k8s_openapi::{Resource, api::core::v1::Pod};
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;

use crate::model::{
    error::{Error, Reason},
    names::{Labels, Namespace},
    service::Service,
};

/// Which objects to list. Backends treat every kind alike, so a new kind needs no change to them.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Query {
    /// Such as `v1` or `apps/v1`.
    pub api_version: &'static str,
    /// Such as `pods`.
    pub resource: &'static str,
    /// `None` for a kind that has no namespace, or for every namespace.
    pub namespace: Option<Namespace>,
    pub labels: Labels,
    pub name: Option<String>,
    /// Leave out all but each object's `metadata`.
    pub metadata_only: bool,
    /// A larger answer is cut off, and fails with LIMIT_EXCEEDED.
    pub most_bytes: Option<usize>,
}

/// The last `lines` of a container's log, cut off after `bytes`.
#[derive(Clone, Debug)]
pub struct LogQuery {
    pub namespace: Namespace,
    pub pod: String,
    pub container: String,
    /// That of the run before the present one.
    pub is_previous: bool,
    pub lines: usize,
    pub bytes: usize,
}

impl Query {
    /// Every object of the kind `K`.
    pub fn all<K: Resource>(namespace: Option<&Namespace>) -> Self {
        Self::of(K::API_VERSION, K::URL_PATH_SEGMENT, namespace)
    }

    /// The Pods that match the Service's selector.
    pub fn pods_of(service: &Service) -> Self {
        Self::all::<Pod>(Some(service.key().namespace())).labelled(service.spec.selector.clone())
    }

    /// Every object of a kind that the cluster may not have. There are then none.
    pub fn of(api_version: &'static str, resource: &'static str, namespace: Option<&Namespace>) -> Self {
        Self {
            api_version,
            resource,
            namespace: namespace.cloned(),
            labels: Labels::new(),
            name: None,
            metadata_only: false,
            most_bytes: None,
        }
    }

    /// Whether its kind comes with a CRD, which the cluster may lack.
    pub fn is_of_an_extension(&self) -> bool {
        let group = self.api_version.split('/').next().unwrap_or_default();
        group == "gateway.networking.k8s.io" || (group.contains('.') && !group.ends_with(".k8s.io"))
    }

    pub fn labelled(self, labels: Labels) -> Self {
        Self { labels, ..self }
    }

    pub fn within(self, bytes: usize) -> Self {
        Self { most_bytes: Some(bytes), ..self }
    }

    /// Only the one with this name. That takes no more than the right to list.
    pub fn named(self, name: &str) -> Self {
        Self { name: Some(name.into()), ..self }
    }

    pub fn metadata_only(self) -> Self {
        Self { metadata_only: true, ..self }
    }

    /// Reads one of the objects.
    pub fn parse<T: DeserializeOwned>(&self, json: &RawValue) -> Result<T, Error> {
        serde_json::from_str(json.get()).map_err(|error| self.unreadable(error))
    }

    pub fn unreadable(&self, error: serde_json::Error) -> Error {
        Error::new(Reason::Unexpected, format!("cannot read the cluster's {}: {error}", self.resource))
    }
}
