//! The members of a set that are not Services, and the verdict on a workload or a Job. Nothing watches those, so a look-up
//! alone decides.

use std::{
    collections::BTreeSet,
    hash::{DefaultHasher, Hash, Hasher},
};

use super::{
    causes::jobs,
    facts::{Ending, ObjectName, Pod, Reader, Route, RouteKind, Workload, WorkloadKind},
    warnings::{Inspection, restarts, rollouts},
};
use crate::model::{
    error::Result,
    finding::Warning,
    names::{Labels, selects},
    readiness::BlockerReason,
};

/// A kind of object that can be a member of a set.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MemberKind {
    Workload(WorkloadKind),
    Route(RouteKind),
}

/// A member that a look-up has read.
#[derive(Clone, Copy)]
pub(super) enum Object<'a> {
    Workload(&'a Workload),
    Route(&'a Route),
}

/// All objects of one kind that have some labels.
#[derive(Clone, Debug)]
pub struct Search {
    pub kind: MemberKind,
    pub labels: Labels,
    pub skipped: BTreeSet<ObjectName>,
    /// It finds nothing, rather than fail, if the caller may not list the kind.
    pub is_optional: bool,
}

impl MemberKind {
    pub fn all() -> impl Iterator<Item = Self> {
        WorkloadKind::ALL.into_iter().map(Self::Workload).chain(RouteKind::ALL.map(Self::Route))
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Workload(kind) => kind.name(),
            Self::Route(kind) => kind.name(),
        }
    }

    pub fn plural(self) -> &'static str {
        match self {
            Self::Workload(kind) => kind.plural(),
            Self::Route(kind) => kind.plural(),
        }
    }
}

impl<'a> Object<'a> {
    pub fn read(name: &ObjectName, reader: &mut Reader<'a>) -> Option<Self> {
        reader.workload(name).map(Self::Workload).or_else(|| reader.route(name).map(Self::Route))
    }

    pub fn kind_and_name(self) -> (&'static str, &'a str) {
        match self {
            Self::Workload(workload) => (workload.kind.name(), &workload.name),
            Self::Route(route) => (route.kind.name(), &route.name),
        }
    }
}

impl Search {
    pub(super) fn run<'a>(&self, reader: &mut Reader<'a>) -> Vec<Object<'a>> {
        let is_wanted =
            |labels: &Labels, name: ObjectName| selects(&self.labels, labels) && !self.skipped.contains(&name);
        match self.kind {
            MemberKind::Workload(kind) => {
                let all = reader.workloads(&[kind]).unwrap_or_default().into_iter();
                all.filter(|found| !found.is_scheduled && is_wanted(&found.labels, found.object()))
                    .map(Object::Workload)
                    .collect()
            }
            MemberKind::Route(kind) => {
                let all = reader.routes(kind).unwrap_or_default().iter();
                all.filter(|found| is_wanted(&found.labels, found.object())).map(Object::Route).collect()
            }
        }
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
        (Some(Ending::Complete { .. }), _) => return,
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
