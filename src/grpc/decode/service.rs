//! Decodes a Service's definition. In proto3 an unset field is zero or empty, and here it becomes `None`.

use super::given;
use crate::{
    model::{
        ensure::definition::{Definition, Origin},
        error::{Error, Result},
        names::Namespace,
        service::{Metadata, Object, Owner, Port, SessionAffinity, SessionAffinityConfig, Spec, TargetPort},
    },
    pb::{self, service_port::Target},
};

/// `path` is where the definition stands in the request.
pub fn definition(namespace: &Namespace, service: pb::ServiceDefinition, path: String) -> Result<Definition> {
    let pb::ServiceDefinition { name, labels, annotations, owner_references, spec: wanted, endpoints } = service;
    let metadata =
        Metadata { name, labels, annotations, owner_references: owners(owner_references), ..Metadata::default() };
    let spec = spec(wanted.unwrap_or_default());
    // In a manifest this is dropped as Kubernetes drops it. Here it can only be a mistake.
    if spec.affinity_seconds().is_some() && spec.session_affinity == SessionAffinity::None {
        let field = format!("{path}.spec.sessionAffinityTimeoutSeconds");
        return Err(Error::invalid(field, "needs the sessionAffinity ClientIP"));
    }
    Definition::new(namespace, metadata, spec, Origin::Field(path.clone()))?.with_endpoints(&endpoints, &path)
}

pub fn owners(owners: Vec<pb::OwnerReference>) -> Vec<Owner> {
    let owner = |pb::OwnerReference { api_version, kind, name, uid, controller, block_owner_deletion }| Owner {
        api_version,
        kind,
        name,
        uid,
        controller: controller.then_some(true),
        block_owner_deletion: block_owner_deletion.then_some(true),
    };
    owners.into_iter().map(owner).collect()
}

/// One of Kubernetes' words, such as a type or a policy.
pub fn word<V: From<String>>(text: String) -> Option<V> {
    given(text).map(V::from)
}

fn number(number: i32) -> Option<i32> {
    (number != 0).then_some(number)
}

fn spec(spec: pb::ServiceSpec) -> Spec {
    Spec {
        kind: word(spec.r#type).unwrap_or_default(),
        selector: spec.selector,
        ports: spec.ports.into_iter().map(port).collect(),
        cluster_ip: given(spec.cluster_ip),
        cluster_ips: spec.cluster_ips,
        ip_families: spec.ip_families.into_iter().map(Into::into).collect(),
        ip_family_policy: word(spec.ip_family_policy),
        external_ips: spec.external_ips,
        external_name: given(spec.external_name),
        external_traffic_policy: word(spec.external_traffic_policy),
        internal_traffic_policy: word(spec.internal_traffic_policy),
        health_check_node_port: number(spec.health_check_node_port),
        load_balancer_ip: given(spec.load_balancer_ip),
        load_balancer_class: given(spec.load_balancer_class),
        load_balancer_source_ranges: spec.load_balancer_source_ranges,
        allocate_load_balancer_node_ports: spec.allocate_load_balancer_node_ports,
        publish_not_ready_addresses: spec.publish_not_ready_addresses,
        session_affinity: word(spec.session_affinity).unwrap_or_default(),
        session_affinity_config: number(spec.session_affinity_timeout_seconds).map(SessionAffinityConfig::lasting),
        traffic_distribution: given(spec.traffic_distribution),
        unknown: Object::new(),
    }
}

pub fn port(port: pb::ServicePort) -> Port {
    Port {
        name: port.name,
        protocol: word(port.protocol).unwrap_or_default(),
        port: port.port,
        target_port: port.target.and_then(|target| match target {
            Target::TargetPort(target) => number(target).map(TargetPort::Number),
            Target::TargetPortName(name) => given(name).map(TargetPort::Name),
        }),
        node_port: number(port.node_port),
        app_protocol: given(port.app_protocol),
        unknown: Object::new(),
    }
}
