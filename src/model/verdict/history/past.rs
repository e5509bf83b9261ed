//! What a wait remembers about one member.

use std::time::Duration;

use super::clocks::Clocks;
use crate::model::{
    finding::Evidence,
    verdict::{
        rules::{Assessment, Phase},
        snapshot::LONGEST_SHORT_RUN,
    },
};

#[derive(Debug, Default)]
pub struct Past {
    /// That of a Job, which tells it from another of its name.
    pub uid: String,
    /// Something was known against it when it was last meant to be at work.
    pub was_blocking: bool,
    /// How a Job has ended. A deleted Job keeps its result.
    pub result: Option<Box<Assessment>>,
    /// The log of a Job's last failure, as the Job may delete that Pod when it gives up.
    log: Option<Box<Evidence>>,
    /// The fingerprint of its ready endpoints, and since when it has been ready with those.
    steady: Option<(u64, Duration)>,
    pub(super) clocks: Clocks,
}

impl Past {
    pub(super) fn observe(&mut self, member: &mut Assessment, now: Duration) {
        let is_partial = member.has_gaps || member.readiness.is_pending;
        // Where no Pods are read while a Service is ready, only time tells a sound workload from a ready moment.
        let has_lasted = self.steady.is_some_and(|(_, since)| now - since > LONGEST_SHORT_RUN.unsigned_abs());
        self.clocks.observe(&member.signs, is_partial || !(member.is_examined || has_lasted), now);

        if member.steady_with.is_some() || !member.readiness.is_pending {
            let is_same = self.steady.map(|(endpoints, _)| endpoints) == member.steady_with;
            self.steady = if is_same { self.steady } else { member.steady_with.map(|endpoints| (endpoints, now)) };
        }
        if member.readiness.kind == "Job" {
            self.remember_log(member);
        }
        let is_blocking = !member.readiness.is_ready() && !member.readiness.is_unknown();
        if member.phase != Phase::Leaving && (is_blocking || !is_partial) {
            self.was_blocking = is_blocking;
            self.uid.clone_from(&member.uid);
            self.result = (member.phase == Phase::Finished).then(|| Box::new(member.clone()));
        }
    }

    fn remember_log(&mut self, job: &mut Assessment) {
        let has_finished = job.phase == Phase::Finished;
        for evidence in job.readiness.evidence_mut() {
            match &self.log {
                _ if !evidence.log.is_empty() => self.log = Some(Box::new(evidence.clone())),
                Some(log) if has_finished => *evidence = Evidence { since: evidence.since, ..Evidence::clone(log) },
                _ => {}
            }
        }
    }

    /// Whether other members may be failing for want of it.
    pub fn is_starting(&self, member: &Assessment) -> bool {
        member.lacks_pods() && !self.clocks.show_a_failure()
    }

    /// When it will have been steady for `settle`, if nothing changes.
    pub(super) fn settled_at(&self, settle: Duration) -> Option<Duration> {
        self.steady.map(|(_, since)| since + settle)
    }
}
