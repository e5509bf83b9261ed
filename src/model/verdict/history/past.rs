//! What a wait remembers about one member.

use std::time::Duration;

use super::{clocks::Clocks, failures::Failures, spells::Spells};
use crate::model::{
    finding::Evidence,
    reach::PROXY_LAG,
    verdict::{
        policy::Policy,
        report::BlockerReason,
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
    /// The version of a Service, and since when nothing but the proxies' time has been against that.
    held: Option<(u64, Duration)>,
    spells: Spells,
    pub(super) clocks: Clocks,
    pub(super) failures: Failures,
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
    }

    /// Takes in the member's final verdict.
    pub(super) fn conclude(&mut self, member: &Assessment) {
        let is_partial = member.has_gaps || member.readiness.is_pending;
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

    /// Blocks a member that has nothing against it but time, and says when that will have passed.
    pub(super) fn hold(
        &mut self,
        member: &mut Assessment,
        written_ago: Option<Duration>,
        policy: &Policy,
        is_a_check: bool,
        now: Duration,
    ) -> Option<Duration> {
        let verdict = &mut member.readiness;
        let unsettled = match self.steady {
            _ if policy.inspect => {
                let of_pods = member.unsettled.take().map(|(left, why)| (now + left, why));
                let after_a_relapse = self.spells.observe(verdict, of_pods.is_none(), policy.settle, now);
                let why = "it was ready once and did not stay so, and must now last longer than it did then";
                of_pods.max(after_a_relapse.map(|until| (until, why.into())))
            }
            // One look cannot see endpoints stay the same.
            Some((_, since)) if !is_a_check && since + policy.settle > now => Some((
                since + policy.settle,
                format!("it is ready, and must now stay as it is for {:?}", policy.settle),
            )),
            _ => None,
        };
        let version = verdict
            .service
            .as_ref()
            .filter(|service| !service.spec.is_external_name())
            .map(|service| service.metadata.version());
        self.held.take_if(|(held, _)| !verdict.is_ready() || unsettled.is_some() || Some(*held) != version);
        if !verdict.is_ready() || verdict.is_pending {
            return None;
        }
        let (until, why) = unsettled.or_else(|| {
            let (_, held_since) =
                *self.held.get_or_insert((version.filter(|_| policy.waits_for_proxies && !is_a_check)?, now));
            let until = (held_since + PROXY_LAG).min(now + PROXY_LAG.saturating_sub(written_ago.unwrap_or_default()));
            (until > now)
                .then(|| (until, "it has just changed, and the Nodes' proxies are given a moment to catch up".into()))
        })?;
        verdict.blockers.push(BlockerReason::Settling.because(why));
        Some(until)
    }
}
