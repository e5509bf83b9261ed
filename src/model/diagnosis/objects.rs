//! The verdict on a workload or a Job that is a member of a set. Nothing watches those, so a look-up alone decides.

use std::{
    collections::BTreeSet,
    hash::{DefaultHasher, Hash, Hasher},
};

use super::{
    causes::jobs,
    facts::{Ending, ObjectName, Pod, Reader, Workload, WorkloadKind},
    warnings::{Inspection, restarts, rollouts},
};
use crate::model::{
    error::Result,
    finding::Warning,
    names::{Labels, selects},
    readiness::BlockerReason,
};

/// All workloads of one kind that have some labels.
#[derive(Clone, Debug)]
pub struct Search {
    pub kind: WorkloadKind,
    pub labels: Labels,
    pub skipped: BTreeSet<ObjectName>,
    /// It finds nothing, rather than fail, if the caller may not list the kind.
    pub is_optional: bool,
}

impl Search {
    pub(super) fn finds(&self, workload: &Workload) -> bool {
        selects(&self.labels, &workload.labels) && !workload.is_scheduled && !self.skipped.contains(&workload.object())
    }
}

/// `reader` must select the workload's Pods.
pub(super) fn judge<'a>(workload: &'a Workload, inspection: &mut Inspection, reader: &mut Reader<'a>) -> Result<()> {
    if let Some((done, wanted)) = workload.completions {
        let readiness = &mut *inspection.readiness;
        (readiness.ready, readiness.total) = (done.try_into().unwrap_or(0), wanted.try_into().unwrap_or(0));
        judge_job(workload, inspection, reader);
        return Ok(());
    }
    let found = Vec::from_iter(rollouts::of_workload(workload, reader));
    inspection.add(Warning::RolloutIncomplete, found, reader.take_gaps(), true)?;
    let pods = reader.pods_of(workload).unwrap_or_default();
    let found = Vec::from_iter(restarts::of_workload(&pods, &mut reader.aside()));
    inspection.add(Warning::Restarting, found, reader.take_gaps(), true)?;

    let ready: Vec<&Pod> = pods.iter().copied().filter(|pod| pod.trouble.is_none()).collect();
    let mut fingerprint = DefaultHasher::new();
    ready.iter().for_each(|pod| pod.uid.hash(&mut fingerprint));
    let readiness = &mut *inspection.readiness;
    (readiness.ready, readiness.total) = (ready.len(), pods.iter().filter(|pod| pod.is_alive()).count());
    readiness.fingerprint = fingerprint.finish();
    Ok(())
}

fn judge_job<'a>(job: &'a Workload, inspection: &mut Inspection, reader: &Reader<'a>) {
    let statement = match (&job.ending, &job.rollout) {
        (Some(Ending::Complete), _) => return,
        (_, Some(progress)) => format!("{} is not complete: {progress}", job.object()),
        _ => String::new(),
    };
    // The Job alone decides, so what cannot be read of its Pods only goes into the message.
    let mut explainer = reader.aside();
    let trace = jobs::trace(job, &mut explainer);
    let mut blocker = BlockerReason::JobIncomplete.because(statement);
    inspection.signs.extend(trace.apply_to(&mut blocker, &explainer.take_gaps()));
    inspection.readiness.blockers.push(blocker);
}
