//! The verdict on a member that is a workload, a Job or a route.

use std::hash::{DefaultHasher, Hash, Hasher};

use super::{
    applied,
    assessment::{Assessment, Phase},
    causes::{Trace, jobs},
    log, routes, settling,
    warnings::{Found, Inspection, restarts, rollouts},
};
use crate::model::{
    error::Result,
    finding::{Cause, Named, Warning},
    names::{Labels, selects},
    verdict::{
        question::MemberKind,
        report::{BlockerReason, Readiness},
        snapshot::{Ending, Need, ObjectName, Pod, Reader, Route, Workload},
    },
};

#[derive(Clone, Copy)]
pub enum Object<'a> {
    Workload(&'a Workload),
    Route(&'a Route),
}

impl<'a> Object<'a> {
    pub fn named(name: &ObjectName, reader: &mut Reader<'a>) -> Option<Self> {
        reader.workload(name).map(Self::Workload).or_else(|| reader.route(name).map(Self::Route))
    }

    /// All of the namespace's, in the order of their names.
    pub fn all(kind: MemberKind, reader: &mut Reader<'a>) -> Vec<Self> {
        match kind {
            MemberKind::Workload(kind) => {
                reader.rely_on_all(Need::Workloads(kind));
                reader.workloads(&[kind]).into_iter().flatten().map(Self::Workload).collect()
            }
            MemberKind::Route(kind) => {
                reader.rely_on_all(Need::Routes(kind));
                reader.routes(kind).into_iter().flatten().map(Self::Route).collect()
            }
        }
    }

    pub fn name(self) -> &'a str {
        match self {
            Self::Workload(workload) => &workload.name,
            Self::Route(route) => &route.name,
        }
    }

    pub fn is_chosen_by(self, labels: &Labels) -> bool {
        match self {
            Self::Workload(workload) => !workload.is_beside_the_release && selects(labels, &workload.labels),
            Self::Route(route) => selects(labels, &route.labels),
        }
    }
}

/// `was_blocking`: something was known against it when it last wanted Pods. `images` are those that a manifest gives it.
pub fn of_object<'a>(
    object: Object<'a>,
    was_blocking: bool,
    images: Option<&Labels>,
    reader: &Reader<'a>,
) -> Result<Assessment> {
    let (kind, mut reader) = match object {
        Object::Workload(workload) => (workload.kind.name(), reader.selecting(&workload.selector)),
        Object::Route(route) => (route.kind.name(), reader.aside()),
    };
    // How an earlier version fares says nothing about the one that is asked for.
    if let (Object::Workload(workload), Some(images)) = (object, images)
        && let Some(blocker) = applied::blocker(workload, images)
    {
        return Ok(Assessment::new(Readiness::blocked(kind, object.name(), blocker)));
    }
    let mut member = Assessment::new(Readiness::of_object(kind, object.name()));
    let mut inspection = Inspection::new(&mut member.readiness, &mut member.signs);
    let mut fingerprint = 0;
    match object {
        Object::Route(route) => routes::judge(route, &mut inspection, &mut reader)?,
        Object::Workload(job) if job.completions.is_some() => judge_job(job, &mut inspection, &reader),
        Object::Workload(workload) => {
            fingerprint = judge_workload(workload, was_blocking, &mut inspection, &mut reader)?
        }
    }
    inspection.finish();
    log::add_logs(&mut member.readiness, &reader);

    if let Object::Workload(workload) = object {
        member.uid.clone_from(&workload.uid);
        (member.phase, member.ready_since) = match (&workload.ending, workload.completions) {
            (Some(Ending::Complete { since }), _) => (Phase::Finished, *since),
            (Some(_), Some(_)) => (Phase::Finished, None),
            (None, Some(_)) => (Phase::AtWork, None),
            _ if workload.has_no_replicas() => (Phase::Leaving, None),
            _ => (Phase::AtWork, reader.aside().pods().and_then(|pods| pods.ready_since())),
        };
    }
    if let Object::Workload(workload @ Workload { completions: None, .. }) = object
        && reader.target.policy.inspect
    {
        member.unsettled = reader.aside().pods_of(workload).and_then(|pods| settling::time_left(&pods, &reader));
    }
    member.has_gaps = reader.has_gaps();
    member.steady_with = member.readiness.is_ready().then_some(fingerprint);
    Ok(member)
}

/// Returns the fingerprint of its ready Pods.
fn judge_workload<'a>(
    workload: &'a Workload,
    was_blocking: bool,
    inspection: &mut Inspection,
    reader: &mut Reader<'a>,
) -> Result<u64> {
    let is_given_up = was_blocking && workload.has_no_replicas() && !reader.may_be_idle(&workload.object().to_string());
    let found = if is_given_up { Some(scaled_away(workload)) } else { rollouts::of_workload(workload, reader) };
    inspection.add(Warning::RolloutIncomplete, Vec::from_iter(found), reader.take_gaps(), true)?;
    let pods = reader.pods_of(workload).unwrap_or_default();
    let found = Vec::from_iter(restarts::of_workload(&pods, &mut reader.aside()));
    inspection.add(Warning::Restarting, found, reader.take_gaps(), true)?;

    let ready: Vec<&Pod> = pods.iter().copied().filter(|pod| pod.trouble.is_none()).collect();
    let mut fingerprint = DefaultHasher::new();
    ready.iter().for_each(|pod| pod.uid.hash(&mut fingerprint));
    let readiness = &mut *inspection.readiness;
    (readiness.ready, readiness.total) = (ready.len(), pods.iter().filter(|pod| pod.is_alive()).count());
    Ok(fingerprint.finish())
}

/// A workload that wants no Pods has rolled out, but that is no way to become ready.
fn scaled_away(workload: &Workload) -> Found {
    let (object, mut trace) = (workload.object().to_string(), Trace::default());
    let message = format!("{object} was scaled to 0 replicas before it became ready; scale it up");
    trace.add(Cause::ScaledToZero.about(&object, message));
    trace.signs.add_failing(object.clone(), Some(Cause::ScaledToZero));
    Found::new(object, String::new()).traced(trace)
}

fn judge_job<'a>(job: &'a Workload, inspection: &mut Inspection, reader: &Reader<'a>) {
    let (done, wanted) = job.completions.unwrap_or_default();
    let readiness = &mut *inspection.readiness;
    (readiness.ready, readiness.total) = (done.try_into().unwrap_or(0), wanted.try_into().unwrap_or(0));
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
