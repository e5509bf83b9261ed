//! The metadata of a Service or an export.

use std::net::IpAddr;

use k8s_openapi::jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::managers::ManagedFields;
use crate::model::names::{Labels, ServiceKey};

/// The IPs that svcops keeps in a Service's own EndpointSlices, between commas. It is empty while the last of those slices
/// have yet to be deleted.
pub const ENDPOINTS_ANNOTATION: &str = "svcops/endpoints";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Metadata {
    pub name: String,
    pub namespace: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub uid: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub resource_version: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub creation_timestamp: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deletion_timestamp: Option<String>,
    #[serde(skip_serializing_if = "Labels::is_empty")]
    pub labels: Labels,
    #[serde(skip_serializing_if = "Labels::is_empty")]
    pub annotations: Labels,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub owner_references: Vec<Owner>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub finalizers: Vec<String>,
    #[serde(skip_serializing)]
    pub managed_fields: ManagedFields,
    /// `annotations` is empty only to save memory, and a live read has them.
    #[serde(skip)]
    pub lacks_annotations: bool,
    /// What `managed_fields` said of the last write, before they were dropped to save memory.
    #[serde(skip)]
    pub written_at: Option<Timestamp>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Owner {
    pub api_version: String,
    pub kind: String,
    pub name: String,
    pub uid: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub controller: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub block_owner_deletion: Option<bool>,
}

impl Metadata {
    pub fn key(&self) -> ServiceKey {
        ServiceKey::stored(&self.namespace, &self.name)
    }

    pub fn is_terminating(&self) -> bool {
        self.deletion_timestamp.is_some()
    }

    /// The resourceVersion as a number. Within one resource these only grow.
    pub fn version(&self) -> u64 {
        self.resource_version.parse().unwrap_or(0)
    }

    /// The IPs that the Service's definition has listed as its endpoints.
    pub fn own_endpoints(&self) -> Vec<IpAddr> {
        let listed = self.annotations.get(ENDPOINTS_ANNOTATION).into_iter().flat_map(|list| list.split(','));
        listed.filter_map(|ip| ip.parse().ok()).collect()
    }

    pub fn may_have_own_slices(&self) -> bool {
        self.annotations.contains_key(ENDPOINTS_ANNOTATION)
    }

    /// The owner that controls the object. There is at most one.
    pub fn controller(&self) -> Option<&Owner> {
        self.owner_references.iter().find(|owner| owner.controller == Some(true))
    }

    /// What a new object can take over from this one.
    pub fn portable(&self) -> Self {
        Self {
            name: self.name.clone(),
            namespace: self.namespace.clone(),
            labels: self.labels.clone(),
            annotations: self.annotations.clone(),
            owner_references: self.owner_references.clone(),
            ..Self::default()
        }
    }
}
