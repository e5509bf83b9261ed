//! Why a Service is not ready, and what READY would hide.
//!
//! `diagnose` traces a verdict through `facts`, which are the Pods, workloads, events and so on that have been read. It
//! reads nothing itself. Where it lacks a fact it notes the need, and whoever called it reads that and calls again. So the
//! rules alone decide what is read, and a healthy Service costs little.
//!
//! `causes` and `warnings` have the rules. `tracker`, `clocks` and `schedule` are the state of a wait: what is known
//! of each Service, how long its faults have lasted, and when to look again.

mod causes;
mod clocks;
pub mod facts;
pub mod log;
mod near_miss;
pub mod schedule;
mod signs;
#[cfg(test)]
mod tests;
pub mod tracker;
mod warnings;

pub use self::{clocks::Others, warnings::add_free as add_free_warnings};
use self::{
    facts::{Facts, Reader, Target},
    signs::Signs,
};
use super::{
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
}

/// A verdict with its causes and warnings.
#[derive(Clone, Debug)]
pub struct Diagnosis {
    pub readiness: Readiness,
    /// Something that it needed could not be read.
    pub has_gaps: bool,
    signs: Signs,
    /// When the last of its Pods became ready, if they were read.
    ready_since: Option<k8s_openapi::jiff::Timestamp>,
}

/// Whether `diagnose` has anything to add to `verdict`.
pub fn is_worthwhile(verdict: &Readiness, policy: &Policy) -> bool {
    let Some(service) = &verdict.service else { return false };
    (policy.inspects() && service.spec.selects_pods())
        || verdict.blockers.iter().any(|blocker| causes::can_trace(blocker.reason, service))
}

/// One round, for the Services of one namespace. The answer is final if `facts` has no needs afterwards.
///
/// Fails if the caller may not read what decides a warning in `block_on`.
pub fn diagnose(cases: &[Case], policy: &Policy, facts: &mut Facts) -> Result<Vec<Diagnosis>> {
    facts.expect_services(cases.iter().filter(|case| is_worthwhile(&case.verdict, policy)).count());
    let mut one = |case: &Case| {
        let mut readiness = case.verdict.clone();
        let mut signs = Signs::default();
        let Some(service) = case.verdict.service.as_deref() else {
            return Ok(Diagnosis { readiness, has_gaps: false, signs, ready_since: None });
        };
        let is_healthy = readiness.blockers.is_empty() && readiness.total > 0 && readiness.ready == readiness.total;
        let all_ready = is_healthy.then_some(readiness.ready);
        let mut reader = Reader::new(facts, Target { service, pod_selector: &case.pod_selector, policy, all_ready });
        causes::explain(&mut readiness, &mut signs, &mut reader);
        if policy.inspects() {
            warnings::inspect(&mut readiness, &mut signs, &mut reader)?;
        }
        let pods = (policy.inspects() && service.spec.selects_pods()).then(|| reader.aside().pods()).flatten();
        let ready_since = pods.and_then(|pods| pods.ready().filter_map(|pod| pod.since).max());
        Ok(Diagnosis { readiness, has_gaps: reader.has_gaps(), signs, ready_since })
    };
    cases.iter().map(&mut one).collect()
}
