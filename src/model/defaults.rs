//! The defaults that the API server gives a spec. Filling them in first makes a definition comparable with a live spec.

use std::net::IpAddr;

use serde_json::{Value, json};

use super::service::{Fields, Object, is_externally_accessible, ports_mut};

const AFFINITY_SECONDS: i64 = 10_800;

/// `spec` must have been through `schema::tidy`.
pub fn fill(spec: &mut Object) {
    default(spec, "type", "ClusterIP");
    default(spec, "sessionAffinity", "None");
    for port in ports_mut(spec) {
        default(port, "protocol", "TCP");
        let number = port.number("port");
        default(port, "targetPort", number);
    }
    if is_externally_accessible(spec) {
        default(spec, "externalTrafficPolicy", "Cluster");
    }
    if spec.text("type") == "LoadBalancer" {
        default(spec, "allocateLoadBalancerNodePorts", true);
    }
    if spec.text("type") == "ExternalName" {
        spec.remove("internalTrafficPolicy");
    } else {
        default(spec, "internalTrafficPolicy", "Cluster");
    }
    affinity(spec);
    cluster_ips(spec);
}

fn default(object: &mut Object, field: &str, value: impl Into<Value>) {
    if !object.contains_key(field) {
        object.insert(field.into(), value.into());
    }
}

fn affinity(spec: &mut Object) {
    if spec.text("sessionAffinity") == "None" {
        spec.remove("sessionAffinityConfig");
        return;
    }
    let config = spec.entry("sessionAffinityConfig").or_insert_with(|| json!({})).as_object_mut();
    let client = config.and_then(|config| config.entry("clientIP").or_insert_with(|| json!({})).as_object_mut());
    if let Some(client) = client {
        default(client, "timeoutSeconds", AFFINITY_SECONDS);
    }
}

/// Either of `clusterIP` and `clusterIPs` implies the other, and an IPv6 address has many spellings.
fn cluster_ips(spec: &mut Object) {
    let canonical = |ip: &str| ip.parse::<IpAddr>().map_or_else(|_| ip.to_owned(), |ip| ip.to_string());
    let mut ips: Vec<String> = spec.texts("clusterIPs").filter(|ip| !ip.is_empty()).map(canonical).collect();
    let primary = spec.get("clusterIP").and_then(Value::as_str).map(canonical).or_else(|| ips.first().cloned());
    let Some(primary) = primary else {
        spec.remove("clusterIPs");
        return;
    };
    if ips.is_empty() {
        ips.push(primary.clone());
    }
    spec.insert("clusterIP".into(), primary.into());
    spec.insert("clusterIPs".into(), ips.into());
}
