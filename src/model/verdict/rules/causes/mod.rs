//! Traces each blocker to its causes, and rewrites its message to lead with the first.
//!
//! A cause's message has a line with the object and what the cluster itself says, and then what to do.

pub mod evictions;
mod idle;
pub mod jobs;
mod load_balancer;
pub mod missing_pods;
pub mod revisions;
pub mod running;
mod starting;
pub mod symptom;
mod trace;
pub mod unready_pods;

use std::collections::BTreeSet;

pub use self::trace::Trace;
use super::{endpoints::shortfall, signs::Signs};
use crate::model::{
    finding::Warning,
    phrases::{self, count, some_of},
    service::{Service, Vocabulary},
    verdict::{
        Blocker, BlockerReason, Readiness,
        snapshot::{Pod, Reader, Selected},
    },
};

fn can_trace(reason: BlockerReason, service: &Service) -> bool {
    match reason {
        BlockerReason::LoadBalancerPending => true,
        BlockerReason::NoEndpoints
        | BlockerReason::PodsNotReady
        | BlockerReason::TargetPortUnresolved
        | BlockerReason::Warning(Warning::SomePodsNotReady) => service.spec.selects_pods(),
        _ => false,
    }
}

pub fn explain(service: &Service, readiness: &mut Readiness, signs: &mut Signs, reader: &mut Reader) {
    let ready = readiness.ready;
    let lacks_pods = |blocker: &Blocker| blocker.reason == BlockerReason::NoEndpoints && ready == 0;
    if readiness.blockers.iter().any(lacks_pods)
        && service.spec.selects_pods()
        && let Some(idle) = idle::warning(reader)
    {
        if reader.target.policy.block_on.contains(&Warning::Idle) {
            readiness.blockers.push(BlockerReason::Warning(Warning::Idle).because(idle.message));
        } else {
            readiness.warnings.push(idle);
        }
        readiness.blockers.retain(|blocker| !lacks_pods(blocker));
    }
    for blocker in readiness.blockers.iter_mut().filter(|blocker| can_trace(blocker.reason, service)) {
        let trace = match blocker.reason {
            BlockerReason::LoadBalancerPending => load_balancer::trace(service, blocker, reader),
            BlockerReason::TargetPortUnresolved => unresolved_port(service, blocker, reader),
            BlockerReason::NoEndpoints | BlockerReason::PodsNotReady
                if ready < reader.target.policy.wanted(service) =>
            {
                too_few_endpoints(service, blocker, ready, reader)
            }
            _ => all_unready_pods(reader),
        };
        signs.extend(trace.apply_to(blocker, &reader.take_gaps()));
    }
}

pub fn all_unready_pods(reader: &mut Reader) -> Trace {
    reader.pods().map(|selected| unready_pods::trace(&selected.pods, reader)).unwrap_or_default()
}

/// The slices can tell only that endpoints are missing. The Pods decide between the three reasons for that.
fn too_few_endpoints(service: &Service, blocker: &mut Blocker, ready: usize, reader: &mut Reader) -> Trace {
    let Some(selected) = reader.pods() else { return Trace::default() };
    let selector = phrases::selector(&service.spec.selector);
    let wanted = reader.target.policy.wanted(service);
    // Such as a test's. They matter only if no workload is meant to serve.
    let are_leftovers = selected.pods.iter().all(|pod| pod.owner.is_none() && !pod.is_alive());
    let has_workload =
        |reader: &mut Reader| missing_pods::workloads_behind(reader).is_some_and(|behind| !behind.is_empty());
    if selected.pods.is_empty() || (are_leftovers && has_workload(&mut reader.aside())) {
        // With ready endpoints, the look-up is simply older or newer than the slices.
        if ready > 0 {
            return Trace::default();
        }
        let but = if selected.pods.is_empty() { "" } else { " but finished ones" };
        *blocker = BlockerReason::NoMatchingPods.because(format!("{selector} matches no Pods{but}"));
        return missing_pods::of_selector(&service.spec.selector, blocker, reader);
    }

    let mut trace = unready_pods::trace(&selected.pods, reader);
    if selected.ready().count() < selected.alive().count().max(1) {
        *blocker = BlockerReason::PodsNotReady.because(shortfall(ready, wanted));
    } else if selected.ready().count() > ready {
        *blocker = BlockerReason::NoEndpoints.because(shortfall(ready, wanted));
        trace.notes.push(why_unlisted(service, &selected, reader));
    } else {
        *blocker = BlockerReason::NoEndpoints.because(shortfall(ready, wanted));
        trace.notes.push(format!("{selector} matches only {}", count(selected.alive().count(), "Pod")));
    }
    if selected.alive().count() < wanted {
        trace.extend(missing_pods::of_workloads(selected.alive().count(), reader).unwrap_or_default());
    }
    trace
}

/// Why ready Pods are missing from the slices.
fn why_unlisted(service: &Service, selected: &Selected, reader: &mut Reader) -> String {
    let matches = format!("the selector matches {}", count(selected.ready().count(), "ready Pod"));
    let families = &service.spec.ip_families;
    if let Some(pod) = selected.pods.iter().find(|pod| pod.is_outside(families)) {
        let families: Vec<&str> = families.iter().map(Vocabulary::as_str).collect();
        return format!(
            "{matches}, but the Service is {} only, and {} has no such address",
            families.join(" and "),
            pod.name
        );
    }
    let event =
        reader.service_warnings(service).and_then(|events| events.into_iter().find(|event| event.is_about_endpoints()));
    let event = event.map(|event| format!(" ({event})")).unwrap_or_default();
    format!("{matches}, but the EndpointSlice controller has not caught up{event}")
}

/// Ready Pods lack a named port. If unready ones have it, they are the cause.
fn unresolved_port(service: &Service, blocker: &Blocker, reader: &mut Reader) -> Trace {
    let Some(selected) = reader.pods() else { return Trace::default() };
    let port = service.spec.ports.iter().find(|port| Some(&port.name) == blocker.port.as_ref());
    let would_serve = |pod: &&Pod| {
        port.is_some_and(|port| {
            pod.ports.iter().any(|own| own.name.as_deref() == port.target_name() && own.protocol == port.protocol)
        })
    };
    let serving: Vec<&Pod> = selected.pods.iter().copied().filter(would_serve).collect();
    let mut trace = unready_pods::trace(&serving, reader);

    let lacking = selected.ready().filter(|pod| !would_serve(pod));
    let named: BTreeSet<_> =
        lacking.flat_map(|pod| &pod.ports).filter_map(|port| Some((port.name.as_ref()?, &port.protocol))).collect();
    trace.notes.push(match some_of(named.iter().map(|(name, protocol)| format!("{name:?} ({protocol})")), 10) {
        none if none.is_empty() => "their containers name no ports, so name the port or target it by number".into(),
        ports => format!("their containers have {ports}"),
    });
    trace
}
