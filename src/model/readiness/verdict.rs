//! The verdict on a Service, from the Service, its EndpointSlices and a policy.

use std::{collections::HashSet, sync::Arc, time::Duration};

use super::slice::Slice;
use crate::model::{
    names::ServiceKey,
    phrases::{count, some_of},
    service::{Port, Service},
};

#[derive(Clone, Debug, Default)]
pub struct Policy {
    pub min_ready: Option<usize>,
    pub skip_load_balancer: bool,
    pub settle: Duration,
    pub port_names: Vec<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Readiness {
    /// Empty when ready.
    pub blockers: Vec<Blocker>,
    pub ready: usize,
    pub total: usize,
    pub service: Option<Arc<Service>>,
    /// Changes when the set of ready endpoints does.
    pub fingerprint: u64,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Blocker {
    pub reason: BlockerReason,
    pub message: String,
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
        }
    }

    pub fn because(self, message: impl Into<String>) -> Blocker {
        Blocker { reason: self, message: message.into() }
    }
}

impl Policy {
    pub fn wanted(&self, service: &Service) -> usize {
        self.min_ready.unwrap_or(usize::from(service.spec.selects_pods()))
    }

    pub fn still_settling(&self) -> Blocker {
        let message = format!("the Service is ready, and its endpoints must now stay the same for {:?}", self.settle);
        BlockerReason::Settling.because(message)
    }

    pub fn ports<'a>(&self, service: &'a Service) -> impl Iterator<Item = &'a Port> {
        let asked = |port: &&Port| self.port_names.is_empty() || self.port_names.contains(&port.name);
        service.spec.ports.iter().filter(asked)
    }
}

impl Readiness {
    fn blocked(blocker: Blocker) -> Self {
        Self { blockers: vec![blocker], ready: 0, total: 0, service: None, fingerprint: 0 }
    }

    pub fn missing(key: &ServiceKey) -> Self {
        Self::blocked(BlockerReason::ServiceNotFound.because(format!("Service {key} does not exist")))
    }

    pub fn unknown() -> Self {
        Self::blocked(
            BlockerReason::ClusterUnreachable.because("svcops cannot watch the cluster right now, and keeps trying"),
        )
    }

    pub fn is_ready(&self) -> bool {
        self.blockers.is_empty()
    }

    pub fn has(&self, reason: BlockerReason) -> bool {
        self.blockers.iter().any(|blocker| blocker.reason == reason)
    }

    /// "REASON: message", for each blocker.
    pub fn summary(&self) -> String {
        let parts: Vec<_> = self.blockers.iter().map(|b| format!("{}: {}", b.reason.name(), b.message)).collect();
        parts.join(". ")
    }
}

/// "0 ready endpoints of 1 wanted".
pub fn shortfall(ready: usize, wanted: usize) -> String {
    format!("{} of {wanted} wanted", count(ready, "ready endpoint"))
}

fn serving<'a>(slices: impl Iterator<Item = &'a Slice>) -> HashSet<u64> {
    slices.flat_map(|slice| &slice.endpoints).filter(|e| e.serving && !e.terminating).map(|e| e.id).collect()
}

/// Everything but `settle`, which takes time to judge.
pub fn verdict(service: Arc<Service>, slices: &[Arc<Slice>], policy: &Policy) -> Readiness {
    let current: Vec<&Slice> = slices.iter().map(Arc::as_ref).filter(|slice| slice.is_current_for(&service)).collect();
    let endpoints = || current.iter().flat_map(|slice| &slice.endpoints);
    let ready = serving(current.iter().copied());
    let total = endpoints().map(|endpoint| endpoint.id).collect::<HashSet<_>>().len();
    let wanted = policy.wanted(&service);
    let mut blockers = Vec::new();

    if service.metadata.is_terminating() {
        let finalizers = service.metadata.finalizers.join(", ");
        blockers.push(
            BlockerReason::ServiceTerminating
                .because(format!("the Service is being deleted, and is held by the finalizers {finalizers}")),
        );
    }
    blockers.extend(missing_ports(&service, policy));
    if ready.len() >= wanted {
        blockers.extend(policy.ports(&service).filter_map(|port| unserved_port(port, &current, wanted, &service)));
    } else if service.spec.selects_pods() && (current.is_empty() || current.len() < slices.len()) {
        let message = "the EndpointSlices do not reflect the Service's current spec yet; \
                       if this lasts, check the EndpointSlice controller in kube-controller-manager";
        blockers.push(BlockerReason::EndpointsPending.because(message));
    } else if service.spec.selects_pods() && endpoints().any(|endpoint| !endpoint.serving && !endpoint.terminating) {
        let message = format!("{}; {} not ready", shortfall(ready.len(), wanted), count(total - ready.len(), "Pod"));
        blockers.push(BlockerReason::PodsNotReady.because(message));
    } else {
        let hint = if service.spec.selects_pods() {
            ""
        } else {
            "; the Service selects no Pods, so its EndpointSlices must come from elsewhere"
        };
        blockers.push(BlockerReason::NoEndpoints.because(format!("{}{hint}", shortfall(ready.len(), wanted))));
    }
    if service.spec.is_load_balancer()
        && !policy.skip_load_balancer
        && service.status.hosts().next().is_none()
        && service.spec.external_ips.is_empty()
    {
        blockers.push(BlockerReason::LoadBalancerPending.because("the load balancer has no IP or hostname yet"));
    }
    let fingerprint = ready.iter().fold(0, |sum: u64, id| sum.wrapping_add(*id));
    Readiness { blockers, ready: ready.len(), total, service: Some(service), fingerprint }
}

fn missing_ports(service: &Service, policy: &Policy) -> Option<Blocker> {
    let names = || service.spec.ports.iter().map(|port| port.name.as_str()).filter(|name| !name.is_empty());
    let missing: Vec<_> = policy.port_names.iter().filter(|asked| !names().any(|name| name == *asked)).collect();
    (!missing.is_empty()).then(|| {
        let has = if names().next().is_some() {
            format!("it has {}", some_of(names(), 10))
        } else {
            "it has no named ports".into()
        };
        BlockerReason::PortNotFound.because(format!("the Service has no port named {}; {has}", some_of(missing, 10)))
    })
}

/// A named target port that a Pod lacks leaves the Pod ready, in a slice without that port.
fn unserved_port(port: &Port, slices: &[&Slice], wanted: usize, service: &Service) -> Option<Blocker> {
    let name = port.name.as_str();
    let served = serving(slices.iter().copied().filter(|slice| slice.ports.iter().any(|port| **port == *name))).len();
    if served >= wanted {
        return None;
    }
    let label = port.label();
    let shortfall = shortfall(served, wanted);
    Some(match port.target_name() {
        Some(target) if service.spec.selects_pods() => BlockerReason::TargetPortUnresolved.because(format!(
            "port {label} has {shortfall}, as it targets a container port named {target:?} ({}) that ready Pods lack",
            port.protocol
        )),
        _ => BlockerReason::NoEndpoints
            .because(format!("port {label} has {shortfall}; an EndpointSlice must list it under the name {name:?}")),
    })
}
