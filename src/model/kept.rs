//! "Left out means kept": carries what the cluster allocated or fixed from the live spec into the wanted one.

use std::collections::{HashMap, HashSet};

use serde_json::Value;

use super::service::{
    Fields, Object, allocates_node_ports, cluster_ips, family_of, is_headless, needs_health_check_port, ports_mut,
};

/// A field that cannot change in place.
#[derive(Debug, PartialEq)]
pub struct Immutable {
    pub field: &'static str,
    pub from: String,
    pub to: String,
}

/// Fills `spec` with what it keeps from `live`, and returns the immutable fields that it changes. If there are any,
/// `spec` is fit for a replacement: it keeps all that is compatible with the change.
pub fn carry_over(spec: &mut Object, live: &Object) -> Vec<Immutable> {
    let mut immutable = Vec::new();
    // An ExternalName has no IPs, so a change to or from it starts afresh.
    if spec.text("type") != "ExternalName" && live.text("type") != "ExternalName" {
        immutable.extend(ips(spec, live));
    }
    if spec.text("type") == "LoadBalancer" && live.text("type") == "LoadBalancer" {
        immutable.extend(fixed(spec, live, "loadBalancerClass"));
    }
    if needs_health_check_port(spec) && needs_health_check_port(live) {
        immutable.extend(fixed(spec, live, "healthCheckNodePort"));
    }
    if allocates_node_ports(spec) {
        node_ports(spec, live);
    }
    immutable
}

fn keep(spec: &mut Object, live: &Object, field: &str) {
    if let Some(value) = live.get(field).filter(|_| !spec.contains_key(field)) {
        spec.insert(field.into(), value.clone());
    }
}

fn fixed(spec: &mut Object, live: &Object, field: &'static str) -> Option<Immutable> {
    keep(spec, live, field);
    let show = |object: &Object| object.get(field).map_or("unset".into(), Value::to_string);
    (spec.get(field) != live.get(field)).then(|| Immutable { field, from: show(live), to: show(spec) })
}

fn ips(spec: &mut Object, live: &Object) -> Option<Immutable> {
    let change = |field, from: &str, to: &str| Some(Immutable { field, from: from.into(), to: to.into() });
    let (wanted, held) = (spec.text("clusterIP"), live.text("clusterIP"));
    if is_headless(spec) != is_headless(live) {
        // The API server answers an update from headless to an IP with 200, and stays headless.
        let immutable = change("clusterIP", held, if wanted.is_empty() { "an allocated IP" } else { wanted });
        // A headless Service with no selector is given both families even on a cluster that has one.
        if !is_headless(live) || live.contains_key("selector") {
            keep(spec, live, "ipFamilyPolicy");
            if let Some(primary) = live.list("ipFamilies").get(..1).filter(|_| cluster_ips(spec).next().is_none()) {
                spec.entry("ipFamilies").or_insert(primary.into());
            }
        }
        return immutable;
    }
    let moved = spec.texts("clusterIPs").zip(live.texts("clusterIPs")).enumerate().find(|(_, (new, old))| new != old);
    let immutable = match (moved, spec.texts("ipFamilies").next(), live.texts("ipFamilies").next()) {
        (Some((i, (new, old))), ..) => change(if i == 0 { "clusterIP" } else { "clusterIPs" }, old, new),
        (None, Some(new), Some(old)) if new != old && !is_headless(live) => change("ipFamilies", old, new),
        _ => None,
    };

    keep(spec, live, "ipFamilyPolicy");
    if immutable.is_some() {
        return immutable;
    }
    let most = if spec.text("ipFamilyPolicy") == "SingleStack" { 1 } else { 2 };
    for field in ["clusterIPs", "ipFamilies"] {
        // A dual-stack Service that names one IP or family is given the other by the cluster.
        let mut list = spec.list(field).to_vec();
        let family = |entry: &Value| {
            entry.as_str().map(|text| if field == "clusterIPs" { family_of(text) } else { text }.to_owned())
        };
        for entry in live.list(field) {
            if list.len() < most && list.iter().all(|have| family(have) != family(entry)) {
                list.push(entry.clone());
            }
        }
        if !list.is_empty() {
            spec.insert(field.into(), list.into());
        }
    }
    keep(spec, live, "clusterIP");
    None
}

fn node_ports(spec: &mut Object, live: &Object) {
    let health_check = spec.number("healthCheckNodePort");
    // The port number that each node port leads to. Only ports of one number, such as 53/TCP and 53/UDP, can share one.
    let mut taken: HashMap<i64, i64> =
        spec.objects("ports").map(|port| (port.number("nodePort"), port.number("port"))).collect();
    let mut handed_on = HashSet::new();

    let by_name = |port: &Object| port.text("name").to_owned();
    let by_number = |port: &Object| format!("{}/{}", port.number("port"), port.text("protocol"));
    for identity in [by_name, by_number] {
        let held: HashMap<String, &Object> =
            live.objects("ports").filter(|old| old.contains_key("nodePort")).map(|old| (identity(old), old)).collect();
        for port in ports_mut(spec).filter(|port| !port.contains_key("nodePort")) {
            let Some(old) = held.get(&identity(port)).filter(|old| !handed_on.contains(old.text("name"))) else {
                continue;
            };
            let number = old.number("nodePort");
            if number != health_check && *taken.entry(number).or_insert(port.number("port")) == port.number("port") {
                port.insert("nodePort".into(), number.into());
                handed_on.insert(old.text("name"));
            }
        }
    }
}

/// Removes from `spec` the IPs and node ports that `drop` picks.
pub fn remove_allocations(spec: &mut Object, drop_ip: impl Fn(&str) -> bool, drop_port: impl Fn(i64) -> bool) {
    let ips: Vec<Value> =
        spec.texts("clusterIPs").take_while(|&ip| ip == "None" || !drop_ip(ip)).map(Value::from).collect();
    if ips.is_empty() {
        spec.remove("clusterIP");
        spec.remove("clusterIPs");
    } else {
        spec.insert("clusterIPs".into(), ips.into());
    }
    if drop_port(spec.number("healthCheckNodePort")) {
        spec.remove("healthCheckNodePort");
    }
    for port in ports_mut(spec).filter(|port| drop_port(port.number("nodePort"))) {
        port.remove("nodePort");
    }
}
