//! Puts a Service's old selector and ports back, after a cutover to Pods that have failed.

use std::sync::Arc;

use super::state::Writes;
use crate::{
    call::{Call, Effects},
    cluster::{Fault, Fence, LONGEST_REQUEST},
    model::{
        cutover::{Traffic, targets},
        ensure::diff,
        error::{Error, Reason, Result},
        service::Service,
    },
    ops::base::{Backoff, concurrently},
};

/// A Service whose new Pods have failed.
pub struct Failed {
    pub old: Service,
    /// What the old one carried.
    pub traffic: Traffic,
    pub written: Service,
}

impl Writes {
    /// Returns the call's error, which is `cause` with what has been done about it. Once begun, it is finished even if the
    /// caller leaves.
    pub(super) async fn revert(self: &Arc<Self>, call: &Call, failed: Vec<Failed>, cause: Error) -> Error {
        let (writes, own_call, unchanged) = (self.clone(), call.renewed(LONGEST_REQUEST), cause.clone());
        let work = async move {
            let mut reverts = Vec::new();
            for one in &failed {
                reverts.push(writes.revert_one(&own_call, one));
            }
            let mut error = cause;
            for (one, outcome) in failed.iter().zip(concurrently(reverts).await) {
                let key = one.old.key();
                error = match outcome {
                    Ok(()) => Error { reason: Reason::Reverted, ..error }.context(format_args!(
                        "Service {key} has its old selector and ports back, as this is what happened with the new ones"
                    )),
                    Err(why) => error.context(format_args!("Service {key} was not reverted, as {why}")),
                };
            }
            Ok::<_, Error>(error)
        };
        self.base.lifecycle.detach(call, work).await.unwrap_or_else(|late| unchanged.note(late))
    }

    async fn revert_one(&self, call: &Call, Failed { old, traffic, written }: &Failed) -> Result<()> {
        let refusal = |why: &str| Err(Error::new(Reason::VersionMismatch, why));
        if !old.spec.selects_pods() {
            return refusal("it had no selector, and Kubernetes would go on listing the new Pods");
        }
        let verdict = Box::pin(self.waits.try_out(call, old, traffic.port_numbers())).await?;
        if !verdict.capacity.is_some_and(|capacity| traffic.fits_in(&capacity)) {
            return refusal("its old Pods are not ready any more");
        }
        let (key, mut backoff) = (old.key(), Backoff::default());
        let mut unanswered: Option<Service> = None;
        loop {
            let live = match self.base.get_persistently(call, &key).await? {
                Some(live) if unanswered.as_ref().is_some_and(|sent| targets::are_same(sent, &live)) => return Ok(()),
                Some(live) if targets::is_untouched_since(&live, written) => live,
                _ => return refusal("someone else has changed it since"),
            };
            let target = targets::put_back(&live, old);
            let effects = Effects { reason: Some(Reason::Reverted), ..Effects::of_change(&live, &target, &[]) };
            let patch = diff::merge_patch(&live, &target);
            match self.base.cluster.patch(&call.with_effects(effects), Fence(&live.metadata), patch, false).await {
                Ok(stored) => {
                    self.base.index.note_read(&stored.service, None);
                    return Ok(());
                }
                Err(Fault::Failed(error)) => {
                    backoff.after_lost_reply(call, error).await?;
                    unanswered = Some(target);
                }
                Err(_lost_race) => backoff.pause(call, &key).await?,
            }
        }
    }
}
