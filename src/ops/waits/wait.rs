//! Waits for a Service, or a set of them, to be ready. Awaiting and watching, one or many, are this one loop.
//!
//! The loop takes verdicts from its `source`, keeps them in `members`, and sleeps until the index changes, a look-up ends,
//! or a timer is due. When to look things up is for the pure `Schedule` to say.

use std::{sync::Arc, time::Duration};

use futures::{FutureExt, future::BoxFuture};
use tokio::time::{Instant, sleep_until};

use super::{
    failure,
    members::{Members, Ticket},
    source::{Source, Subject},
};
use crate::{
    call::Call,
    model::{
        diagnosis::{
            Diagnosis,
            schedule::{Pace, Schedule},
            tracker::Change,
        },
        error::{Reason, Result},
        readiness::{Policy, Readiness},
    },
    ops::{
        base::{Addressed, Answer, Base, WaitSlot, shutting_down},
        look_ups::{Inquiry, LONGEST_LOOK_UP, Logs, LookUps},
    },
};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(600);
/// The most that explaining one Service may delay the end of its wait. A set has more to read.
const LAST_LOOK_UP: Duration = Duration::from_secs(2);
/// How old another call's read may be, for a look-up to use it.
const FRESH_ENOUGH: Duration = Duration::from_millis(500);
const READ_AGAIN: Duration = Duration::from_millis(500);

pub struct WaitRequest {
    pub subject: Subject,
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
    diagnoser: Arc<LookUps>,
    call: Call,
    policy: Arc<Policy>,
    started: Instant,
    timeout: Duration,
    is_stream: bool,
    source: Source,
    members: Members,
    look_ups: Looking,
    slot: WaitSlot,
}

struct Looking {
    schedule: Schedule,
    under_way: Option<LookUp>,
    /// A read from before this cannot explain the present verdicts.
    verdicts_since: Instant,
    /// How long the one for the timeout may take.
    last_time: Duration,
    logs: Arc<Logs>,
}

type LookUp = BoxFuture<'static, Result<Vec<(Ticket, Diagnosis)>>>;

impl Wait {
    pub(super) async fn begin(
        base: &Arc<Base>,
        look_ups: &Arc<LookUps>,
        call: &Call,
        request: WaitRequest,
        is_stream: bool,
    ) -> Result<Wait> {
        let WaitRequest { subject, policy, timeout } = request;
        let started = Instant::now();
        let timeout = timeout.unwrap_or(DEFAULT_TIMEOUT);
        let call = call.waiting(timeout);
        let last_time = if matches!(subject, Subject::One(_)) { LAST_LOOK_UP } else { LONGEST_LOOK_UP };
        let slot = base.lifecycle.open_wait(&call)?;
        let source = tokio::select! {
            source = Source::open(base, &call, subject) => source?,
            () = base.lifecycle.draining.cancelled() => return Err(shutting_down()),
        };
        let available = call.deadline - started;
        let timeout = timeout.min(available);
        let last_look_up = timeout.min(available.saturating_sub(last_time.min(call.remaining() / 2)));
        let schedule = Schedule::new(Pace::of(&policy, is_stream), timeout, last_look_up);
        Ok(Wait {
            base: base.clone(),
            diagnoser: look_ups.clone(),
            call,
            policy: Arc::new(policy),
            started,
            timeout,
            is_stream,
            source,
            members: Members::new(timeout),
            look_ups: Looking { schedule, under_way: None, verdicts_since: started, last_time, logs: Arc::default() },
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
        let verdicts = Box::pin(self.base.address_verdicts(&self.call, verdicts)).await;
        match failed {
            Some(reason) => {
                Err(failure::failure(reason, &self.source, verdicts, self.members.len(), self.started.elapsed()))
            }
            None => Ok(Progress { verdicts, is_last }),
        }
    }

    pub(super) async fn step(&mut self) -> Result<Step> {
        loop {
            let updates = self.source.look(&self.policy)?;
            let mut read_again_at = None;
            if let Some(uid) = self.source.needs_live_read() {
                if Box::pin(self.read_again(uid)).await? {
                    continue;
                }
                read_again_at = Some(self.started.elapsed() + READ_AGAIN);
            }
            let now = self.started.elapsed();
            let change = self.members.update(updates, now);
            self.slot.hold_services(self.members.len())?;
            if change == Change::Reasons {
                self.look_ups.verdicts_since = self.started + now;
            }
            self.look_ups.schedule.observe(change, now);
            if let Some(step) = self.decide(now) {
                return Ok(step);
            }

            let settles_at = self.members.next_to_settle(&self.policy, now);
            let timers = [
                Some(self.timeout),
                settles_at,
                read_again_at,
                self.look_ups.schedule.due(),
                self.look_ups.schedule.last(),
            ];
            let wake = timers.into_iter().flatten().filter(|&timer| timer > now).min();
            tokio::select! {
                () = self.source.changed() => {}
                () = sleep_until(self.started + wake.unwrap_or(now)), if wake.is_some() => {}
                diagnoses = self.look_ups.arrival() => {
                    self.members.accept(diagnoses?, &self.policy);
                    self.look_ups.schedule.look_by(self.members.stuck_at(&self.policy));
                }
                () = self.base.lifecycle.draining.cancelled() => return Err(shutting_down()),
            }
        }
    }

    /// Starts a look-up if one is due, and says what to report, if anything.
    fn decide(&mut self, now: Duration) -> Option<Step> {
        let policy = self.policy.clone();
        let are_settled = self.members.are_settled(&policy, now);
        let await_inspection = self.members.await_inspection(&policy, now);
        if are_settled && !await_inspection && !self.members.trackers().any(|tracker| tracker.is_blocked_by_look_up()) {
            return Some(self.ready(now));
        }
        self.look_up_if_due(are_settled && await_inspection && now < self.timeout, now);

        let is_looking = self.look_ups.under_way.is_some();
        let is_stuck = self.members.trackers().any(|tracker| tracker.is_stuck(&policy));
        let is_over = is_stuck || (now >= self.timeout && !is_looking);
        // What is about to be inspected is not announced as ready, nor as blocked.
        let holds_back = !is_over && await_inspection && is_looking && (are_settled || policy.blocks_on_look_ups());
        let laggards =
            || self.members.reports(&policy, now).into_iter().filter(|verdict| !verdict.is_ready()).collect::<Vec<_>>();
        let ending = is_over.then(laggards);
        if ending.as_ref().is_some_and(Vec::is_empty) {
            return Some(self.ready(now));
        }
        if self.is_stream && !holds_back {
            let news = self.members.take_news(&policy, now);
            if !news.is_empty() {
                return Some(Step::Progress(news));
            }
        }
        ending.map(|laggards| Step::Failed(if is_stuck { Reason::Stuck } else { Reason::NotReady }, laggards))
    }

    fn ready(&mut self, now: Duration) -> Step {
        let sends_changes = self.is_stream && matches!(self.source, Source::Set(..));
        Step::Ready(if sends_changes {
            self.members.take_news(&self.policy, now)
        } else {
            self.members.reports(&self.policy, now)
        })
    }

    async fn read_again(&mut self, uid: String) -> Result<bool> {
        let time = (self.timeout + LAST_LOOK_UP).saturating_sub(self.started.elapsed());
        tokio::select! {
            answered = self.source.read_again(&self.base, &self.call, uid, time) => answered,
            () = self.base.lifecycle.draining.cancelled() => Err(shutting_down()),
        }
    }

    /// `is_urgent`: nothing but a look-up stands between the wait and its end.
    fn look_up_if_due(&mut self, is_urgent: bool, now: Duration) {
        let look_ups = &mut self.look_ups;
        let is_last = look_ups.schedule.last().is_some_and(|last| last <= now);
        let is_due = is_urgent || look_ups.schedule.due().is_some_and(|due| due <= now);
        if !(is_last || (is_due && look_ups.under_way.is_none())) {
            return;
        }
        look_ups.schedule.begin(now);
        let (tickets, verdicts) = self.members.to_diagnose(&self.policy, now);
        if verdicts.is_empty() {
            look_ups.under_way = None;
            return;
        }
        let fresh_since = look_ups.verdicts_since.max(self.started + now.saturating_sub(FRESH_ENOUGH));
        let settled_at = self.members.settled_at(&self.policy).filter(|&at| at <= now).unwrap_or_default();
        let inquiry = Inquiry {
            namespace: self.source.namespace().clone(),
            verdicts,
            policy: self.policy.clone(),
            fresh_since: fresh_since.max(self.started + settled_at),
            logs: look_ups.logs.clone(),
        };
        let time = if is_last { look_ups.last_time } else { LONGEST_LOOK_UP };
        let (ops, call) = (self.diagnoser.clone(), self.call.renewed(time.min(self.call.remaining())));
        look_ups.under_way =
            Some(async move { Ok(tickets.into_iter().zip(ops.diagnose(&call, inquiry).await?).collect()) }.boxed());
    }
}

impl Looking {
    /// Returns once the look-up that is under way has ended, and never if there is none.
    async fn arrival(&mut self) -> Result<Vec<(Ticket, Diagnosis)>> {
        let Some(look_up) = &mut self.under_way else { return std::future::pending().await };
        let diagnoses = look_up.await;
        self.under_way = None;
        diagnoses
    }
}
