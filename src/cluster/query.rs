//! What to read besides Services: a list of Pods, Events, Nodes and the like, or a container's log.

use std::collections::BTreeSet;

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
    /// A label, and the values that it may have.
    pub one_of: Option<(String, BTreeSet<String>)>,
    /// Each is a path such as `involvedObject.uid`, and the value that it must have.
    pub fields: Vec<(&'static str, String)>,
    /// Leave out all but each object's `metadata`.
    pub metadata_only: bool,
    /// The API server may answer from its cache, which can be behind. All then comes in one page, whatever the limit.
    pub allows_stale: bool,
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
            fields: Vec::new(),
            metadata_only: false,
            allows_stale: false,
            one_of: None,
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

    pub fn labelled_one_of(self, key: &str, values: BTreeSet<String>) -> Self {
        Self { one_of: Some((key.into(), values)), ..self }
    }

    pub fn within(self, bytes: usize) -> Self {
        Self { most_bytes: Some(bytes), ..self }
    }

    pub fn with_field(mut self, path: &'static str, value: &str) -> Self {
        self.fields.push((path, value.into()));
        self
    }

    /// Only the one with this name, if there is a name. That takes no more than the right to list.
    pub fn named(self, name: Option<&str>) -> Self {
        name.into_iter().fold(self, |query, name| query.with_field("metadata.name", name))
    }

    pub fn metadata_only(self) -> Self {
        Self { metadata_only: true, ..self }
    }

    pub fn allowing_stale(self) -> Self {
        Self { allows_stale: true, ..self }
    }

    /// Reads one of the objects.
    pub fn parse<T: DeserializeOwned>(&self, json: &RawValue) -> Result<T, Error> {
        serde_json::from_str(json.get()).map_err(|error| {
            Error::new(Reason::Unexpected, format!("cannot read the cluster's {}: {error}", self.resource))
        })
    }
}
