//! The annotation by which a user tells the simulator what should go wrong with a Service.

use crate::model::{
    error::{Error, Result},
    names,
    service::Service,
};

const ANNOTATION: &str = "simulator.svcops/state";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    Ready,
    EndpointsPending,
    NoEndpoints,
    SelectorNearMiss,
    Unschedulable,
    ImagePull,
    TargetPortUnresolved,
    LoadBalancerPending,
    ScaledToZero,
    PodsNotCreated,
    PodsInOtherNamespace,
    VolumePending,
    MountFailed,
    ConfigError,
    Crashing,
    Initializing,
    ProbeFailing,
    ReadinessGate,
    LoadBalancerRefused,
    Evicted,
    HookFailed,
    StalePod,
    NodeLost,
    Restarting,
    RolloutAborted,
    JobComplete,
    JobFailed,
    SomePodsNotReady,
    LoadBalancerIpMismatch,
    RolloutIncomplete,
    TargetPortUndeclared,
    SeveralWorkloads,
    NetworkPolicyDenies,
    LocalTrafficPolicy,
    TargetPortAmbiguous,
    NotListening,
    ServerError,
    NotProbed,
    Unreachable,
    Route,
    RouteBroken,
    Settling,
    CapacityLost,
    ForeignEndpoints,
    SlowSwitch,
    CrashesAfterSwitch,
    ServiceTerminating,
    ClusterUnreachable,
    McsNotInstalled,
    ExportInvalid,
    ExportPending,
    ExportNoDns,
    ExportConflict,
    ExportUnconfirmed,
    ExportSlowFinalizer,
}

const NAMES: [(&str, State); 55] = [
    ("ready", State::Ready),
    ("endpoints-pending", State::EndpointsPending),
    ("no-endpoints", State::NoEndpoints),
    ("unschedulable", State::Unschedulable),
    ("target-port-unresolved", State::TargetPortUnresolved),
    ("load-balancer-pending", State::LoadBalancerPending),
    ("scaled-to-zero", State::ScaledToZero),
    ("pods-not-created", State::PodsNotCreated),
    ("pods-in-other-namespace", State::PodsInOtherNamespace),
    ("volume-pending", State::VolumePending),
    ("mount-failed", State::MountFailed),
    ("config-error", State::ConfigError),
    ("crashing", State::Crashing),
    ("initializing", State::Initializing),
    ("probe-failing", State::ProbeFailing),
    ("readiness-gate", State::ReadinessGate),
    ("load-balancer-refused", State::LoadBalancerRefused),
    ("evicted", State::Evicted),
    ("hook-failed", State::HookFailed),
    ("stale-pod", State::StalePod),
    ("node-lost", State::NodeLost),
    ("restarting", State::Restarting),
    ("rollout-aborted", State::RolloutAborted),
    ("job-complete", State::JobComplete),
    ("job-failed", State::JobFailed),
    ("some-pods-not-ready", State::SomePodsNotReady),
    ("load-balancer-ip-mismatch", State::LoadBalancerIpMismatch),
    ("rollout-incomplete", State::RolloutIncomplete),
    ("target-port-undeclared", State::TargetPortUndeclared),
    ("several-workloads", State::SeveralWorkloads),
    ("network-policy-denies", State::NetworkPolicyDenies),
    ("local-traffic-policy", State::LocalTrafficPolicy),
    ("target-port-ambiguous", State::TargetPortAmbiguous),
    ("not-listening", State::NotListening),
    ("server-error", State::ServerError),
    ("not-probed", State::NotProbed),
    ("unreachable", State::Unreachable),
    ("route", State::Route),
    ("route-broken", State::RouteBroken),
    ("selector-near-miss", State::SelectorNearMiss),
    ("image-pull", State::ImagePull),
    ("settling", State::Settling),
    ("capacity-lost", State::CapacityLost),
    ("foreign-endpoints", State::ForeignEndpoints),
    ("slow-switch", State::SlowSwitch),
    ("crashes-after-switch", State::CrashesAfterSwitch),
    ("service-terminating", State::ServiceTerminating),
    ("cluster-unreachable", State::ClusterUnreachable),
    ("mcs-not-installed", State::McsNotInstalled),
    ("export-invalid", State::ExportInvalid),
    ("export-pending", State::ExportPending),
    ("export-no-dns", State::ExportNoDns),
    ("export-conflict", State::ExportConflict),
    ("export-unconfirmed", State::ExportUnconfirmed),
    ("export-slow-finalizer", State::ExportSlowFinalizer),
];

#[derive(Default, PartialEq)]
pub struct Scenario(Vec<State>);

impl Scenario {
    /// Reads a comma-separated list of states. A blocker's, cause's or warning's own spelling, `NO_ENDPOINTS`, is accepted too.
    pub fn of(service: &Service) -> Result<Self> {
        let text = service
            .metadata
            .annotations
            .get(ANNOTATION)
            .map(|text| text.to_lowercase().replace('_', "-"))
            .unwrap_or_default();
        let mut states = Vec::new();
        for word in text.split(',').map(str::trim).filter(|word| !word.is_empty()) {
            names::one_of(word, &NAMES.map(|(name, _)| name))
                .map_err(|problem| Error::invalid(format!("metadata.annotations[{ANNOTATION}]"), problem))?;
            states.extend(NAMES.iter().filter(|(name, _)| *name == word).map(|(_, state)| *state));
        }
        Ok(Self(states))
    }

    /// The same, and `state` too if it has `cue`.
    pub fn playing(mut self, cue: State, state: State) -> Self {
        self.0.extend(self.has(cue).then_some(state));
        self
    }

    pub fn has(&self, state: State) -> bool {
        self.0.contains(&state)
    }
}
