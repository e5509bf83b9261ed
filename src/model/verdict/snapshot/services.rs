//! A Service other than the member in hand: a route's backend, a StatefulSet's own, or a rival for an external IP.

use crate::model::service::{Port, Service};

#[derive(Clone, Debug)]
pub struct OtherService {
    pub namespace: String,
    pub name: String,
    pub ports: Vec<Port>,
    pub is_external_name: bool,
    /// It is headless, and its DNS names leave out Pods that are not ready.
    pub hides_unready_pods: bool,
    pub external_ips: Vec<String>,
}

impl From<Service> for OtherService {
    fn from(Service { metadata, spec, .. }: Service) -> Self {
        Self {
            namespace: metadata.namespace,
            name: metadata.name,
            is_external_name: spec.is_external_name(),
            hides_unready_pods: spec.is_headless() && !spec.publish_not_ready_addresses,
            ports: spec.ports,
            external_ips: spec.external_ips,
        }
    }
}
