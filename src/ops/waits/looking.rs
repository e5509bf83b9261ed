//! The look-ups of one wait. One is under way at a time, and the pure `Schedule` says when the next is due.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use futures::{FutureExt, future::BoxFuture};
use tokio::time::Instant;

use super::members::{Members, Stamps};
use crate::{
    call::Call,
    model::{
        diagnosis::{
            Diagnosis, Question,
            facts::{Depth, ObjectName},
            schedule::{Cost, Occasion, Schedule},
            tracker::Change,
        },
        error::Result,
        names::Namespace,
    },
    ops::look_ups::{Inquiry, Logs, LookUps, time_for},
};

/// How old another call's read may be, for a look-up to use it.
const FRESH_ENOUGH: Duration = Duration::from_millis(500);

/// Times are counted from the start of the wait.
pub struct Looking {
    look_ups: Arc<LookUps>,
    logs: Arc<Logs>,
    schedule: Schedule,
    started: Instant,
    under_way: Option<BoxFuture<'static, Result<Outcome>>>,
    /// A read from before this would tell nothing new.
    news_since: Duration,
    /// How long the one for the timeout may take.
    last_time: Duration,
}

pub enum Outcome {
    Looked(Occasion, Stamps, Vec<Diagnosis>, Cost),
    /// With the workloads that have rolled out.
    Glanced(BTreeSet<ObjectName>, Cost),
}

impl Looking {
    pub fn new(look_ups: Arc<LookUps>, schedule: Schedule, started: Instant, last_time: Duration) -> Self {
        Self {
            look_ups,
            logs: Arc::default(),
            schedule,
            started,
            under_way: None,
            news_since: Duration::ZERO,
            last_time,
        }
    }

    pub fn is_under_way(&self) -> bool {
        self.under_way.is_some()
    }

    pub fn observe(&mut self, change: Change, now: Duration) {
        if change != Change::None {
            self.news_since = now;
        }
        self.schedule.observe(change, now);
    }

    /// When something falls due, if nothing changes.
    pub fn timers(&self, members: &Members) -> impl Iterator<Item = Duration> + use<> {
        let glance = self.schedule.glance().filter(|_| !members.rolling().is_empty());
        self.schedule.timers().into_iter().chain([glance]).flatten()
    }

    /// `is_to_confirm`: nothing but a whole look-up stands between the wait and its success.
    pub fn start_if_due(
        &mut self,
        call: &Call,
        namespace: &Namespace,
        members: &mut Members,
        is_to_confirm: bool,
        now: Duration,
    ) {
        let due = self.schedule.due(now);
        if self.is_under_way() && due != Some(Occasion::Timeout) {
            return;
        }
        if let Some(occasion) = due.or(is_to_confirm.then_some(Occasion::Change)) {
            let depth = if is_to_confirm || occasion == Occasion::Timeout { Depth::All } else { Depth::Blockers };
            self.look(call, namespace, members, occasion, depth, now);
        } else if self.schedule.glance().is_some_and(|due| due <= now) {
            self.glance(call, namespace, members.rolling(), now);
        }
    }

    fn look(
        &mut self,
        call: &Call,
        namespace: &Namespace,
        members: &mut Members,
        occasion: Occasion,
        depth: Depth,
        now: Duration,
    ) {
        self.schedule.begin(occasion, now);
        self.under_way = None;
        let (stamps, cases) = members.begin_look_up(depth, now);
        if cases.is_empty() {
            return;
        }
        self.news_since = self.news_since.max(members.settled_since(now));
        let time = if occasion == Occasion::Timeout { self.last_time } else { time_for(cases.len()) };
        let inquiry = self.inquiry(call, namespace, time, now);
        let question = Question { namespace: namespace.clone(), policy: members.policy().clone(), depth };
        let (look_ups, logs) = (self.look_ups.clone(), self.logs.clone());
        let look = async move {
            let (diagnoses, cost) = look_ups.diagnose(&inquiry, cases, question, &logs).await?;
            Ok(Outcome::Looked(occasion, stamps, diagnoses, cost))
        };
        self.under_way = Some(look.boxed());
    }

    fn glance(&mut self, call: &Call, namespace: &Namespace, workloads: BTreeSet<ObjectName>, now: Duration) {
        if workloads.is_empty() {
            return;
        }
        let (look_ups, inquiry) = (self.look_ups.clone(), self.inquiry(call, namespace, time_for(0), now));
        let glance =
            async move { look_ups.glance(&inquiry, workloads).await.map(|(done, cost)| Outcome::Glanced(done, cost)) };
        self.under_way = Some(glance.boxed());
    }

    fn inquiry(&self, call: &Call, namespace: &Namespace, time: Duration, now: Duration) -> Inquiry {
        let fresh_since = self.started + self.news_since.max(now.saturating_sub(FRESH_ENOUGH));
        Inquiry { call: call.renewed(time.min(call.remaining())), namespace: namespace.clone(), fresh_since }
    }

    /// Returns once what is under way has ended, and never if nothing is.
    pub async fn outcome(&mut self) -> Result<Outcome> {
        let Some(under_way) = &mut self.under_way else { return std::future::pending().await };
        let outcome = under_way.await;
        self.under_way = None;
        outcome
    }

    pub fn take_in(&mut self, outcome: Outcome, members: &mut Members, now: Duration) {
        self.news_since = now;
        match outcome {
            Outcome::Looked(occasion, stamps, diagnoses, cost) => {
                members.accept(stamps, diagnoses);
                self.schedule.looked(occasion, cost, members.blocked());
            }
            Outcome::Glanced(done, cost) => {
                self.schedule.glanced(cost, members.blocked(), now);
                if members.note_rolled_out(&done) {
                    self.schedule.look_by(now);
                }
            }
        }
        if let Some(at) = members.next_turn() {
            self.schedule.look_by(at);
        }
    }
}
