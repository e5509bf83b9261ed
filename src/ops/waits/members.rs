//! The members of one wait, how they stand together, and what a stream has said about each.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use super::{
    set::Wanted,
    source::{Scope, Update},
};
use crate::model::{
    diagnosis::{
        Case, Diagnosis, Others, Search, Subject,
        facts::{Depth, ObjectName},
        reaching::Reached,
        tracker::{Change, Tracker},
    },
    names::Namespace,
    reach::AttemptPace,
    readiness::{BlockerReason, MemberKey, Policy, Readiness},
    service::Service,
};

/// Times are counted from the start of the wait.
pub struct Members {
    // Boxed, as a map's smallest node has room for eleven, and most waits have one member.
    by_name: BTreeMap<MemberKey, Box<Member>>,
    namespace: Namespace,
    /// For a stream: the last word on those that have left the set.
    farewells: Vec<Readiness>,
    policy: Arc<Policy>,
    timeout: Duration,
    has_begun: bool,
}

struct Member {
    tracker: Tracker,
    /// What the stream sent last, without its Service.
    sent: Option<Box<Readiness>>,
    /// Whether its report may differ from `sent`.
    is_touched: bool,
}

/// Which verdicts the diagnoses of a look-up are for.
pub struct Stamps {
    /// That of each case, in their order.
    epochs: Vec<u64>,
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

/// That of the verdict which stands for a set with no member.
const EMPTY_SET: MemberKey = ("", String::new());

impl Member {
    fn new(subject: Subject, verdict: Readiness, now: Duration) -> Box<Self> {
        Box::new(Self { tracker: Tracker::new(subject, verdict, now), sent: None, is_touched: true })
    }
}

impl Members {
    /// With the objects that `scope` names. Its Services come as updates.
    pub fn new(scope: &Scope, policy: Policy, timeout: Duration) -> Self {
        let mut by_name = BTreeMap::new();
        if let Scope::Set(_, set) = scope {
            // Of two entries for one object, the stricter counts.
            let (optional, required): (Vec<_>, Vec<_>) = set.objects.iter().partition(|wanted| wanted.is_optional);
            for &Wanted { kind, ref name, is_optional } in optional.into_iter().chain(required) {
                let subject = match name {
                    Some(name) if set.skips(kind.name(), name) => continue,
                    Some(_) => Subject::Object { is_optional },
                    None => Subject::Search(Arc::new(Search {
                        kind,
                        labels: set.labels.clone(),
                        skipped: set.skipped.clone(),
                        is_optional,
                    })),
                };
                let verdict = Readiness::of_object(kind.name(), name.as_deref().unwrap_or_default());
                by_name.insert(verdict.key(), Member::new(subject, verdict, Duration::ZERO));
            }
        }
        Self {
            by_name,
            namespace: scope.namespace().clone(),
            farewells: Vec::new(),
            policy: Arc::new(policy),
            timeout,
            has_begun: false,
        }
    }

    /// For when the wait turns out to have less time.
    pub fn end_at(&mut self, timeout: Duration) {
        self.timeout = timeout;
    }

    pub fn len(&self) -> usize {
        self.by_name.len()
    }

    pub fn policy(&self) -> &Arc<Policy> {
        &self.policy
    }

    /// Whether any of these is about a Service that the wait does not have, and did not begin with.
    pub fn would_gain_a_service(&self, updates: &[Update]) -> bool {
        let is_new = |verdict: &Readiness| {
            let known = self.by_name.get(&verdict.key()).and_then(|member| member.tracker.uid());
            verdict.service.as_ref().is_some_and(|service| known != Some(&service.metadata.uid))
        };
        self.has_begun && updates.iter().any(|update| matches!(update, Update::Verdict(verdict) if is_new(verdict)))
    }

    /// Returns the greatest change.
    pub fn update(&mut self, updates: Vec<Update>, now: Duration) -> Change {
        self.has_begun = true;
        let apply = |update| match update {
            Update::Verdict(verdict) => self.put(verdict, now),
            Update::Left(name) => {
                let was_sent = self.by_name.remove(&("", name.clone())).is_some_and(|member| member.sent.is_some());
                if was_sent && !name.is_empty() {
                    self.farewells.push(farewell(("", name)));
                }
                Change::None
            }
        };
        updates.into_iter().map(apply).max().unwrap_or(Change::None)
    }

    fn put(&mut self, verdict: Readiness, now: Duration) -> Change {
        if let Some(member) = self.by_name.get_mut(&verdict.key()) {
            let change = member.tracker.update(verdict, now);
            member.is_touched |= change != Change::None;
            return change;
        }
        self.farewells.retain(|farewell| farewell.name != verdict.name);
        self.by_name.insert(verdict.key(), Member::new(Subject::Service, verdict, now));
        Change::Reasons
    }

    /// Whether it has, or may have, a workload, a Job or a route.
    fn has_objects(&self) -> bool {
        self.by_name
            .iter()
            .rev()
            .take_while(|((kind, _), _)| !kind.is_empty())
            .any(|(_, member)| !member.tracker.is_hidden())
    }

    /// Those that count. A set that has objects is not empty for want of Services.
    fn trackers(&self) -> impl Iterator<Item = &Tracker> {
        let has_objects = self.has_objects();
        self.by_name
            .iter()
            .filter(move |(key, _)| !(has_objects && **key == EMPTY_SET))
            .map(|(_, member)| &member.tracker)
    }

    /// Those that have a verdict.
    pub fn shown(&self) -> impl Iterator<Item = &Tracker> {
        self.trackers().filter(|tracker| !tracker.is_hidden())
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

    /// Whether the watches call one ready that a look-up, or a first attempt at its address, may yet block.
    pub fn have_unchecked(&self) -> bool {
        self.trackers().any(|tracker| tracker.is_unchecked(&self.policy) || tracker.is_untried(&self.policy))
    }

    /// The Services whose addresses are to be tried now.
    pub fn begin_reaching(&mut self, now: Duration) -> Vec<(MemberKey, Arc<Service>, AttemptPace)> {
        if self.policy.reach.is_none() {
            return Vec::new();
        }
        let begin = |(key, member): (&MemberKey, &mut Box<Member>)| {
            member.tracker.begin_reaching(&self.policy, now).map(|(service, pace)| (key.clone(), service, pace))
        };
        self.by_name.iter_mut().filter_map(begin).collect()
    }

    pub fn accept_reached(&mut self, (key, reached): (MemberKey, Reached), now: Duration) {
        if let Some(member) = self.by_name.get_mut(&key) {
            member.tracker.accept_reached(reached, now);
            member.is_touched = true;
        }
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
    pub fn begin_look_up(&mut self, depth: Depth, now: Duration) -> (Stamps, Vec<Case>) {
        let has_objects = self.has_objects();
        // While the set is empty, its searches are repeated.
        let depth = if !has_objects && self.by_name.contains_key(&EMPTY_SET) { Depth::All } else { depth };
        let counted = self.by_name.iter_mut().filter(|(key, _)| !(has_objects && **key == EMPTY_SET));
        let case = |(_, member): (_, &mut Box<Member>)| {
            Some((member.tracker.epoch(), member.tracker.begin_look_up(&self.policy, depth)?))
        };
        let (epochs, cases) = counted.filter_map(case).unzip();
        (Stamps { epochs, began: now }, cases)
    }

    /// After those of the cases come the diagnoses of what searches have found.
    pub fn accept(&mut self, Stamps { epochs, began }: Stamps, diagnoses: Vec<Diagnosis>) {
        let mut epochs = epochs.into_iter();
        for diagnosis in diagnoses {
            let (key, epoch) = (diagnosis.readiness.key(), epochs.next());
            if epoch.is_none() && !self.by_name.contains_key(&key) {
                let verdict = Readiness::of_object(key.0, &key.1);
                self.by_name.insert(key.clone(), Member::new(Subject::Object { is_optional: true }, verdict, began));
            }
            if let Some(member) = self.by_name.get_mut(&key) {
                member.tracker.accept(epoch.unwrap_or(member.tracker.epoch()), began, diagnosis, &self.policy);
                member.is_touched = true;
            }
        }
        let starting = self.trackers().filter(|tracker| tracker.is_starting()).count();
        let ready_since = self.trackers().filter_map(Tracker::ready_since).max();
        let lack_a_workload = self.trackers().any(Tracker::is_a_missing_workload);
        let suspects = self.trackers().flat_map(Tracker::suspects).cloned().collect();
        for Member { tracker, .. } in self.by_name.values_mut().map(Box::as_mut) {
            tracker.note_suspects(&suspects);
            let are_starting = starting > usize::from(tracker.is_starting());
            tracker.excuse(Others { are_starting, lack_a_workload, ready_since }, &self.policy);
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
        let report = |tracker: &Tracker| tracker.report(policy, tracker.is_settled(policy, self.timeout, now));
        self.shown().map(|tracker| Readiness { namespace: self.namespace.to_string(), ..report(tracker) }).collect()
    }

    /// The verdicts that differ from those sent before, by name. They then count as sent.
    pub fn take_news(&mut self, now: Duration) -> Vec<Readiness> {
        let mut news = std::mem::take(&mut self.farewells);
        let has_objects = self.has_objects();
        for (key, member) in &mut self.by_name {
            if member.tracker.is_hidden() || (has_objects && *key == EMPTY_SET) {
                news.extend(member.sent.take().filter(|_| *key != EMPTY_SET).map(|_| farewell(key.clone())));
                member.is_touched = true;
                continue;
            }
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
        news.iter_mut().for_each(|verdict| verdict.namespace = self.namespace.to_string());
        news.sort_by_key(Readiness::key);
        news
    }
}

fn farewell((kind, name): MemberKey) -> Readiness {
    let reason = if kind.is_empty() { BlockerReason::ServiceNotFound } else { BlockerReason::ObjectNotFound };
    Readiness { kind, ..Readiness::blocked(&name, reason.because("it has left the set, and is no longer waited for")) }
}
