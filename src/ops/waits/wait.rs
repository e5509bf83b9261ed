//! The loop of every wait, stream and check: look, have the judge decide, start the reads that it asks for, and sleep until
//! something changes.

use std::{collections::BTreeMap, mem::take, sync::Arc, time::Duration};

use futures::future::{select_all, try_join_all};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, sleep_until};

use super::{
    clearance::Clearance,
    failure::Failure,
    news::Sent,
    place::Place,
    reading::Context,
    request::{DEFAULT_TIMEOUT, Mode, Plan, Scope, Subject, WaitRequest},
    set::SetFollower,
    source::Source,
    subjects::Subjects,
    tools::Waits,
};
use crate::{
    call::Call,
    cluster::StandIn,
    model::{
        ensure::plan::not_found,
        error::{Error, Reason, Result},
        manifest,
        names::{Namespace, ServiceKey},
        verdict::{
            Goal, History, Judgement, Now, Outcome, Question, Readiness, Set, judge, sets_of_manifest,
            snapshot::{Snapshot, View},
        },
    },
    ops::{
        base::{Addressed, Answer, WaitSlot, shutting_down},
        callers::RIGHTS_LAST,
    },
    shares::Lease,
};

/// What a long wait keeps of its deadline, to confirm the caller's right before it answers.
const TIME_TO_CONFIRM: Duration = Duration::from_secs(1);
/// How long a read may take before the judge is told that it has failed, and how much longer for each member.
const PATIENCE: Duration = Duration::from_secs(10);
const PATIENCE_PER_MEMBER: Duration = Duration::from_millis(20);
/// Judging more objects than this can take milliseconds, too long for a thread that serves calls.
const LARGE_SNAPSHOT: usize = 500;
/// After that, a wait rests for this many times as long as it took.
const REST: u32 = 3;

/// One message of a stream.
pub struct Progress {
    /// By name.
    pub verdicts: Vec<Addressed<Readiness>>,
    pub is_last: bool,
}

pub(super) enum Step {
    Progress(Vec<Readiness>),
    Ready(Vec<Readiness>),
    /// With every verdict.
    Failed(Failure, Vec<Readiness>),
}

/// It keeps its timeout only while `next` is being awaited. Dropping it frees all that it held.
pub struct Wait {
    cx: Context,
    question: Arc<Question>,
    /// In the order of the question's namespaces.
    places: Vec<Place>,
    snapshot: Snapshot,
    history: History,
    is_of_one: bool,
    /// `None` unless it is a stream.
    sent: Option<Sent>,
    rest: Duration,
    /// `None` if it is a part of another operation.
    slot: Option<WaitSlot>,
    _stand_ins: Vec<StandIn>,
}

impl Wait {
    pub(super) async fn begin(waits: &Arc<Waits>, call: &Call, request: WaitRequest, mode: Mode) -> Result<Wait> {
        let (WaitRequest { scope, mut policy, timeout }, started) = (request, Instant::now());
        policy.waits_for_proxies &= waits.base.cluster.has_proxies();
        let timeout = timeout.unwrap_or(DEFAULT_TIMEOUT);
        let call = if mode == Mode::Check { call.clone() } else { call.waiting(timeout) };
        policy.may_see_slices = call.token.is_none();
        let (mut one, mut is_of_one, mut needs_a_slot) = (None, false, true);
        let (mut given, mut stand_ins) = (BTreeMap::new(), Vec::new());
        let sets = match scope {
            Scope::One(key) => {
                is_of_one = true;
                only(one.insert(key))
            }
            Scope::Subjects { subjects, is_of_one: is_alone } => {
                (is_of_one, needs_a_slot) = (is_alone, false);
                if let (true, [Subject::Live(key)]) = (is_alone, subjects.as_slice()) {
                    one = Some(key.clone());
                }
                let subjects = Subjects::new(subjects, is_alone, &*waits.base.cluster);
                (given, stand_ins) = (subjects.given, subjects.stand_ins);
                subjects.sets
            }
            Scope::Set(namespace, set) => [(namespace, *set)].into(),
            Scope::Manifest { text, namespace, skips } => {
                let read = move |text: &str, most| {
                    sets_of_manifest(&manifest::read_part(text, namespace.as_ref(), most)?, namespace.as_ref(), &skips)
                };
                Box::pin(waits.base.manifests.read_with(&call, text, read)).await?
            }
        };
        let sets: Box<[(Namespace, Set)]> = sets.into_iter().collect();
        for (namespace, _) in &sets {
            waits.reacher.admit(&call, namespace, &policy).await?;
            waits.base.serves(namespace)?;
        }
        let mut slot = needs_a_slot.then(|| waits.base.lifecycle.open_wait(&call)).transpose()?;
        let listed = Mutex::new((0, &mut slot));
        let admit = || {
            let (members, slot) = &mut *listed.lock();
            *members += 1;
            slot.iter_mut().try_for_each(|slot| slot.hold_services(*members))
        };

        let open = async |(namespace, set): &(Namespace, Set)| {
            let has_services = !given.contains_key(namespace) && !set.services.is_none();
            let clearance =
                Clearance::new(waits.base.clone(), waits.grants.clone(), namespace.clone(), one.clone(), has_services);
            let source = match &one {
                Some(key) => Source::of_one(&waits.base, &call, key.clone()).await?,
                None if has_services => {
                    // Boxed, as thousands of waits for one Service may be here at once, and would each have room for it.
                    let opening = Box::pin(SetFollower::open(waits, &call, namespace, &set.services, &admit));
                    Source::Set(Box::new(opening.await?))
                }
                None => Source::Fixed,
            };
            match source {
                Source::One(key, follower) if mode == Mode::Check && follower.found_nothing() => Err(not_found(&key)),
                source => Ok(Place::new(source, clearance)),
            }
        };
        let opening = try_join_all(sets.iter().map(open).collect::<Vec<_>>());
        let places = waits.base.lifecycle.draining.run_until_cancelled(opening).await.ok_or_else(shutting_down)??;
        let snapshot = sets.iter().map(|(namespace, _)| given.remove(namespace).unwrap_or_default()).collect();

        let mut available = call.deadline - started;
        if call.token.is_some() && available > RIGHTS_LAST {
            available -= TIME_TO_CONFIRM;
        }
        let looks_behind = policy.looks_behind_services()
            || policy.goal != Goal::Ready
            || sets.iter().any(|(_, set)| set.has_more_than_services());
        let Plan { timing, last_moment, watches } = Plan::new(mode, timeout, available, is_of_one, looks_behind);
        let (waits, policy, last_moment, is_check) =
            (waits.clone(), Arc::new(policy), started + last_moment, mode == Mode::Check);
        Ok(Wait {
            question: Arc::new(Question { sets, policy: policy.clone(), timing }),
            cx: Context { waits, call, policy, started, last_moment, watches, is_check, wake: Arc::default() },
            places,
            snapshot,
            history: History::default(),
            is_of_one,
            sent: (mode == Mode::Stream).then(Sent::default),
            rest: Duration::ZERO,
            slot,
            _stand_ins: stand_ins,
        })
    }

    /// The next verdicts to send. Ending unready is an error. Not to be called again after an error or the last verdicts.
    pub async fn next(&mut self) -> Answer<Progress> {
        let step = self.step().await?;
        let (base, call) = (&self.cx.waits.base, &self.cx.call);
        let address = |verdicts| Box::pin(base.address_verdicts(call, verdicts));
        match step {
            Step::Progress(verdicts) => Ok(Progress { verdicts: address(verdicts).await, is_last: false }),
            Step::Ready(mut verdicts) => {
                Box::pin(base.restore_annotations(call, &mut verdicts)).await;
                Ok(Progress { verdicts: address(verdicts).await, is_last: true })
            }
            Step::Failed(failure, mut laggards) => {
                laggards.retain(|verdict| !verdict.is_ready());
                let laggards = address(laggards).await;
                Err(if self.is_of_one { failure.of_one(laggards) } else { failure.of_set(&self.question, laggards) })
            }
        }
    }

    /// For a check: every verdict, however it has ended.
    pub(super) async fn verdicts(mut self) -> Result<Vec<Readiness>> {
        let (Step::Progress(verdicts) | Step::Ready(verdicts) | Step::Failed(_, verdicts)) = self.step().await?;
        Ok(verdicts)
    }

    /// Ends it, and keeps its share of the replica for an answer that has yet to be read.
    pub fn into_lease(self) -> Option<Lease> {
        self.slot.map(WaitSlot::into_lease)
    }

    pub(super) async fn step(&mut self) -> Result<Step> {
        let waits = self.cx.waits.clone();
        waits
            .base
            .lifecycle
            .draining
            .run_until_cancelled(self.until_there_is_a_step())
            .await
            .ok_or_else(shutting_down)?
    }

    async fn until_there_is_a_step(&mut self) -> Result<Step> {
        loop {
            let mut judgement = Box::pin(self.look_and_judge()).await?;
            self.history = take(&mut judgement.history);
            self.slot.iter_mut().try_for_each(|slot| slot.hold_services(judgement.verdicts.len()))?;
            self.start_reads(&mut judgement);
            let again_at = judgement.again_at.map(|at| self.cx.started + at);
            let Some(step) = self.step_for(judgement) else {
                self.sleep(again_at).await;
                continue;
            };
            let mut places = self.places.iter().zip(&self.snapshot);
            if places.all(|(place, view)| place.has_fresh_rights(view, &self.cx)) {
                if let (Step::Progress(news), Some(sent)) = (&step, &mut self.sent) {
                    sent.note(news);
                }
                return Ok(step);
            }
            Box::pin(try_join_all(
                self.places.iter_mut().map(|place| place.confirm_rights(&self.cx)).collect::<Vec<_>>(),
            ))
            .await?;
        }
    }

    async fn look_and_judge(&mut self) -> Result<Judgement> {
        for (place, view) in self.places.iter_mut().zip(&mut self.snapshot) {
            place.look(view, &self.cx).await?;
        }
        let began = Instant::now();
        for (place, view) in self.places.iter_mut().zip(&mut self.snapshot) {
            place.reading.fill(view, &self.cx, began);
        }
        let now = Now { elapsed: began - self.cx.started, cluster: self.cx.waits.base.cluster.now() };
        let history = take(&mut self.history);
        if self.snapshot.iter().map(View::size).sum::<usize>() < LARGE_SNAPSHOT {
            return judge(&self.question, &self.snapshot, history, now);
        }
        let turn = self.cx.waits.judges.take(&self.cx.call.tenant, None).await;
        let (question, snapshot) = (self.question.clone(), take(&mut self.snapshot));
        let judging = tokio::task::spawn_blocking(move || {
            let (_turn, began) = (turn, Instant::now());
            let judgement = judge(&question, &snapshot, history, now);
            (judgement, snapshot, began.elapsed() * REST)
        });
        let judgement;
        (judgement, self.snapshot, self.rest) =
            judging.await.map_err(|panic| Error::new(Reason::Unexpected, format!("svcops has a bug: {panic}")))?;
        judgement
    }

    fn start_reads(&mut self, judgement: &mut Judgement) {
        let patience =
            PATIENCE + PATIENCE_PER_MEMBER.saturating_mul(judgement.verdicts.len().try_into().unwrap_or(u32::MAX));
        for ((place, view), (namespace, _)) in self.places.iter_mut().zip(&mut self.snapshot).zip(&self.question.sets) {
            let own = judgement.reads.extract_if(.., |request| request.namespace == *namespace).collect();
            place.reading.request(own, view, &place.clearance, &self.cx, patience);
            // A wait that sleeps must not keep old lists alive.
            view.reads.clear();
        }
    }

    /// What there is to tell the caller. A stream that fails first sends what it has not said yet, and comes back here.
    fn step_for(&self, judgement: Judgement) -> Option<Step> {
        let news = self.sent.as_ref().map(|sent| sent.news(&judgement));
        let Judgement { outcome, is_final, verdicts, .. } = judgement;
        if is_final && outcome == Outcome::Ready {
            return Some(Step::Ready(news.filter(|_| !self.is_of_one).unwrap_or(verdicts)));
        }
        if let Some(news) = news.filter(|news| !news.is_empty()) {
            return Some(Step::Progress(news));
        }
        let reason = if outcome == Outcome::Stuck { Reason::Stuck } else { Reason::NotReady };
        let failure = Failure { reason, members: verdicts.len(), after: self.cx.started.elapsed() };
        is_final.then_some(Step::Failed(failure, verdicts))
    }

    /// Returns once there may be something new to judge.
    async fn sleep(&mut self, again_at: Option<Instant>) {
        if !self.rest.is_zero() && !self.cx.is_check {
            sleep(take(&mut self.rest)).await;
        }
        let timer = self.places.iter().filter_map(Place::next_timer).chain(again_at).min();
        let sources =
            select_all(self.places.iter_mut().map(|place| Box::pin(place.source.changed())).collect::<Vec<_>>());
        tokio::select! {
            _ = sources => {}
            () = self.cx.wake.notified() => {}
            () = sleep_until(timer.unwrap_or(self.cx.last_moment)), if timer.is_some() => {}
        }
    }
}

fn only(key: &ServiceKey) -> BTreeMap<Namespace, Set> {
    [(key.namespace().clone(), Set { is_one_service: true, ..Set::named([key.name().into()]) })].into()
}
