//! A Service that is meant to have no Pods.

use super::missing_pods::workloads_behind;
use crate::model::{
    finding::{Finding, Named, Warning},
    phrases::some_of,
    verdict::snapshot::{Reader, WorkloadKind},
};

/// If all the workloads behind the Service are scaled to zero, and the policy allows each that.
pub fn warning(reader: &Reader) -> Option<Finding<Warning>> {
    let mut reader = reader.aside();
    if !reader.may_any_be_idle() || reader.pods()?.alive().next().is_some() {
        return None;
    }
    let mut behind = workloads_behind(&mut reader)?;
    behind.retain(|workload| workload.kind != WorkloadKind::Job || workload.ending.is_none());
    let objects: Vec<String> = behind.iter().map(|workload| workload.object().to_string()).collect();
    let is_allowed = behind.iter().all(|workload| workload.has_no_replicas())
        && objects.iter().all(|object| reader.may_be_idle(object));
    let first = objects.first().filter(|_| is_allowed && !reader.has_gaps())?;
    let verb = if objects.len() == 1 { "is" } else { "are" };
    Some(
        Warning::Idle.about(first, format!("{} {verb} scaled to 0 replicas, so nothing answers", some_of(&objects, 3))),
    )
}
