//! What READY would hide. A healthy app gets no warning: one that cries wolf is a fault.
//!
//! A warning that the policy names in `block_on` becomes a blocker with the same reason.

mod found;
mod network;
mod restarts;
mod workloads;

use std::net::IpAddr;

use self::found::{Found, own_name};
use super::{
    causes,
    facts::{Depth, Gap, Reader},
    signs::Signs,
};
use crate::model::{
    error::{Reason, Result},
    finding::{Named, Warning},
    phrases::{count, some_of, words},
    readiness::{BlockerReason, Policy, Readiness},
    service::Service,
};

type Rule = fn(&mut Reader) -> Vec<Found>;

const RULES: [(Warning, Rule); 6] = [
    (Warning::RolloutIncomplete, workloads::rollouts),
    (Warning::Restarting, restarts::restarting),
    (Warning::TargetPortUndeclared, network::undeclared_ports),
    (Warning::SeveralWorkloads, workloads::several),
    (Warning::NetworkPolicyDenies, network::denying_policies),
    (Warning::LocalTrafficPolicy, network::nodes_without_pods),
];

/// Adds the warnings that the Service and its slices show, and that so cost no request.
pub fn add_free(readiness: &mut Readiness, policy: &Policy) {
    let Some(service) = readiness.service.clone() else { return };
    let mut found = Vec::new();
    let lacks_endpoints = readiness.ready < policy.wanted(&service);
    if readiness.unready > 0 && !lacks_endpoints {
        let all = count(readiness.ready + readiness.unready, "endpoint");
        let verb = if readiness.unready == 1 { "is" } else { "are" };
        found.push((Warning::SomePodsNotReady, format!("{} of {all} {verb} not ready", readiness.unready)));
    }
    if readiness.ready == 0 && !lacks_endpoints && service.spec.selector.is_empty() && !service.spec.is_external_name()
    {
        let message = "the Service has no selector and no ready endpoint, so nothing answers at its addresses; write an \
                       EndpointSlice for it, and ask for a ready endpoint to wait for that";
        found.push((Warning::NoEndpoints, message.into()));
    }
    found.extend(ip_mismatch(&service).map(|message| (Warning::LoadBalancerIpMismatch, message)));
    for (warning, message) in found {
        if policy.block_on.contains(&warning) {
            readiness.blockers.push(BlockerReason::Warning(warning).because(message));
        } else {
            readiness.warnings.push(warning.about(own_name(&service), message));
        }
    }
}

fn ip_mismatch(service: &Service) -> Option<String> {
    let asked = service.spec.load_balancer_ip.as_ref().filter(|_| service.spec.is_load_balancer())?;
    let is_asked = |host: &str| host == asked || host.parse::<IpAddr>().is_ok_and(|ip| asked.parse() == Ok(ip));
    if service.status.hosts().next().is_none() || service.status.hosts().any(is_asked) {
        return None;
    }
    Some(format!(
        "loadBalancerIP asks for {}, but the load balancer has {}; see the Service's events, and whether its controller supports \
         the field and can move an address",
        words(asked, 80),
        some_of(service.status.hosts(), 3)
    ))
}

/// Adds the warnings that cost requests, and the causes of unready endpoints.
pub fn inspect(readiness: &mut Readiness, signs: &mut Signs, reader: &mut Reader) -> Result<()> {
    let (service, policy) = (reader.target.service, reader.target.policy);
    if !service.spec.selects_pods() {
        return Ok(());
    }
    if let Some(warning) = readiness.warnings.iter_mut().find(|warning| warning.reason == Warning::SomePodsNotReady) {
        let trace = causes::all_unready_pods(reader);
        *warning =
            Found::new(&warning.object, warning.message.clone()).traced(trace).into_warning(warning.reason, signs);
    }
    let mut all_gaps = reader.take_gaps();
    let (mut undecided, mut deciding_gaps) = (Vec::new(), Vec::new());
    for (warning, rule) in RULES {
        let blocks = policy.block_on.contains(&warning);
        if !blocks && reader.target.depth == Depth::Blockers {
            continue;
        }
        let mut found = rule(reader);
        let gaps = reader.take_gaps();
        let told = found.extract_if(.., |found| !blocks || !found.may_block);
        readiness
            .warnings
            .extend(told.filter(|found| !found.only_blocks).map(|found| found.into_warning(warning, signs)));
        if !blocks {
            all_gaps.extend(gaps);
            continue;
        }
        // What cannot be read is never taken as fine.
        if let Some(gap) =
            gaps.iter().find(|gap| matches!(gap.error.reason, Reason::Forbidden | Reason::BadCredentials))
        {
            return Err(gap.error.clone().context(format_args!("cannot check for {warning}, which is to block")));
        }
        if found.is_empty() && !gaps.is_empty() {
            undecided.push(warning);
            deciding_gaps.extend(gaps);
        }
        for Found { object, statement, trace, only_blocks, .. } in found {
            if only_blocks && readiness.causes().any(|cause| cause.object == object) {
                continue;
            }
            let mut blocker = BlockerReason::Warning(warning).because(statement);
            signs.extend(trace.apply_to(&mut blocker, &[]));
            readiness.blockers.push(blocker);
        }
    }
    if let Some(gaps) = Gap::describe(&deciding_gaps) {
        let message = format!("{} cannot be ruled out, as {gaps}", some_of(undecided, 6));
        readiness.blockers.push(BlockerReason::Warning(Warning::InspectionIncomplete).because(message));
    } else if let Some(gaps) = Gap::describe(&all_gaps) {
        readiness.warnings.push(
            Warning::InspectionIncomplete.about(own_name(service), format!("some warnings may be missing, as {gaps}")),
        );
    }
    Ok(())
}
