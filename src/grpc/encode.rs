//! Turns the model's types into responses.

use serde_json::Value;

use crate::{
    model::{
        addresses::{self, Kind, Site},
        diff::Change,
        export::{Export, State},
        outcome::{Outcome, ServiceResult},
        ownership::App,
        readiness::{Cause, Readiness},
        service::{Fields, Object, Owner, Service},
    },
    pb,
};

pub fn int(number: impl TryInto<i32>) -> i32 {
    number.try_into().unwrap_or(i32::MAX)
}

pub fn service(service: Service, site: &Site) -> pb::Service {
    let addresses = addresses::addresses(&service, site).into_iter().map(address).collect();
    let (spec, metadata) = (Some(spec(&service)), service.metadata);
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
        spec,
        addresses,
    }
}

fn owner(Owner { api_version, kind, name, uid, controller, block_owner_deletion }: Owner) -> pb::OwnerReference {
    let (controller, block_owner_deletion) = (controller == Some(true), block_owner_deletion == Some(true));
    pb::OwnerReference { api_version, kind, name, uid, controller, block_owner_deletion }
}

fn spec(service: &Service) -> pb::ServiceSpec {
    let spec = &service.spec;
    let text = |field| spec.text(field).to_owned();
    let texts = |field| spec.texts(field).map(str::to_owned).collect();
    let affinity = spec.get("sessionAffinityConfig").and_then(|config| config["clientIP"]["timeoutSeconds"].as_i64());
    pb::ServiceSpec {
        r#type: text("type"),
        selector: service.selector(),
        ports: spec.objects("ports").map(port).collect(),
        cluster_ip: text("clusterIP"),
        cluster_ips: texts("clusterIPs"),
        external_ips: texts("externalIPs"),
        external_name: text("externalName"),
        external_traffic_policy: text("externalTrafficPolicy"),
        internal_traffic_policy: text("internalTrafficPolicy"),
        health_check_node_port: int(spec.number("healthCheckNodePort")),
        session_affinity: text("sessionAffinity"),
        session_affinity_timeout_seconds: int(affinity.unwrap_or_default()),
        load_balancer_ip: text("loadBalancerIP"),
        load_balancer_class: text("loadBalancerClass"),
        load_balancer_source_ranges: texts("loadBalancerSourceRanges"),
        allocate_load_balancer_node_ports: spec.get("allocateLoadBalancerNodePorts").and_then(Value::as_bool),
        publish_not_ready_addresses: spec.get("publishNotReadyAddresses") == Some(&Value::Bool(true)),
        ip_families: texts("ipFamilies"),
        ip_family_policy: text("ipFamilyPolicy"),
        traffic_distribution: text("trafficDistribution"),
    }
}

fn port(port: &Object) -> pb::ServicePort {
    let target = port.get("targetPort").map(|target| match target {
        Value::String(name) => pb::service_port::Target::TargetPortName(name.clone()),
        _ => pb::service_port::Target::TargetPort(int(port.number("targetPort"))),
    });
    pb::ServicePort {
        name: port.text("name").into(),
        protocol: port.text("protocol").into(),
        port: int(port.number("port")),
        target,
        node_port: int(port.number("nodePort")),
        app_protocol: port.text("appProtocol").into(),
    }
}

fn address(addresses::Address { kind, port_name, protocol, host, port }: addresses::Address) -> pb::Address {
    let kind = match kind {
        Kind::ClusterDns => pb::AddressKind::ClusterDns,
        Kind::ClusterIp => pb::AddressKind::ClusterIp,
        Kind::NodePort => pb::AddressKind::NodePort,
        Kind::LoadBalancer => pb::AddressKind::LoadBalancer,
        Kind::ExternalIp => pb::AddressKind::ExternalIp,
        Kind::ExternalName => pb::AddressKind::ExternalName,
    };
    pb::Address {
        kind: kind.into(),
        address: addresses::host_port(&host, port),
        port_name,
        protocol,
        host,
        port: int(port),
    }
}

pub fn outcome(outcome: Outcome) -> pb::Outcome {
    match outcome {
        Outcome::Created => pb::Outcome::Created,
        Outcome::Updated => pb::Outcome::Updated,
        Outcome::Unchanged => pb::Outcome::Unchanged,
        Outcome::Recreated => pb::Outcome::Recreated,
        Outcome::Deleted => pb::Outcome::Deleted,
        Outcome::Terminating => pb::Outcome::Terminating,
        Outcome::Absent => pb::Outcome::Absent,
        Outcome::Skipped => pb::Outcome::Skipped,
        Outcome::Failed => pb::Outcome::Failed,
    }
}

pub fn result(mut result: ServiceResult, site: &Site) -> pb::ServiceResult {
    if result.service.as_ref().is_some_and(|live| addresses::has_node_ports(live) && site.node.of(live).is_empty()) {
        result.warnings.push(addresses::NO_NODE_ADDRESS.into());
    }
    let json = |value: Option<Value>| value.map(|value| value.to_string()).unwrap_or_default();
    let change = |Change { path, before, after }| pb::FieldChange { path, before: json(before), after: json(after) };
    pb::ServiceResult {
        name: result.name,
        outcome: outcome(result.outcome).into(),
        service: result.service.map(|live| service(live, site)),
        changes: result.changes.into_iter().map(change).collect(),
        warnings: result.warnings,
        error: result.error.map(|error| pb::Failure { reason: error.reason.name().into(), message: error.message }),
    }
}

/// Without a `site`, the Service is left out.
pub fn readiness(readiness: &Readiness, site: Option<&Site>) -> pb::Readiness {
    let state = match readiness.is_ready() {
        true => pb::ReadinessState::Ready,
        false if readiness.has(Cause::ClusterUnreachable) => pb::ReadinessState::Unknown,
        false => pb::ReadinessState::NotReady,
    };
    pb::Readiness {
        state: state.into(),
        blockers: readiness
            .blockers
            .iter()
            .map(|b| pb::Blocker { reason: b.cause.name().into(), message: b.message.clone() })
            .collect(),
        ready_endpoints: int(readiness.ready),
        total_endpoints: int(readiness.total),
        service: readiness.service.as_deref().zip(site).map(|(live, site)| service(live.clone(), site)),
    }
}

pub fn export(export: Export) -> pb::Export {
    let state = match export.state {
        State::NotExported => pb::ExportState::NotExported,
        State::Pending => pb::ExportState::Pending,
        State::Exported => pb::ExportState::Exported,
        State::Invalid => pb::ExportState::Invalid,
    };
    let conditions = export.conditions.into_iter();
    pb::Export {
        state: state.into(),
        conditions: conditions
            .map(|c| pb::ExportCondition { r#type: c.kind, status: c.status, reason: c.reason, message: c.message })
            .collect(),
        dns_name: export.dns_name,
        ips: export.ips.iter().map(ToString::to_string).collect(),
    }
}
