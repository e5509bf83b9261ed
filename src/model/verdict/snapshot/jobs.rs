//! A Job, as a workload whose rollout is its work.

use k8s_openapi::api::batch::v1::Job;

use super::workload::{Ending, Workload, WorkloadKind};
use crate::model::phrases::words;

impl From<Job> for Workload {
    fn from(job: Job) -> Self {
        let spec = job.spec.unwrap_or_default();
        let status = job.status.unwrap_or_default();
        let condition = |kind: &str| status.conditions.iter().flatten().find(|c| c.type_ == kind && c.status == "True");
        // The second comes first, while the Job's Pods are still being stopped.
        let ending = match condition("Failed").or(condition("FailureTarget")) {
            Some(failed) => Some(Ending::Failed {
                words: words(
                    &[&failed.reason, &failed.message].map(|text| text.as_deref().unwrap_or_default()).join(": "),
                    300,
                ),
                since: failed.last_transition_time.as_ref().map(|time| time.0),
            }),
            None => condition("Complete")
                .map(|complete| Ending::Complete { since: complete.last_transition_time.as_ref().map(|time| time.0) }),
        };
        let idle = if ending.is_some() {
            Some("has finished, so it wants 0 Pods; run it again")
        } else if spec.suspend == Some(true) {
            Some("is suspended, so it wants 0 Pods; resume it")
        } else {
            (spec.parallelism == Some(0)).then_some("has a parallelism of 0; raise it")
        };
        let completions = (status.succeeded.unwrap_or(0), spec.completions.unwrap_or(1));
        let is_scheduled = job.metadata.owner_references.iter().flatten().any(|owner| owner.kind == "CronJob");
        let job = Self::new(WorkloadKind::Job, job.metadata, spec.selector.unwrap_or_default(), spec.template);
        Self {
            idle,
            lacks_pods: idle.is_none() && status.active.unwrap_or(0) == 0,
            rollout: ending.is_none().then(|| format!("{} of {} completions", completions.0, completions.1)),
            ending,
            completions: Some(completions),
            failed_pods: status.failed.unwrap_or(0),
            is_beside_the_release: is_scheduled || job.is_beside_the_release,
            ..job
        }
    }
}
