//! Encodes a Service with its addresses.

use crate::{
    model::{
        app::App,
        service::{
            Owner, Port, Service, Spec, TargetPort, Vocabulary,
            addresses::{Address, AddressKind},
        },
    },
    pb::{self, service_port::Target},
};

pub fn service(Service { metadata, spec: live_spec, .. }: Service, addresses: Vec<Address>) -> pb::Service {
    let app = App::claiming(&metadata.labels).next().map(|app| app.name().to_owned()).unwrap_or_default();
    pb::Service {
        app,
        terminating: metadata.is_terminating(),
        namespace: metadata.namespace,
        name: metadata.name,
        labels: metadata.labels,
        annotations: metadata.annotations,
        owner_references: metadata.owner_references.into_iter().map(owner).collect(),
        uid: metadata.uid,
        resource_version: metadata.resource_version,
        finalizers: metadata.finalizers,
        spec: Some(spec(live_spec)),
        addresses: addresses.into_iter().map(address).collect(),
    }
}

fn owner(Owner { api_version, kind, name, uid, controller, block_owner_deletion }: Owner) -> pb::OwnerReference {
    pb::OwnerReference {
        api_version,
        kind,
        name,
        uid,
        controller: controller == Some(true),
        block_owner_deletion: block_owner_deletion == Some(true),
    }
}

fn word(word: impl Vocabulary) -> String {
    word.as_str().into()
}

fn spec(spec: Spec) -> pb::ServiceSpec {
    pb::ServiceSpec {
        session_affinity_timeout_seconds: spec.affinity_seconds().unwrap_or_default(),
        r#type: word(spec.kind),
        selector: spec.selector,
        ports: spec.ports.into_iter().map(port).collect(),
        cluster_ip: spec.cluster_ip.unwrap_or_default(),
        cluster_ips: spec.cluster_ips,
        ip_families: spec.ip_families.into_iter().map(word).collect(),
        ip_family_policy: spec.ip_family_policy.map(word).unwrap_or_default(),
        external_ips: spec.external_ips,
        external_name: spec.external_name.unwrap_or_default(),
        external_traffic_policy: spec.external_traffic_policy.map(word).unwrap_or_default(),
        internal_traffic_policy: spec.internal_traffic_policy.map(word).unwrap_or_default(),
        health_check_node_port: spec.health_check_node_port.unwrap_or_default(),
        load_balancer_ip: spec.load_balancer_ip.unwrap_or_default(),
        load_balancer_class: spec.load_balancer_class.unwrap_or_default(),
        load_balancer_source_ranges: spec.load_balancer_source_ranges,
        allocate_load_balancer_node_ports: spec.allocate_load_balancer_node_ports,
        publish_not_ready_addresses: spec.publish_not_ready_addresses,
        session_affinity: word(spec.session_affinity),
        traffic_distribution: spec.traffic_distribution.unwrap_or_default(),
    }
}

pub fn port(port: Port) -> pb::ServicePort {
    pb::ServicePort {
        name: port.name,
        protocol: word(port.protocol),
        port: port.port,
        target: port.target_port.map(|target| match target {
            TargetPort::Number(number) => Target::TargetPort(number),
            TargetPort::Name(name) => Target::TargetPortName(name),
        }),
        node_port: port.node_port.unwrap_or_default(),
        app_protocol: port.app_protocol.unwrap_or_default(),
    }
}

fn address(address: Address) -> pb::Address {
    let kind = match address.kind {
        AddressKind::ClusterDns => pb::AddressKind::ClusterDns,
        AddressKind::ClusterIp => pb::AddressKind::ClusterIp,
        AddressKind::NodePort => pb::AddressKind::NodePort,
        AddressKind::LoadBalancer => pb::AddressKind::LoadBalancer,
        AddressKind::ExternalIp => pb::AddressKind::ExternalIp,
        AddressKind::ExternalName => pb::AddressKind::ExternalName,
    };
    pb::Address {
        kind: kind.into(),
        address: address.host_port(),
        url: address.url().unwrap_or_default(),
        preferred: address.is_preferred,
        port_name: address.port_name,
        protocol: address.protocol,
        host: address.host,
        port: address.port.unwrap_or_default(),
    }
}
