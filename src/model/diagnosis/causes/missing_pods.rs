//! Why a Service has too few Pods, or none: its workload makes none, or its selector misses them.

use super::Trace;
use crate::model::{
    diagnosis::{
        facts::{PodLabels, Reader, Workload, WorkloadKind},
        near_miss::{self, NearMiss},
    },
    finding::{Cause, Finding, Named},
    names::selects,
    phrases::{self, some_of},
    readiness::Blocker,
};

/// For a selector that matches no Pod. Where a cause restates the blocker's message, the blocker gives that up.
pub fn of_selector(blocker: &mut Blocker, reader: &mut Reader) -> Trace {
    let Some(workloads) = reader.workloads(&WorkloadKind::ALL) else { return Trace::default() };
    // With a workload behind it, the selector is right, and a near miss would point the wrong way.
    if let Some(trace) = of_workloads(0, reader) {
        return trace;
    }
    let Some(pod_labels) = reader.pod_labels() else { return Trace::default() };
    let service = reader.target.service;
    let selector = &service.spec.selector;
    let miss = nearest_miss(pod_labels, &workloads, reader);

    let mut trace = Trace::default();
    // Namespaces for staging and production have the same labels, so a slip of the keys nearby is the likelier story.
    if !miss.as_ref().is_some_and(|(miss, _)| miss.is_typo) {
        let Some(namespaces) = reader.namespaces_with_pods() else { return trace };
        if let Some(first) = namespaces.first() {
            let message = format!(
                "{} matches no Pods in {}, but it does in {}; a Service selects only in its own namespace, so put the two in one",
                phrases::selector(selector),
                service.metadata.namespace,
                some_of(namespaces, 3)
            );
            trace.causes.push(Cause::PodsInOtherNamespace.about(format!("Namespace/{first}"), message));
        }
    }
    match miss {
        Some((miss, object)) => {
            trace.causes.push(Cause::SelectorNearMiss.about(object, format!("{}; {}", blocker.message, miss.words)))
        }
        None if trace.causes.is_empty() => trace.notes.push(near_miss::describe_namespace(selector, pod_labels)),
        None => {}
    }
    if !trace.causes.is_empty() {
        blocker.message.clear();
    }
    trace
}

/// The labels that the selector was probably meant to be, among Pods and Pod templates, and whose they are.
fn nearest_miss(pod_labels: &PodLabels, workloads: &[&Workload], reader: &Reader) -> Option<(NearMiss, String)> {
    let selector = &reader.target.service.spec.selector;
    let of_pods = near_miss::among_pods(selector, pod_labels);
    let of_templates =
        workloads.iter().filter_map(|workload| near_miss::in_template(selector, &workload.template, workload.object()));
    // Of two that are equally near, the Pods' comes first.
    let miss = of_pods.into_iter().chain(of_templates).min_by_key(|miss| miss.distance)?;
    let workload = workloads.iter().find(|workload| selects(&miss.labels, &workload.template));
    Some((miss, workload.map(|workload| workload.object().to_string()).unwrap_or_default()))
}

/// What the workloads behind the Service say about its `alive` Pods being too few. `None` if none is known.
pub fn of_workloads(alive: usize, reader: &mut Reader) -> Option<Trace> {
    let mut behind = reader.workloads(&WorkloadKind::ALL)?;
    behind.retain(|workload| workload.is_behind(reader.target.pod_selector));
    if behind.is_empty() {
        return None;
    }
    // A finished Job that shares the labels, such as a migration, is not what was meant to serve.
    if behind.iter().any(|workload| workload.kind != WorkloadKind::Job) {
        behind.retain(|workload| workload.kind != WorkloadKind::Job || workload.idle.is_none());
    }
    let mut trace = Trace::default();
    let busy: Vec<&Workload> = behind.iter().copied().filter(|workload| workload.idle.is_none()).collect();
    trace.causes.extend(busy.iter().filter_map(|workload| pods_not_created(workload, reader)));
    if busy.is_empty() {
        let idle = |workload: &&Workload| {
            let object = workload.object();
            Some(Cause::ScaledToZero.about(object.to_string(), format!("{object} {}", workload.idle?)))
        };
        trace.causes.extend(behind.iter().filter_map(idle));
    } else if trace.causes.is_empty() && alive == 0 {
        trace.notes.push(format!(
            "{} has not created such a Pod yet",
            some_of(busy.iter().map(|workload| workload.object()), 3)
        ));
    }
    Some(trace)
}

pub fn pods_not_created(workload: &Workload, reader: &mut Reader) -> Option<Finding<Cause>> {
    let words = match &workload.creation_failure {
        Some(words) => words,
        // An event outlives its trouble by an hour, so it counts only while Pods are missing.
        None if workload.lacks_pods && workload.kind != WorkloadKind::Deployment => {
            &reader.warning_events()?.latest(&workload.uid, &["FailedCreate"])?.message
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
    Some(
        Cause::PodsNotCreated.about(object.to_string(), format!("{object} cannot create its Pods ({words}); {remedy}")),
    )
}
