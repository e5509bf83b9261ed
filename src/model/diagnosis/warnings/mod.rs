//! What READY would hide. A healthy app gets no warning: one that cries wolf is a fault.
//!
//! A warning that the policy names in `block_on` becomes a blocker with the same reason.

mod found;
mod inspection;
mod network;
pub mod restarts;
pub mod rollouts;
mod workloads;

use std::net::IpAddr;

use self::found::{Found, own_name};
pub use self::inspection::Inspection;
use super::{
    causes,
    facts::{Depth, Reader},
};
use crate::model::{
    error::Result,
    finding::{Named, Warning},
    phrases::{count, some_of, words},
    readiness::{BlockerReason, Policy, Readiness},
    service::Service,
};

type Rule = fn(&Service, &mut Reader) -> Vec<Found>;

const RULES: [(Warning, Rule); 6] = [
    (Warning::RolloutIncomplete, rollouts::of_service),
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
    // One with no ports either is there only for its name.
    let is_hand_fed =
        service.spec.selector.is_empty() && !service.spec.is_external_name() && !service.spec.ports.is_empty();
    if readiness.ready == 0 && !lacks_endpoints && is_hand_fed {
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
pub fn inspect(service: &Service, mut inspection: Inspection, reader: &mut Reader) -> Result<()> {
    let mut warnings = inspection.readiness.warnings.iter_mut();
    if let Some(warning) = warnings.find(|warning| warning.reason == Warning::SomePodsNotReady) {
        let found = Found::new(&warning.object, warning.message.clone()).traced(causes::all_unready_pods(reader));
        *warning = found.into_warning(warning.reason, inspection.signs);
    }
    inspection.other_gaps = reader.take_gaps();
    for (warning, rule) in RULES {
        let blocks = reader.target.policy.block_on.contains(&warning);
        if blocks || reader.target.depth == Depth::All {
            inspection.add(warning, rule(service, reader), reader.take_gaps(), blocks)?;
        }
    }
    inspection.finish();
    Ok(())
}
