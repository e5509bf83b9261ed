//! Whether a Service that has just been switched to other Pods has failed. More traffic makes an autoscaler add Pods, and a
//! controller takes a moment, so not every blocker is a failure.

use std::time::Duration;

use crate::model::{
    finding::Warning,
    verdict::{
        policy::Goal,
        report::{Blocker, BlockerReason, Readiness},
    },
};

/// The watches of Pods and of slices can disagree for a moment.
const LASTS_AT_LEAST: Duration = Duration::from_secs(1);

#[derive(Debug, Default)]
pub struct Failures {
    most_ready: usize,
    failing_since: Option<Duration>,
}

impl Failures {
    /// Returns when the failure that it shows, if any, will have lasted long enough to count.
    pub fn observe(&mut self, verdict: &Readiness, goal: Goal, now: Duration) -> Option<Duration> {
        self.most_ready = self.most_ready.max(verdict.ready);
        if verdict.blockers.iter().any(|blocker| self.is_a_failure(blocker, verdict, goal)) {
            self.failing_since.get_or_insert(now);
        } else if !verdict.is_pending {
            self.failing_since = None;
        }
        self.failing_since.map(|since| since + LASTS_AT_LEAST)
    }

    fn is_a_failure(&self, blocker: &Blocker, verdict: &Readiness, goal: Goal) -> bool {
        use BlockerReason::*;
        match blocker.reason {
            Settling | EndpointsPending | ClusterUnreachable | Warning(self::Warning::InspectionIncomplete) => false,
            Warning(self::Warning::RolloutIncomplete) => {
                verdict.ready * 2 < self.most_ready || blocker.causes.iter().any(|cause| cause.reason.needs_a_person())
            }
            // An address takes its time to begin with.
            Unreachable | LoadBalancerPending => goal == Goal::NoFailure,
            _ => true,
        }
    }
}
