//! What svcops stores on a Service. Every later release must read all of it; docs/ownership.md gives the format.

use serde::{Deserialize, Serialize};

use crate::model::service::{Metadata, Owner};

/// Keys under this prefix are svcops' own.
pub const PREFIX: &str = "svcops/";
pub const APP_LABEL: &str = "svcops/app";
pub const RECIPE_LABEL: &str = "svcops/recipe";
/// The value of that label on the Service that SyncLoadBalancer makes.
pub const LOAD_BALANCER_RECIPE: &str = "load-balancer";
/// Raised by every write that changes the spec. The EndpointSlice controller copies it to the slices that it has
/// brought up to date, which is how readiness tells them from stale ones.
pub const GENERATION_LABEL: &str = "svcops/generation";
pub const MANAGED_ANNOTATION: &str = "svcops/managed";
/// Changed on the Services that a call keeps, just before it prunes others. Only the change matters, never the value.
pub const PRUNED_AT_ANNOTATION: &str = "svcops/pruned-at";

const FORMAT: u32 = 1;

/// What svcops set, and so what it may remove.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Record {
    v: u32,
    /// The app that it was ensured for.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub app: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub labels: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub annotations: Vec<String>,
    /// Owner UIDs.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub owners: Vec<String>,
    /// Spec fields that svcops does not know; one inside a port is written `ports.<field>`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub spec: Vec<String>,
    /// Someone else made the Service, so the lists above hold only what svcops added or changed.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub adopted: bool,
}

impl Record {
    /// The record of having set all of `metadata`.
    pub fn listing(metadata: &Metadata, app: &str, spec: Vec<String>) -> Self {
        Self {
            v: FORMAT,
            app: app.into(),
            labels: metadata.labels.keys().cloned().collect(),
            annotations: metadata.annotations.keys().cloned().collect(),
            owners: metadata.owner_references.iter().map(|owner| owner.uid.clone()).collect(),
            spec,
            adopted: false,
        }
    }

    /// `None` if svcops never managed the Service. A damaged record lists nothing, so that nothing is removed.
    pub fn read(metadata: &Metadata) -> Option<Self> {
        metadata.annotations.get(MANAGED_ANNOTATION).map(|json| serde_json::from_str(json).unwrap_or_default())
    }

    /// The Service's controlling owner, unless svcops set it.
    pub fn foreign_controller<'a>(&self, metadata: &'a Metadata) -> Option<&'a Owner> {
        metadata.controller().filter(|owner| !self.owners.contains(&owner.uid))
    }

    pub fn write(&self, metadata: &mut Metadata) {
        metadata.annotations.insert(MANAGED_ANNOTATION.into(), serde_json::to_string(self).unwrap_or_default());
    }
}

/// 1 for a Service that svcops has just created, and 0 for one that it never wrote.
pub fn generation(metadata: &Metadata) -> u64 {
    metadata.labels.get(GENERATION_LABEL).and_then(|value| value.parse().ok()).unwrap_or(0)
}

pub fn raise_generation(metadata: &mut Metadata) {
    metadata.labels.insert(GENERATION_LABEL.into(), generation(metadata).wrapping_add(1).to_string());
}
