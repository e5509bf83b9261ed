//! An Argo Rollout, which is judged by its own status.

use k8s_openapi::{
    api::core::v1::PodTemplateSpec,
    apimachinery::pkg::apis::meta::v1::{LabelSelector, ObjectMeta, Time},
};
use serde::Deserialize;
use serde_json::Value;

use super::workload::{Ending, NOT_OBSERVED, Template, Updates, Workload, WorkloadKind};
use crate::model::phrases::words;

/// The controller copies the generation of the Deployment that it takes its template from to here.
const WORKLOAD_GENERATION: &str = "rollout.argoproj.io/workload-generation";

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Rollout {
    metadata: ObjectMeta,
    spec: Spec,
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    replicas: Option<i32>,
    selector: Option<LabelSelector>,
    template: Option<PodTemplateSpec>,
    workload_ref: Option<Reference>,
    paused: bool,
    strategy: Value,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Reference {
    kind: String,
    name: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    observed_generation: String,
    workload_observed_generation: String,
    phase: String,
    message: String,
    abort: bool,
    aborted_at: Option<Time>,
    current_pod_hash: Option<String>,
    current_step_index: Option<usize>,
    pause_conditions: Option<Vec<Pause>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Pause {
    reason: String,
}

impl Rollout {
    pub const API_VERSION: &str = "argoproj.io/v1alpha1";
    pub const RESOURCE: &str = "rollouts";

    /// Whether it has gone as far as it will without a person's word.
    fn awaits_promotion(&self) -> bool {
        let strategy = &self.spec.strategy;
        let is_manual = |pause: &Pause| match pause.reason.as_str() {
            "BlueGreenPause" => strategy["blueGreen"]["autoPromotionEnabled"] == false,
            "CanaryPauseStep" => self.status.current_step_index.is_some_and(|step| {
                strategy["canary"]["steps"][step]["pause"]
                    .as_object()
                    .is_some_and(|pause| !pause.contains_key("duration"))
            }),
            _ => false,
        };
        self.status.phase == "Paused" && self.status.pause_conditions.iter().flatten().any(is_manual)
    }
}

impl From<Rollout> for Workload {
    fn from(rollout: Rollout) -> Self {
        let awaits_promotion = rollout.awaits_promotion();
        let Rollout { metadata, spec, status } = rollout;
        let copied = metadata.annotations.as_ref().and_then(|annotations| annotations.get(WORKLOAD_GENERATION));
        let is_observed = metadata.generation.is_some_and(|own| own.to_string() == status.observed_generation)
            && (spec.workload_ref.is_none()
                || copied.is_none_or(|copied| *copied == status.workload_observed_generation));
        let said = words(&status.message, 300);
        let rollout = match status.phase.as_str() {
            _ if !is_observed => Some(NOT_OBSERVED.into()),
            "Healthy" if !status.abort => None,
            _ if awaits_promotion => None,
            "" => Some("its controller has written no phase".into()),
            phase if said.is_empty() || status.abort => Some(format!("it is {}", words(phase, 40))),
            phase => Some(format!("it is {} ({said})", words(phase, 40))),
        };
        let is_inconclusive =
            status.pause_conditions.iter().flatten().any(|pause| pause.reason.starts_with("Inconclusive"));
        let is_overdue = is_observed && (status.phase == "Degraded" || is_inconclusive) && !status.abort;
        let template_from =
            spec.workload_ref.filter(|reference| reference.kind == "Deployment").map(|reference| Template {
                deployment: reference.name,
                observed_generation: status.workload_observed_generation.parse().ok(),
            });
        let mut workload = Self::new(
            WorkloadKind::Rollout,
            metadata,
            spec.selector.unwrap_or_default(),
            spec.template.unwrap_or_default(),
        );
        if workload.template.is_empty() {
            workload.template.clone_from(&workload.selector);
        }
        Self {
            ending: (is_observed && status.abort)
                .then(|| Ending::Failed { words: said, since: status.aborted_at.map(|time| time.0) }),
            is_overdue,
            is_held_by_a_pause: is_observed && spec.paused && rollout.is_some(),
            awaits_promotion: is_observed && awaits_promotion,
            template_from,
            updates: Updates {
                latest: status.current_pod_hash.filter(|_| is_observed),
                are_all_to_come: !is_observed,
                are_under_way: rollout.is_some() && !is_overdue && !spec.paused,
                skip_broken_from: None,
            },
            rollout,
            ..workload.wanting(spec.replicas.unwrap_or(1))
        }
    }
}
