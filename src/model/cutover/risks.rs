//! The risks of a write that depend on Pods, routes or EndpointSlices. The judge has the rules, and this reads its verdicts.

use std::{collections::BTreeSet, fmt::Display, sync::Arc};

use super::{targets, traffic::Traffic};
use crate::model::{
    endpoints::{own, slice::Slice},
    ensure::risks::about,
    finding::{Finding, Risk},
    phrases::{self, count, one_line, some_of},
    service::{Port, Service},
    verdict::{Capacity, Readiness},
};

/// The risks that pass once the new Pods are up, and that a cutover therefore waits out.
pub const OF_PODS: [Risk; 2] = [Risk::NoReadyPods, Risk::CapacityLost];

/// `verdict` is on `target` as a proposal.
pub fn of_pods(traffic: &Traffic, live: &Service, target: &Service, verdict: &Readiness) -> Option<Finding<Risk>> {
    let capacity = verdict.capacity.as_deref()?;
    no_ready_pods(traffic, live, target, verdict, capacity).or_else(|| capacity_lost(traffic, live, capacity))
}

fn no_ready_pods(
    traffic: &Traffic,
    live: &Service,
    target: &Service,
    verdict: &Readiness,
    capacity: &Capacity,
) -> Option<Finding<Risk>> {
    let why = verdict.blockers().first().map(|blocker| one_line(&blocker.message)).unwrap_or_default();
    if capacity.receivers == 0 && !traffic.is_none() {
        let (old, new) = (phrases::selector(&live.spec.selector), phrases::selector(&target.spec.selector));
        let contrast = if old.is_empty() || old == new { String::new() } else { format!(", where {old} does") };
        let cause = verdict.causes().next().map(|cause| format!("; {}", one_line(&cause.message))).unwrap_or_default();
        let message = format_args!("would serve nothing: {new} matches no ready Pod{contrast}{cause}");
        return Some(about(Risk::NoReadyPods, live, message));
    }
    let kept = traffic.ports.iter().filter_map(|port| targets::counterpart(target, port));
    let lost: Vec<&Port> = kept.filter(|port| !capacity.served_ports.contains(port)).collect();
    let first = lost.first()?;
    let about_it = verdict.blockers().iter().find(|blocker| blocker.port.as_ref() == Some(&first.name));
    let refusal = verdict.blockers().iter().find(|blocker| blocker.is_a_refusal());
    let why = about_it.or(refusal).map_or(why, |blocker| one_line(&blocker.message));
    let ports = some_of(lost.iter().map(|port| port.label()), 5);
    Some(about(Risk::NoReadyPods, live, format_args!("would serve nothing at port {ports}: {why}")))
}

fn capacity_lost(traffic: &Traffic, live: &Service, capacity: &Capacity) -> Option<Finding<Risk>> {
    let &Capacity { receivers, workloads_have, workloads_want, .. } = capacity;
    (workloads_have * 2 < workloads_want && receivers * 2 < traffic.receivers).then(|| {
        let now =
            if traffic.receivers == usize::MAX { "its endpoints".into() } else { count(traffic.receivers, "endpoint") };
        let message = format!(
            "would go from {now} to {receivers}, as only {workloads_have} of the {workloads_want} new Pods are ready"
        );
        about(Risk::CapacityLost, live, message)
    })
}

pub fn pods_unknown(target: &Service, why: impl Display) -> Finding<Risk> {
    let new = phrases::selector(&target.spec.selector);
    let message = format_args!("may serve nothing: cannot tell whether {new} matches a ready Pod: {why}");
    about(Risk::NoReadyPods, target, message)
}

/// Someone else's slices would go on serving.
pub fn last_ip_lost(live: &Service, target: &Service, slices: &[Arc<Slice>]) -> Option<Finding<Risk>> {
    slices.iter().all(|slice| slice.is_own() || !slice.gets_traffic_of(live)).then(|| {
        let ips = some_of(live.metadata.own_endpoints(), 3);
        let instead = own::warning(target).unwrap_or_else(|| "gets no others".into());
        about(
            Risk::NoReadyPods,
            live,
            format_args!("would serve nothing, as it loses its endpoints ({ips}) and {instead}"),
        )
    })
}

/// Whether the write has Kubernetes or svcops list endpoints, where until now that was left to others.
pub fn begins_to_be_fed(live: Option<&Service>, target: &Service) -> bool {
    let is_fed = |service: &Service| service.spec.selects_pods() || !service.metadata.own_endpoints().is_empty();
    let gets_a_selector = target.spec.selects_pods() && live.is_none_or(|live| !live.spec.selects_pods());
    gets_a_selector || (is_fed(target) && !live.is_some_and(is_fed))
}

pub fn foreign_endpoints(target: &Service, slices: &[Arc<Slice>]) -> Option<Finding<Risk>> {
    let foreign = slices.iter().filter(|slice| slice.is_foreign_to(target));
    let names = Some(some_of(foreign.map(|slice| &slice.name), 3)).filter(|names| !names.is_empty())?;
    let message = format!(
        "would share its traffic with the endpoints in someone else's EndpointSlice {names}; to move it with no gap, allow \
         this, and delete that slice once the Service is ready"
    );
    Some(about(Risk::ForeignEndpoints, target, message))
}

/// `before` and `after` are verdicts with routes. There is none after a prune.
pub fn routes_broken(live: &Service, before: &Readiness, after: Option<&Readiness>) -> Option<Finding<Risk>> {
    let ways_in = |verdict: &Readiness, route: &str| verdict.routes.iter().filter(|way| way.object == route).count();
    let is_broken = |route: &&str| after.map_or(0, |after| ways_in(after, route)) < ways_in(before, route);
    let broken: BTreeSet<&str> = before.routes.iter().map(|way| way.object.as_str()).filter(is_broken).collect();
    (!broken.is_empty()).then(|| {
        let (how, what) = if after.is_some() { ("loses a port", "that port") } else { ("is pruned", "it") };
        let message = format_args!("{how}, and {} would still name {what}; change the route first", some_of(broken, 5));
        about(Risk::RouteBroken, live, message)
    })
}
