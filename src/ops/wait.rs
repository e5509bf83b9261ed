//! Waits for a Service to be ready. Awaiting, watching and checking are this one loop with different options.
//!
//! The loop looks at the index, feeds the verdict to two pure state machines, `Settling` and `Schedule`, and sleeps until
//! the index changes, a look-up ends, or one of them has something due.

use std::{sync::Arc, time::Duration};

use futures::{FutureExt, future::BoxFuture};
use tokio::time::{Instant, sleep_until};

use super::{
    Addressed, Answer, CallError, Detail, Ops,
    follow::Follower,
    lifecycle::{WaitSlot, shutting_down},
};
use crate::{
    cluster::{Call, Fault},
    model::{
        diagnosis::{
            explain::{self, Evidence},
            schedule::Schedule,
        },
        ensure::plan::not_found,
        error::{Error, Reason, Result},
        names::ServiceKey,
        readiness::{BlockerReason, Policy, Readiness, settling::Settling, verdict},
    },
};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(600);
/// The most that an explanation may delay the end of a wait.
const LOOKUP_TIME: Duration = Duration::from_secs(2);
const READ_AGAIN: Duration = Duration::from_millis(500);

pub struct WaitRequest {
    pub key: ServiceKey,
    pub policy: Policy,
    /// `None`: the default.
    pub timeout: Option<Duration>,
}

/// One message of a stream.
pub struct Progress {
    pub readiness: Addressed<Readiness>,
    pub is_last: bool,
}

enum Step {
    Progress(Readiness),
    Ready(Readiness),
    TimedOut(Readiness),
}

/// It keeps its timeout only while `next` is being awaited. Dropping it frees all that it held.
pub struct Wait {
    ops: Arc<Ops>,
    call: Call,
    key: ServiceKey,
    policy: Policy,
    started: Instant,
    timeout: Duration,
    follower: Follower,
    settling: Settling,
    explanation: Explanation,
    /// `None` unless this is a stream.
    news: Option<News>,
    _slot: WaitSlot,
}

struct Explanation {
    schedule: Schedule,
    under_way: Option<BoxFuture<'static, Evidence>>,
    evidence: Evidence,
}

/// The verdict that a stream sent last.
#[derive(Default)]
struct News(Option<Readiness>);

impl Ops {
    pub async fn await_ready(self: &Arc<Self>, call: &Call, request: WaitRequest) -> Answer<Addressed<Readiness>> {
        let mut wait = Box::pin(self.begin_wait(call, request, None)).await?;
        Ok(wait.next().await?.readiness)
    }

    pub async fn watch_readiness(self: &Arc<Self>, call: &Call, request: WaitRequest) -> Answer<Wait> {
        Ok(self.begin_wait(call, request, Some(News::default())).await?)
    }

    /// One look, explained: a wait that is over as soon as it begins.
    pub async fn check_readiness(
        self: &Arc<Self>,
        call: &Call,
        key: ServiceKey,
        policy: Policy,
    ) -> Answer<Addressed<Readiness>> {
        let mut wait = self.begin_wait(call, WaitRequest { key, policy, timeout: Some(Duration::ZERO) }, None).await?;
        if wait.follower.found_nothing() {
            return Err(not_found(&wait.key).into());
        }
        let (Step::Ready(readiness) | Step::TimedOut(readiness) | Step::Progress(readiness)) = wait.step().await?;
        if readiness.has(BlockerReason::ServiceNotFound) {
            return Err(not_found(&wait.key).into());
        }
        Ok(self.address_readiness(call, readiness).await)
    }

    /// The live read authorises the caller, and is the oldest state that the wait will answer from.
    async fn begin_wait(self: &Arc<Self>, call: &Call, request: WaitRequest, news: Option<News>) -> Result<Wait> {
        let WaitRequest { key, policy, timeout } = request;
        let started = Instant::now();
        let timeout = timeout.unwrap_or(DEFAULT_TIMEOUT);
        let call = call.waiting(timeout);
        let subscription = self.index.subscribe(&key)?;
        let slot = self.lifecycle.open_wait()?;
        let live = tokio::select! {
            live = self.cluster.get(&call, &key) => live?,
            () = self.lifecycle.draining.cancelled() => return Err(shutting_down()),
        };
        let available = call.deadline - started;
        let timeout = timeout.min(available);
        let last_look_up = timeout.min(available.saturating_sub(LOOKUP_TIME.min(call.remaining() / 2)));
        let schedule = Schedule::new(news.is_some(), timeout, last_look_up);
        Ok(Wait {
            ops: self.clone(),
            call,
            key,
            policy,
            started,
            timeout,
            follower: Follower::new(subscription, live),
            settling: Settling::default(),
            explanation: Explanation { schedule, under_way: None, evidence: Evidence::default() },
            news,
            _slot: slot,
        })
    }
}

impl Wait {
    /// The next verdict to send. A timeout is an error. Not to be called again after an error or the last verdict.
    pub async fn next(&mut self) -> Answer<Progress> {
        let (readiness, is_last) = match self.step().await? {
            Step::Progress(readiness) => (readiness, false),
            Step::Ready(readiness) => (readiness, true),
            Step::TimedOut(readiness) => {
                let seconds = self.started.elapsed().as_secs_f64();
                let message = format!("Service {} is not ready after {seconds:.1}s. {}", self.key, readiness.summary());
                let detail = Detail::Readiness(self.ops.address_readiness(&self.call, readiness).await);
                return Err(CallError::with_detail(Error::new(Reason::NotReady, message), detail));
            }
        };
        Ok(Progress { readiness: self.ops.address_readiness(&self.call, readiness).await, is_last })
    }

    async fn step(&mut self) -> Result<Step> {
        loop {
            let mut readiness = self.look();
            let mut read_again_at = None;
            if let Some(uid) = self.follower.needs_live_read() {
                if Box::pin(self.read_again(uid)).await? {
                    continue;
                }
                read_again_at = Some(self.started.elapsed() + READ_AGAIN);
            }

            let now = self.started.elapsed();
            self.settling.observe(readiness.is_ready().then_some(readiness.fingerprint), now);
            let settled_at = self.settling.settled_at(self.policy.settle);
            if let Some(settled_at) = settled_at {
                if now >= settled_at.min(self.timeout) {
                    return Ok(Step::Ready(readiness));
                }
                readiness.blockers.push(self.policy.still_settling());
            }

            self.look_up_if_due(&readiness, now);
            let is_over = now >= self.timeout && self.explanation.under_way.is_none();
            if is_over || self.news.is_some() {
                let readiness = explain::explain(readiness, &self.policy, &self.explanation.evidence);
                if self.news.as_mut().is_some_and(|news| news.differs(&readiness)) {
                    return Ok(Step::Progress(readiness));
                }
                if is_over {
                    return Ok(Step::TimedOut(readiness));
                }
            }

            let timers = [Some(self.timeout), settled_at, read_again_at, self.explanation.schedule.next_look_up()];
            let wake = timers.into_iter().flatten().filter(|&timer| timer > now).min();
            tokio::select! {
                () = self.follower.changed() => {}
                () = sleep_until(self.started + wake.unwrap_or(now)), if wake.is_some() => {}
                () = self.explanation.arrival() => {}
                () = self.ops.lifecycle.draining.cancelled() => return Err(shutting_down()),
            }
        }
    }

    fn look(&mut self) -> Readiness {
        let Some(seen) = self.follower.look() else { return Readiness::unknown() };
        match seen.service {
            None => Readiness::missing(&self.key),
            Some(service) => verdict(service, &seen.slices, &self.policy),
        }
    }

    /// Checks a Service that has appeared in the index. Returns false if the cluster did not answer.
    async fn read_again(&mut self, uid: String) -> Result<bool> {
        let call = self.call.until(self.call.deadline.min(self.started + self.timeout + LOOKUP_TIME));
        let live = tokio::select! {
            live = self.ops.cluster.get(&call, &self.key) => live,
            () = self.ops.lifecycle.draining.cancelled() => return Err(shutting_down()),
        };
        match live {
            Ok(live) => self.follower.restart(live, Some(uid)),
            Err(Fault::Failed(error)) if error.is_transient() => return Ok(false),
            Err(fault) => return Err(fault.into()),
        }
        Ok(true)
    }

    fn look_up_if_due(&mut self, readiness: &Readiness, now: Duration) {
        let advice = self.explanation.schedule.observe(readiness, now);
        if advice.forget {
            self.explanation.evidence = Evidence::default();
            self.explanation.under_way = None;
        }
        if advice.look_up && (explain::needs_pods(readiness) || explain::needs_events(readiness)) {
            let ops = self.ops.clone();
            let readiness = readiness.clone();
            let call = self.call.until(self.call.deadline.min(self.started + now + LOOKUP_TIME));
            self.explanation.under_way = Some(async move { ops.gather(&call, &readiness).await }.boxed());
        }
    }
}

impl Explanation {
    /// Returns once the look-up that is under way has ended, and never if there is none.
    async fn arrival(&mut self) {
        let Some(look_up) = &mut self.under_way else { return std::future::pending().await };
        let evidence = look_up.await;
        self.under_way = None;
        // An earlier answer is worth more than a later failure.
        if evidence.pods_error.is_none() || self.evidence.pods.is_none() {
            self.evidence = evidence;
        }
    }
}

impl News {
    /// Whether `readiness` says something else than the last verdict. It then becomes the last.
    fn differs(&mut self, readiness: &Readiness) -> bool {
        let verdict = Readiness { service: None, fingerprint: 0, ..readiness.clone() };
        self.0.replace(verdict.clone()) != Some(verdict)
    }
}

#[cfg(test)]
mod tests;
