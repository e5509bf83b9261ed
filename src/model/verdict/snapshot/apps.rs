//! How far the rollout of a Deployment, StatefulSet or DaemonSet has come.

use k8s_openapi::api::apps::v1::{DaemonSet, DaemonSetSpec, Deployment, DeploymentSpec, StatefulSet, StatefulSetSpec};

use super::workload::{NOT_OBSERVED, Updates, Workload, WorkloadKind};
use crate::model::phrases::{count, words};

const REVISION: &str = "deployment.kubernetes.io/revision";

/// A field that is an `Option` in only some of the versions of `k8s-openapi` that a program may choose.
fn given<T: Default>(field: impl Into<Option<T>>) -> T {
    field.into().unwrap_or_default()
}

/// "1 of 3 Pods are updated", if that is too few.
fn too_few(have: Option<i32>, wanted: i32, state: &str) -> Option<String> {
    let have = have.unwrap_or(0);
    (have < wanted).then(|| format!("{have} of {wanted} Pods are {state}"))
}

impl From<Deployment> for Workload {
    fn from(deployment: Deployment) -> Self {
        let spec: DeploymentSpec = given(deployment.spec);
        let status = deployment.status.unwrap_or_default();
        let wanted = spec.replicas.unwrap_or(1);
        let (made, updated) = (status.replicas.unwrap_or(0), status.updated_replicas.unwrap_or(0));
        let old = usize::try_from(made - updated).unwrap_or(0);
        let condition =
            |kind: &str| status.conditions.iter().flatten().find(|c| given::<String>(c.type_.clone()) == kind);
        let is_observed = deployment.metadata.generation <= status.observed_generation;
        let is_overdue = is_observed
            && condition("Progressing").is_some_and(|c| c.reason.as_deref() == Some("ProgressDeadlineExceeded"));
        let is_first =
            deployment.metadata.annotations.iter().flatten().any(|(key, value)| key == REVISION && value == "1");
        let is_paused = spec.paused == Some(true);
        let rollout = if !is_observed {
            Some(NOT_OBSERVED.into())
        } else if is_overdue {
            Some("it has exceeded its progress deadline".into())
        } else {
            too_few(Some(updated), wanted, "updated")
                .or_else(|| (old > 0).then(|| format!("it still has {}", count(old, "old Pod"))))
                .or_else(|| too_few(status.available_replicas, updated, "available"))
        };
        let failure = condition("ReplicaFailure")
            .filter(|c| given::<String>(c.status.clone()) == "True" && c.reason.as_deref() != Some("FailedDelete"));
        // It reports an older ReplicaSet's refusal too, until the new Pods are available and that one is scaled down.
        let failure = failure.filter(|_| !is_observed || updated < wanted);
        Self {
            lacks_pods: made < wanted,
            awaits_new_pods: !is_first && updated > 0 && status.available_replicas.unwrap_or(0) < made,
            creation_failure: failure.map(|failure| {
                let since = failure.last_transition_time.as_ref().map(|time| time.0);
                (words(failure.message.as_deref().unwrap_or_default(), 500), since)
            }),
            is_overdue,
            is_held_by_a_pause: is_paused && is_observed && (updated < wanted || old > 0),
            updates: Updates {
                are_all_to_come: !is_observed || updated == 0,
                are_under_way: (!is_observed || old > 0) && !is_overdue && !is_paused,
                ..Updates::default()
            },
            rollout: rollout.map(|rollout| if is_paused { format!("{rollout}, and it is paused") } else { rollout }),
            ..Self::new(WorkloadKind::Deployment, deployment.metadata, spec.selector, spec.template).wanting(wanted)
        }
    }
}

impl From<StatefulSet> for Workload {
    fn from(set: StatefulSet) -> Self {
        let spec: StatefulSetSpec = given(set.spec);
        let status = set.status.unwrap_or_default();
        let wanted = spec.replicas.unwrap_or(1);
        let strategy = spec.update_strategy.unwrap_or_default();
        let is_observed = set.metadata.generation <= status.observed_generation;
        let is_manual = strategy.type_.as_deref() == Some("OnDelete");
        let partition = strategy.rolling_update.and_then(|update| update.partition);
        let updating = match partition {
            _ if is_manual => None,
            Some(partition) => too_few(status.updated_replicas, wanted - partition, "updated"),
            None => {
                (status.update_revision != status.current_revision).then(|| "not all of its Pods are updated".into())
            }
        };
        // In order, it touches no Pod until those before it are ready, and does not replace the one that it waits for.
        let skips_broken = is_manual || spec.pod_management_policy.as_deref() != Some("Parallel");
        let updates = Updates {
            latest: status.update_revision.filter(|_| is_observed),
            are_all_to_come: !is_observed,
            are_under_way: !is_observed || updating.is_some(),
            skip_broken_from: (is_observed && skips_broken).then_some(partition.unwrap_or(0)),
        };
        let rollout = match is_observed {
            true => too_few(status.ready_replicas, wanted, "ready").or(updating),
            false => Some(NOT_OBSERVED.into()),
        };
        Self {
            // It creates the next Pod only once the earlier ones are ready.
            lacks_pods: status.replicas < wanted,
            peers_service: Some(given::<String>(spec.service_name)).filter(|name| wanted > 1 && !name.is_empty()),
            rollout,
            updates,
            ..Self::new(WorkloadKind::StatefulSet, set.metadata, spec.selector, spec.template).wanting(wanted)
        }
    }
}

impl From<DaemonSet> for Workload {
    fn from(set: DaemonSet) -> Self {
        let spec: DaemonSetSpec = given(set.spec);
        let status = set.status.unwrap_or_default();
        let wanted = status.desired_number_scheduled;
        let is_observed = set.metadata.generation <= status.observed_generation;
        let is_manual = spec.update_strategy.and_then(|strategy| strategy.type_).as_deref() == Some("OnDelete");
        let updating = too_few(status.updated_number_scheduled, wanted, "updated").filter(|_| !is_manual);
        let updates = Updates {
            are_all_to_come: !is_observed || status.updated_number_scheduled.unwrap_or(0) == 0,
            are_under_way: !is_observed || updating.is_some(),
            ..Updates::default()
        };
        let rollout = match is_observed {
            true => updating.or_else(|| too_few(status.number_available, wanted, "available")),
            false => Some(NOT_OBSERVED.into()),
        };
        Self {
            idle: (is_observed && wanted == 0)
                .then_some("fits no Node, so it wants 0 Pods; check its nodeSelector, affinity and tolerations"),
            wants: wanted.try_into().ok(),
            // While it cannot create Pods, its controller may not get as far as writing a status.
            lacks_pods: !is_observed || status.current_number_scheduled < wanted,
            rollout,
            updates,
            ..Self::new(WorkloadKind::DaemonSet, set.metadata, spec.selector, spec.template)
        }
    }
}
