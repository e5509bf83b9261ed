//! The members of one wait, how they stand together, and what a stream has said about each.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use super::source::Update;
use crate::model::{
    diagnosis::{
        Case, Diagnosis, Others,
        facts::{Depth, ObjectName},
        tracker::{Change, Tracker},
    },
    readiness::{BlockerReason, Policy, Readiness},
};

/// Times are counted from the start of the wait.
pub struct Members {
    // Boxed, as a map's smallest node has room for eleven, and most waits have one member.
    by_name: BTreeMap<String, Box<Member>>,
    /// For a stream: the last word on those that have left the set.
    farewells: Vec<Readiness>,
    policy: Arc<Policy>,
    timeout: Duration,
}

struct Member {
    tracker: Tracker,
    /// What the stream sent last, without its Service.
    sent: Option<Box<Readiness>>,
    /// Whether its report may differ from `sent`.
    is_touched: bool,
}

/// Which verdict a diagnosis is for.
pub struct Stamp {
    name: String,
    epoch: u64,
    /// When the look-up began.
    began: Duration,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Standing {
    /// Some are not ready, or not settled.
    Blocked,
    /// Nothing is known against any, but not all have been looked up since.
    Unconfirmed,
    Ready,
    Stuck,
}

impl Members {
    pub fn new(policy: Policy, timeout: Duration) -> Self {
        Self { by_name: BTreeMap::new(), farewells: Vec::new(), policy: Arc::new(policy), timeout }
    }

    pub fn len(&self) -> usize {
        self.by_name.len()
    }

    pub fn policy(&self) -> &Arc<Policy> {
        &self.policy
    }

    /// Returns the greatest change.
    pub fn update(&mut self, updates: Vec<Update>, now: Duration) -> Change {
        let apply = |update| match update {
            Update::Verdict(verdict) => self.put(verdict, now),
            Update::Left(name) => {
                let was_sent = self.by_name.remove(&name).is_some_and(|member| member.sent.is_some());
                if was_sent && !name.is_empty() {
                    let blocker =
                        BlockerReason::ServiceNotFound.because("it has left the set, and is no longer waited for");
                    self.farewells.push(Readiness::blocked(&name, blocker));
                }
                Change::None
            }
        };
        updates.into_iter().map(apply).max().unwrap_or(Change::None)
    }

    fn put(&mut self, verdict: Readiness, now: Duration) -> Change {
        if let Some(member) = self.by_name.get_mut(&verdict.name) {
            let change = member.tracker.update(verdict, now);
            member.is_touched |= change != Change::None;
            return change;
        }
        self.farewells.retain(|farewell| farewell.name != verdict.name);
        let name = verdict.name.clone();
        self.by_name
            .insert(name, Box::new(Member { tracker: Tracker::new(verdict, now), sent: None, is_touched: true }));
        Change::Reasons
    }

    fn trackers(&self) -> impl Iterator<Item = &Tracker> {
        self.by_name.values().map(|member| &member.tracker)
    }

    pub fn standing(&self, now: Duration) -> Standing {
        let policy = &*self.policy;
        if self.trackers().any(|tracker| tracker.is_stuck(policy)) {
            return Standing::Stuck;
        }
        let is_clear = |tracker: &Tracker| tracker.is_settled(policy, self.timeout, now) && !tracker.is_blocked();
        if !self.trackers().all(is_clear) {
            return Standing::Blocked;
        }
        // All must be ready at the same moment, so one look-up must have seen them all.
        let since = self.trackers().map(Tracker::looked_at).fold(self.settled_since(now), Duration::max);
        if self.trackers().all(|tracker| tracker.is_confirmed(policy, since)) {
            Standing::Ready
        } else {
            Standing::Unconfirmed
        }
    }

    /// Whether the watches call one ready that a look-up may yet block.
    pub fn have_unchecked(&self) -> bool {
        self.trackers().any(|tracker| tracker.is_unchecked(&self.policy))
    }

    pub fn blocked(&self) -> u32 {
        self.trackers().filter(|tracker| tracker.is_blocked()).count().try_into().unwrap_or(u32::MAX)
    }

    /// The workloads whose rollouts are waited for.
    pub fn rolling(&self) -> BTreeSet<ObjectName> {
        self.trackers().flat_map(Tracker::awaited_rollouts).cloned().collect()
    }

    /// Returns whether that was all that some member waited for.
    pub fn note_rolled_out(&mut self, done: &BTreeSet<ObjectName>) -> bool {
        self.by_name.values_mut().fold(false, |any, member| member.tracker.note_rolled_out(done) | any)
    }

    /// Those that a look-up can add to.
    pub fn begin_look_up(&mut self, depth: Depth, now: Duration) -> (Vec<Stamp>, Vec<Case>) {
        let case = |(name, member): (&String, &mut Box<Member>)| {
            let case = member.tracker.begin_look_up(&self.policy, depth)?;
            Some((Stamp { name: name.clone(), epoch: member.tracker.epoch(), began: now }, case))
        };
        self.by_name.iter_mut().filter_map(case).unzip()
    }

    pub fn accept(&mut self, diagnoses: Vec<(Stamp, Diagnosis)>) {
        for (stamp, diagnosis) in diagnoses {
            if let Some(member) = self.by_name.get_mut(&stamp.name) {
                member.tracker.accept(stamp.epoch, stamp.began, diagnosis, &self.policy);
                member.is_touched = true;
            }
        }
        let starting = self.trackers().filter(|tracker| tracker.is_starting()).count();
        let ready_since = self.trackers().filter_map(Tracker::ready_since).max();
        for Member { tracker, .. } in self.by_name.values_mut().map(Box::as_mut) {
            let are_starting = starting > usize::from(tracker.is_starting());
            tracker.excuse_crashes(Others { are_starting, ready_since }, &self.policy);
        }
    }

    /// When the last of those that have settled did so.
    pub fn settled_since(&self, now: Duration) -> Duration {
        self.settling_times().filter(|&at| at <= now).max().unwrap_or_default()
    }

    /// When each that is ready settles, if nothing changes.
    pub fn settling_times(&self) -> impl Iterator<Item = Duration> {
        self.trackers().filter_map(|tracker| tracker.settled_at(&self.policy, self.timeout))
    }

    /// When time alone will next change what a look-up finds.
    pub fn next_turn(&self) -> Option<Duration> {
        self.trackers().filter_map(|tracker| tracker.next_turn(&self.policy)).min()
    }

    /// Every verdict, by name.
    pub fn reports(&self, now: Duration) -> Vec<Readiness> {
        let policy = &*self.policy;
        self.trackers().map(|tracker| tracker.report(policy, tracker.is_settled(policy, self.timeout, now))).collect()
    }

    /// The verdicts that differ from those sent before, by name. They then count as sent.
    pub fn take_news(&mut self, now: Duration) -> Vec<Readiness> {
        let mut news = std::mem::take(&mut self.farewells);
        for member in self.by_name.values_mut() {
            let is_settled = member.tracker.is_settled(&self.policy, self.timeout, now);
            let has_just_settled =
                is_settled && member.sent.as_ref().is_some_and(|sent| sent.has(BlockerReason::Settling));
            if std::mem::take(&mut member.is_touched) || has_just_settled {
                let report = member.tracker.report(&self.policy, is_settled);
                let gist = Box::new(Readiness { service: None, fingerprint: 0, ..report.clone() });
                if member.sent.as_ref() != Some(&gist) {
                    member.sent = Some(gist);
                    news.push(report);
                }
            }
        }
        news.sort_by(|a, b| a.name.cmp(&b.name));
        news
    }
}
