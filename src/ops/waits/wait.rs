//! Waits for a Service, or a set of them, to be ready. Awaiting and watching, one or many, are this one loop.
//!
//! The loop takes verdicts from its `source`, keeps them in `members`, and sleeps until the index changes, a look-up ends,
//! an address has been tried, or a timer is due. `looking` starts the look-ups, and `attempts` the connections.

use std::{sync::Arc, time::Duration};

use tokio::time::{Instant, sleep_until};

use super::{
    attempts::Attempts,
    clearance::Clearance,
    failure,
    looking::Looking,
    members::{Members, Standing},
    reach::Reacher,
    source::{Scope, Source},
};
use crate::{
    call::Call,
    model::{
        diagnosis::{
            schedule::{LookUpPace, Schedule},
            tracker::Change,
        },
        error::{Reason, Result},
        readiness::{BlockerReason, Policy, Readiness},
    },
    ops::{
        base::{Addressed, Answer, Base, WaitSlot, shutting_down},
        callers::{Grants, RIGHTS_LAST},
        look_ups::{LookUps, time_for},
    },
};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(600);
/// The most that explaining one Service may delay the end of its wait. A set has more to read.
const LAST_LOOK_UP: Duration = Duration::from_secs(2);
/// What a long wait keeps of its deadline, to confirm the caller's right before it answers.
const TIME_TO_CONFIRM: Duration = Duration::from_secs(1);
const READ_AGAIN: Duration = Duration::from_millis(500);

pub struct WaitRequest {
    pub scope: Scope,
    pub policy: Policy,
    /// `None`: the default.
    pub timeout: Option<Duration>,
}

/// One message of a stream.
pub struct Progress {
    /// By name.
    pub verdicts: Vec<Addressed<Readiness>>,
    pub is_last: bool,
}

pub(super) enum Step {
    Progress(Vec<Readiness>),
    Ready(Vec<Readiness>),
    /// `NotReady` or `Stuck`, with those that are not ready.
    Failed(Reason, Vec<Readiness>),
}

/// It keeps its timeout only while `next` is being awaited. Dropping it frees all that it held.
pub struct Wait {
    base: Arc<Base>,
    call: Call,
    started: Instant,
    timeout: Duration,
    is_stream: bool,
    source: Source,
    members: Members,
    looking: Looking,
    attempts: Attempts,
    clearance: Arc<Clearance>,
    slot: WaitSlot,
}

impl Wait {
    pub(super) async fn begin(
        base: &Arc<Base>,
        grants: &Arc<Grants>,
        look_ups: &Arc<LookUps>,
        reacher: &Arc<Reacher>,
        call: &Call,
        request: WaitRequest,
        is_stream: bool,
    ) -> Result<Wait> {
        let WaitRequest { scope, policy, timeout } = request;
        let started = Instant::now();
        Box::pin(reacher.admit(call, scope.namespace(), &policy)).await?;
        let timeout = timeout.unwrap_or(DEFAULT_TIMEOUT);
        let call = call.waiting(timeout);
        let (pace, has_one) = (LookUpPace::of(&policy, is_stream, scope.has_objects()), matches!(scope, Scope::One(_)));
        let mut members = Members::new(&scope, policy, timeout);
        let slot = base.lifecycle.open_wait(&call)?;
        let clearance = Clearance::new(base.clone(), grants.clone(), &scope);
        let source = tokio::select! {
            source = Source::open(base, &call, scope) => source?,
            () = base.lifecycle.draining.cancelled() => return Err(shutting_down()),
        };
        let mut available = call.deadline - started;
        if call.token.is_some() && available > RIGHTS_LAST {
            available -= TIME_TO_CONFIRM;
        }
        let timeout = timeout.min(available);
        members.end_at(timeout);
        let last_time = if has_one { LAST_LOOK_UP } else { time_for(0) };
        let last_look_up = timeout.min(available.saturating_sub(last_time.min(call.remaining() / 2)));
        let mut schedule = Schedule::new(pace, timeout, last_look_up);
        if members.len() > 0 {
            schedule.observe(Change::Reasons, Duration::ZERO);
        }
        Ok(Wait {
            base: base.clone(),
            call,
            started,
            timeout,
            is_stream,
            source,
            members,
            looking: Looking::new(look_ups.clone(), schedule, started, last_time),
            attempts: Attempts::new(reacher.clone(), clearance.clone()),
            clearance,
            slot,
        })
    }

    /// The next verdicts to send. Ending unready is an error. Not to be called again after an error or the last verdicts.
    pub async fn next(&mut self) -> Answer<Progress> {
        let (verdicts, is_last, failed) = match self.step().await? {
            Step::Progress(verdicts) => (verdicts, false, None),
            Step::Ready(mut verdicts) => {
                Box::pin(self.base.restore_annotations(&self.call, &mut verdicts)).await;
                (verdicts, true, None)
            }
            Step::Failed(reason, laggards) => (laggards, true, Some(reason)),
        };
        // A verdict that the cluster cannot be seen tells nothing, and there is then nobody to ask.
        if verdicts.iter().any(|verdict| !verdict.has(BlockerReason::ClusterUnreachable)) {
            Box::pin(self.clearance.confirm(&self.call)).await?;
        }
        let verdicts = Box::pin(self.base.address_verdicts(&self.call, verdicts)).await;
        match failed {
            Some(reason) => Err(failure::failure(
                reason,
                &self.source,
                verdicts,
                self.members.shown().count(),
                self.started.elapsed(),
            )),
            None => Ok(Progress { verdicts, is_last }),
        }
    }

    pub(super) async fn step(&mut self) -> Result<Step> {
        loop {
            let updates = self.source.look(self.members.policy())?;
            let mut read_again_at = None;
            if let Some(uid) = self.source.needs_live_read() {
                if Box::pin(self.read_again(uid)).await? {
                    continue;
                }
                read_again_at = Some(self.started.elapsed() + READ_AGAIN);
            }
            let now = self.started.elapsed();
            if self.members.would_gain_a_service(&updates) {
                self.clearance.note_new_service();
            }
            let change = self.members.update(updates, now);
            self.slot.hold_services(self.members.len())?;
            self.looking.observe(change, now);
            self.attempts.begin(&self.call, &mut self.members, None, now);
            if let Some(step) = self.decide(now) {
                return Ok(step);
            }

            let timers = self.looking.timers(&self.members).chain(self.members.settling_times());
            let wake = timers.chain(read_again_at).chain([self.timeout]).filter(|&timer| timer > now).min();
            tokio::select! {
                () = self.source.changed() => {}
                () = sleep_until(self.started + wake.unwrap_or(now)), if wake.is_some() => {}
                outcome = self.looking.outcome() => self.looking.take_in(outcome?, &mut self.members, self.started.elapsed()),
                Some(reached) = self.attempts.next() => self.members.accept_reached(reached?, self.started.elapsed()),
                () = self.base.lifecycle.draining.cancelled() => return Err(shutting_down()),
            }
        }
    }

    /// Starts a look-up if one is due, and says what to report, if anything.
    fn decide(&mut self, now: Duration) -> Option<Step> {
        let standing = self.members.standing(now);
        match standing {
            Standing::Ready => return Some(self.ready(now)),
            Standing::Stuck => return Some(self.end(Reason::Stuck, now)),
            Standing::Blocked | Standing::Unconfirmed => {}
        }
        let is_to_confirm = standing == Standing::Unconfirmed && now < self.timeout;
        self.looking.start_if_due(&self.call, self.source.namespace(), &mut self.members, is_to_confirm, now);
        if now >= self.timeout && !self.looking.is_under_way() {
            return Some(self.end(Reason::NotReady, now));
        }
        // What is about to be inspected is not announced as ready, nor as blocked.
        if standing == Standing::Unconfirmed || self.members.have_unchecked() { None } else { self.progress(now) }
    }

    fn progress(&mut self, now: Duration) -> Option<Step> {
        let news = if self.is_stream { self.members.take_news(now) } else { Vec::new() };
        (!news.is_empty()).then_some(Step::Progress(news))
    }

    /// A stream first sends what it has not said yet, and comes back here.
    fn end(&mut self, reason: Reason, now: Duration) -> Step {
        let mut laggards = self.members.reports(now);
        laggards.retain(|verdict| !verdict.is_ready());
        if laggards.is_empty() { self.ready(now) } else { self.progress(now).unwrap_or(Step::Failed(reason, laggards)) }
    }

    fn ready(&mut self, now: Duration) -> Step {
        let sends_changes = self.is_stream && !matches!(self.source, Source::One(..));
        Step::Ready(if sends_changes { self.members.take_news(now) } else { self.members.reports(now) })
    }

    async fn read_again(&mut self, uid: String) -> Result<bool> {
        let time = (self.timeout + LAST_LOOK_UP).saturating_sub(self.started.elapsed());
        tokio::select! {
            answered = self.source.read_again(&self.base, &self.call, uid, time) => answered,
            () = self.base.lifecycle.draining.cancelled() => Err(shutting_down()),
        }
    }
}
