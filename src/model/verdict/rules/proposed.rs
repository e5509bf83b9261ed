//! A Service whose spec has yet to be written has no EndpointSlices to go by. This counts its Pods as their controller would,
//! and the usual rules do the rest.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use super::causes::unready_pods::{by_workload, bystanders_among};
use crate::model::{
    endpoints::{Listed, Listing, Tally},
    limits,
    service::{Port, Service},
    verdict::{
        report::Capacity,
        snapshot::{Pod, Reader},
    },
};

/// The Pods that would be its endpoints, ready or not.
pub fn endpoints<'a>(service: &Service, selected: &[&'a Pod]) -> Vec<&'a Pod> {
    selected.iter().copied().filter(|pod| pod.is_alive() && !pod.is_outside(&service.spec.ip_families)).collect()
}

pub fn tally(service: &Service, pods: &[&Pod]) -> Tally {
    let ready = || pods.iter().filter(|pod| pod.trouble.is_none());
    let listed = |pod: &&Pod| {
        Some(Listed {
            ip: pod.ip_among(&service.spec.ip_families)?,
            pod: pod.name.as_str().into(),
            node: pod.node.as_deref().unwrap_or_default().into(),
            is_ready: pod.trouble.is_none(),
        })
    };
    let id = |pod: &&Pod| BuildHasherDefault::<DefaultHasher>::default().hash_one(&pod.uid);
    let serving = |port| ready().filter(|pod| pod.target_of(port).is_some()).count();
    Tally {
        ready: ready().count(),
        unready: pods.len() - ready().count(),
        total: pods.len(),
        by_port: service.spec.ports.iter().map(serving).collect(),
        listing: Listing {
            parts: vec![pods.iter().filter_map(listed).take(limits::ENDPOINTS_OF_ONE_VERDICT).collect()],
            fingerprint: ready().map(id).fold(0, u64::wrapping_add),
        },
        ..Tally::default()
    }
}

/// `refused` has the names of the ports at which every Pod that was asked has refused.
pub fn capacity<'a>(service: &Service, pods: &[&'a Pod], refused: &[String], reader: &Reader<'a>) -> Capacity {
    // With publishNotReadyAddresses, Pods get traffic whether or not they are ready.
    let gets_traffic = |pod: &&&Pod| service.spec.publish_not_ready_addresses || pod.trouble.is_none();
    let receivers = || pods.iter().filter(gets_traffic);
    let is_served =
        |port: &&Port| !refused.contains(&port.name) && receivers().any(|pod| pod.target_of(port).is_some());
    let mut capacity = Capacity {
        served_ports: service.spec.ports.iter().filter(is_served).cloned().collect(),
        receivers: receivers().count(),
        ..Capacity::default()
    };
    let is_bystander = bystanders_among(pods);
    for selected in by_workload(pods).filter(|pods| !is_bystander(pods[0])) {
        // The selector may pick only some of a workload's Pods, such as a database's primary.
        let workload = selected[0].owner.as_ref().and_then(|owner| reader.aside().workload(owner));
        let whole = workload.and_then(|workload| workload.wants.zip(reader.aside().pods_of(workload)));
        let (wanted, all) = whole.unwrap_or((selected.len(), selected));
        capacity.workloads_want += wanted;
        capacity.workloads_have += all.iter().filter(|pod| pod.trouble.is_none()).count();
    }
    capacity
}
