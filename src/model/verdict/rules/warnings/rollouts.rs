//! Whether the workloads behind a Service have rolled out.

use std::collections::BTreeSet;

use super::found::Found;
use crate::model::{
    error::Reason,
    finding::{Cause, Named, Warning},
    names::{Labels, selects},
    phrases::count,
    service::Service,
    verdict::{
        rules::causes::{
            missing_pods::pods_not_created,
            revisions::Revisions,
            unready_pods::{self, by_workload},
        },
        snapshot::{Ending, Gap, ObjectName, Pod, Reader, Selected, Workload, WorkloadKind},
    },
};

const MOST_ROLLOUTS: usize = 5;

pub fn of_service(_: &Service, reader: &mut Reader) -> Vec<Found> {
    let (selected, workloads) = (reader.pods(), reader.workloads(&WorkloadKind::WITH_ROLLOUTS));
    let (Some(selected), Some(workloads)) = (selected, workloads) else { return Vec::new() };
    let owners: BTreeSet<&ObjectName> = selected.alive().filter_map(|pod| pod.owner.as_ref()).collect();
    let is_behind = |workload: &&Workload| {
        workload.is_behind(reader.target.pod_selector)
            || owners.iter().any(|owner| owner.name == workload.name && owner.kind == workload.kind.name())
    };
    let mut behind: Vec<&Workload> = workloads.into_iter().filter(is_behind).collect();
    behind.iter().for_each(|workload| reader.rely_on(&workload.object()));
    behind.retain(|workload| {
        workload.rollout.is_some() && !has_updated_the_chosen_members(workload, &selected, reader.target.pod_selector)
    });
    behind.truncate(MOST_ROLLOUTS);
    let mut found: Vec<Found> = behind.into_iter().filter_map(|workload| of_workload(workload, reader)).collect();
    let mut remarks = Vec::new();
    for pods in by_workload(&Vec::from_iter(selected.alive())) {
        if found.len() >= MOST_ROLLOUTS {
            break;
        }
        for one in of_other_controller(&pods, reader) {
            if one.may_block { found.push(one) } else { remarks.push(one) }
        }
    }
    found.extend(remarks.into_iter().take(MOST_ROLLOUTS));
    found
}

/// A Service for some of a StatefulSet's members, such as a database's primary, works while another member is down.
fn has_updated_the_chosen_members(workload: &Workload, selected: &Selected, selector: &Labels) -> bool {
    let (object, latest) = (workload.object(), workload.updates.latest.as_deref());
    let mut chosen = selected.alive().filter(|pod| pod.owner.as_ref() == Some(&object)).peekable();
    workload.kind == WorkloadKind::StatefulSet
        && !selects(selector, &workload.template)
        && chosen.peek().is_some()
        && chosen.all(|pod| pod.trouble.is_none() && latest.is_some() && pod.revision() == latest)
}

pub fn of_workload<'a>(workload: &Workload, reader: &mut Reader<'a>) -> Option<Found> {
    let object = workload.object();
    if let Some(template) = &workload.template_from {
        let deployment = reader.workload(&ObjectName::new("Deployment", &template.deployment));
        if deployment.is_some_and(|deployment| deployment.generation > template.observed_generation) {
            let change = format!("the latest change to Deployment/{}", template.deployment);
            return Some(Found::new(&object, format!("the controller of {object} has not seen {change} yet")));
        }
    }
    let Some(progress) = &workload.rollout else {
        return workload.awaits_promotion.then(|| at_a_pause(workload, reader));
    };
    // The workload alone decides the warning, so failing to explain it is no reason to refuse `block_on`.
    let mut explainer = reader.aside();
    let pods = explainer.pods_of(workload).unwrap_or_default();
    let mut trace = unready_pods::trace(&pods, &mut explainer);
    trace.extend(pods_not_created(workload, &mut explainer));
    trace.signs.unsound.insert(object.to_string());
    if let Some(Ending::Failed { words, since }) = &workload.ending {
        let message = format!("{object} was aborted ({words})\ncorrect it and deploy again, or retry it");
        trace.add(Cause::RolloutAborted.about(object.to_string(), message).since(*since));
        trace.causes.rotate_right(1);
    }
    if workload.is_held_by_a_pause && workload.kind == WorkloadKind::Deployment {
        trace.notes.push(format!("let it go on:\n  kubectl -n {} rollout resume {object}", reader.namespace()));
    }
    if workload.is_overdue || workload.is_held_by_a_pause {
        trace.signs.add_failing(object.to_string(), None);
    }
    trace.notes.extend(Gap::describe(&explainer.take_gaps()));
    let statement = format!("the rollout of {object} is not complete: {progress}");
    Some(Found::new(object, statement).traced(trace))
}

/// A Rollout that waits to be promoted is ready if the new Pods that it has made so far are.
fn at_a_pause<'a>(rollout: &Workload, reader: &mut Reader<'a>) -> Found {
    let (object, mut pods) = (rollout.object(), reader.pods_of(rollout).unwrap_or_default());
    pods.retain(|pod| pod.is_alive());
    unready_among_newest(&object, &pods, &mut reader.aside()).unwrap_or_else(|| {
        let statement = format!("{object} has gone as far as it will until it is promoted");
        Found { may_block: false, ..Found::new(&object, statement) }
    })
}

fn unready_among_newest<'a>(owner: &ObjectName, pods: &[&'a Pod], reader: &mut Reader<'a>) -> Option<Found> {
    let revisions = Revisions::of(pods, reader);
    let newest: Vec<&Pod> = pods.iter().copied().filter(|pod| revisions.is_of_newest(pod)).collect();
    let unready = Some(newest.iter().filter(|pod| pod.trouble.is_some()).count()).filter(|&unready| unready > 0)?;
    let statement = format!("{owner} has {} of its newest revision not ready", count(unready, "Pod"));
    Some(Found::new(owner, statement).traced(unready_pods::trace(&newest, reader)))
}

/// `pods` are the living ones of one owner. Unless that is built in or a Rollout that may be read, they must speak for it.
fn of_other_controller<'a>(pods: &[&'a Pod], reader: &mut Reader<'a>) -> Vec<Found> {
    let Some(owner) = pods[0].owner.as_ref() else { return Vec::new() };
    match WorkloadKind::named(&owner.kind) {
        Some(WorkloadKind::Rollout) => {
            let mut attempt = reader.aside();
            attempt.workload(owner);
            if attempt.take_gaps().iter().all(|gap| gap.error.reason != Reason::Forbidden)
                && let Some(rollout) = reader.workload(owner)
            {
                return Vec::from_iter(of_workload(rollout, reader));
            }
        }
        Some(_) => return Vec::new(),
        None => {}
    }
    let unread = format!("the status of {owner} was not read, so it is judged by its newest Pods");
    let unread = Found { instead: Some(Warning::InspectionIncomplete), may_block: false, ..Found::new(owner, unread) };
    [unread].into_iter().chain(unready_among_newest(owner, pods, &mut reader.aside())).collect()
}
