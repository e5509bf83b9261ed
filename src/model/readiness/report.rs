//! What a caller asks about a Service, and what they are told.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use crate::model::{
    finding::{Cause, Evidence, Finding, Named, Warning},
    names::ServiceKey,
    phrases::one_line,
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
}

#[derive(Clone, Debug, PartialEq)]
pub struct Readiness {
    /// The Service's name.
    pub name: String,
    /// Empty when ready.
    pub blockers: Vec<Blocker>,
    pub warnings: Vec<Finding<Warning>>,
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
    /// One that the policy names in `block_on`.
    Warning(Warning),
}

impl BlockerReason {
    pub fn name(self) -> &'static str {
        match self {
            Self::ServiceNotFound => "SERVICE_NOT_FOUND",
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

    /// Whether a look-up can turn a ready verdict into an unready one.
    pub fn blocks_on_look_ups(&self) -> bool {
        self.block_on.iter().any(|warning| warning.needs_look_up())
    }

    /// How many ready endpoints each port needs.
    pub fn wanted(&self, service: &Service) -> usize {
        self.min_ready.unwrap_or(usize::from(service.spec.selects_pods()))
    }

    pub fn still_settling(&self) -> Blocker {
        let message = format!("the Service is ready, and its endpoints must now stay the same for {:?}", self.settle);
        BlockerReason::Settling.because(message)
    }

    pub fn asks_for(&self, port: &Port) -> bool {
        self.port_names.is_empty() || self.port_names.contains(&port.name)
    }

    /// The ports that must be served.
    pub fn ports<'a>(&self, service: &'a Service) -> impl Iterator<Item = &'a Port> {
        service.spec.ports.iter().filter(|port| self.asks_for(port))
    }
}

impl Readiness {
    /// For a Service that cannot be seen.
    pub fn blocked(name: &str, blocker: Blocker) -> Self {
        Self {
            name: name.into(),
            blockers: vec![blocker],
            warnings: Vec::new(),
            ready: 0,
            unready: 0,
            total: 0,
            service: None,
            fingerprint: 0,
        }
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
