//! Some fields keep their live values when a definition leaves them out: those that the cluster allocated or fixed.

use std::collections::{HashMap, HashSet};

use serde::Serialize;
use serde_json::json;

use crate::model::service::{HEADLESS, IpFamily, Object, Port, Spec};

/// A field that cannot change in place.
#[derive(Debug, PartialEq)]
pub struct Immutable {
    pub field: &'static str,
    pub from: String,
    pub to: String,
}

/// Fills `spec` with what it keeps from `live`, and returns the immutable fields that it changes. If there are any,
/// `spec` is fit for a replacement: it keeps all that is compatible with the change.
pub fn allocations(spec: &mut Spec, live: &Spec) -> Vec<Immutable> {
    let mut immutable = Vec::new();
    // An ExternalName has no IPs, so a change to or from it starts afresh.
    if !spec.is_external_name() && !live.is_external_name() {
        immutable.extend(ips(spec, live));
    }
    if spec.is_load_balancer() && live.is_load_balancer() {
        immutable.extend(fixed("loadBalancerClass", &mut spec.load_balancer_class, &live.load_balancer_class));
    }
    if spec.needs_health_check_port() && live.needs_health_check_port() {
        immutable.extend(fixed("healthCheckNodePort", &mut spec.health_check_node_port, &live.health_check_node_port));
    }
    if spec.allocates_node_ports() {
        node_ports(spec, live);
    }
    immutable
}

/// A newer cluster may default fields that svcops does not know, and removing them would be a write on every call. So
/// only those that svcops set itself may go. `ours` lists them as the stored record does.
pub fn unknown_fields(spec: &mut Spec, live: &Spec, ours: impl FnOnce() -> Vec<String>) {
    if live.unknown.is_empty() && live.ports.iter().all(|port| port.unknown.is_empty()) {
        return;
    }
    let ours = ours();
    fill_unknown(&mut spec.unknown, &live.unknown, |field| !ours.iter().any(|own| own == field));
    for old in live.ports.iter().filter(|old| !old.unknown.is_empty()) {
        if let Some(port) = spec.ports.iter_mut().find(|port| port.name == old.name) {
            fill_unknown(&mut port.unknown, &old.unknown, |field| !ours.contains(&format!("ports.{field}")));
        }
    }
}

/// Gives a field that is not set the value of `source`.
pub(super) fn fill<T: Clone>(field: &mut Option<T>, source: &Option<T>) {
    if field.is_none() {
        field.clone_from(source);
    }
}

/// Adds the fields of `source` that `fields` lacks and that are `wanted`.
pub(super) fn fill_unknown(fields: &mut Object, source: &Object, wanted: impl Fn(&str) -> bool) {
    for (field, value) in source.iter().filter(|(field, _)| wanted(field)) {
        fields.entry(field).or_insert_with(|| value.clone());
    }
}

fn fixed<T: Clone + PartialEq + Serialize>(
    field: &'static str,
    wanted: &mut Option<T>,
    live: &Option<T>,
) -> Option<Immutable> {
    fill(wanted, live);
    let show = |value: &Option<T>| value.as_ref().map_or("unset".into(), |value| json!(value).to_string());
    (wanted != live).then(|| Immutable { field, from: show(live), to: show(wanted) })
}

fn ips(spec: &mut Spec, live: &Spec) -> Option<Immutable> {
    if spec.is_headless() != live.is_headless() {
        return Some(to_or_from_headless(spec, live));
    }
    fill(&mut spec.ip_family_policy, &live.ip_family_policy);
    if let Some(immutable) = moved_ip(spec, live) {
        return Some(immutable);
    }
    // A dual-stack Service that names one IP or family is given the other by the cluster.
    let most = if spec.is_single_stack() { 1 } else { 2 };
    for ip in &live.cluster_ips {
        if spec.cluster_ips.len() < most && spec.cluster_ips.iter().all(|own| IpFamily::of(own) != IpFamily::of(ip)) {
            spec.cluster_ips.push(ip.clone());
        }
    }
    for family in &live.ip_families {
        if spec.ip_families.len() < most && !spec.ip_families.contains(family) {
            spec.ip_families.push(family.clone());
        }
    }
    fill(&mut spec.cluster_ip, &live.cluster_ip);
    None
}

/// The API server answers an update from headless to an IP with 200, and stays headless. So this must be caught here.
fn to_or_from_headless(spec: &mut Spec, live: &Spec) -> Immutable {
    // A headless Service with no selector is given both families even on a cluster that has one.
    if !live.is_headless() || !live.selector.is_empty() {
        fill(&mut spec.ip_family_policy, &live.ip_family_policy);
        if spec.ip_families.is_empty() && spec.ips().next().is_none() {
            spec.ip_families.extend(live.ip_families.first().cloned());
        }
    }
    Immutable {
        field: "clusterIP",
        from: live.cluster_ip.clone().unwrap_or_default(),
        to: spec.cluster_ip.clone().unwrap_or("an allocated IP".into()),
    }
}

fn moved_ip(spec: &Spec, live: &Spec) -> Option<Immutable> {
    let moved = spec.cluster_ips.iter().zip(&live.cluster_ips).enumerate().find(|(_, (new, old))| new != old);
    if let Some((i, (new, old))) = moved {
        let field = if i == 0 { "clusterIP" } else { "clusterIPs" };
        return Some(Immutable { field, from: old.clone(), to: new.clone() });
    }
    let (new, old) = spec.ip_families.first().zip(live.ip_families.first())?;
    (new != old && !live.is_headless()).then(|| Immutable {
        field: "ipFamilies",
        from: old.to_string(),
        to: new.to_string(),
    })
}

/// Each port without a pin takes the node port of the live port of its name, or else of its number and protocol.
fn node_ports(spec: &mut Spec, live: &Spec) {
    // The port number that each node port leads to. Only ports of one number, such as 53/TCP and 53/UDP, can share one.
    let mut taken: HashMap<i32, i32> =
        spec.ports.iter().filter_map(|port| Some((port.node_port?, port.port))).collect();
    let mut handed_on = HashSet::new();

    let by_name = |port: &Port| port.name.clone();
    let by_number = |port: &Port| format!("{}/{}", port.port, port.protocol);
    for identity in [by_name, by_number] {
        let held: HashMap<String, (&str, i32)> =
            live.ports.iter().filter_map(|old| Some((identity(old), (old.name.as_str(), old.node_port?)))).collect();
        for port in spec.ports.iter_mut().filter(|port| port.node_port.is_none()) {
            let Some(&(old_name, number)) = held.get(&identity(port)) else { continue };
            if handed_on.contains(old_name) || spec.health_check_node_port == Some(number) {
                continue;
            }
            if *taken.entry(number).or_insert(port.port) == port.port {
                port.node_port = Some(number);
                handed_on.insert(old_name);
            }
        }
    }
}

/// Removes from `spec` the IPs and node ports that `drop_ip` and `drop_port` pick.
pub fn remove_allocations(spec: &mut Spec, drop_ip: impl Fn(&str) -> bool, drop_port: impl Fn(i32) -> bool) {
    // A second IP cannot stand without the first.
    let kept = spec.cluster_ips.iter().take_while(|&ip| ip == HEADLESS || !drop_ip(ip)).count();
    spec.cluster_ips.truncate(kept);
    if kept == 0 {
        spec.cluster_ip = None;
    }
    spec.health_check_node_port.take_if(|number| drop_port(*number));
    for port in &mut spec.ports {
        port.node_port.take_if(|number| drop_port(*number));
    }
}
