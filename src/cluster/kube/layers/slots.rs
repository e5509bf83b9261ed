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
    model::limits,
    shares::{Neighbours, Shares, Tenant},
};

/// One tenant alone gets 8/9 of the slots.
const GREED: usize = 8;

#[derive(Clone, Copy)]
pub struct SlotLimits {
    /// How many reads, and how many writes, may be in flight.
    pub each: usize,
    /// Whether a busy tenant is held below its share while a quiet one is about.
    pub has_ceilings: bool,
}

impl Default for SlotLimits {
    fn default() -> Self {
        Self { each: limits::API_REQUESTS as usize, has_ceilings: true }
    }
}

pub struct Slots {
    reads: Arc<Shares>,
    writes: Arc<Shares>,
    /// `None`: there are no ceilings.
    neighbours: Option<Neighbours>,
    metrics: Arc<Metrics>,
}

impl Slots {
    pub fn new(SlotLimits { each, has_ceilings }: SlotLimits, metrics: Arc<Metrics>) -> Self {
        Self {
            reads: Shares::new(each, GREED),
            writes: Shares::new(each, GREED),
            neighbours: has_ceilings.then(Neighbours::default),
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
    let begin = || {
        call.ticket.note_turn(is_write);
        slots.metrics.queued(if is_write { "write" } else { "read" }, arrived.elapsed());
    };
    // Nobody makes room for svcops' own requests, nor for the review of a token that may prove to be bad.
    let is_neighbour = purpose.verb != Verb::Review && call.tenant != Tenant::own();
    let Some(neighbours) = slots.neighbours.as_ref().filter(|_| is_neighbour) else {
        let _slot = shares.take(&call.tenant, latest_start).await.map_err(Failure::Shed)?;
        begin();
        return next.run(request).await;
    };
    let tenant = call.tenant.clone();
    let turn = neighbours.arrive(&tenant, is_write).take_turn(shares, latest_start).await.map_err(Failure::Shed)?;
    begin();
    let response = next.run(request).await?;
    turn.answered();
    Ok(response)
}
