//! What a caller asks about a Service, and what they are told.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use crate::model::{
    finding::{Cause, Evidence, Finding, Named, Warning},
    names::ServiceKey,
    phrases::one_line,
    reach::Reach,
    service::{Port, Service},
};

#[derive(Clone, Debug, Default)]
pub struct Policy {
    pub min_ready: Option<usize>,
    pub skip_load_balancer: bool,
    pub settle: Duration,
    pub port_names: Vec<String>,
    /// Look for the warnings that cost requests. `None`: the operation's default.
    pub inspect: Option<bool>,
    /// Warnings that count as blockers.
    pub block_on: BTreeSet<Warning>,
    /// How long a cause that needs a person may last.
    pub fail_fast: Option<Duration>,
    /// How much of a failed run's log to give.
    pub log_lines: usize,
    /// The workloads that may be scaled to zero, as kubectl spells them, or `*` for all.
    pub allow_idle: BTreeSet<String>,
    pub optional_metrics: bool,
    /// Each is a Service's name, and the name or number of one of its ports.
    pub skipped_ports: BTreeSet<(String, String)>,
    pub reach: Option<Reach>,
    /// Give the routes that lead to each Service.
    pub routes: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Readiness {
    /// Empty until the verdict is reported.
    pub namespace: String,
    /// Empty for a Service.
    pub kind: &'static str,
    pub name: String,
    /// Empty when ready.
    pub blockers: Vec<Blocker>,
    pub warnings: Vec<Finding<Warning>>,
    pub routes: Vec<RouteUrl>,
    /// The endpoints that are serving and not terminating.
    pub ready: usize,
    /// Those that are neither.
    pub unready: usize,
    /// Both. One that is terminating is not counted.
    pub total: usize,
    pub service: Option<Arc<Service>>,
    /// Changes when the set of ready endpoints does.
    pub fingerprint: u64,
}

/// One way in which a route leads to a Service.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RouteUrl {
    /// Empty if there is none to give.
    pub url: String,
    pub object: String,
    pub port_name: String,
}

/// A kind and a name.
pub type MemberKey = (&'static str, String);

#[derive(Clone, Debug, PartialEq)]
pub struct Blocker {
    pub reason: BlockerReason,
    pub message: String,
    /// The likeliest first.
    pub causes: Vec<Finding<Cause>>,
    /// The name of the port that it is about, if it is about one.
    pub port: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BlockerReason {
    ServiceNotFound,
    ObjectNotFound,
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

    pub fn because(self, message: impl Into<String>) -> Blocker {
        Blocker { reason: self, message: message.into(), causes: Vec::new(), port: None }
    }
}

impl Policy {
    pub fn inspects(&self) -> bool {
        self.inspect == Some(true) || !self.block_on.is_empty()
    }

    /// Whether Pods are asked if they listen. What is found out that way always blocks.
    pub fn probes(&self) -> bool {
        self.block_on.contains(&Warning::NotListening)
    }

    /// Whether a look-up can turn a ready verdict into an unready one.
    pub fn blocks_on_look_ups(&self) -> bool {
        self.block_on.iter().any(|warning| warning.needs_look_up())
    }

    /// How many ready endpoints each port needs.
    pub fn wanted(&self, service: &Service) -> usize {
        self.min_ready.unwrap_or(usize::from(service.spec.selects_pods()))
    }

    pub fn still_settling(&self) -> Blocker {
        let message = format!("it is ready, and must now stay as it is for {:?}", self.settle);
        BlockerReason::Settling.because(message)
    }

    pub fn allows_idle(&self, workload: &str) -> bool {
        self.allow_idle.contains("*") || self.allow_idle.contains(workload)
    }

    pub fn asks_for(&self, service: &Service, port: &Port) -> bool {
        let is_skipped = |(name, label): &(String, String)| {
            *name == service.metadata.name && (*label == port.name || *label == port.port.to_string())
        };
        (self.port_names.is_empty() || self.port_names.contains(&port.name))
            && !self.skipped_ports.iter().any(is_skipped)
    }

    /// The ports that must be served.
    pub fn ports<'a>(&self, service: &'a Service) -> impl Iterator<Item = &'a Port> {
        service.spec.ports.iter().filter(|port| self.asks_for(service, port))
    }
}

impl Readiness {
    /// For a workload, a Job or a route that has yet to be looked up.
    pub fn of_object(kind: &'static str, name: &str) -> Self {
        Self {
            namespace: String::new(),
            kind,
            name: name.into(),
            blockers: Vec::new(),
            warnings: Vec::new(),
            routes: Vec::new(),
            ready: 0,
            unready: 0,
            total: 0,
            service: None,
            fingerprint: 0,
        }
    }

    /// For a Service that cannot be seen.
    pub fn blocked(name: &str, blocker: Blocker) -> Self {
        Self { blockers: vec![blocker], ..Self::of_object("", name) }
    }

    /// Tells the members of a set apart. Services sort first.
    pub fn key(&self) -> MemberKey {
        (self.kind, self.name.clone())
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

    pub fn missing(key: &ServiceKey) -> Self {
        Self::blocked(key.name(), BlockerReason::ServiceNotFound.because(format!("Service {key} does not exist")))
    }

    pub fn unknown(name: &str) -> Self {
        Self::blocked(
            name,
            BlockerReason::ClusterUnreachable.because("svcops cannot watch the cluster right now, and keeps trying"),
        )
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
    pub fn evidence_mut(&mut self) -> impl Iterator<Item = &mut Evidence> {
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
