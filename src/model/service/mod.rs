//! A Service as the cluster stores it.

pub mod addresses;
pub mod defaults;
mod json;
pub mod managers;
mod metadata;
pub mod nodes;
mod port_use;
mod spec;
mod status;
pub mod validate;
mod vocabulary;

use serde::{Deserialize, Serialize};
use serde_json::Value;

pub use self::{
    json::{Object, is_empty},
    metadata::{ENDPOINTS_ANNOTATION, Metadata, Owner},
    port_use::{Scheme, names_a_side_port},
    spec::{HEADLESS, Port, SessionAffinityConfig, Spec, TargetPort},
    status::{Condition, Ingress, LoadBalancerStatus, Status},
    vocabulary::{IpFamily, IpFamilyPolicy, Protocol, ServiceType, SessionAffinity, TrafficPolicy, Vocabulary},
};
use super::{limits, names::ServiceKey};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Service {
    pub metadata: Metadata,
    pub spec: Spec,
    #[serde(skip_serializing_if = "Status::is_empty")]
    pub status: Status,
}

impl Service {
    /// Kubernetes goes on listing the Pods of a Service that has lost its selector.
    pub fn commands_to_remove_leftovers(&self) -> String {
        let Metadata { namespace, name, .. } = &self.metadata;
        format!(
            "kubectl -n {namespace} delete endpoints {name}; kubectl -n {namespace} delete endpointslices -l \
             kubernetes.io/service-name={name},endpointslice.kubernetes.io/managed-by=endpointslice-controller.k8s.io"
        )
    }

    /// A Service to send to the cluster, which has no status.
    pub fn new(metadata: Metadata, spec: Spec) -> Self {
        Self { metadata, spec, status: Status::default() }
    }

    pub fn key(&self) -> ServiceKey {
        self.metadata.key()
    }

    /// What is worth holding for a long time, and in thousands of copies.
    pub fn slimmed(mut self) -> Self {
        let managed_fields = std::mem::take(&mut self.metadata.managed_fields);
        self.metadata.written_at = managed_fields.latest_time().or(self.metadata.written_at);
        if limits::bytes_of(&self.metadata.annotations) > limits::KEPT_ANNOTATION_BYTES {
            self.metadata
                .annotations
                .retain(|key, list| key == ENDPOINTS_ANNOTATION && list.len() < limits::KEPT_ANNOTATION_BYTES);
            self.metadata.lacks_annotations = true;
        }
        self
    }

    /// The object as the API spells it, with `apiVersion` and `kind`.
    pub fn to_json(&self) -> Value {
        let mut json = serde_json::json!(self);
        json["apiVersion"] = "v1".into();
        json["kind"] = "Service".into();
        json
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn fields_and_values_from_a_newer_cluster_pass_through() {
        let json = json!({
            "apiVersion": "v1", "kind": "Service",
            "metadata": {"namespace": "shop", "name": "web"},
            "spec": {
                "type": "Teleport", "sessionAffinity": "Cookie", "ipFamilies": ["IPv8"], "warp": {"factor": 9},
                "sessionAffinityConfig": {"cookie": {"name": "id"}, "clientIP": {"prefix": 24}},
                "ports": [{"port": 80, "protocol": "QUIC", "targetPort": "web", "weight": 1}],
            },
            "status": {"loadBalancer": {"ingress": [{"ip": "203.0.113.1", "ipMode": "VIP"}], "zone": "a"}, "phase": "Up"},
        });
        let service: Service = serde_json::from_value(json.clone()).unwrap();
        assert_eq!(service.spec.kind, ServiceType::Other("Teleport".into()));
        assert_eq!(service.to_json(), json);
        assert_eq!(
            service.spec.unknown_paths(),
            [
                "spec.warp",
                "spec.ports[0].weight",
                "spec.sessionAffinityConfig.cookie",
                "spec.sessionAffinityConfig.clientIP.prefix"
            ]
        );
    }
}
