//! Why a Service has too few Pods, or none: its workload makes none, or its selector misses them.

use super::{trace::Trace, unready_pods};
use crate::model::{
    finding::{Cause, Finding, Named},
    names::{Labels, selects},
    phrases::{self, some_of},
    verdict::{
        Blocker,
        rules::near_miss::{self, NearMiss},
        snapshot::{ObjectName, Pod, PodLabels, Reader, Workload, WorkloadKind},
    },
};

/// For a selector that matches no Pod. Where a cause restates the blocker's message, the blocker gives that up.
pub fn of_selector(selector: &Labels, blocker: &mut Blocker, reader: &mut Reader) -> Trace {
    let Some(workloads) = all_workloads(reader) else { return Trace::default() };
    let lacks_templates = reader.has_gaps();
    // With a workload behind it, the selector is right, and a near miss would point the wrong way.
    if let Some(trace) = of_workloads(0, reader) {
        return trace;
    }
    if let Some(trace) = of_workloads_awaiting_a_label(selector, &workloads, reader) {
        return trace;
    }
    let Some(pod_labels) = reader.pod_labels() else { return Trace::default() };
    let miss = nearest_miss(selector, pod_labels, &workloads);
    if let Some((miss, _)) = &miss
        && let Some(trace) = of_pods_awaiting_a_label(selector, miss, lacks_templates, reader)
    {
        return trace;
    }

    let mut trace = Trace::default();
    // Namespaces for staging and production have the same labels, so a slip of the keys nearby is the likelier story.
    if !miss.as_ref().is_some_and(|(miss, _)| miss.is_typo) {
        let Some(namespaces) = reader.namespaces_with_pods(selector) else { return trace };
        if let Some(first) = namespaces.first() {
            let message = format!(
                "{} matches no Pods in {}, but it does in {}; a Service selects only in its own namespace, so put the two in one",
                phrases::selector(selector),
                reader.namespace(),
                some_of(namespaces, 3)
            );
            trace.add(Cause::PodsInOtherNamespace.about(format!("Namespace/{first}"), message));
        }
    }
    match miss {
        Some((miss, object)) => {
            trace.add(Cause::SelectorNearMiss.about(object, format!("{}; {}", blocker.message, miss.words)))
        }
        None if trace.causes.is_empty() => trace.notes.push(near_miss::describe_namespace(selector, pod_labels)),
        None => {}
    }
    if !trace.causes.is_empty() {
        blocker.message.clear();
    }
    trace
}

/// Apps label their own leaders, and controllers add an index or a hash, so no template has those labels.
fn of_workloads_awaiting_a_label(selector: &Labels, workloads: &[&Workload], reader: &mut Reader) -> Option<Trace> {
    let awaited = |workload: &Workload| near_miss::awaited(selector, &workload.template);
    let behind: Vec<&Workload> = workloads.iter().copied().filter(|workload| awaited(workload).is_some()).collect();
    let labels = awaited(behind.first()?)?;
    let pods = reader.pods_with(&without(selector, &labels)).map(|selected| selected.pods).unwrap_or_default();
    let mut trace = awaiting(selector, &labels, &pods, reader);
    trace.extend(of_these_workloads(behind, pods.len(), reader));
    Some(trace)
}

/// The same with no template to go by: an operator makes the Pods, or the workloads could not be read.
fn of_pods_awaiting_a_label(
    selector: &Labels,
    miss: &NearMiss,
    lacks_templates: bool,
    reader: &mut Reader,
) -> Option<Trace> {
    let labels = near_miss::awaited(selector, &miss.labels).filter(|_| !miss.is_typo)?;
    let pods = reader.pods_with(&miss.labels)?.pods;
    let may_get_it = |pod: &&Pod| match &pod.owner {
        Some(owner) if WorkloadKind::BUILT_IN.iter().any(|kind| kind.name() == owner.kind) => {
            lacks_templates && near_miss::awaited(selector, &pod.labels).is_some()
        }
        other => other.is_some(),
    };
    pods.iter().any(may_get_it).then(|| awaiting(selector, &labels, &pods, reader))
}

fn without(selector: &Labels, labels: &Labels) -> Labels {
    selector.clone().into_iter().filter(|(key, _)| !labels.contains_key(key)).collect()
}

fn awaiting<'a>(selector: &Labels, labels: &Labels, pods: &[&'a Pod], reader: &mut Reader<'a>) -> Trace {
    let mut trace = unready_pods::trace(pods, reader);
    let rest = without(selector, labels);
    trace.notes.push(format!(
        "the label {} is awaited on a Pod with {}; if neither the app nor a controller sets it, correct the selector",
        phrases::selector(labels),
        phrases::selector(&rest)
    ));
    trace
}

/// The labels that the selector was probably meant to be, among Pods and Pod templates, and whose they are.
fn nearest_miss(selector: &Labels, pod_labels: &PodLabels, workloads: &[&Workload]) -> Option<(NearMiss, String)> {
    let of_pods = near_miss::among_pods(selector, pod_labels);
    let of_templates =
        workloads.iter().filter_map(|workload| near_miss::in_template(selector, &workload.template, workload.object()));
    // Of two that are equally near, the Pods' comes first.
    let miss = of_pods.into_iter().chain(of_templates).min_by_key(|miss| miss.distance)?;
    let workload = workloads.iter().find(|workload| selects(&miss.labels, &workload.template));
    Some((miss, workload.map(|workload| workload.object().to_string()).unwrap_or_default()))
}

/// Rollouts count if they may be read. A Deployment that only lends one its template does not.
fn all_workloads<'a>(reader: &mut Reader<'a>) -> Option<Vec<&'a Workload>> {
    let (built_in, rollouts) =
        (reader.workloads(&WorkloadKind::BUILT_IN), reader.aside().workloads(&[WorkloadKind::Rollout]));
    let (mut all, rollouts) = (built_in?, rollouts?);
    let lenders: Vec<&String> =
        rollouts.iter().filter_map(|rollout| Some(&rollout.template_from.as_ref()?.deployment)).collect();
    all.retain(|workload| {
        !(workload.kind == WorkloadKind::Deployment && workload.has_no_replicas() && lenders.contains(&&workload.name))
    });
    all.extend(rollouts);
    Some(all)
}

/// Those whose Pods the Service selects.
pub fn workloads_behind<'a>(reader: &mut Reader<'a>) -> Option<Vec<&'a Workload>> {
    let mut behind = all_workloads(reader)?;
    behind.retain(|workload| {
        // A Rollout may take its selector from the Deployment that lends it a template.
        let lender =
            workload.template_from.as_ref().map(|template| ObjectName::new("Deployment", &template.deployment));
        let lender = lender.and_then(|lender| reader.aside().workload(&lender));
        [*workload].into_iter().chain(lender).any(|one| one.is_behind(reader.target.pod_selector))
    });
    behind.iter().for_each(|workload| reader.rely_on(&workload.object()));
    Some(behind)
}

/// What the workloads behind the Service say about its `alive` Pods being too few. `None` if none is known.
pub fn of_workloads(alive: usize, reader: &mut Reader) -> Option<Trace> {
    let behind = workloads_behind(reader)?;
    (!behind.is_empty()).then(|| of_these_workloads(behind, alive, reader))
}

fn of_these_workloads(mut behind: Vec<&Workload>, alive: usize, reader: &mut Reader) -> Trace {
    // A finished Job that shares the labels, such as a migration, is not what was meant to serve.
    if behind.iter().any(|workload| workload.kind != WorkloadKind::Job) {
        behind.retain(|workload| workload.kind != WorkloadKind::Job || workload.idle.is_none());
    }
    let mut trace = Trace::default();
    let busy: Vec<&Workload> = behind.iter().copied().filter(|workload| workload.idle.is_none()).collect();
    for workload in
        busy.iter().filter(|workload| alive == 0 || workload.lacks_pods || workload.creation_failure.is_some())
    {
        trace.signs.unsound.insert(workload.object().to_string());
        trace.extend(pods_not_created(workload, reader));
    }
    if busy.is_empty() {
        let idle = |workload: &&Workload| {
            let object = workload.object();
            Some(Cause::ScaledToZero.about(object.to_string(), format!("{object} {}", workload.idle?)))
        };
        trace.causes.extend(behind.iter().filter_map(idle));
    } else if trace.causes.is_empty() && alive == 0 {
        trace.notes.push(format!(
            "{} has not created a Pod for it yet",
            some_of(busy.iter().map(|workload| workload.object()), 3)
        ));
    }
    trace
}

pub fn pods_not_created(workload: &Workload, reader: &mut Reader) -> Trace {
    let mut trace = Trace::default();
    refusal(workload, reader).into_iter().for_each(|cause| trace.add(cause));
    // Once those Pods are up, old ones go, and with them an older revision's refusal or a full quota.
    if workload.awaits_new_pods {
        trace.signs.take_as_mending(Cause::PodsNotCreated);
    }
    trace
}

fn refusal(workload: &Workload, reader: &mut Reader) -> Option<Finding<Cause>> {
    let (words, since) = match &workload.creation_failure {
        Some((words, since)) => (words, *since),
        // An event outlives its trouble by an hour, so it counts only while Pods are missing, and none has been made since.
        None if workload.lacks_pods && workload.kind != WorkloadKind::Deployment => {
            let events = reader.warnings_about(&workload.object(), &workload.uid)?;
            let event = events.into_iter().find(|event| event.reason == "FailedCreate")?;
            if reader.pods_of(workload)?.iter().any(|pod| pod.created >= event.last_seen) {
                return None;
            }
            (&event.message, event.first_seen)
        }
        None => return None,
    };
    // The words also name the Pod, which may well be called "quota" or "webhook".
    let remedy = if words.contains("webhook \"") {
        "correct the Pod template, or ask who runs that webhook"
    } else if words.contains("exceeded quota") || words.contains("failed quota") {
        "raise the ResourceQuota, or make the Pods fit it"
    } else if words.contains("violates PodSecurity") {
        "correct the template's securityContext, or the namespace's Pod security level"
    } else if words.contains("service account") || words.contains("serviceaccount \"") {
        "create the ServiceAccount, or correct serviceAccountName"
    } else {
        "correct the Pod template, or whatever refuses it"
    };
    let object = workload.object();
    let message = format!("{object} cannot create its Pods ({})\n{remedy}", phrases::words(words, 500));
    Some(Cause::PodsNotCreated.about(object.to_string(), message).since(since))
}
