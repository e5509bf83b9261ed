//! A Deployment, StatefulSet, DaemonSet or Job: which Pods it makes, how many, and how far its rollout has come.

use k8s_openapi::{
    api::{
        apps::v1::{DaemonSet, Deployment, StatefulSet},
        batch::v1::Job,
        core::v1::PodTemplateSpec,
    },
    apimachinery::pkg::apis::meta::v1::ObjectMeta,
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
    /// Why it wants no Pods, and what to do about that.
    pub idle: Option<&'static str>,
    /// It has made fewer Pods than it wants.
    pub lacks_pods: bool,
    /// A Deployment says in its status why it cannot create Pods. The other kinds say so in events.
    pub creation_failure: Option<String>,
    /// What `kubectl rollout status` would still wait for.
    pub rollout: Option<String>,
}

impl WorkloadKind {
    pub const ALL: [Self; 4] = [Self::Deployment, Self::StatefulSet, Self::DaemonSet, Self::Job];
    pub const WITH_ROLLOUTS: [Self; 3] = [Self::Deployment, Self::StatefulSet, Self::DaemonSet];

    pub fn name(self) -> &'static str {
        self.plural().trim_end_matches('s')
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
    fn new(kind: WorkloadKind, metadata: ObjectMeta, template: PodTemplateSpec) -> Self {
        Self {
            kind,
            name: metadata.name.unwrap_or_default(),
            uid: metadata.uid.unwrap_or_default(),
            template: template.metadata.and_then(|metadata| metadata.labels).unwrap_or_default(),
            idle: None,
            lacks_pods: false,
            creation_failure: None,
            rollout: None,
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
        let rollout = if deployment.metadata.generation > status.observed_generation {
            Some(NOT_OBSERVED.into())
        } else if condition("Progressing").is_some_and(|c| c.reason.as_deref() == Some("ProgressDeadlineExceeded")) {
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
            creation_failure: failure.map(|failure| words(failure.message.as_deref().unwrap_or_default(), 500)),
            rollout: rollout.map(|rollout| {
                if spec.paused == Some(true) { format!("{rollout}, and it is paused") } else { rollout }
            }),
            ..Self::new(WorkloadKind::Deployment, deployment.metadata, spec.template)
        }
    }
}

impl From<StatefulSet> for Workload {
    fn from(set: StatefulSet) -> Self {
        let spec = set.spec.unwrap_or_default();
        let status = set.status.unwrap_or_default();
        let wanted = spec.replicas.unwrap_or(1);
        let strategy = spec.update_strategy.unwrap_or_default();
        let updating = match strategy.rolling_update.and_then(|update| update.partition) {
            Some(partition) => too_few(status.updated_replicas, wanted - partition, "updated"),
            None => {
                (status.update_revision != status.current_revision).then(|| "not all of its Pods are updated".into())
            }
        };
        let rollout = if strategy.type_.as_deref() == Some("OnDelete") {
            None
        } else if set.metadata.generation > status.observed_generation {
            Some(NOT_OBSERVED.into())
        } else {
            too_few(status.ready_replicas, wanted, "ready").or(updating)
        };
        Self {
            idle: scaled_to_zero(wanted),
            // It creates the next Pod only once the earlier ones are ready.
            lacks_pods: status.replicas < wanted,
            rollout,
            ..Self::new(WorkloadKind::StatefulSet, set.metadata, spec.template)
        }
    }
}

impl From<DaemonSet> for Workload {
    fn from(set: DaemonSet) -> Self {
        let spec = set.spec.unwrap_or_default();
        let status = set.status.unwrap_or_default();
        let wanted = status.desired_number_scheduled;
        let is_observed = set.metadata.generation <= status.observed_generation;
        let rollout = if spec.update_strategy.and_then(|strategy| strategy.type_).as_deref() == Some("OnDelete") {
            None
        } else if !is_observed {
            Some(NOT_OBSERVED.into())
        } else {
            too_few(status.updated_number_scheduled, wanted, "updated")
                .or_else(|| too_few(status.number_available, wanted, "available"))
        };
        Self {
            idle: (is_observed && wanted == 0)
                .then_some("fits no Node, so it wants 0 Pods; check its nodeSelector, affinity and tolerations"),
            // While it cannot create Pods, its controller may not get as far as writing a status.
            lacks_pods: !is_observed || status.current_number_scheduled < wanted,
            rollout,
            ..Self::new(WorkloadKind::DaemonSet, set.metadata, spec.template)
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
        Self { idle, lacks_pods, ..Self::new(WorkloadKind::Job, job.metadata, spec.template) }
    }
}
