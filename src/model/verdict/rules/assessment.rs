//! What the rules have found out about one member.

use std::time::Duration;

use k8s_openapi::jiff::Timestamp;

use super::signs::Signs;
use crate::model::{
    finding::{Cause, Warning},
    verdict::{
        report::{BlockerReason, Readiness},
        snapshot::WorkloadKind,
    },
};

#[derive(Clone, Debug)]
pub struct Assessment {
    pub readiness: Readiness,
    pub signs: Signs,
    pub phase: Phase,
    /// That of a workload or a Job.
    pub uid: String,
    /// Something that the rules needed could not be read.
    pub has_gaps: bool,
    /// More than its EndpointSlices was looked at, so that a lack of `signs` means that it is sound.
    pub is_examined: bool,
    /// The fingerprint of its ready endpoints or Pods, if it has enough to start settling.
    pub steady_with: Option<u64>,
    /// When the last of its Pods became ready, if they were read, or when a Job completed.
    pub ready_since: Option<Timestamp>,
    /// How long it is until its Pods have been ready for `settle`, and what the blocker says until then.
    pub unsettled: Option<(Duration, String)>,
    /// The names of the ports at which every Pod that was asked has refused.
    pub refused_ports: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Phase {
    AtWork,
    /// A Job that is complete or has failed, and will stay so.
    Finished,
    /// It is missing, being deleted or scaled to zero. That says nothing about whether it worked.
    Leaving,
}

impl Assessment {
    pub fn new(readiness: Readiness) -> Self {
        Self {
            readiness,
            signs: Signs::default(),
            phase: Phase::AtWork,
            uid: String::new(),
            has_gaps: false,
            is_examined: true,
            steady_with: None,
            ready_since: None,
            unsettled: None,
            refused_ports: Vec::new(),
        }
    }

    /// For a member that could not be read.
    pub fn partial(readiness: Readiness) -> Self {
        Self { has_gaps: true, ..Self::new(readiness) }
    }

    /// For a member for which something has yet to be read.
    pub fn pending(mut self) -> Self {
        self.readiness.is_pending = true;
        self
    }

    /// What has yet to be read is never taken as fine.
    pub fn into_verdict(mut self) -> Readiness {
        if self.readiness.is_pending && self.readiness.is_ready() {
            let unread = BlockerReason::Warning(Warning::InspectionIncomplete).because("it is still being looked at");
            self.readiness.blockers.push(unread);
        }
        self.readiness
    }

    /// Whether its Pods may be on their way, so that others may crash for want of them.
    pub fn lacks_pods(&self) -> bool {
        use BlockerReason::*;
        let reasons = [
            ServiceNotFound,
            ObjectNotFound,
            NotApplied,
            JobIncomplete,
            EndpointsPending,
            NoEndpoints,
            NoMatchingPods,
            PodsNotReady,
        ];
        let warnings = [
            self::Warning::RolloutIncomplete,
            self::Warning::SomePodsNotReady,
            self::Warning::NotListening,
            self::Warning::ServerError,
        ]
        .map(Warning);
        reasons.into_iter().chain(warnings).any(|reason| self.readiness.has(reason))
            && self.readiness.causes().all(|cause| cause.reason != Cause::ScaledToZero)
    }

    pub fn is_a_missing_workload(&self) -> bool {
        WorkloadKind::named(self.readiness.kind).is_some() && self.readiness.has(BlockerReason::ObjectNotFound)
    }
}
