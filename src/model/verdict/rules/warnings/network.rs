//! Warnings about the way to a Service, and from there to its Pods' ports.

use std::collections::{BTreeSet, HashSet};

use super::found::{Found, own_name};
use crate::model::{
    phrases::{count, some_of},
    service::{Port, Service, TrafficPolicy},
    verdict::snapshot::{NetworkPolicy, ObjectName, OtherService, Pod, Reader},
};

/// Declaring a port is optional. So this speaks only of Pods that declare some, and that lack this one.
pub fn undeclared_ports(service: &Service, reader: &mut Reader) -> Vec<Found> {
    let Some(selected) = reader.pods() else { return Vec::new() };
    let mut undeclared = Vec::new();
    let mut example = None;
    let mut is_declared_elsewhere = false;
    // Charts often leave those undeclared.
    let is_checked = |port: &&Port| !port.is_for_metrics() || service.spec.ports.iter().all(Port::is_for_metrics);
    for port in reader.target.policy.ports(service).filter(is_checked) {
        let Some(number) = port.target_number() else { continue };
        let lacks_it = |pod: &&Pod| {
            pod.ports.iter().any(|own| !own.is_injected)
                && !pod.ports.iter().any(|own| own.number == number && own.protocol == port.protocol)
        };
        if let Some(pod) = selected.alive().find(lacks_it) {
            undeclared.push(format!("port {} targets {number}/{}", port.label(), port.protocol));
            example.get_or_insert(pod);
            let declares_it = |other: &Pod| other.ports.iter().any(|own| own.number == number);
            is_declared_elsewhere |=
                selected.alive().any(|other| other.workload() != pod.workload() && declares_it(other));
        }
    }
    let Some(pod) = example else { return Vec::new() };
    let object = pod.workload();
    let declared =
        pod.ports.iter().filter(|own| !own.is_injected).map(|own| format!("{}/{}", own.number, own.protocol));
    let remedy = if is_declared_elsewhere { "narrow the selector" } else { "correct targetPort" };
    let statement = format!(
        "{}, but {object} declares only {}; {remedy}, or declare the port if the container does listen on it",
        some_of(undeclared, 5),
        some_of(declared, 10)
    );
    vec![Found::new(object, statement)]
}

pub fn ambiguous_ports(service: &Service, reader: &mut Reader) -> Vec<Found> {
    let Some(selected) = reader.pods() else { return Vec::new() };
    let in_pod = |port: &Port, pod: &Pod| {
        let mut named = pod.ports_named_by(port);
        let first = named.next()?;
        let other = named.find(|other| other.number != first.number)?;
        let statement = format!(
            "port {} targets the name {:?}, which {} has twice: traffic goes to {} of the container {}, and none to {} of {}\nrename one, or target it by number",
            port.label(),
            port.target_name()?,
            pod.workload(),
            first.number,
            first.container,
            other.number,
            other.container
        );
        Some(Found::new(pod.workload(), statement))
    };
    reader.target.policy.ports(service).filter_map(|port| selected.alive().find_map(|pod| in_pod(port, pod))).collect()
}

pub fn shared_external_ips(service: &Service, reader: &mut Reader) -> Vec<Found> {
    let (own, spec) = (&service.metadata, &service.spec);
    let clash = |other: &OtherService| {
        let ip = spec.external_ips.iter().find(|ip| other.external_ips.contains(ip))?;
        let is_taken =
            |port: &&Port| other.ports.iter().any(|its| (its.port, &its.protocol) == (port.port, &port.protocol));
        let port = spec.ports.iter().find(is_taken)?;
        let name = if other.namespace == own.namespace {
            other.name.clone()
        } else {
            format!("{}/{}", other.namespace, other.name)
        };
        Some(format!(
            "the Service {name} has the external IP {ip} with port {}/{} too, and only one of the two gets the traffic",
            port.port, port.protocol
        ))
    };
    let others = reader.services_with_external_ips().unwrap_or_default().into_iter();
    let statement =
        others.filter(|other| (&other.namespace, &other.name) != (&own.namespace, &own.name)).find_map(clash);
    Vec::from_iter(statement.map(|statement| Found::new(own_name(service), statement)))
}

pub fn denying_policies(service: &Service, reader: &mut Reader) -> Vec<Found> {
    let (Some(selected), Some(policies)) = (reader.pods(), reader.network_policies()) else { return Vec::new() };
    let mut closed = BTreeSet::new();
    let mut names = BTreeSet::new();
    // Policies do not apply to a Pod on its Node's network.
    for pod in selected.alive().filter(|pod| !pod.uses_host_network) {
        let isolating: Vec<&NetworkPolicy> = policies.iter().copied().filter(|policy| policy.isolates(pod)).collect();
        if isolating.is_empty() {
            continue;
        }
        let mut shut: Vec<String> = Vec::new();
        for port in reader.target.policy.ports(service) {
            let Some(number) = pod.target_of(port) else { continue };
            if !isolating.iter().any(|policy| policy.admits(pod, number, &port.protocol)) {
                shut.push(format!("port {number}/{}", port.protocol));
            }
        }
        if service.spec.ports.is_empty() && !isolating.iter().any(|policy| policy.has_rules()) {
            shut.push("any port".into());
        }
        if !shut.is_empty() {
            closed.extend(shut);
            names.extend(isolating.iter().map(|policy| ObjectName::new("NetworkPolicy", &policy.name)));
        }
    }
    let Some(first) = names.first() else { return Vec::new() };
    let statement = format!(
        "the Pods are isolated by {}, and no NetworkPolicy admits any source to {}\nadd an ingress rule that does, unless \
         another kind of policy has one: Cilium's and Calico's own were not read",
        some_of(&names, 3),
        some_of(closed, 5)
    );
    vec![Found::new(first, statement)]
}

pub fn nodes_without_pods(service: &Service, reader: &mut Reader) -> Vec<Found> {
    // A headless Service has no proxy to apply the policy.
    if service.spec.internal_traffic_policy != Some(TrafficPolicy::Local) || service.spec.is_headless() {
        return Vec::new();
    }
    let (Some(selected), Some(nodes)) = (reader.pods(), reader.nodes()) else { return Vec::new() };
    let served: HashSet<&str> = selected.ready().filter_map(|pod| pod.node.as_deref()).collect();
    let unserved: Vec<&str> = nodes
        .iter()
        .filter(|node| node.runs_ordinary_pods())
        .map(|node| node.name.as_str())
        .filter(|name| !served.contains(name))
        .collect();
    // With no ready Pod at all, a blocker says so.
    if unserved.is_empty() || served.is_empty() {
        return Vec::new();
    }
    let statement = format!(
        "internalTrafficPolicy is Local, so clients get no answer on {} without a ready Pod ({}); run one on every Node, or use Cluster",
        count(unserved.len(), "Node"),
        some_of(&unserved, 3)
    );
    vec![Found::new(own_name(service), statement)]
}
