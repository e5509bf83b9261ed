//! Bounds the requests in flight, and shares them between tenants. Reads have slots of their own, so that they never queue
//! behind writes that an admission webhook holds up.

#[cfg(test)]
mod tests;

use std::sync::Arc;

use tokio::time::Instant;

use super::{Failure, Next, Outcome, Request, purpose};
use crate::{
    cluster::kube::request::Verb,
    metrics::Metrics,
    shares::{Neighbours, Sample, Shares, Tenant},
};

/// One tenant alone gets 8/9 of the slots.
const GREED: usize = 8;

pub struct Slots {
    reads: Arc<Shares>,
    writes: Arc<Shares>,
    neighbours: Neighbours,
    metrics: Arc<Metrics>,
}

impl Slots {
    pub fn new(each: usize, metrics: Arc<Metrics>) -> Self {
        Self {
            reads: Shares::new(each, GREED),
            writes: Shares::new(each, GREED),
            neighbours: Neighbours::default(),
            metrics,
        }
    }
}

pub async fn hold<B: 'static>(slots: Arc<Slots>, request: Request, next: Next<B>) -> Outcome<B> {
    let purpose = purpose(&request)?;
    let call = &purpose.call;
    let is_write = !purpose.verb.is_read();
    let arrived = Instant::now();
    // The other half of the time is for this request and those that follow it.
    let latest_start = (!call.ticket.has_begun(is_write)).then(|| arrived + call.remaining() / 2);
    let shares = if is_write { &slots.writes } else { &slots.reads };
    // Nobody makes room for svcops' own requests, nor for the review of a token that may prove to be bad.
    let is_a_tenants = purpose.verb != Verb::Review && call.tenant != Tenant::own();
    let tenant = call.tenant.clone();
    let visit = is_a_tenants.then(|| slots.neighbours.arrive(&tenant, is_write));
    let ceiling = visit.as_ref().and_then(|visit| visit.ceiling);
    let _slot = shares.take(&tenant, latest_start, ceiling).await.map_err(Failure::Shed)?;
    call.ticket.note_turn(is_write);
    slots.metrics.queued(if is_write { "write" } else { "read" }, arrived.elapsed());

    let sample = Sample { started: Instant::now(), at_once: shares.held_by(&tenant) };
    let response = next.run(request).await?;
    if let Some(visit) = visit {
        visit.answered(&sample);
    }
    Ok(response)
}
