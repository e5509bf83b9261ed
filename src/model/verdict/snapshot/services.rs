//! A Service other than the one under diagnosis: a route's backend, or a rival for an external IP.

use crate::model::service::{Port, Service};

#[derive(Clone, Debug)]
pub struct OtherService {
    pub namespace: String,
    pub name: String,
    pub ports: Vec<Port>,
    pub is_external_name: bool,
    pub external_ips: Vec<String>,
}

impl From<Service> for OtherService {
    fn from(Service { metadata, spec, .. }: Service) -> Self {
        Self {
            namespace: metadata.namespace,
            name: metadata.name,
            is_external_name: spec.is_external_name(),
            ports: spec.ports,
            external_ips: spec.external_ips,
        }
    }
}
