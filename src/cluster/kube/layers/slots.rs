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
    shares::{Kind, Neighbours, Shares, Tenant},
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
    let begin = || {
        call.ticket.note_turn(is_write);
        slots.metrics.queued(if is_write { "write" } else { "read" }, arrived.elapsed());
    };
    // Nobody makes room for svcops' own requests, nor for the review of a token that may prove to be bad.
    if purpose.verb == Verb::Review || call.tenant == Tenant::own() {
        let _slot = shares.take(&call.tenant, latest_start).await.map_err(Failure::Shed)?;
        begin();
        return next.run(request).await;
    }
    let kind = match purpose.verb {
        Verb::Get => Kind::Get,
        _ if is_write => Kind::Write,
        _ => Kind::OtherRead,
    };
    let tenant = call.tenant.clone();
    let visit = slots.neighbours.arrive(&tenant, kind);
    if is_write && let Some(latest_start) = latest_start {
        let permission = visit.keep_pace(latest_start, &slots.metrics.paced_calls);
        Box::pin(call.ticket.wait_to_write(permission)).await.map_err(Failure::Shed)?;
    }
    let turn = visit.take_turn(shares, latest_start).await.map_err(Failure::Shed)?;
    begin();
    let response = next.run(request).await?;
    turn.answered();
    Ok(response)
}
