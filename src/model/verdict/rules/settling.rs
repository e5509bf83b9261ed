//! A Pod that has only just become ready may be about to crash. Its own times decide, so what has run for long passes at once.

use std::time::Duration;

use k8s_openapi::jiff::SignedDuration;

use super::causes::{
    revisions::Revisions,
    unready_pods::{by_workload, bystanders_among},
};
use crate::model::verdict::snapshot::{Pod, Reader, WorkloadKind};

/// The kubelet cuts its times to whole seconds, so this is added to get the middle of that second.
const HALF_A_SECOND: SignedDuration = SignedDuration::from_millis(500);

/// How long it is until all of the Pods' workloads have settled, and what to say until then. `None` if they have.
pub fn time_left<'a>(pods: &[&'a Pod], reader: &Reader<'a>) -> Option<(Duration, String)> {
    let settle = Some(reader.target.policy.settle).filter(|settle| !settle.is_zero())?;
    let is_bystander = bystanders_among(pods);
    let serving: Vec<&Pod> = pods.iter().copied().filter(|pod| pod.is_alive() && !is_bystander(pod)).collect();
    let lacks_a_ready_pod =
        reader.target.policy.min_ready != Some(0) && serving.iter().all(|pod| pod.trouble.is_some());
    let of_workload = |pods: Vec<&'a Pod>| {
        let ready = pods.iter().filter(|pod| pod.trouble.is_none());
        let workload = pods[0].workload();
        // A StatefulSet's members are not alike, so one that lasts says nothing about the others.
        let (since, which) = if workload.kind == "StatefulSet" {
            let are_all_ready = pods.iter().all(|pod| pod.trouble.is_none());
            (ready.map(|pod| pod.since).max().filter(|_| are_all_ready), "all of its Pods")
        } else {
            let revisions = Revisions::of(&pods, reader);
            (ready.filter(|pod| revisions.is_of_newest(pod)).map(|pod| pod.since).min(), "one of its newest Pods")
        };
        let Some(since) = since else {
            // A Pod says that it is unready a moment before the slices and its workload's status do.
            let is_needed =
                lacks_a_ready_pod || WorkloadKind::WITH_ROLLOUTS.iter().any(|kind| kind.name() == workload.kind);
            return is_needed.then(|| {
                (settle, format!("{workload} is not ready at the moment, and {which} must stay ready for {settle:?}"))
            });
        };
        let ready_for = reader.now().duration_since(since?) - HALF_A_SECOND;
        let left = (SignedDuration::try_from(settle).ok()? - ready_for)
            .try_into()
            .ok()
            .filter(|left: &Duration| !left.is_zero())?;
        Some((left, format!("{workload} has just come up, and {which} must stay ready for {settle:?}")))
    };
    by_workload(&serving).filter_map(of_workload).max()
}
