//! What a caller is told about one member.

use std::sync::Arc;

use crate::model::{
    endpoints::Listing,
    finding::{Cause, Evidence, Finding, Named, Warning},
    phrases::one_line,
    service::{Port, Service},
};

#[derive(Clone, Debug, PartialEq)]
pub struct Readiness {
    pub namespace: String,
    /// Empty for a Service.
    pub kind: &'static str,
    pub name: String,
    /// Empty when ready.
    pub(super) blockers: Vec<Blocker>,
    pub warnings: Vec<Finding<Warning>>,
    pub routes: Vec<RouteUrl>,
    /// The names of the ports that were seen to refuse, and that need not answer.
    pub dead_ports: Vec<String>,
    /// The endpoints that are serving and not terminating.
    pub ready: usize,
    /// Those that are neither.
    pub unready: usize,
    /// Both. One that is terminating is not counted.
    pub total: usize,
    pub service: Option<Arc<Service>>,
    pub endpoints: Listing,
    /// Set for a proposed Service whose Pods have been read.
    pub capacity: Option<Box<Capacity>>,
    /// Something that it rests on has yet to be read, so it may be about to change.
    pub is_pending: bool,
    /// In a wait that a failure ends: one of its blockers is such a failure.
    pub is_failing: bool,
    /// It is no member any more. A stream says so once.
    pub has_left: bool,
}

/// What a proposed Service would have to serve with.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Capacity {
    /// Those that have a Pod which gets traffic, has the target, and does not refuse it.
    pub served_ports: Vec<Port>,
    /// How many Pods would get traffic.
    pub receivers: usize,
    /// How many Pods their workloads have ready, and how many they want.
    pub workloads_have: usize,
    pub workloads_want: usize,
}

/// One way in which a route leads to a Service.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct RouteUrl {
    /// Empty if there is none to give.
    pub url: String,
    pub object: String,
    pub port_name: String,
}

/// A namespace, a kind and a name.
pub type MemberKey = (String, &'static str, String);

#[derive(Clone, Debug, PartialEq, Hash)]
pub struct Blocker {
    pub reason: BlockerReason,
    pub message: String,
    /// The likeliest first.
    pub causes: Vec<Finding<Cause>>,
    /// The name of the port that it is about, if it is about one.
    pub port: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum BlockerReason {
    ServiceNotFound,
    ObjectNotFound,
    NotApplied,
    JobIncomplete,
    ServiceTerminating,
    Settling,
    ClusterUnreachable,
    EndpointsPending,
    NoEndpoints,
    NoMatchingPods,
    PodsNotReady,
    PortNotFound,
    TargetPortUnresolved,
    LoadBalancerPending,
    Unreachable,
    /// One that the policy names in `block_on`.
    Warning(Warning),
}

impl BlockerReason {
    pub fn name(self) -> &'static str {
        match self {
            Self::ServiceNotFound => "SERVICE_NOT_FOUND",
            Self::ObjectNotFound => "OBJECT_NOT_FOUND",
            Self::NotApplied => "NOT_APPLIED",
            Self::JobIncomplete => "JOB_INCOMPLETE",
            Self::ServiceTerminating => "SERVICE_TERMINATING",
            Self::Settling => "SETTLING",
            Self::ClusterUnreachable => "CLUSTER_UNREACHABLE",
            Self::EndpointsPending => "ENDPOINTS_PENDING",
            Self::NoEndpoints => "NO_ENDPOINTS",
            Self::NoMatchingPods => "NO_MATCHING_PODS",
            Self::PodsNotReady => "PODS_NOT_READY",
            Self::PortNotFound => "PORT_NOT_FOUND",
            Self::TargetPortUnresolved => "TARGET_PORT_UNRESOLVED",
            Self::LoadBalancerPending => "LOAD_BALANCER_PENDING",
            Self::Unreachable => "UNREACHABLE",
            Self::Warning(warning) => warning.name(),
        }
    }

    pub(super) fn because(self, message: impl Into<String>) -> Blocker {
        Blocker { reason: self, message: message.into(), causes: Vec::new(), port: None }
    }
}

impl Blocker {
    /// Whether it is about a port at which ready Pods do not listen.
    pub fn is_a_refusal(&self) -> bool {
        self.reason == BlockerReason::Warning(Warning::NotListening)
    }
}

impl Readiness {
    /// A verdict with nothing against it.
    pub(super) fn of_object(kind: &'static str, name: &str) -> Self {
        Self {
            namespace: String::new(),
            kind,
            name: name.into(),
            blockers: Vec::new(),
            warnings: Vec::new(),
            routes: Vec::new(),
            dead_ports: Vec::new(),
            ready: 0,
            unready: 0,
            total: 0,
            service: None,
            endpoints: Listing::default(),
            capacity: None,
            is_pending: false,
            is_failing: false,
            has_left: false,
        }
    }

    pub(super) fn blocked(kind: &'static str, name: &str, blocker: Blocker) -> Self {
        Self { blockers: vec![blocker], ..Self::of_object(kind, name) }
    }

    /// The last word on what is no member any more.
    pub fn left((namespace, kind, name): MemberKey) -> Self {
        let reason = if kind.is_empty() { BlockerReason::ServiceNotFound } else { BlockerReason::ObjectNotFound };
        let blocker = reason.because("it has left the set, and is no longer waited for");
        Self { namespace, has_left: true, ..Self::blocked(kind, &name, blocker) }
    }

    /// Tells the members of a set apart. In each namespace, Services sort first.
    pub fn key(&self) -> MemberKey {
        (self.namespace.clone(), self.kind, self.name.clone())
    }

    pub fn blockers(&self) -> &[Blocker] {
        &self.blockers
    }

    /// Whether it is the one verdict of a set that has no member.
    pub fn is_of_empty_set(&self) -> bool {
        self.kind.is_empty() && self.name.is_empty() && self.has(BlockerReason::ServiceNotFound)
    }

    /// A Service by its name alone, and anything else with its kind.
    pub fn label(&self) -> String {
        if self.kind.is_empty() { self.name.clone() } else { self.object() }
    }

    /// As kubectl spells it.
    pub fn object(&self) -> String {
        format!("{}/{}", if self.kind.is_empty() { "Service" } else { self.kind }, self.name)
    }

    pub(super) fn unknown(kind: &'static str, name: &str) -> Self {
        let message = "svcops cannot watch the cluster right now, and keeps trying";
        Self::blocked(kind, name, BlockerReason::ClusterUnreachable.because(message))
    }

    pub fn is_ready(&self) -> bool {
        self.blockers.is_empty()
    }

    /// Whether it is not ready only because something could not be seen.
    pub fn is_unknown(&self) -> bool {
        let is_gap = |blocker: &Blocker| blocker.reason == BlockerReason::Warning(Warning::InspectionIncomplete);
        self.has(BlockerReason::ClusterUnreachable) || (!self.is_ready() && self.blockers.iter().all(is_gap))
    }

    pub fn has(&self, reason: BlockerReason) -> bool {
        self.blockers.iter().any(|blocker| blocker.reason == reason)
    }

    pub fn causes(&self) -> impl Iterator<Item = &Finding<Cause>> {
        self.blockers.iter().flat_map(|blocker| &blocker.causes)
    }

    /// That of each cause and warning.
    pub(super) fn evidence_mut(&mut self) -> impl Iterator<Item = &mut Evidence> {
        let of_causes =
            self.blockers.iter_mut().flat_map(|blocker| &mut blocker.causes).map(|cause| &mut cause.evidence);
        of_causes.chain(self.warnings.iter_mut().map(|warning| &mut warning.evidence)).filter_map(Option::as_deref_mut)
    }

    /// "REASON: message", for each blocker.
    pub fn summary(&self) -> String {
        let parts: Vec<_> = self.blockers.iter().map(|b| format!("{}: {}", b.reason.name(), b.message)).collect();
        one_line(&parts.join(". "))
    }
}
