//! The verdict on a Service that exists, or that is proposed.

use super::{
    absent,
    assessment::{Assessment, Phase},
    causes::{self, missing_pods},
    endpoints, log, proposed,
    role::Role,
    routes, settling,
    warnings::{self, Inspection},
};
use crate::model::{
    endpoints::Tally,
    error::{Error, Reason, Result},
    finding::{Named, Warning},
    service::{Port, Service},
    verdict::{
        report::{BlockerReason, Readiness},
        snapshot::{Reader, SeenService},
    },
};

pub fn of_service<'a>(seen: &'a SeenService, role: &Role, reader: &Reader<'a>) -> Result<Assessment> {
    let service = &*seen.service;
    let mut reader = reader.selecting(seen.pod_selector());
    if !role.is_proposed {
        return assess(seen, &seen.tally, role, &mut reader);
    }
    let Some(selected) = reader.pods() else {
        let unread = absent::of_unread("", &service.metadata.name, "its new Pods", &reader.take_gaps())?;
        return Ok(unread.unwrap_or_else(|| Assessment::new(Readiness::of_object("", &service.metadata.name))));
    };
    let pods = proposed::endpoints(service, &selected.pods);
    let mut member = assess(seen, &proposed::tally(service, &pods), role, &mut reader)?;
    let capacity = proposed::capacity(service, &pods, &member.refused_ports, &reader);
    member.readiness.capacity = Some(Box::new(capacity));
    Ok(member)
}

fn assess<'a>(seen: &'a SeenService, tally: &Tally, role: &Role, reader: &mut Reader<'a>) -> Result<Assessment> {
    let (service, policy) = (&*seen.service, reader.target.policy);
    let mut member = Assessment::new(endpoints::verdict(seen.service.clone(), tally, policy));
    warnings::add_free(&mut member.readiness, tally, policy);
    let has_endpoints = member.readiness.is_ready();

    if role.is_in_a_set && !role.is_proposed && policy.inspect {
        excuse_unused_metrics(service, &mut member.readiness, reader);
    }
    if reader.explains() {
        causes::explain(service, &mut member.readiness, &mut member.signs, reader);
    }
    let is_inspected = policy.inspects() && warnings::can_inspect(service);
    let mut inspection = Inspection::new(&mut member.readiness, &mut member.signs);
    if is_inspected {
        let inspected = warnings::inspect(service, role, &mut inspection, reader);
        inspected.map_err(|error| if policy.inspect { with_the_way_out(error) } else { error })?;
    }
    if policy.reads_routes() {
        routes::add_to(service, &mut inspection, reader)?;
    }
    member.refused_ports = std::mem::take(&mut inspection.refused_ports);
    inspection.finish();
    let selected = (is_inspected && service.spec.selects_pods()).then(|| reader.aside().pods()).flatten();
    // The slices were read with svcops' own rights, so they may tell no more than the Pods or the Service itself do.
    let lists_them_itself = tally.foreign.is_none() && !service.metadata.own_endpoints().is_empty();
    if policy.may_see_slices || role.is_proposed || selected.is_some() || lists_them_itself {
        member.readiness.endpoints = tally.listing.clone();
    }
    if let Some(selected) = selected {
        member.ready_since = selected.ready_since();
        member.unsettled = policy.inspect.then(|| settling::time_left(&selected.pods, reader)).flatten();
    }
    // An idle Service is ready with no endpoints.
    member.steady_with = (has_endpoints || member.readiness.is_ready()).then_some(tally.listing.fingerprint);
    log::add_logs(&mut member.readiness, reader);

    member.has_gaps = reader.has_gaps();
    member.is_examined = is_inspected || !has_endpoints;
    if service.metadata.is_terminating() {
        member.phase = Phase::Leaving;
    }
    Ok(member)
}

fn with_the_way_out(error: Error) -> Error {
    match error.reason {
        Reason::Forbidden => error.note("grant that right, or judge by endpoints alone with inspect: false"),
        _ => error,
    }
}

/// Charts ship Services for the metrics of things that a cluster may not run, such as a managed control plane's parts.
fn excuse_unused_metrics(service: &Service, readiness: &mut Readiness, reader: &Reader) {
    let (policy, ports) = (reader.target.policy, &service.spec.ports);
    let is_optional =
        policy.optional_metrics && policy.port_names.is_empty() && !policy.blocks_on(Warning::NoMatchingPods);
    if !is_optional || ports.is_empty() || !ports.iter().all(Port::is_for_metrics) {
        return;
    }
    let mut reader = reader.aside();
    let has_nothing_behind = |reader: &mut Reader| {
        Some(reader.pods()?.pods.is_empty() && missing_pods::workloads_behind(reader)?.is_empty() && !reader.has_gaps())
    };
    if readiness.total == 0
        && readiness.has(BlockerReason::NoEndpoints)
        && (!service.spec.selects_pods() || has_nothing_behind(&mut reader) == Some(true))
    {
        readiness.blockers.retain(|blocker| blocker.reason != BlockerReason::NoEndpoints);
        let message = "it is only for metrics, and matches no Pod and no workload, so it serves none";
        readiness.warnings.push(Warning::NoMatchingPods.about(readiness.object(), message));
    }
}
