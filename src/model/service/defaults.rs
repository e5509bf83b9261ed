//! The defaults that the API server gives a spec. Filling them in first makes a definition comparable with a live spec.
//!
//! The type, the session affinity and each port's protocol already have theirs, from `Default`.

use std::net::IpAddr;

use super::{SessionAffinity, Spec, TargetPort, TrafficPolicy};

const AFFINITY_SECONDS: i32 = 10_800;

pub fn fill(spec: &mut Spec) {
    for port in &mut spec.ports {
        port.target_port.get_or_insert(TargetPort::Number(port.port));
    }
    if spec.is_externally_accessible() {
        spec.external_traffic_policy.get_or_insert(TrafficPolicy::Cluster);
    }
    if spec.is_load_balancer() {
        spec.allocate_load_balancer_node_ports.get_or_insert(true);
    }
    if spec.is_external_name() {
        spec.internal_traffic_policy = None;
    } else {
        spec.internal_traffic_policy.get_or_insert(TrafficPolicy::Cluster);
    }
    if spec.session_affinity == SessionAffinity::None {
        spec.session_affinity_config = None;
    } else {
        let client_ip = spec.session_affinity_config.get_or_insert_default().client_ip.get_or_insert_default();
        client_ip.timeout_seconds.get_or_insert(AFFINITY_SECONDS);
    }
    fill_cluster_ips(spec);
}

/// Either of `clusterIP` and `clusterIPs` implies the other, and an IPv6 address has many spellings.
fn fill_cluster_ips(spec: &mut Spec) {
    spec.cluster_ips.retain(|ip| !ip.is_empty());
    for text in spec.cluster_ips.iter_mut().chain(&mut spec.cluster_ip) {
        if let Ok(ip) = text.parse::<IpAddr>() {
            *text = ip.to_string();
        }
    }
    if spec.cluster_ip.is_none() {
        spec.cluster_ip = spec.cluster_ips.first().cloned();
    }
    if spec.cluster_ips.is_empty() {
        spec.cluster_ips.extend(spec.cluster_ip.clone());
    }
}
