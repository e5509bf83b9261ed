//! One thing to read, and what reading it gives.

use std::{collections::BTreeSet, sync::Arc};

use super::{
    Claim, Events, Gateway, GatewayName, NetworkPolicy, ObjectName, OtherService, Pod, PodLabels, Probe, Probed, Route,
    RouteKind, Workload, WorkloadKind,
};
use crate::model::{error::Error, names::Labels, service::nodes::Node};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Need {
    /// Those with these labels.
    Pods(Labels),
    /// The same, where the endpoints say how many of them are ready. A cache's answer can then be checked.
    HealthyPods {
        labels: Labels,
        ready: usize,
    },
    /// Those of many selectors: all have `shared`, and one of `values` for `key`.
    PodsAmong {
        shared: Labels,
        key: String,
        values: BTreeSet<String>,
    },
    /// The labels of all Pods.
    PodLabels,
    /// The other namespaces that have Pods with these labels.
    PodsElsewhere(Labels),
    Workloads(WorkloadKind),
    Workload(WorkloadKind, String),
    /// Of any type.
    Events(ObjectName),
    EventsOfKind(String),
    /// A rule that asks only for these lets many be read at once for far less.
    Warnings(ObjectName),
    AllWarnings,
    Claims,
    Claim(String),
    NetworkPolicies,
    Nodes,
    Node(String),
    /// The namespace itself.
    Namespace,
    Routes(RouteKind),
    Route(RouteKind, String),
    Gateway(GatewayName),
    Services,
    Service(String),
    /// Those of all namespaces, as far as the caller may know.
    ServicesWithExternalIps,
    /// It sorts after all that is only read.
    Probe(Probe),
}

#[derive(Debug)]
pub enum Fact {
    Pods(List<Arc<Pod>>),
    PodLabels(PodLabels),
    Namespaces(Vec<String>),
    Workloads(List<Workload>),
    Events(Events),
    Claims(List<Claim>),
    NetworkPolicies(List<NetworkPolicy>),
    Nodes(List<Node>),
    Routes(List<Route>),
    Gateways(List<Gateway>),
    Services(List<OtherService>),
    Probed(Probed),
}

#[derive(Debug)]
pub struct List<T> {
    pub items: Vec<T>,
    /// There are more than these.
    pub truncated: bool,
}

pub type Read = Result<Arc<Fact>, Error>;

impl Need {
    /// For a message: "the Pods could not be looked up".
    pub(super) fn what(&self) -> &'static str {
        match self {
            Self::Pods(_) | Self::HealthyPods { .. } | Self::PodsAmong { .. } => "Pods",
            Self::PodLabels | Self::PodsElsewhere(_) => "Pods",
            Self::Workloads(kind) | Self::Workload(kind, _) => kind.plural(),
            Self::Events(_) | Self::EventsOfKind(_) | Self::Warnings(_) | Self::AllWarnings => "Events",
            Self::Claims | Self::Claim(_) => "PersistentVolumeClaims",
            Self::NetworkPolicies => "NetworkPolicies",
            Self::Nodes | Self::Node(_) => "Nodes",
            Self::Namespace => "Namespaces",
            Self::Routes(kind) | Self::Route(kind, _) => kind.plural(),
            Self::Gateway(_) => "Gateways",
            Self::Services | Self::Service(_) | Self::ServicesWithExternalIps => "Services",
            Self::Probe(_) => "Pods' ports",
        }
    }

    /// The list that holds this one object, and all others like it.
    pub(super) fn wider(&self) -> Option<Self> {
        match self {
            Self::Workload(kind, _) => Some(Self::Workloads(*kind)),
            Self::Events(object) => Some(Self::EventsOfKind(object.kind.clone())),
            Self::Warnings(_) => Some(Self::AllWarnings),
            Self::Claim(_) => Some(Self::Claims),
            Self::Route(kind, _) => Some(Self::Routes(*kind)),
            Self::Service(_) => Some(Self::Services),
            Self::Node(_) => Some(Self::Nodes),
            _ => None,
        }
    }

    pub(super) fn selector(&self) -> Option<&Labels> {
        if let Self::Pods(labels) | Self::HealthyPods { labels, .. } = self { Some(labels) } else { None }
    }
}

impl List<Workload> {
    /// The list must be in the order of their names.
    pub(super) fn named(&self, name: &str) -> Option<&Workload> {
        self.items.binary_search_by(|workload| workload.name.as_str().cmp(name)).ok().map(|at| &self.items[at])
    }
}

impl Fact {
    pub(super) fn is_truncated(&self) -> bool {
        match self {
            Self::Pods(List { truncated, .. })
            | Self::PodLabels(PodLabels { truncated, .. })
            | Self::Workloads(List { truncated, .. })
            | Self::Events(Events { truncated, .. })
            | Self::Claims(List { truncated, .. })
            | Self::NetworkPolicies(List { truncated, .. })
            | Self::Routes(List { truncated, .. })
            | Self::Gateways(List { truncated, .. })
            | Self::Services(List { truncated, .. })
            | Self::Nodes(List { truncated, .. }) => *truncated,
            Self::Namespaces(_) | Self::Probed(_) => false,
        }
    }
}
