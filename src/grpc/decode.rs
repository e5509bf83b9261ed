//! Turns requests into the model's validated types.

use std::time::Duration;

use serde_json::{Value, json};

use crate::{
    cluster::Propagation,
    model::{
        definition::{Definition, Origin},
        error::{Error, Result},
        limits,
        manifest::Manifest,
        names::{self, Namespace, ServiceKey},
        ownership::{App, Scheme},
        readiness::Policy,
        service::{Metadata, Object, Owner},
    },
    ops::{Deletion, WaitOptions},
    pb,
};

const WAIT_TIMEOUT: Duration = Duration::from_secs(600);

pub fn key(namespace: String, name: String) -> Result<ServiceKey> {
    ServiceKey::new(Namespace::new(namespace)?, name)
}

pub fn given(text: String) -> Option<String> {
    Some(text).filter(|text| !text.is_empty())
}

pub fn optional_namespace(name: String) -> Result<Option<Namespace>> {
    given(name).map(Namespace::new).transpose()
}

pub fn app(name: String, scheme: i32) -> Result<App> {
    let scheme = match pb::LabelScheme::try_from(scheme) {
        Ok(pb::LabelScheme::Unspecified) => Scheme::Svcops,
        Ok(pb::LabelScheme::Juju) => Scheme::Juju,
        Ok(pb::LabelScheme::JujuLegacy) => Scheme::JujuLegacy,
        Err(_) => return Err(Error::invalid("label_scheme", format!("{scheme} is not a known label scheme"))),
    };
    App::new(name, scheme)
}

/// A label scheme with no app is a mistake.
pub fn optional_app(name: String, scheme: i32) -> Result<Option<App>> {
    (!name.is_empty() || scheme != 0).then(|| app(name, scheme)).transpose()
}

/// Unset and zero both mean `default`.
pub fn duration(field: &str, value: Option<prost_types::Duration>, default: Duration) -> Result<Duration> {
    let value = value.unwrap_or_default();
    if value.seconds < 0 || !(0..1_000_000_000).contains(&value.nanos) {
        return Err(Error::invalid(field, "must be a duration that is not negative"));
    }
    match Duration::new(value.seconds.unsigned_abs(), value.nanos.unsigned_abs()) {
        Duration::ZERO => Ok(default),
        long if long > limits::TIMEOUT => {
            Err(limits::exceeded(format_args!("{field} may be at most {}s", limits::TIMEOUT.as_secs())))
        }
        duration => Ok(duration),
    }
}

pub fn deletion(dry_run: bool, wait: Option<prost_types::Duration>, policy: &str) -> Result<Deletion> {
    if !policy.is_empty() {
        names::field("propagation_policy", names::one_of(policy, &["Background", "Foreground", "Orphan"]))?;
    }
    let propagation = match policy {
        "Foreground" => Propagation::Foreground,
        "Orphan" => Propagation::Orphan,
        _ => Propagation::Background,
    };
    Ok(Deletion { dry_run, wait: duration("wait", wait, Duration::ZERO)?, propagation })
}

pub fn policy(policy: Option<pb::ReadinessPolicy>) -> Result<Policy> {
    let pb::ReadinessPolicy { min_ready_endpoints, skip_load_balancer, settle, mut port_names } =
        policy.unwrap_or_default();
    let min_ready = min_ready_endpoints.map(usize::try_from).transpose();
    let min_ready = min_ready.map_err(|_| Error::invalid("policy.min_ready_endpoints", "must not be negative"))?;
    for (i, name) in port_names.iter().enumerate() {
        names::field(&format!("policy.port_names[{i}]"), names::dns_label(name))?;
    }
    port_names.sort();
    port_names.dedup();
    if port_names.len() > limits::PORT_NAMES {
        return Err(limits::exceeded(format_args!("policy.port_names may hold at most {} names", limits::PORT_NAMES)));
    }
    Ok(Policy { min_ready, skip_load_balancer, settle: duration("policy.settle", settle, Duration::ZERO)?, port_names })
}

pub fn wait(
    key: ServiceKey,
    timeout: Option<prost_types::Duration>,
    rules: Option<pb::ReadinessPolicy>,
    progress: bool,
) -> Result<WaitOptions> {
    Ok(WaitOptions { key, timeout: duration("timeout", timeout, WAIT_TIMEOUT)?, policy: policy(rules)?, progress })
}

/// `path` is where the definition stands in the request.
pub fn definition(namespace: &Namespace, service: pb::ServiceDefinition, path: String) -> Result<Definition> {
    let pb::ServiceDefinition { name, labels, annotations, owner_references, spec: wanted } = service;
    let metadata =
        Metadata { name, labels, annotations, owner_references: owners(owner_references), ..Metadata::default() };
    let wanted = wanted.unwrap_or_default();
    // In a manifest this is dropped as Kubernetes drops it. Here it can only be a mistake.
    if wanted.session_affinity_timeout_seconds != 0 && matches!(wanted.session_affinity.as_str(), "" | "None") {
        return Err(Error::invalid(
            format!("{path}.spec.sessionAffinityTimeoutSeconds"),
            "needs the sessionAffinity ClientIP",
        ));
    }
    Definition::new(namespace, metadata, spec(wanted), Origin::Field(path))
}

/// The `services` of a request, in the form that a manifest is read into.
pub fn definitions(namespace: Namespace, services: Vec<pb::ServiceDefinition>) -> Result<Manifest> {
    let each = |(i, service)| definition(&namespace, service, format!("services[{i}]"));
    // On the wire, an empty file looks the same as an empty list.
    let warning = services.is_empty().then(|| "nothing was ensured: both services and manifest are empty".to_owned());
    let definitions = services.into_iter().enumerate().map(each).collect::<Result<_>>()?;
    Ok(Manifest { namespace, definitions, warnings: warning.into_iter().collect() })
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

/// An object of the fields that are not empty. `Definition::new` removes the other zero values.
fn object<const N: usize>(fields: [(&str, Value); N]) -> Object {
    let set = fields.into_iter().filter(|(_, value)| !crate::model::schema::is_empty(value));
    set.map(|(name, value)| (name.to_owned(), value)).collect()
}

fn spec(spec: pb::ServiceSpec) -> Object {
    let affinity = Some(spec.session_affinity_timeout_seconds).filter(|&seconds| seconds != 0);
    object([
        ("type", spec.r#type.into()),
        ("selector", spec.selector.into_iter().collect()),
        ("ports", ports(spec.ports)),
        ("clusterIP", spec.cluster_ip.into()),
        ("clusterIPs", spec.cluster_ips.into()),
        ("externalIPs", spec.external_ips.into()),
        ("externalName", spec.external_name.into()),
        ("externalTrafficPolicy", spec.external_traffic_policy.into()),
        ("internalTrafficPolicy", spec.internal_traffic_policy.into()),
        ("healthCheckNodePort", spec.health_check_node_port.into()),
        ("sessionAffinity", spec.session_affinity.into()),
        ("sessionAffinityConfig", affinity.map(|seconds| json!({"clientIP": {"timeoutSeconds": seconds}})).into()),
        ("loadBalancerIP", spec.load_balancer_ip.into()),
        ("loadBalancerClass", spec.load_balancer_class.into()),
        ("loadBalancerSourceRanges", spec.load_balancer_source_ranges.into()),
        ("allocateLoadBalancerNodePorts", spec.allocate_load_balancer_node_ports.into()),
        ("publishNotReadyAddresses", spec.publish_not_ready_addresses.into()),
        ("ipFamilies", spec.ip_families.into()),
        ("ipFamilyPolicy", spec.ip_family_policy.into()),
        ("trafficDistribution", spec.traffic_distribution.into()),
    ])
}

pub fn ports(ports: Vec<pb::ServicePort>) -> Value {
    let port = |port: pb::ServicePort| {
        let target = port.target.map(|target| match target {
            pb::service_port::Target::TargetPort(number) => Value::from(number),
            pb::service_port::Target::TargetPortName(name) => Value::from(name),
        });
        object([
            ("name", port.name.into()),
            ("protocol", port.protocol.into()),
            ("port", port.port.into()),
            ("targetPort", target.into()),
            ("nodePort", port.node_port.into()),
            ("appProtocol", port.app_protocol.into()),
        ])
    };
    ports.into_iter().map(port).collect()
}
