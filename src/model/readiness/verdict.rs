//! The verdict on a Service, from the Service, its EndpointSlices and a policy. Only endpoints that carry traffic count.

use std::{collections::HashSet, sync::Arc};

use super::{
    Blocker, BlockerReason, Policy, Readiness,
    slice::{Endpoint, Slice},
};
use crate::model::{
    finding::{Named, Warning},
    phrases::{count, some_of, words},
    service::{Port, Service},
};

/// "0 ready endpoints of 1 wanted".
pub fn shortfall(ready: usize, wanted: usize) -> String {
    format!("{} of {wanted} wanted", count(ready, "ready endpoint"))
}

/// What a Service's slices come to, whatever the policy. A Pod counts once, across slices and IP families.
#[derive(Debug, Default)]
pub struct Tally {
    ready: usize,
    unready: usize,
    total: usize,
    fingerprint: u64,
    /// How many ready endpoints serve each of the spec's ports.
    by_port: Vec<usize>,
    /// The controller has yet to bring the slices up to date.
    is_pending: bool,
    /// Why some endpoints do not count.
    left_out: Option<String>,
}

impl Tally {
    pub fn of(service: &Service, slices: &[Arc<Slice>]) -> Self {
        let current: Vec<&Slice> =
            slices.iter().map(Arc::as_ref).filter(|slice| slice.is_current_for(service)).collect();
        let (usable, foreign): (Vec<&Slice>, Vec<&Slice>) =
            current.iter().partition(|slice| slice.is_of_family_for(service));
        let (usable, misnamed): (Vec<&Slice>, Vec<&Slice>) =
            usable.iter().partition(|slice| can_carry_traffic(slice, service));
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
            fingerprint: ready.iter().fold(0, |sum: u64, id| sum.wrapping_add(*id)),
            by_port: service.spec.ports.iter().map(serving_port).collect(),
            is_pending: service.spec.selects_pods() && (current.is_empty() || current.len() < slices.len()),
            left_out: why_left_out(service, &usable, &foreign).or_else(|| why_misnamed(service, &misnamed)),
        }
    }

    pub fn left_out(&self) -> Option<&str> {
        self.left_out.as_deref()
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

/// How an EndpointSlice must list the port.
pub fn as_in_a_slice(port: &Port) -> String {
    format!("under the name {:?}, with a number and the protocol {}", port.name, port.protocol)
}

fn endpoints<'a>(slice: &'a Slice, service: &Service) -> impl Iterator<Item = Endpoint> + 'a {
    let has_leftovers = slice.has_leftover_pods(service);
    slice.endpoints.iter().copied().filter(move |endpoint| !(has_leftovers && endpoint.is_pod))
}

fn why_left_out(service: &Service, usable: &[&Slice], foreign: &[&Slice]) -> Option<String> {
    if usable.iter().any(|slice| endpoints(slice, service).count() < slice.endpoints.len()) {
        let (namespace, name) = (&service.metadata.namespace, &service.metadata.name);
        return Some(format!(
            "the Pods in Endpoints/{name} do not count, as they are left over from a selector and nothing updates them; remove \
             them with: kubectl -n {namespace} delete endpoints {name}"
        ));
    }
    let slice = foreign.iter().find(|slice| !slice.endpoints.is_empty())?;
    Some(format!(
        "EndpointSlice/{} does not count, as its addressType is {} and only the Service's own IP families ({}) carry traffic",
        slice.name,
        slice.family,
        some_of(&service.spec.ip_families, 2)
    ))
}

/// Everything but `settle`, which takes time to judge.
pub fn verdict(service: Arc<Service>, tally: &Tally, policy: &Policy) -> Readiness {
    let (mut blockers, mut warnings) = (Vec::new(), Vec::new());
    if service.metadata.is_terminating() {
        let finalizers = service.metadata.finalizers.join(", ");
        let message = format!("the Service is being deleted, and is held by the finalizers {finalizers}");
        blockers.push(BlockerReason::ServiceTerminating.because(message));
    }
    blockers.extend(missing_ports(&service, policy));
    let wanted = policy.wanted(&service);
    if tally.ready < wanted {
        blockers.push(too_few_endpoints(&service, tally, wanted));
    } else {
        let asked =
            || service.spec.ports.iter().zip(&tally.by_port).filter(|(port, _)| policy.asks_for(&service, port));
        let may_lack_metrics = policy.optional_metrics
            && !policy.block_on.contains(&Warning::TargetPortUnresolved)
            && asked().any(|(_, &served)| served >= wanted);
        for (port, &served) in asked().filter(|(_, served)| **served < wanted) {
            let blocker = unserved_port(&service, port, shortfall(served, wanted));
            let is_optional =
                may_lack_metrics && served == 0 && port.is_for_metrics() && !policy.port_names.contains(&port.name);
            if is_optional && blocker.reason == BlockerReason::TargetPortUnresolved {
                let message =
                    format!("no container has the port that {} targets, so it serves no metrics", port.label());
                warnings
                    .push(Warning::TargetPortUnresolved.about(format!("Service/{}", service.metadata.name), message));
            } else {
                blockers.push(blocker);
            }
        }
    }
    if service.spec.is_load_balancer() && !policy.skip_load_balancer {
        blockers.extend(load_balancer(&service, policy));
    }
    let Tally { ready, unready, total, fingerprint, .. } = *tally;
    Readiness {
        namespace: String::new(),
        kind: "",
        name: service.metadata.name.clone(),
        blockers,
        warnings,
        routes: Vec::new(),
        ready,
        unready,
        total,
        service: Some(service),
        fingerprint,
    }
}

fn too_few_endpoints(service: &Service, tally: &Tally, wanted: usize) -> Blocker {
    let shortfall = shortfall(tally.ready, wanted);
    if tally.is_pending {
        let message = "the EndpointSlices do not reflect the Service's current spec yet; \
                       if this lasts, check the EndpointSlice controller in kube-controller-manager";
        return BlockerReason::EndpointsPending.because(message);
    }
    if service.spec.selects_pods() && tally.unready > 0 {
        return BlockerReason::PodsNotReady
            .because(format!("{shortfall}; {} not ready", count(tally.total - tally.ready, "Pod")));
    }
    BlockerReason::NoEndpoints.because(match &tally.left_out {
        Some(why) => format!("{shortfall}; {why}"),
        None if service.spec.selects_pods() => shortfall,
        None => format!("{shortfall}; the Service selects no Pods, so its EndpointSlices must come from elsewhere"),
    })
}

fn missing_ports(service: &Service, policy: &Policy) -> Option<Blocker> {
    let names = || service.spec.ports.iter().map(|port| port.name.as_str()).filter(|name| !name.is_empty());
    let missing: Vec<_> = policy.port_names.iter().filter(|asked| !names().any(|name| name == *asked)).collect();
    (!missing.is_empty()).then(|| {
        let has = if names().next().is_some() {
            format!("it has {}", some_of(names(), 10))
        } else {
            "it has no named ports".into()
        };
        BlockerReason::PortNotFound.because(format!("the Service has no port named {}; {has}", some_of(missing, 10)))
    })
}

/// A named target port that a Pod lacks leaves the Pod ready, in a slice without that port.
fn unserved_port(service: &Service, port: &Port, shortfall: String) -> Blocker {
    let (label, name, protocol) = (port.label(), &port.name, &port.protocol);
    let blocker = match port.target_name() {
        Some(target) if service.spec.selects_pods() => BlockerReason::TargetPortUnresolved.because(format!(
            "port {label} has {shortfall}, as it targets a container port named {target:?} ({protocol}) that ready Pods lack"
        )),
        _ => BlockerReason::NoEndpoints.because(format!(
            "port {label} has {shortfall}; an EndpointSlice must list it {}", as_in_a_slice(port)
        )),
    };
    Blocker { port: Some(name.clone()), ..blocker }
}

fn load_balancer(service: &Service, policy: &Policy) -> Option<Blocker> {
    let failed = service.status.failed_ports().filter(|(status, _)| {
        policy.ports(service).any(|port| port.port == status.port && port.protocol == status.protocol)
    });
    let failed =
        some_of(failed.map(|(port, error)| format!("{}/{} ({})", port.port, port.protocol, words(error, 200))), 5);
    if !failed.is_empty() {
        return Some(
            BlockerReason::LoadBalancerPending.because(format!("the load balancer reports an error for port {failed}")),
        );
    }
    let has_address = service.status.hosts().next().is_some() || !service.spec.external_ips.is_empty();
    (!has_address).then(|| BlockerReason::LoadBalancerPending.because("the load balancer has no IP or hostname yet"))
}
