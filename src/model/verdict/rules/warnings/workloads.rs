//! Warnings about the workloads behind a Service.

use std::collections::{BTreeMap, BTreeSet};

use super::found::{Found, own_name};
use crate::model::{
    names::Labels,
    phrases::{self, some_of},
    service::{Port, Service},
    verdict::snapshot::{ObjectName, Pod, Reader, WorkloadKind},
};

/// Labels that tell two releases or zones of one application apart, with or without a prefix.
const RELEASE_LABELS: [&str; 6] = ["version", "track", "canonical-revision", "chart", "zone", "availability-zone"];
/// Labels that the cluster gives each Pod or revision, with or without a prefix.
const GENERATED_LABELS: [&str; 7] = [
    "pod-template-hash",
    "rollouts-pod-template-hash",
    "controller-revision-hash",
    "pod-template-generation",
    "pod-name",
    "pod-index",
    "region",
];

pub fn several(service: &Service, reader: &mut Reader) -> Vec<Found> {
    // These share out no traffic. They are there for a cluster's members to find one another, or a scraper to find them all.
    if service.spec.is_headless() || service.spec.ports.iter().all(Port::is_for_metrics) {
        return Vec::new();
    }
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
    let statement = format!(
        "{} matches the Pods of {}, and each gets a share of the traffic; select by a label that only the right one has",
        phrases::selector(&service.spec.selector),
        some_of(workloads.values().map(name), 5)
    );
    vec![Found::new(own_name(service), statement)]
}

/// Whether these Pods, one of each workload, differ in a version, a track or a zone, and in nothing else.
fn are_releases_of_one_app<'a>(pods: impl ExactSizeIterator<Item = &'a Pod>) -> bool {
    let is_among = |names: &[&str], key: &str| names.contains(&key.rsplit('/').next().unwrap_or(key));
    let workloads = pods.len();
    let mut releases = BTreeSet::new();
    let mut apps = BTreeSet::new();
    for pod in pods {
        let own = pod.labels.clone().into_iter().filter(|(key, _)| !is_among(&GENERATED_LABELS, key));
        let (release, app): (Labels, Labels) =
            own.partition(|(key, value)| is_among(&RELEASE_LABELS, key) || value.split('-').any(|word| word == "zone"));
        releases.insert(release);
        apps.insert(app);
    }
    apps.len() == 1 && releases.len() == workloads
}
