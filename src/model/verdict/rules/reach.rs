//! Whether a Service's address answers. It is tried last, once all else holds and the proxies have had their time.

use crate::model::{
    error::Result,
    finding::{Named, Warning},
    verdict::{
        report::{BlockerReason, Readiness},
        snapshot::{Reached, Reader, SeenService},
    },
};

/// Fails if svcops may not connect there.
pub fn add_reach(seen: &SeenService, readiness: &mut Readiness, reader: &Reader) -> Result<()> {
    // An idle Service is ready with nothing behind it.
    if reader.target.policy.reach.is_none() || seen.tally.ready < reader.target.policy.wanted(&seen.service) {
        return Ok(());
    }
    match reader.reached(seen, readiness.dead_ports.clone()) {
        None => readiness.is_pending = true,
        Some(Ok(Reached::Answered)) => {}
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
