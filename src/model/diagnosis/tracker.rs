//! What a wait knows about one of its Services. Times are counted from the start of the wait.

use std::time::Duration;

use k8s_openapi::jiff::Timestamp;

use super::{
    Diagnosis,
    clocks::{Clocks, Others},
    facts::LONGEST_SHORT_RUN,
    is_worthwhile,
};
use crate::model::{
    finding::{Cause, Warning},
    readiness::{BlockerReason, Policy, Readiness, settling::Settling},
};

#[derive(Debug)]
pub struct Tracker {
    /// From the watches.
    verdict: Readiness,
    settling: Settling,
    /// Raised whenever the verdict changes so much that a look-up from before says nothing about it.
    epoch: u64,
    diagnosis: Option<Box<Diagnosis>>,
    /// When the look-up began that gave the diagnosis.
    looked_at: Duration,
    /// Since when the watches have said ready, or not ready.
    verdict_since: Duration,
    clocks: Clocks,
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
    pub fn new(verdict: Readiness, now: Duration) -> Self {
        let mut settling = Settling::default();
        settling.observe(verdict.is_ready().then_some(verdict.fingerprint), now);
        Self {
            verdict,
            settling,
            epoch: 0,
            diagnosis: None,
            looked_at: now,
            verdict_since: now,
            clocks: Clocks::default(),
        }
    }

    pub fn verdict(&self) -> &Readiness {
        &self.verdict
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
        self.settling.observe(verdict.is_ready().then_some(verdict.fingerprint), now);
        self.verdict = verdict;
        change
    }

    /// Takes in the diagnosis of a look-up that began in `epoch`, at the time `began`.
    pub fn accept(&mut self, epoch: u64, began: Duration, diagnosis: Diagnosis, policy: &Policy) {
        // An earlier explanation is worth more than a later failure. An earlier all-clear is not.
        let is_worse = diagnosis.has_gaps && self.diagnosis.as_ref().is_some_and(|earlier| !earlier.has_gaps);
        if epoch != self.epoch || (is_worse && !policy.blocks_on_look_ups()) {
            return;
        }
        self.clocks.observe(&diagnosis.signs, diagnosis.has_gaps, began);
        self.diagnosis = Some(Box::new(diagnosis));
        self.looked_at = began;
    }

    /// Whether its Pods are on their way, so that others may crash for want of them.
    pub fn is_starting(&self) -> bool {
        use BlockerReason::*;
        let readiness = self.diagnosis.as_ref().map_or(&self.verdict, |diagnosis| &diagnosis.readiness);
        let lacks_pods = [ServiceNotFound, EndpointsPending, NoEndpoints, NoMatchingPods, PodsNotReady]
            .into_iter()
            .chain([self::Warning::RolloutIncomplete, self::Warning::SomePodsNotReady].map(Warning))
            .any(|reason| readiness.has(reason));
        lacks_pods && !self.clocks.are_running() && readiness.causes().all(|cause| cause.reason != Cause::ScaledToZero)
    }

    /// When the last of its Pods became ready, if nothing blocks it.
    pub fn ready_since(&self) -> Option<Timestamp> {
        self.diagnosis.as_ref().filter(|diagnosis| diagnosis.readiness.is_ready())?.ready_since
    }

    /// To be called after each look-up, once all members have its results.
    pub fn excuse_crashes(&mut self, others: Others, policy: &Policy) {
        if let Some(fail_fast) = policy.fail_fast {
            self.clocks.excuse_crashes(others, fail_fast, self.looked_at);
        }
    }

    /// When a look-up would find it stuck, if nothing changes.
    pub fn stuck_at(&self, policy: &Policy) -> Option<Duration> {
        self.clocks.next_to_run_out(policy.fail_fast?, self.looked_at)
    }

    /// Whether the latest look-up found a fault that has lasted for `fail_fast`.
    pub fn is_stuck(&self, policy: &Policy) -> bool {
        self.diagnosis.is_some() && policy.fail_fast.is_some_and(|fail_fast| self.clocks.has_run_out(fail_fast))
    }

    pub fn is_settled(&self, policy: &Policy, timeout: Duration, now: Duration) -> bool {
        self.settled_at(policy, timeout).is_some_and(|settled| settled <= now)
    }

    /// When the watches' verdict will count as ready, if nothing changes. Ready but unsettled at the timeout is a success.
    pub fn settled_at(&self, policy: &Policy, timeout: Duration) -> Option<Duration> {
        self.settling.settled_at(policy.settle).map(|settled| settled.min(timeout))
    }

    /// Whether the watches say ready, and the look-up that the policy asks for has yet to come.
    pub fn awaits_inspection(&self, policy: &Policy) -> bool {
        self.verdict.is_ready() && self.diagnosis.is_none() && is_worthwhile(&self.verdict, policy)
    }

    /// Whether what may block was last ruled out before `since`. A container can restart with no change to the slices.
    pub fn is_out_of_date(&self, policy: &Policy, since: Duration) -> bool {
        policy.blocks_on_look_ups() && is_worthwhile(&self.verdict, policy) && self.looked_at < since
    }

    /// Whether a look-up has found a blocker that the watches cannot see.
    pub fn is_blocked_by_look_up(&self) -> bool {
        self.verdict.is_ready() && self.diagnosis.as_ref().is_some_and(|diagnosis| !diagnosis.readiness.is_ready())
    }

    /// The verdict with all that is known about it.
    pub fn report(&self, policy: &Policy, is_settled: bool) -> Readiness {
        let mut readiness = self.verdict.clone();
        if let Some(diagnosis) = &self.diagnosis {
            readiness.blockers.clone_from(&diagnosis.readiness.blockers);
            readiness.warnings.clone_from(&diagnosis.readiness.warnings);
        } else if let Some(&warning) = policy.block_on.iter().find(|warning| warning.needs_look_up())
            && self.awaits_inspection(policy)
        {
            readiness.blockers.push(BlockerReason::Warning(warning).because("this has not been ruled out yet"));
        }
        if readiness.is_ready() && !is_settled {
            readiness.blockers.push(policy.still_settling());
        }
        readiness
    }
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
