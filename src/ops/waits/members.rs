//! The Services of one wait, and what a stream has said about each.

use std::{collections::BTreeMap, time::Duration};

use super::source::Update;
use crate::model::{
    diagnosis::{
        Diagnosis, Others, is_worthwhile,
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
pub struct Ticket {
    name: String,
    epoch: u64,
    /// When the look-up began.
    began: Duration,
}

impl Members {
    pub fn new(timeout: Duration) -> Self {
        Self { by_name: BTreeMap::new(), farewells: Vec::new(), timeout }
    }

    pub fn len(&self) -> usize {
        self.by_name.len()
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

    pub fn trackers(&self) -> impl Iterator<Item = &Tracker> {
        self.by_name.values().map(|member| &member.tracker)
    }

    /// The verdicts that a look-up can add to.
    pub fn to_diagnose(&self, policy: &Policy, now: Duration) -> (Vec<Ticket>, Vec<Readiness>) {
        let worthwhile = self.trackers().filter(|tracker| is_worthwhile(tracker.verdict(), policy));
        worthwhile
            .map(|tracker| {
                (
                    Ticket { name: tracker.verdict().name.clone(), epoch: tracker.epoch(), began: now },
                    tracker.verdict().clone(),
                )
            })
            .unzip()
    }

    pub fn accept(&mut self, diagnoses: Vec<(Ticket, Diagnosis)>, policy: &Policy) {
        for (ticket, diagnosis) in diagnoses {
            if let Some(member) = self.by_name.get_mut(&ticket.name) {
                member.tracker.accept(ticket.epoch, ticket.began, diagnosis, policy);
                member.is_touched = true;
            }
        }
        let starting = self.trackers().filter(|tracker| tracker.is_starting()).count();
        let ready_since = self.trackers().filter_map(Tracker::ready_since).max();
        for Member { tracker, .. } in self.by_name.values_mut().map(Box::as_mut) {
            let are_starting = starting > usize::from(tracker.is_starting());
            tracker.excuse_crashes(Others { are_starting, ready_since }, policy);
        }
    }

    /// Whether some have not been looked up since the last of them settled.
    pub fn await_inspection(&self, policy: &Policy, now: Duration) -> bool {
        let since = self.settled_at(policy).filter(|&at| at <= now).unwrap_or_default();
        self.trackers().any(|tracker| tracker.awaits_inspection(policy) || tracker.is_out_of_date(policy, since))
    }

    /// When the last one settles, if the watches say that all are ready.
    pub fn settled_at(&self, policy: &Policy) -> Option<Duration> {
        self.trackers().try_fold(Duration::ZERO, |at, tracker| Some(at.max(tracker.settled_at(policy, self.timeout)?)))
    }

    /// When a look-up would find the first one stuck, if nothing changes.
    pub fn stuck_at(&self, policy: &Policy) -> Option<Duration> {
        self.trackers().filter_map(|tracker| tracker.stuck_at(policy)).min()
    }

    /// Whether the watches say that all are ready, and have done so for long enough.
    pub fn are_settled(&self, policy: &Policy, now: Duration) -> bool {
        self.trackers().all(|tracker| tracker.is_settled(policy, self.timeout, now))
    }

    /// When the next one will have settled, if nothing changes.
    pub fn next_to_settle(&self, policy: &Policy, now: Duration) -> Option<Duration> {
        self.trackers().filter_map(|tracker| tracker.settled_at(policy, self.timeout)).filter(|&at| at > now).min()
    }

    /// Every verdict, by name.
    pub fn reports(&self, policy: &Policy, now: Duration) -> Vec<Readiness> {
        self.trackers().map(|tracker| tracker.report(policy, tracker.is_settled(policy, self.timeout, now))).collect()
    }

    /// The verdicts that differ from those sent before, by name. They then count as sent.
    pub fn take_news(&mut self, policy: &Policy, now: Duration) -> Vec<Readiness> {
        let mut news = std::mem::take(&mut self.farewells);
        for member in self.by_name.values_mut() {
            let is_settled = member.tracker.is_settled(policy, self.timeout, now);
            let has_just_settled =
                is_settled && member.sent.as_ref().is_some_and(|sent| sent.has(BlockerReason::Settling));
            if std::mem::take(&mut member.is_touched) || has_just_settled {
                let report = member.tracker.report(policy, is_settled);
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
