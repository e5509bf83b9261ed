//! A workload of any kind: which Pods it makes, how many, and how far its rollout has come.

use k8s_openapi::{
    api::core::v1::PodTemplateSpec,
    apimachinery::pkg::apis::meta::v1::{LabelSelector, ObjectMeta},
    jiff::Timestamp,
};

use super::ObjectName;
use crate::model::{manifest::Hook, names::Labels};

/// A StatefulSet adds this to each Pod's labels, and a Service for one member selects by it.
const POD_NAME_LABEL: &str = "statefulset.kubernetes.io/pod-name";
pub(super) const NOT_OBSERVED: &str = "its controller has not seen the latest change yet";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum WorkloadKind {
    Deployment,
    StatefulSet,
    DaemonSet,
    Job,
    /// Argo's.
    Rollout,
}

#[derive(Clone, Debug)]
pub struct Workload {
    pub kind: WorkloadKind,
    pub name: String,
    pub uid: String,
    pub generation: Option<i64>,
    /// Its own.
    pub labels: Labels,
    /// The labels in its Pod template.
    pub template: Labels,
    /// Labels that its Pods of every revision have.
    pub selector: Labels,
    /// Those of its template, by the names of its containers and init containers.
    pub images: Labels,
    /// Why it wants no Pods, and what to do about that.
    pub idle: Option<&'static str>,
    /// How many Pods it wants. A Job does not say.
    pub wants: Option<usize>,
    /// It has made fewer Pods than it wants.
    pub lacks_pods: bool,
    /// A Deployment says in its status why it cannot create Pods. The other kinds say so in events.
    pub creation_failure: Option<(String, Option<Timestamp>)>,
    /// A Deployment has made Pods of a revision after its first, and waits for some Pod to be available.
    pub awaits_new_pods: bool,
    /// What `kubectl rollout status` would still wait for.
    pub rollout: Option<String>,
    /// Its controller has given up on the present generation.
    pub is_overdue: bool,
    /// It is paused, and has Pods to make or to replace.
    pub is_held_by_a_pause: bool,
    pub updates: Updates,
    /// How a Job has ended, or that a Rollout was aborted.
    pub ending: Option<Ending>,
    /// How many a Job has, and how many it wants.
    pub completions: Option<(i32, i32)>,
    pub failed_pods: i32,
    /// It comes and goes by itself, as a CronJob's Job or a test does.
    pub is_beside_the_release: bool,
    /// The headless Service that gives the names of a StatefulSet's members, if there are several.
    pub peers_service: Option<String>,
    /// A Rollout has gone as far as it will without a person's word.
    pub awaits_promotion: bool,
    pub template_from: Option<Template>,
}

#[derive(Clone, Debug)]
pub enum Ending {
    Complete { since: Option<Timestamp> },
    Failed { words: String, since: Option<Timestamp> },
}

/// Where a Rollout's template is, if it has none of its own.
#[derive(Clone, Debug)]
pub struct Template {
    pub deployment: String,
    pub observed_generation: Option<i64>,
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
    pub const ALL: [Self; 5] = [Self::Deployment, Self::StatefulSet, Self::DaemonSet, Self::Job, Self::Rollout];
    pub const BUILT_IN: [Self; 4] = [Self::Deployment, Self::StatefulSet, Self::DaemonSet, Self::Job];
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
            Self::Rollout => "Rollouts",
        }
    }
}

impl Workload {
    pub(super) fn new(
        kind: WorkloadKind,
        metadata: ObjectMeta,
        selector: LabelSelector,
        template: PodTemplateSpec,
    ) -> Self {
        let pod = template.spec.unwrap_or_default();
        let containers = pod.containers.into_iter().chain(pod.init_containers.into_iter().flatten());
        let images = containers.filter_map(|container| Some((container.name, container.image?))).collect();
        let template = template.metadata.and_then(|metadata| metadata.labels).unwrap_or_default();
        Self {
            kind,
            name: metadata.name.unwrap_or_default(),
            uid: metadata.uid.unwrap_or_default(),
            generation: metadata.generation,
            labels: metadata.labels.unwrap_or_default(),
            selector: selector.match_labels.filter(|labels| !labels.is_empty()).unwrap_or_else(|| template.clone()),
            template,
            idle: None,
            lacks_pods: false,
            creation_failure: None,
            awaits_new_pods: false,
            rollout: None,
            is_overdue: false,
            is_held_by_a_pause: false,
            updates: Updates::default(),
            wants: None,
            ending: None,
            completions: None,
            failed_pods: 0,
            is_beside_the_release: metadata.annotations.as_ref().and_then(Hook::among) == Some(Hook::Other),
            peers_service: None,
            images,
            awaits_promotion: false,
            template_from: None,
        }
    }

    pub(super) fn wanting(self, replicas: i32) -> Self {
        Self {
            idle: (replicas == 0).then_some("is scaled to 0 replicas; scale it up"),
            wants: replicas.try_into().ok(),
            ..self
        }
    }

    /// A DaemonSet that fits no Node was not scaled down.
    pub fn has_no_replicas(&self) -> bool {
        self.wants == Some(0) && self.kind != WorkloadKind::DaemonSet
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
