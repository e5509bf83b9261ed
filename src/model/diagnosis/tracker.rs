//! What a wait knows about one of its Services. Times are counted from the start of the wait.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use k8s_openapi::jiff::Timestamp;

use super::{
    Case, Diagnosis, Subject,
    clocks::{Clocks, Others},
    diagnose::Presence,
    facts::{Depth, LONGEST_SHORT_RUN, ObjectName, WorkloadKind},
    is_worthwhile,
    reaching::{Reached, Reaching},
};
use crate::model::{
    finding::{Cause, Evidence, Warning},
    reach::AttemptPace,
    readiness::{BlockerReason, Policy, Readiness, settling::Settling},
    service::Service,
};

#[derive(Debug)]
pub struct Tracker {
    subject: Subject,
    /// From the watches. Those know nothing against a workload or a Job.
    verdict: Readiness,
    settling: Settling,
    /// Raised whenever the verdict changes so much that a look-up from before says nothing about it.
    epoch: u64,
    diagnosis: Option<Box<Diagnosis>>,
    /// The one that a glance has outdated, for what it may have to pass on.
    superseded: Option<Box<Diagnosis>>,
    /// The verdict has changed since the last look-up began.
    has_news: bool,
    /// The workloads whose rollouts were last seen incomplete. They outlast the diagnosis, as some have no Pod to be found by.
    rolling: BTreeSet<ObjectName>,
    /// When the look-up began that gave the diagnosis.
    looked_at: Duration,
    /// Since when the watches have said ready, or not ready.
    verdict_since: Duration,
    clocks: Clocks,
    reaching: Reaching,
}

/// How much a verdict has changed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Change {
    None,
    /// Its endpoints, or the Service's metadata or status. What was found out probably still holds.
    Details,
    /// Its blockers or warnings, or the spec.
    Reasons,
}

impl Tracker {
    pub fn new(subject: Subject, verdict: Readiness, now: Duration) -> Self {
        let mut settling = Settling::default();
        settling.observe(verdict.is_ready().then_some(verdict.fingerprint), now);
        Self {
            subject,
            verdict,
            settling,
            epoch: 0,
            diagnosis: None,
            superseded: None,
            has_news: true,
            rolling: BTreeSet::new(),
            looked_at: now,
            verdict_since: now,
            clocks: Clocks::default(),
            reaching: Reaching::default(),
        }
    }

    /// That of its Service, if it has one.
    pub fn uid(&self) -> Option<&String> {
        self.verdict.service.as_ref().map(|service| &service.metadata.uid)
    }

    pub fn epoch(&self) -> u64 {
        self.epoch
    }

    /// Takes in a verdict from the watches.
    pub fn update(&mut self, verdict: Readiness, now: Duration) -> Change {
        let change = change_between(&self.verdict, &verdict);
        if verdict.is_ready() != self.verdict.is_ready() {
            // Where nothing is looked up while it is ready, only time tells a sound workload from a ready moment.
            let lasted = now - std::mem::replace(&mut self.verdict_since, now);
            if self.verdict.is_ready() && self.diagnosis.is_none() && lasted > LONGEST_SHORT_RUN.unsigned_abs() {
                self.clocks.stop();
            }
        }
        if change == Change::Reasons {
            self.epoch += 1;
            self.diagnosis = None;
        }
        if change != Change::None {
            self.settling.observe(verdict.is_ready().then_some(verdict.fingerprint), now);
            self.reaching.note_change();
        }
        self.verdict = verdict;
        self.has_news |= change != Change::None;
        change
    }

    pub fn looked_at(&self) -> Duration {
        self.looked_at
    }

    /// What to diagnose, unless a look-up of this depth has nothing to add.
    pub fn begin_look_up(&mut self, policy: &Policy, depth: Depth) -> Option<Case> {
        let is_wanted =
            std::mem::take(&mut self.has_news) || depth == Depth::All || self.diagnosis.is_none() || self.is_blocked();
        (is_wanted && is_worthwhile(&self.verdict, policy, depth)).then(|| Case {
            subject: self.subject.clone(),
            verdict: self.verdict.clone(),
            pod_selector: Default::default(),
            rolling: self.rolling.clone(),
        })
    }

    /// Takes in the diagnosis of a look-up that began in `epoch`, at the time `began`.
    pub fn accept(&mut self, epoch: u64, began: Duration, mut diagnosis: Diagnosis, policy: &Policy) {
        // An earlier explanation is worth more than a later failure. An earlier all-clear is not.
        let is_better = |earlier: &Diagnosis| match self.rests_on_look_ups(policy) && self.verdict.is_ready() {
            true => {
                diagnosis.readiness.is_unknown() && !earlier.readiness.is_ready() && !earlier.readiness.is_unknown()
            }
            false => {
                diagnosis.has_gaps
                    && !earlier.has_gaps
                    && !earlier.readiness.is_ready()
                    && !self.verdict.is_ready()
                    && diagnosis.readiness.causes().next().is_none()
            }
        };
        if epoch != self.epoch || self.diagnosis.as_deref().is_some_and(is_better) {
            return;
        }
        if let Some(earlier) = self.diagnosis.take().or(self.superseded.take()) {
            diagnosis = remembering(*earlier, diagnosis);
        }
        if self.is_object() || !self.verdict.is_ready() {
            self.settling.observe(diagnosis.readiness.is_ready().then_some(diagnosis.readiness.fingerprint), began);
        }
        self.clocks.observe(&diagnosis.signs, diagnosis.has_gaps, began);
        if !diagnosis.has_gaps {
            self.rolling.clear();
        }
        self.rolling.extend(diagnosis.signs.rolling.iter().cloned());
        self.diagnosis = Some(Box::new(diagnosis));
        self.looked_at = began;
    }

    /// The Service, if its address is to be tried. Until the watches call it ready, there is no point.
    fn to_reach(&self, policy: &Policy) -> Option<&Arc<Service>> {
        self.verdict.service.as_ref().filter(|_| policy.reach.is_some() && self.verdict.is_ready())
    }

    pub fn begin_reaching(&mut self, policy: &Policy, now: Duration) -> Option<(Arc<Service>, AttemptPace)> {
        Some((self.to_reach(policy)?.clone(), self.reaching.begin(now)?))
    }

    pub fn accept_reached(&mut self, reached: Reached, now: Duration) {
        self.reaching.accept(reached, now);
    }

    fn is_object(&self) -> bool {
        !matches!(self.subject, Subject::Service)
    }

    /// Whether the watches alone cannot call it ready.
    fn rests_on_look_ups(&self, policy: &Policy) -> bool {
        policy.blocks_on_look_ups() || self.is_object() || !self.verdict.is_ready()
    }

    /// Whether there is nothing to say of it: it is a search, or an optional object that is not there.
    pub fn is_hidden(&self) -> bool {
        self.diagnosis.as_ref().is_some_and(|found| found.presence == Presence::Absent && found.readiness.is_ready())
    }

    /// The rollouts that are all that stands between it and being ready.
    pub fn awaited_rollouts(&self) -> impl Iterator<Item = &ObjectName> {
        self.diagnosis.iter().filter(|_| self.verdict.is_ready()).flat_map(|diagnosis| &diagnosis.signs.rolling)
    }

    /// Returns whether these were all the rollouts that it waited for. What was found out about it is then out of date.
    pub fn note_rolled_out(&mut self, done: &BTreeSet<ObjectName>) -> bool {
        let is_done =
            self.awaited_rollouts().next().is_some() && self.awaited_rollouts().all(|object| done.contains(object));
        if is_done {
            self.superseded = self.diagnosis.take();
        }
        is_done
    }

    /// Whether its Pods are on their way, so that others may crash for want of them.
    pub fn is_starting(&self) -> bool {
        use BlockerReason::*;
        let readiness = self.diagnosis.as_ref().map_or(&self.verdict, |diagnosis| &diagnosis.readiness);
        let lacks_pods = [
            ServiceNotFound,
            ObjectNotFound,
            JobIncomplete,
            EndpointsPending,
            NoEndpoints,
            NoMatchingPods,
            PodsNotReady,
        ]
        .into_iter()
        .chain([self::Warning::RolloutIncomplete, self::Warning::SomePodsNotReady].map(Warning))
        .any(|reason| readiness.has(reason));
        lacks_pods
            && !self.clocks.show_a_failure()
            && readiness.causes().all(|cause| cause.reason != Cause::ScaledToZero)
    }

    pub fn is_a_missing_workload(&self) -> bool {
        WorkloadKind::named(self.verdict.kind).is_some()
            && self.diagnosis.as_ref().is_some_and(|found| found.readiness.has(BlockerReason::ObjectNotFound))
    }

    /// The workloads that it is blocked by, as kubectl spells them.
    pub fn suspects(&self) -> impl Iterator<Item = &String> {
        self.diagnosis.iter().filter(|_| self.is_blocked()).flat_map(|diagnosis| &diagnosis.signs.unsound)
    }

    /// Nothing watches a workload, so one that was ready is looked up again only if another member blames it.
    pub fn note_suspects(&mut self, suspects: &BTreeSet<String>) {
        self.has_news |= self.is_object() && suspects.contains(&self.verdict.object());
    }

    /// When the last of its Pods became ready, or a Job completed, if nothing blocks it.
    pub fn ready_since(&self) -> Option<Timestamp> {
        self.diagnosis.as_ref().filter(|diagnosis| diagnosis.readiness.is_ready())?.ready_since
    }

    /// To be called after each look-up, once all members have its results.
    pub fn excuse(&mut self, others: Others, policy: &Policy) {
        if let Some(fail_fast) = policy.fail_fast {
            self.clocks.excuse(others, fail_fast, self.looked_at);
        }
    }

    /// When a look-up would find it stuck, or clear of a restart, if nothing changes.
    pub fn next_turn(&self, policy: &Policy) -> Option<Duration> {
        let clears_at =
            self.diagnosis.as_ref()?.signs.clears_in.map(|time| self.looked_at + time + Duration::from_millis(50));
        let stuck_at = policy.fail_fast.and_then(|fail_fast| self.clocks.next_to_run_out(fail_fast, self.looked_at));
        clears_at.into_iter().chain(stuck_at).min()
    }

    /// Whether the latest look-up found a fault that has lasted for `fail_fast`.
    pub fn is_stuck(&self, policy: &Policy) -> bool {
        self.diagnosis.is_some() && policy.fail_fast.is_some_and(|fail_fast| self.clocks.has_run_out(fail_fast))
    }

    pub fn is_settled(&self, policy: &Policy, timeout: Duration, now: Duration) -> bool {
        self.settled_at(policy, timeout).is_some_and(|settled| settled <= now)
    }

    /// When the watches' verdict will count as ready, if nothing changes. Ready but unsettled at the timeout is a success,
    /// and an address that has not answered is not.
    pub fn settled_at(&self, policy: &Policy, timeout: Duration) -> Option<Duration> {
        let settle = if self.is_hidden() { Duration::ZERO } else { policy.settle };
        let settled = self.settling.settled_at(settle)?.min(timeout);
        Some(if self.to_reach(policy).is_some() { settled.max(self.reaching.passed_at()?) } else { settled })
    }

    /// Whether the watches say ready, and the look-up that may say otherwise has yet to come.
    pub fn is_unchecked(&self, policy: &Policy) -> bool {
        self.verdict.is_ready() && self.diagnosis.is_none() && is_worthwhile(&self.verdict, policy, Depth::Blockers)
    }

    /// Whether the first attempt at its address has yet to end.
    pub fn is_untried(&self, policy: &Policy) -> bool {
        self.to_reach(policy).is_some() && self.reaching.is_untried()
    }

    /// Whether all that the policy asks about has been looked up, and what may block no earlier than `since`. A container
    /// can restart with no change to the slices.
    pub fn is_confirmed(&self, policy: &Policy, since: Duration) -> bool {
        let is_whole = self.diagnosis.as_ref().is_some_and(|diagnosis| diagnosis.depth == Depth::All);
        let is_fresh = !self.rests_on_look_ups(policy) || self.looked_at >= since;
        (is_whole && is_fresh) || !is_worthwhile(&self.verdict, policy, Depth::All)
    }

    /// Whether something is known against it.
    pub fn is_blocked(&self) -> bool {
        !self.diagnosis.as_ref().map_or(&self.verdict, |diagnosis| &diagnosis.readiness).is_ready()
    }

    /// The verdict with all that is known about it.
    pub fn report(&self, policy: &Policy, is_settled: bool) -> Readiness {
        let mut readiness = self.verdict.clone();
        if let Some(diagnosis) = &self.diagnosis {
            readiness.blockers.clone_from(&diagnosis.readiness.blockers);
            readiness.warnings.clone_from(&diagnosis.readiness.warnings);
            readiness.routes.clone_from(&diagnosis.readiness.routes);
            if self.is_object() {
                (readiness.ready, readiness.total) = (diagnosis.readiness.ready, diagnosis.readiness.total);
            }
        } else if self.is_unchecked(policy) {
            readiness.blockers.push(
                match policy.block_on.contains(&Warning::Restarting) && self.clocks.are_running() {
                    true => BlockerReason::Warning(Warning::Restarting).because("it has only just become ready again"),
                    false => BlockerReason::Warning(Warning::InspectionIncomplete)
                        .because("it has not been looked up since it last changed"),
                },
            );
        }
        if self.to_reach(policy).is_some() {
            self.reaching.add_to(&mut readiness);
        }
        if readiness.is_ready() && !is_settled {
            readiness.blockers.push(policy.still_settling());
        }
        readiness
    }
}

/// A finished Job stays as it ended, though it is deleted. And one that fails may delete the Pod that had the reason.
fn remembering(earlier: Diagnosis, mut later: Diagnosis) -> Diagnosis {
    if earlier.presence == Presence::Finished && later.presence == Presence::Absent {
        return Diagnosis { depth: later.depth, ..earlier };
    }
    let told =
        earlier.readiness.causes().filter_map(|cause| cause.evidence.as_deref()).find(|told| !told.log.is_empty());
    if let Some(told) = told.filter(|_| later.presence == Presence::Finished) {
        for evidence in later.readiness.evidence_mut().filter(|evidence| evidence.log.is_empty()) {
            *evidence = Evidence { since: evidence.since, ..told.clone() };
        }
    }
    later
}

fn change_between(old: &Readiness, new: &Readiness) -> Change {
    let same_reasons =
        old.blockers.iter().map(|blocker| blocker.reason).eq(new.blockers.iter().map(|blocker| blocker.reason))
            && old.warnings.iter().map(|warning| warning.reason).eq(new.warnings.iter().map(|warning| warning.reason));
    let (same_spec, same_version) = match (&old.service, &new.service) {
        (Some(old), Some(new)) if old.metadata.resource_version == new.metadata.resource_version => (true, true),
        (Some(old), Some(new)) => (old.metadata.uid == new.metadata.uid && old.spec == new.spec, false),
        (old, new) => (old.is_none() == new.is_none(), true),
    };
    if !same_reasons || !same_spec {
        Change::Reasons
    } else if !same_version
        || (old.fingerprint, old.total, old.unready) != (new.fingerprint, new.total, new.unready)
        || old.blockers != new.blockers
    {
        Change::Details
    } else {
        Change::None
    }
}
