//! The verdict on a Service as far as the Service and its EndpointSlices decide it.

use std::sync::Arc;

use crate::model::{
    endpoints::{Tally, as_in_a_slice},
    finding::{Named, Warning},
    phrases::{count, some_of, words},
    service::{Port, Service},
    verdict::{
        policy::Policy,
        report::{Blocker, BlockerReason, Readiness},
    },
};

/// "0 ready endpoints of 1 wanted".
pub fn shortfall(ready: usize, wanted: usize) -> String {
    format!("{} of {wanted} wanted", count(ready, "ready endpoint"))
}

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
        let may_lack_one = policy.optional_metrics
            && !policy.blocks_on(Warning::TargetPortUnresolved)
            && asked().any(|(_, &served)| served >= wanted);
        for (port, &served) in asked().filter(|(_, served)| **served < wanted) {
            let blocker = unserved_port(&service, port, shortfall(served, wanted));
            // A headless Service's name gives its Pods' IPs, whichever ports it lists.
            let is_spare = port.is_for_metrics() || service.spec.is_headless();
            let is_optional = may_lack_one && is_spare && served == 0 && !policy.port_names.contains(&port.name);
            if is_optional && blocker.reason == BlockerReason::TargetPortUnresolved {
                let loss = if port.is_for_metrics() { "metrics" } else { "traffic" };
                let message =
                    format!("no container has the port that {} targets, so it serves no {loss}", port.label());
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
    let (Tally { ready, unready, total, .. }, empty) = (tally, Readiness::of_object("", &service.metadata.name));
    Readiness { blockers, warnings, ready: *ready, unready: *unready, total: *total, service: Some(service), ..empty }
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
    BlockerReason::NoEndpoints.because(match tally.left_out.as_deref() {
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
