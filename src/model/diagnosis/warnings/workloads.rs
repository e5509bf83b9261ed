//! Warnings about the workloads behind a Service.

use std::collections::{BTreeMap, BTreeSet};

use super::found::{Found, own_name};
use crate::model::{
    diagnosis::{
        causes::{missing_pods::pods_not_created, unready_pods},
        facts::{Depth, Gap, ObjectName, Pod, Reader, Workload, WorkloadKind},
    },
    names::Labels,
    phrases::{self, some_of},
};

/// Labels that tell two releases of one application apart, with or without a prefix.
const RELEASE_LABELS: [&str; 4] = ["version", "track", "canonical-revision", "chart"];
/// Labels that the cluster gives each Pod or revision, with or without a prefix.
const GENERATED_LABELS: [&str; 8] = [
    "pod-template-hash",
    "rollouts-pod-template-hash",
    "controller-revision-hash",
    "pod-template-generation",
    "pod-name",
    "pod-index",
    "zone",
    "region",
];
const MOST_ROLLOUTS: usize = 5;

pub fn rollouts(reader: &mut Reader) -> Vec<Found> {
    let (selected, workloads) = (reader.pods(), candidates(reader));
    let (Some(selected), Some(workloads)) = (selected, workloads) else { return Vec::new() };
    let mut found = Vec::new();
    for workload in workloads {
        let Some(progress) = &workload.rollout else { continue };
        let object = workload.object();
        let has_pods = selected.alive().any(|pod| pod.owner.as_ref() == Some(&object));
        if found.len() == MOST_ROLLOUTS || (!has_pods && !workload.is_behind(reader.target.pod_selector)) {
            continue;
        }
        // The workload alone decides the warning, so failing to explain it is no reason to refuse `block_on`.
        let mut explainer = reader.aside();
        let pods = explainer.pods_of(workload).unwrap_or_default();
        let mut trace = unready_pods::trace(&pods, &mut explainer);
        pods_not_created(workload, &mut explainer).into_iter().for_each(|cause| trace.add(cause));
        trace.signs.unsound.insert(object.to_string());
        trace.signs.rolling.insert(object.clone());
        if workload.is_paused {
            trace.notes.push(format!("let it go on:\n  kubectl -n {} rollout resume {object}", reader.namespace()));
        }
        if workload.is_overdue {
            trace.signs.add_failing(object.to_string(), None);
        }
        trace.notes.extend(Gap::describe(&explainer.take_gaps()));
        let statement = format!("the rollout of {object} is not complete: {progress}");
        found.push(Found::new(object, statement).traced(trace));
    }
    found
}

/// The workloads that may be behind the Service. Only a list of them all shows one that has no Pod yet.
fn candidates<'a>(reader: &mut Reader<'a>) -> Option<Vec<&'a Workload>> {
    if reader.target.depth == Depth::All {
        return reader.workloads(&WorkloadKind::WITH_ROLLOUTS);
    }
    let selected = reader.pods()?;
    let mut names: BTreeSet<&ObjectName> = selected.alive().filter_map(|pod| pod.owner.as_ref()).collect();
    names.extend(reader.target.rolling);
    names.retain(|name| WorkloadKind::WITH_ROLLOUTS.iter().any(|kind| kind.name() == name.kind));
    Some(names.into_iter().filter_map(|name| reader.workload(name)).collect())
}

pub fn several(reader: &mut Reader) -> Vec<Found> {
    let Some(selected) = reader.pods() else { return Vec::new() };
    // Pods that nothing controls count as one workload.
    let mut workloads: BTreeMap<Option<&ObjectName>, &Pod> = BTreeMap::new();
    for pod in selected.alive() {
        workloads.entry(pod.owner.as_ref()).or_insert(pod);
    }
    let has_job = workloads.keys().flatten().any(|owner| owner.kind == WorkloadKind::Job.name());
    if workloads.len() < 2 || (!has_job && are_releases_of_one_app(workloads.values().copied())) {
        return Vec::new();
    }
    let name = |pod: &&Pod| pod.workload();
    let service = reader.target.service;
    let statement = format!(
        "{} matches the Pods of {}, and each gets a share of the traffic; select by a label that only the right one has",
        phrases::selector(&service.spec.selector),
        some_of(workloads.values().map(name), 5)
    );
    vec![Found::new(own_name(service), statement)]
}

/// Whether these Pods, one of each workload, differ in a version or a track, and in nothing else.
fn are_releases_of_one_app<'a>(pods: impl ExactSizeIterator<Item = &'a Pod>) -> bool {
    let is_among = |names: &[&str], key: &str| names.contains(&key.rsplit('/').next().unwrap_or(key));
    let workloads = pods.len();
    let mut releases = BTreeSet::new();
    let mut apps = BTreeSet::new();
    for pod in pods {
        let own = pod.labels.clone().into_iter().filter(|(key, _)| !is_among(&GENERATED_LABELS, key));
        let (release, app): (Labels, Labels) = own.partition(|(key, _)| is_among(&RELEASE_LABELS, key));
        releases.insert(release);
        apps.insert(app);
    }
    apps.len() == 1 && releases.len() == workloads
}
