//! The verdict on a Service that exists.

use super::{
    assessment::{Assessment, Phase},
    causes, endpoints, log, routes,
    warnings::{self, Inspection},
};
use crate::model::{
    error::Result,
    finding::{Named, Warning},
    verdict::{
        report::{BlockerReason, Readiness},
        snapshot::{Reached, Reader, SeenService},
    },
};

pub fn of_service<'a>(seen: &'a SeenService, reader: &Reader<'a>) -> Result<Assessment> {
    let (service, policy) = (&*seen.service, reader.target.policy);
    let mut reader = reader.selecting(seen.pod_selector());
    let mut member = Assessment::new(endpoints::verdict(seen.service.clone(), &seen.tally, policy));
    warnings::add_free(&mut member.readiness, &seen.tally, policy);
    let has_endpoints = member.readiness.is_ready();

    if reader.explains() {
        causes::explain(service, &mut member.readiness, &mut member.signs, &mut reader);
    }
    let is_inspected = policy.inspects() && warnings::can_inspect(service);
    let mut inspection = Inspection::new(&mut member.readiness, &mut member.signs);
    if is_inspected {
        warnings::inspect(service, &mut inspection, &mut reader)?;
    }
    if policy.reads_routes() {
        routes::add_to(service, &mut inspection, &reader)?;
    }
    inspection.finish();
    if is_inspected && service.spec.selects_pods() {
        member.ready_since = reader.aside().pods().and_then(|pods| pods.ready_since());
    }
    // An idle Service is ready with no endpoints.
    member.steady_with = (has_endpoints || member.readiness.is_ready()).then_some(seen.tally.fingerprint);
    if policy.reach.is_some() && has_endpoints {
        add_reach(seen, &mut member.readiness, &reader)?;
    }
    log::add_logs(&mut member.readiness, &reader);

    member.has_gaps = reader.has_gaps();
    member.is_examined = is_inspected || !has_endpoints;
    if service.metadata.is_terminating() {
        member.phase = Phase::Leaving;
    }
    Ok(member)
}

/// Fails if svcops may not connect there.
fn add_reach(seen: &SeenService, readiness: &mut Readiness, reader: &Reader) -> Result<()> {
    match reader.reached(seen) {
        None | Some(Ok(Reached::Answered)) => {}
        Some(Ok(Reached::NoTcpPort)) => {
            readiness.warnings.push(Warning::NotReached.about(readiness.object(), "it has no TCP port to connect to"));
        }
        Some(Ok(Reached::Failed(what))) => readiness.blockers.push(BlockerReason::Unreachable.because(what)),
        Some(Err(error)) if error.is_transient() => {
            readiness.blockers.push(BlockerReason::Unreachable.because(format!("its address was not tried: {error}")));
        }
        Some(Err(refusal)) => return Err(refusal.clone()),
    }
    Ok(())
}
