//! Waits for a Service to be ready. Awaiting, watching and checking are this one loop with different options.

use std::{sync::Arc, time::Duration};

use futures::{FutureExt, future::BoxFuture};
use tokio::time::{Instant, sleep_until};

use super::{
    Ops,
    follow::Follower,
    lifecycle::{WaitSlot, shutting_down},
};
use crate::{
    cluster::{Call, Fault},
    model::{
        error::{Detail, Error, Reason, Result},
        explain::{self, Evidence},
        names::ServiceKey,
        plan::not_found,
        readiness::{Cause, Policy, Readiness, verdict},
    },
};

/// The most that an explanation may delay the end of a wait.
const LOOKUP_TIME: Duration = Duration::from_secs(2);
/// On a stream, a blocker is explained once it has lasted this long. Most pass by themselves before.
const EXPLAIN_AFTER: Duration = Duration::from_secs(2);
/// A Pod's reason can change with no change to the slices, so a stream looks again.
const EXPLAIN_AGAIN: Duration = Duration::from_secs(10);
const READ_AGAIN: Duration = Duration::from_millis(500);

pub struct WaitOptions {
    pub key: ServiceKey,
    pub policy: Policy,
    pub timeout: Duration,
    /// Report each different verdict on the way.
    pub progress: bool,
}

pub enum Step {
    Progress(Readiness),
    Ready(Readiness),
    TimedOut(Readiness),
}

/// It keeps its timeout only while `next` is being awaited. Dropping it frees all that it held.
pub struct Wait {
    ops: Arc<Ops>,
    call: Call,
    options: WaitOptions,
    follower: Follower,
    started: Instant,
    end: Instant,
    /// When the explanation for the timeout is begun: at the end, or earlier if the caller's deadline is near.
    last_lookup: Option<Instant>,
    next_lookup: Option<Instant>,
    lookup: Option<BoxFuture<'static, Evidence>>,
    evidence: Evidence,
    /// What `evidence` is about: the blockers, the endpoints and the Service's version.
    subject: Option<(Vec<Cause>, u64, usize, u64)>,
    /// The ready endpoints, and since when they have been those.
    steady: Option<(u64, Instant)>,
    reported: Option<Readiness>,
    _slot: WaitSlot,
}

impl Ops {
    /// One look, explained: a wait that is over as soon as it begins.
    pub async fn check_readiness(self: &Arc<Self>, call: &Call, key: ServiceKey, policy: Policy) -> Result<Readiness> {
        let mut wait = self.wait(call, WaitOptions { key, policy, timeout: Duration::ZERO, progress: false }).await?;
        if wait.follower.found_nothing() {
            return Err(not_found(&wait.options.key));
        }
        let (Step::Ready(readiness) | Step::TimedOut(readiness) | Step::Progress(readiness)) = wait.next().await?;
        if readiness.has(Cause::ServiceNotFound) { Err(not_found(&wait.options.key)) } else { Ok(readiness) }
    }

    /// The live read authorises the caller, and is the oldest state that the wait will answer from.
    pub async fn wait(self: &Arc<Self>, call: &Call, options: WaitOptions) -> Result<Wait> {
        let started = Instant::now();
        let subscription = self.index.subscribe(&options.key)?;
        let slot = self.lifecycle.open_wait()?;
        let live = tokio::select! {
            live = self.cluster.get(call, &options.key) => live?,
            () = self.lifecycle.draining.cancelled() => return Err(shutting_down()),
        };
        let end = (started + options.timeout).min(call.deadline);
        Ok(Wait {
            ops: self.clone(),
            call: call.clone(),
            options,
            follower: Follower::new(subscription, live),
            started,
            end,
            last_lookup: Some(end.min(call.deadline - LOOKUP_TIME.min(call.remaining() / 2))),
            next_lookup: None,
            lookup: None,
            evidence: Evidence::default(),
            subject: None,
            steady: None,
            reported: None,
            _slot: slot,
        })
    }
}

impl Wait {
    /// Not to be called again after anything but `Progress`.
    pub async fn next(&mut self) -> Result<Step> {
        loop {
            let (mut readiness, now) = (self.look(), Instant::now());
            let mut wake = self.end;
            if let Some(uid) = self.follower.doubt() {
                if Box::pin(self.read_again(uid)).await? {
                    continue;
                }
                wake = wake.min(now + READ_AGAIN);
            }

            if !readiness.is_ready() {
                self.steady = None;
            } else {
                let steady = self.steady.filter(|(fingerprint, _)| *fingerprint == readiness.fingerprint);
                let (_, since) = *self.steady.insert(steady.unwrap_or((readiness.fingerprint, now)));
                let settled = since + self.options.policy.settle;
                if now >= settled || now >= self.end {
                    return Ok(Step::Ready(readiness));
                }
                wake = wake.min(settled);
                let message = format!(
                    "the Service is ready, and its endpoints must now stay the same for {:?}",
                    self.options.policy.settle
                );
                readiness.blockers.push(Cause::Settling.because(message));
            }

            self.schedule_lookup(&readiness, now);
            let over = now >= self.end && self.lookup.is_none();
            if over || self.options.progress {
                let readiness = explain::explain(readiness, &self.options.policy, &self.evidence);
                if self.options.progress && self.is_news(&readiness) {
                    return Ok(Step::Progress(readiness));
                }
                if over {
                    return Ok(Step::TimedOut(readiness));
                }
            }

            let timers = [Some(wake), self.next_lookup, self.last_lookup].into_iter().flatten();
            let wake = timers.filter(|&timer| timer > now).min();
            let lookup = &mut self.lookup;
            tokio::select! {
                () = self.follower.changed() => {}
                () = sleep_until(wake.unwrap_or(now)), if wake.is_some() => {}
                Some(evidence) = async { Some(lookup.as_mut()?.await) } => {
                    self.lookup = None;
                    // An earlier answer is worth more than a later failure.
                    if evidence.pods_error.is_none() || self.evidence.pods.is_none() {
                        self.evidence = evidence;
                    }
                }
                () = self.ops.lifecycle.draining.cancelled() => return Err(shutting_down()),
            }
        }
    }

    fn look(&mut self) -> Readiness {
        match self.follower.look() {
            None => Readiness::unknown(),
            Some((None, _)) => Readiness::missing(&self.options.key),
            Some((Some(service), slices)) => verdict(service, &slices, &self.options.policy),
        }
    }

    /// Checks a Service that has appeared in the index. Returns false if the cluster did not answer.
    async fn read_again(&mut self, uid: String) -> Result<bool> {
        let call = self.call.until(self.call.deadline.min(self.end + LOOKUP_TIME));
        let live = tokio::select! {
            live = self.ops.cluster.get(&call, &self.options.key) => live,
            () = self.ops.lifecycle.draining.cancelled() => return Err(shutting_down()),
        };
        match live {
            Ok(live) => self.follower.restart(live, Some(uid)),
            Err(Fault::Failed(error)) if error.is_transient() => return Ok(false),
            Err(fault) => return Err(fault.into()),
        }
        Ok(true)
    }

    fn schedule_lookup(&mut self, readiness: &Readiness, now: Instant) {
        let causes: Vec<Cause> = readiness.blockers.iter().map(|blocker| blocker.cause).collect();
        let version = readiness.service.as_ref().map_or(0, |service| service.metadata.version());
        let same_causes = self.subject.as_ref().is_some_and(|(before, ..)| *before == causes);
        let subject = Some((causes, readiness.fingerprint, readiness.total, version));
        if subject != self.subject {
            self.subject = subject;
            // What was found out may no longer be true. The explanation for the timeout is kept while the causes hold,
            // as there is no time for another.
            if !same_causes || self.last_lookup.is_some() {
                (self.evidence, self.lookup) = (Evidence::default(), None);
            }
            if !same_causes && now < self.end {
                self.last_lookup.get_or_insert(now);
            }
            let soon = self.options.progress.then_some(now + EXPLAIN_AFTER);
            self.next_lookup = soon.into_iter().chain(self.next_lookup.filter(|_| same_causes)).min();
        }

        let last = self.last_lookup.take_if(|at| *at <= now).is_some();
        let periodic = self.next_lookup.take_if(|at| *at <= now).is_some() && self.last_lookup.is_some();
        if (last || periodic) && (explain::needs_pods(readiness) || explain::needs_events(readiness)) {
            let (ops, readiness) = (self.ops.clone(), readiness.clone());
            let call = self.call.until(self.call.deadline.min(now + LOOKUP_TIME));
            self.lookup = Some(async move { ops.gather(&call, &readiness).await }.boxed());
            self.next_lookup = periodic.then_some(now + EXPLAIN_AGAIN);
        }
    }

    fn is_news(&mut self, readiness: &Readiness) -> bool {
        let verdict = Readiness { service: None, fingerprint: 0, ..readiness.clone() };
        self.reported.replace(verdict.clone()) != Some(verdict)
    }

    /// The error for a wait that ended with `readiness`.
    pub fn timed_out(&self, readiness: Readiness) -> Error {
        let (key, seconds) = (&self.options.key, self.started.elapsed().as_secs_f64());
        let message = format!("Service {key} is not ready after {seconds:.1}s. {}", readiness.summary());
        Error::new(Reason::NotReady, message).with_detail(Detail::Readiness(readiness))
    }
}

#[cfg(test)]
mod tests;
