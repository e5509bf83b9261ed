//! What READY would hide. A healthy app gets no warning: one that cries wolf is a fault.
//!
//! A warning that the policy names in `block_on` becomes a blocker with the same reason.

mod network;
mod workloads;

use std::net::IpAddr;

use super::{
    causes::{self, Trace},
    facts::{Gap, Reader},
};
use crate::model::{
    error::{Reason, Result},
    finding::{Finding, Named, Warning},
    phrases::{count, some_of, words},
    readiness::{BlockerReason, Policy, Readiness},
    service::Service,
};

/// A warning that costs requests, before it is known whether it blocks.
struct Found {
    object: String,
    statement: String,
    trace: Trace,
}

type Rule = fn(&mut Reader) -> Vec<Found>;

const RULES: [(Warning, Rule); 5] = [
    (Warning::RolloutIncomplete, workloads::rollouts),
    (Warning::TargetPortUndeclared, network::undeclared_ports),
    (Warning::SeveralWorkloads, workloads::several),
    (Warning::NetworkPolicyDenies, network::denying_policies),
    (Warning::LocalTrafficPolicy, network::nodes_without_pods),
];

impl Found {
    fn new(object: impl ToString, statement: String) -> Self {
        Self { object: object.to_string(), statement, trace: Trace::default() }
    }
}

fn own_name(service: &Service) -> String {
    format!("Service/{}", service.metadata.name)
}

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
                       EndpointSlice for it, and set min_ready_endpoints to wait for that";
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
pub fn inspect(readiness: &mut Readiness, reader: &mut Reader) -> Result<()> {
    let (service, policy) = (reader.target.service, reader.target.policy);
    if !service.spec.selects_pods() {
        return Ok(());
    }
    if let Some(warning) = readiness.warnings.iter_mut().find(|warning| warning.reason == Warning::SomePodsNotReady) {
        let trace = causes::all_unready_pods(reader);
        *warning = finding(warning.reason, Found { trace, ..Found::new(&warning.object, warning.message.clone()) });
    }
    let mut all_gaps = reader.take_gaps();
    for (warning, rule) in RULES {
        let mut found = rule(reader);
        let gaps = reader.take_gaps();
        if !policy.block_on.contains(&warning) {
            readiness.warnings.extend(found.into_iter().map(|found| finding(warning, found)));
            all_gaps.extend(gaps);
            continue;
        }
        // What cannot be read is never taken as fine.
        if let Some(gap) =
            gaps.iter().find(|gap| matches!(gap.error.reason, Reason::Forbidden | Reason::BadCredentials))
        {
            return Err(gap.error.clone().context(format_args!("cannot check for {warning}, which block_on names")));
        }
        if let Some(gaps) = Gap::describe(&gaps).filter(|_| found.is_empty()) {
            found.push(Found::new("", format!("this cannot be ruled out, as {gaps}")));
        }
        for Found { statement, trace, .. } in found {
            let mut blocker = BlockerReason::Warning(warning).because(statement);
            trace.apply_to(&mut blocker, &[]);
            readiness.blockers.push(blocker);
        }
    }
    if let Some(gaps) = Gap::describe(&all_gaps) {
        readiness.warnings.push(
            Warning::InspectionIncomplete.about(own_name(service), format!("some warnings may be missing, as {gaps}")),
        );
    }
    Ok(())
}

fn finding(warning: Warning, Found { object, statement, trace }: Found) -> Finding<Warning> {
    let object = trace.causes.first().map_or(object, |cause| cause.object.clone());
    warning.about(object, trace.message(&statement, &[]))
}
