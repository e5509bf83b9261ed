//! A Deployment, StatefulSet, DaemonSet or Job: which Pods it makes, how many, and how far its rollout has come.

use k8s_openapi::{
    api::{
        apps::v1::{DaemonSet, Deployment, StatefulSet},
        batch::v1::Job,
        core::v1::PodTemplateSpec,
    },
    apimachinery::pkg::apis::meta::v1::{LabelSelector, ObjectMeta},
    jiff::Timestamp,
};

use super::ObjectName;
use crate::model::{
    names::Labels,
    phrases::{count, words},
};

/// A StatefulSet adds this to each Pod's labels, and a Service for one member selects by it.
const POD_NAME_LABEL: &str = "statefulset.kubernetes.io/pod-name";
const NOT_OBSERVED: &str = "its controller has not seen the latest change yet";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum WorkloadKind {
    Deployment,
    StatefulSet,
    DaemonSet,
    Job,
}

#[derive(Clone, Debug)]
pub struct Workload {
    pub kind: WorkloadKind,
    pub name: String,
    pub uid: String,
    /// The labels in its Pod template.
    pub template: Labels,
    /// Labels that its Pods of every revision have.
    pub selector: Labels,
    /// Why it wants no Pods, and what to do about that.
    pub idle: Option<&'static str>,
    /// It has made fewer Pods than it wants.
    pub lacks_pods: bool,
    /// A Deployment says in its status why it cannot create Pods. The other kinds say so in events.
    pub creation_failure: Option<(String, Option<Timestamp>)>,
    /// What `kubectl rollout status` would still wait for.
    pub rollout: Option<String>,
    /// Its controller has given up on the present generation.
    pub is_overdue: bool,
    pub is_paused: bool,
    pub updates: Updates,
}

/// What becomes of the Pods of an older revision.
#[derive(Clone, Debug, Default)]
pub struct Updates {
    /// The latest revision, where the status names it.
    pub latest: Option<String>,
    /// No Pod is of the latest revision yet.
    pub are_all_to_come: bool,
    /// The controller is at work replacing them.
    pub are_under_way: bool,
    /// A StatefulSet that leaves a broken one alone, if its ordinal is at least this.
    pub skip_broken_from: Option<i32>,
}

impl WorkloadKind {
    pub const ALL: [Self; 4] = [Self::Deployment, Self::StatefulSet, Self::DaemonSet, Self::Job];
    pub const WITH_ROLLOUTS: [Self; 3] = [Self::Deployment, Self::StatefulSet, Self::DaemonSet];

    pub fn name(self) -> &'static str {
        self.plural().trim_end_matches('s')
    }

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|kind| kind.name() == name)
    }

    pub fn plural(self) -> &'static str {
        match self {
            Self::Deployment => "Deployments",
            Self::StatefulSet => "StatefulSets",
            Self::DaemonSet => "DaemonSets",
            Self::Job => "Jobs",
        }
    }
}

impl Workload {
    fn new(kind: WorkloadKind, metadata: ObjectMeta, selector: LabelSelector, template: PodTemplateSpec) -> Self {
        let template = template.metadata.and_then(|metadata| metadata.labels).unwrap_or_default();
        Self {
            kind,
            name: metadata.name.unwrap_or_default(),
            uid: metadata.uid.unwrap_or_default(),
            selector: selector.match_labels.filter(|labels| !labels.is_empty()).unwrap_or_else(|| template.clone()),
            template,
            idle: None,
            lacks_pods: false,
            creation_failure: None,
            rollout: None,
            is_overdue: false,
            is_paused: false,
            updates: Updates::default(),
        }
    }

    pub fn object(&self) -> ObjectName {
        ObjectName::new(self.kind.name(), &self.name)
    }

    /// Whether `selector` matches the Pods that it makes.
    pub fn is_behind(&self, selector: &Labels) -> bool {
        let is_member = |pod: &str| {
            self.kind == WorkloadKind::StatefulSet
                && pod.rsplit_once('-').is_some_and(|(set, ordinal)| set == self.name && ordinal.parse::<u32>().is_ok())
        };
        selector
            .iter()
            .all(|(key, value)| self.template.get(key) == Some(value) || (key == POD_NAME_LABEL && is_member(value)))
    }
}

fn scaled_to_zero(replicas: i32) -> Option<&'static str> {
    (replicas == 0).then_some("is scaled to 0 replicas; scale it up")
}

/// "1 of 3 Pods are updated", if that is too few.
fn too_few(have: Option<i32>, wanted: i32, state: &str) -> Option<String> {
    let have = have.unwrap_or(0);
    (have < wanted).then(|| format!("{have} of {wanted} Pods are {state}"))
}

impl From<Deployment> for Workload {
    fn from(deployment: Deployment) -> Self {
        let spec = deployment.spec.unwrap_or_default();
        let status = deployment.status.unwrap_or_default();
        let wanted = spec.replicas.unwrap_or(1);
        let (made, updated) = (status.replicas.unwrap_or(0), status.updated_replicas.unwrap_or(0));
        let old = usize::try_from(made - updated).unwrap_or(0);
        let condition = |kind: &str| status.conditions.iter().flatten().find(|condition| condition.type_ == kind);
        let is_observed = deployment.metadata.generation <= status.observed_generation;
        let is_overdue = is_observed
            && condition("Progressing").is_some_and(|c| c.reason.as_deref() == Some("ProgressDeadlineExceeded"));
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
        let failure =
            condition("ReplicaFailure").filter(|c| c.status == "True" && c.reason.as_deref() != Some("FailedDelete"));
        Self {
            idle: scaled_to_zero(wanted),
            lacks_pods: made < wanted,
            creation_failure: failure.map(|failure| {
                let since = failure.last_transition_time.as_ref().map(|time| time.0);
                (words(failure.message.as_deref().unwrap_or_default(), 500), since)
            }),
            is_overdue,
            is_paused,
            updates: Updates {
                are_all_to_come: !is_observed || updated == 0,
                are_under_way: (!is_observed || old > 0) && !is_overdue && !is_paused,
                ..Updates::default()
            },
            rollout: rollout.map(|rollout| if is_paused { format!("{rollout}, and it is paused") } else { rollout }),
            ..Self::new(WorkloadKind::Deployment, deployment.metadata, spec.selector, spec.template)
        }
    }
}

impl From<StatefulSet> for Workload {
    fn from(set: StatefulSet) -> Self {
        let spec = set.spec.unwrap_or_default();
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
            idle: scaled_to_zero(wanted),
            // It creates the next Pod only once the earlier ones are ready.
            lacks_pods: status.replicas < wanted,
            rollout,
            updates,
            ..Self::new(WorkloadKind::StatefulSet, set.metadata, spec.selector, spec.template)
        }
    }
}

impl From<DaemonSet> for Workload {
    fn from(set: DaemonSet) -> Self {
        let spec = set.spec.unwrap_or_default();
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
            // While it cannot create Pods, its controller may not get as far as writing a status.
            lacks_pods: !is_observed || status.current_number_scheduled < wanted,
            rollout,
            updates,
            ..Self::new(WorkloadKind::DaemonSet, set.metadata, spec.selector, spec.template)
        }
    }
}

impl From<Job> for Workload {
    fn from(job: Job) -> Self {
        let spec = job.spec.unwrap_or_default();
        let status = job.status.unwrap_or_default();
        let has_finished = status
            .conditions
            .iter()
            .flatten()
            .any(|c| matches!(&*c.type_, "Complete" | "Failed") && c.status == "True");
        let idle = if has_finished {
            Some("has finished, so it wants 0 Pods; run it again")
        } else if spec.suspend == Some(true) {
            Some("is suspended, so it wants 0 Pods; resume it")
        } else {
            (spec.parallelism == Some(0)).then_some("has a parallelism of 0; raise it")
        };
        let lacks_pods = idle.is_none() && status.active.unwrap_or(0) == 0;
        Self {
            idle,
            lacks_pods,
            ..Self::new(WorkloadKind::Job, job.metadata, spec.selector.unwrap_or_default(), spec.template)
        }
    }
}
