//! One round of a diagnosis, over the facts that have been read so far.

use std::collections::BTreeSet;

use k8s_openapi::jiff::Timestamp;

use super::{
    causes,
    facts::{Depth, Facts, ObjectName, Reader, Target},
    signs::Signs,
    warnings,
};
use crate::model::{
    error::Result,
    names::Labels,
    readiness::{Policy, Readiness},
};

/// A verdict to diagnose.
#[derive(Clone, Debug)]
pub struct Case {
    pub verdict: Readiness,
    /// The labels by which the cluster picks the Service's Pods.
    pub pod_selector: Labels,
    /// The workloads whose rollouts an earlier look-up found incomplete.
    pub rolling: BTreeSet<ObjectName>,
}

/// A verdict with its causes and warnings.
#[derive(Clone, Debug)]
pub struct Diagnosis {
    pub readiness: Readiness,
    pub(super) depth: Depth,
    /// Something that it needed could not be read.
    pub(super) has_gaps: bool,
    pub(super) signs: Signs,
    /// When the last of its Pods became ready, if they were read.
    pub(super) ready_since: Option<Timestamp>,
}

impl Case {
    pub fn new(verdict: Readiness) -> Self {
        Self { verdict, pod_selector: Labels::new(), rolling: BTreeSet::new() }
    }
}

/// Whether `diagnose` has anything to add to `verdict`.
pub fn is_worthwhile(verdict: &Readiness, policy: &Policy, depth: Depth) -> bool {
    let Some(service) = &verdict.service else { return false };
    (inspects(policy, depth) && service.spec.selects_pods())
        || verdict.blockers.iter().any(|blocker| causes::can_trace(blocker.reason, service))
}

fn inspects(policy: &Policy, depth: Depth) -> bool {
    if depth == Depth::All { policy.inspects() } else { policy.blocks_on_look_ups() }
}

/// For the Services of one namespace. The answer is final if `facts` has no needs afterwards.
///
/// Fails if the caller may not read what decides a warning in `block_on`.
pub fn diagnose(cases: &[Case], policy: &Policy, depth: Depth, facts: &Facts) -> Result<Vec<Diagnosis>> {
    let one = |case: &Case| {
        let readiness = case.verdict.clone();
        let mut found = Diagnosis { readiness, depth, has_gaps: false, signs: Signs::default(), ready_since: None };
        let Case { verdict, pod_selector, rolling } = case;
        let Some(service) = verdict.service.as_deref() else { return Ok(found) };
        let is_healthy = verdict.blockers.is_empty() && verdict.total > 0 && verdict.ready == verdict.total;
        let all_ready = is_healthy.then_some(verdict.ready);
        let mut reader = Reader::new(facts, Target { service, pod_selector, policy, depth, rolling, all_ready });
        causes::explain(&mut found.readiness, &mut found.signs, &mut reader);
        if inspects(policy, depth) && service.spec.selects_pods() {
            warnings::inspect(&mut found.readiness, &mut found.signs, &mut reader)?;
            found.ready_since = reader.aside().pods().and_then(|pods| pods.ready().filter_map(|pod| pod.since).max());
        }
        Ok(Diagnosis { has_gaps: reader.has_gaps(), ..found })
    };
    cases.iter().map(one).collect()
}

/// Those of `workloads` that are now seen to have rolled out. That is all that a glance finds out.
pub fn rolled_out(workloads: &BTreeSet<ObjectName>, facts: &Facts) -> BTreeSet<ObjectName> {
    let is_done = |object: &&ObjectName| facts.workload(object).is_some_and(|workload| workload.rollout.is_none());
    workloads.iter().filter(is_done).cloned().collect()
}
