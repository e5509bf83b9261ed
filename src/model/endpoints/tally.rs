//! Counts a Service's endpoints. Only those that carry traffic count.

use std::{collections::HashSet, sync::Arc};

use k8s_openapi::jiff::Timestamp;

use super::{
    listing::Listing,
    slice::{Endpoint, Slice},
};
use crate::model::{
    phrases::some_of,
    service::{Port, Service},
};

/// What a Service's slices come to, whatever the policy. A Pod counts once, across slices and IP families.
#[derive(Debug, Default)]
pub struct Tally {
    pub ready: usize,
    pub unready: usize,
    pub total: usize,
    pub listing: Listing,
    /// How many ready endpoints serve each of the spec's ports.
    pub by_port: Vec<usize>,
    /// The controller has yet to bring the slices up to date.
    pub is_pending: bool,
    /// When the Service or one of its slices was last written, to the second.
    pub written_at: Option<Timestamp>,
    /// Why some endpoints do not count.
    pub left_out: Option<String>,
    /// The name of someone else's slice that takes a share of the traffic.
    pub foreign: Option<Box<str>>,
    /// Pods that are left over from a selector take a share of the traffic that is meant for the definition's endpoints.
    pub has_leftovers: bool,
}

impl Tally {
    pub fn of(service: &Service, slices: &[Arc<Slice>]) -> Self {
        let current: Vec<&Slice> =
            slices.iter().map(Arc::as_ref).filter(|slice| slice.is_current_for(service)).collect();
        let (usable, of_other_families): (Vec<&Slice>, Vec<&Slice>) =
            current.iter().partition(|slice| slice.is_of_family_for(service));
        let (mut usable, misnamed): (Vec<&Slice>, Vec<&Slice>) =
            usable.iter().partition(|slice| can_carry_traffic(slice, service));
        usable.sort_by_key(|slice| (service.spec.ip_families.first() != Some(&slice.family), &slice.name));
        let listed = usable.iter().filter(|slice| !slice.has_leftover_pods(service)).map(|slice| slice.listed.clone());
        let ids = |slices: &[&Slice], counts: fn(Endpoint) -> bool| -> HashSet<u64> {
            slices
                .iter()
                .flat_map(|slice| endpoints(slice, service))
                .filter(|&endpoint| counts(endpoint))
                .map(|endpoint| endpoint.id)
                .collect()
        };
        let ready = ids(&usable, Endpoint::is_ready);
        let serving_port =
            |port: &Port| match usable.iter().copied().filter(|slice| slice.serves(port)).collect::<Vec<_>>() {
                all if all.len() == usable.len() => ready.len(),
                some => ids(&some, Endpoint::is_ready).len(),
            };
        Self {
            ready: ready.len(),
            unready: ids(&usable, |endpoint| !endpoint.serving && !endpoint.terminating).difference(&ready).count(),
            total: ids(&usable, |endpoint| !endpoint.terminating).len(),
            listing: Listing {
                parts: listed.collect(),
                fingerprint: ready.iter().fold(0, |sum: u64, id| sum.wrapping_add(*id)),
            },
            foreign: slices.iter().find(|slice| slice.is_foreign_to(service)).map(|slice| slice.name.clone()),
            has_leftovers: slices.iter().any(|slice| {
                slice.is_foreign_to(service) && (slice.is_from_selector() || slice.has_leftover_pods(service))
            }),
            by_port: service.spec.ports.iter().map(serving_port).collect(),
            is_pending: service.spec.selects_pods() && (current.is_empty() || current.len() < slices.len()),
            written_at: slices.iter().map(|slice| slice.written_at).max().flatten().max(service.metadata.written_at),
            left_out: why_left_out(service, &usable, &of_other_families)
                .or_else(|| why_misnamed(service, &misnamed))
                .or_else(|| why_unwritten(service, &current)),
        }
    }

    /// The ports that no ready endpoint serves.
    pub fn unserved<'a>(&self, service: &'a Service) -> impl Iterator<Item = &'a Port> {
        service.spec.ports.iter().zip(&self.by_port).filter(|(_, served)| **served == 0).map(|(port, _)| port)
    }
}

/// A proxy matches a slice's ports with the Service's by name. Selected Pods that lack a port have a blocker of their own.
fn can_carry_traffic(slice: &Slice, service: &Service) -> bool {
    let spec = &service.spec;
    spec.selects_pods()
        || spec.is_headless()
        || spec.ports.is_empty()
        || spec.ports.iter().any(|port| slice.serves(port))
}

fn why_misnamed(service: &Service, misnamed: &[&Slice]) -> Option<String> {
    let slice = misnamed.iter().find(|slice| !slice.endpoints.is_empty())?;
    Some(format!(
        "EndpointSlice/{} does not count, as it must list a port {}",
        slice.name,
        as_in_a_slice(service.spec.ports.first()?)
    ))
}

fn why_unwritten(service: &Service, current: &[&Slice]) -> Option<String> {
    (!service.metadata.own_endpoints().is_empty() && !current.iter().any(|slice| slice.is_own()))
        .then(|| "svcops has yet to write the EndpointSlices for its endpoints; if this lasts, ensure it again".into())
}

/// How an EndpointSlice must list the port.
pub fn as_in_a_slice(port: &Port) -> String {
    format!("under the name {:?}, with a number and the protocol {}", port.name, port.protocol)
}

fn endpoints<'a>(slice: &'a Slice, service: &Service) -> impl Iterator<Item = Endpoint> + 'a {
    let has_leftovers = slice.has_leftover_pods(service);
    slice.endpoints.iter().copied().filter(move |endpoint| !(has_leftovers && endpoint.is_pod))
}

fn why_left_out(service: &Service, usable: &[&Slice], of_other_families: &[&Slice]) -> Option<String> {
    if usable.iter().any(|slice| endpoints(slice, service).count() < slice.endpoints.len()) {
        let (namespace, name) = (&service.metadata.namespace, &service.metadata.name);
        return Some(format!(
            "the Pods in Endpoints/{name} do not count, as they are left over from a selector and nothing updates them; remove \
             them with: kubectl -n {namespace} delete endpoints {name}"
        ));
    }
    let slice = of_other_families.iter().find(|slice| !slice.endpoints.is_empty())?;
    Some(format!(
        "EndpointSlice/{} does not count, as its addressType is {} and only the Service's own IP families ({}) carry traffic",
        slice.name,
        slice.family,
        some_of(&service.spec.ip_families, 2)
    ))
}
