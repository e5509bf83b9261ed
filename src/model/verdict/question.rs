//! What a caller asks the judge: which members, by which policy, and until when.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use super::{
    policy::Policy,
    snapshot::{BackendPort, ObjectName, RouteKind, WorkloadKind},
};
use crate::model::{
    app::Group,
    names::{Labels, Namespace},
};

pub struct Question {
    /// In the order of the namespaces. A map would take kilobytes for the one that most waits have.
    pub sets: Box<[(Namespace, Set)]>,
    pub policy: Arc<Policy>,
    pub timing: Timing,
}

/// Times are counted from the start of the wait. A check has the default, in which all are zero.
#[derive(Clone, Copy, Debug, Default)]
pub struct Timing {
    /// Blockers are traced to their causes from this time on. That costs requests, and most blockers pass by themselves.
    pub explain_from: Duration,
    /// When to read what the answer at the timeout needs: at the timeout, or earlier if the caller's deadline is near.
    pub last_look: Duration,
    pub timeout: Duration,
}

/// The members in one namespace.
#[derive(Clone, Debug)]
pub struct Set {
    pub services: ServiceSet,
    pub objects: Vec<Wanted>,
    /// The labels that objects must have, where `objects` asks for all of a kind.
    pub labels: Labels,
    pub skips: Arc<Skips>,
    /// The Services that are hooks, and so are judged only if they exist.
    pub hooks: BTreeSet<String>,
    /// The workloads to which a manifest gives no replicas, as kubectl spells them.
    pub idle: BTreeSet<String>,
    /// The images that a manifest gives each workload, by container.
    pub images: BTreeMap<ObjectName, Labels>,
    /// The Services whose spec has yet to be written, so that Pods must speak for their EndpointSlices. Each has the ports
    /// that carry traffic now, which must go on answering.
    pub proposals: BTreeMap<String, Vec<BackendPort>>,
    /// The caller asks about one Service, and not about a set that happens to have one.
    pub is_one_service: bool,
}

/// Which Services of a namespace.
#[derive(Clone, Debug)]
pub enum ServiceSet {
    /// One that does not exist is waited for.
    Names(BTreeSet<String>),
    /// Services join and leave as their labels change.
    Group(Group),
}

/// One object, or all of a kind.
#[derive(Clone, Debug)]
pub struct Wanted {
    pub kind: MemberKind,
    pub name: Option<String>,
    /// An object is judged only if it exists, and a kind only if the caller may read it.
    pub is_optional: bool,
}

/// What a request leaves out of its set.
#[derive(Debug, Default)]
pub struct Skips {
    pub objects: BTreeSet<ObjectName>,
    pub kinds: BTreeSet<MemberKind>,
    /// The Services that are left out while they do not exist.
    pub if_missing: BTreeSet<String>,
}

/// A kind of object, other than a Service, that can be a member of a set.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum MemberKind {
    Workload(WorkloadKind),
    Route(RouteKind),
}

impl Set {
    /// These Services, and nothing else.
    pub fn named(names: impl IntoIterator<Item = String>) -> Self {
        Self {
            services: ServiceSet::Names(names.into_iter().collect()),
            objects: Vec::new(),
            labels: Labels::new(),
            skips: Arc::default(),
            hooks: BTreeSet::new(),
            idle: BTreeSet::new(),
            images: BTreeMap::new(),
            proposals: BTreeMap::new(),
            is_one_service: false,
        }
    }

    /// Whether more than its Services' endpoints decide its verdicts, whatever the policy.
    pub fn has_more_than_services(&self) -> bool {
        !self.objects.is_empty() || !self.idle.is_empty() || !self.proposals.is_empty()
    }

    /// Whether it may turn out to have no member, though none was skipped.
    pub(super) fn may_be_empty(&self) -> bool {
        matches!(self.services, ServiceSet::Group(_)) || self.objects.iter().any(|wanted| wanted.name.is_none())
    }

    pub(super) fn skips(&self, kind: &str, name: &str) -> bool {
        !self.skips.objects.is_empty() && self.skips.objects.contains(&ObjectName::new(kind, name))
    }

    pub(super) fn describe_empty(&self, namespace: &Namespace) -> String {
        let what = if self.objects.is_empty() { "Service" } else { "Service or other member" };
        match &self.services {
            ServiceSet::Group(group) if !group.labels().is_empty() => format!("{group} has no {what} in {namespace}"),
            ServiceSet::Group(_) => format!("the namespace {namespace} has no {what}"),
            ServiceSet::Names(_) => format!("the namespace {namespace} has no such object"),
        }
    }
}

impl ServiceSet {
    pub fn is_none(&self) -> bool {
        matches!(self, Self::Names(names) if names.is_empty())
    }
}

impl MemberKind {
    pub fn all() -> impl Iterator<Item = Self> {
        WorkloadKind::ALL.into_iter().map(Self::Workload).chain(RouteKind::ALL.map(Self::Route))
    }

    pub fn named(name: &str) -> Option<Self> {
        Self::all().find(|kind| kind.name() == name)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Workload(kind) => kind.name(),
            Self::Route(kind) => kind.name(),
        }
    }

    pub fn plural(self) -> &'static str {
        match self {
            Self::Workload(kind) => kind.plural(),
            Self::Route(kind) => kind.plural(),
        }
    }
}
