//! What a wait knows about one of its Services. Times are counted from the start of the wait.

use std::time::Duration;

use super::{Diagnosis, is_worthwhile};
use crate::model::{
    finding::{Cause, Finding},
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
    diagnosed_at: Duration,
    /// The causes that need a person, and since when each has been seen.
    stuck: Vec<(Finding<Cause>, Duration)>,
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
        Self { verdict, settling, epoch: 0, diagnosis: None, diagnosed_at: now, stuck: Vec::new() }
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
        if change == Change::Reasons {
            self.epoch += 1;
            self.diagnosis = None;
        }
        if verdict.is_ready() && !self.verdict.is_ready() {
            self.stuck.clear();
        }
        self.settling.observe(verdict.is_ready().then_some(verdict.fingerprint), now);
        self.verdict = verdict;
        change
    }

    /// Takes in the diagnosis of a look-up that began in `epoch`.
    pub fn accept(&mut self, epoch: u64, diagnosis: Diagnosis, policy: &Policy, now: Duration) {
        // An earlier explanation is worth more than a later failure. An earlier all-clear is not.
        let is_worse = diagnosis.has_gaps && self.diagnosis.as_ref().is_some_and(|earlier| !earlier.has_gaps);
        if epoch != self.epoch || (is_worse && !policy.blocks_on_look_ups()) {
            return;
        }
        let since = |cause: &Finding<Cause>| {
            let earlier =
                self.stuck.iter().find(|(earlier, _)| earlier.reason == cause.reason && earlier.object == cause.object);
            earlier.map_or(now, |(_, since)| *since)
        };
        let causes = diagnosis.readiness.causes();
        self.stuck =
            causes.filter(|cause| cause.reason.needs_a_person()).map(|cause| (cause.clone(), since(cause))).collect();
        self.diagnosis = Some(Box::new(diagnosis));
        self.diagnosed_at = now;
    }

    /// Whether the latest look-up found a cause that needs a person, and that has lasted for `fail_fast`.
    pub fn is_stuck(&self, policy: &Policy) -> bool {
        let has_lasted = |(_, since): &(_, Duration)| {
            policy.fail_fast.is_some_and(|patience| self.diagnosed_at >= *since + patience)
        };
        self.diagnosis.is_some() && self.stuck.iter().any(has_lasted)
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
