//! What "ready" means to a caller.

use std::{collections::BTreeSet, time::Duration};

use crate::model::{
    finding::Warning,
    reach::Reach,
    service::{Port, Service},
};

const USUAL_SETTLE: Duration = Duration::from_secs(10);

/// `Policy::default()` judges by endpoints alone. A caller who sets nothing gets `Policy::usual()`.
#[derive(Clone, Debug, Default)]
pub struct Policy {
    pub min_ready: Option<usize>,
    pub skip_load_balancer: bool,
    /// With `inspect`, how long Pods must have been ready. Without, how long the ready endpoints must stay the same.
    pub settle: Duration,
    /// A wait gives the proxies time to catch up.
    pub waits_for_proxies: bool,
    pub port_names: Vec<String>,
    /// The workloads and Pods behind a Service have a say in its verdict.
    pub inspect: bool,
    /// Pods are asked whether they listen.
    pub probe: bool,
    /// Further warnings that count as blockers.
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
    /// The caller has svcops' own rights, so a verdict may name endpoints whose Pods were not read.
    pub may_see_slices: bool,
    pub goal: Goal,
}

/// What ends a wait before its timeout. The last two are for Services that have just been switched to other Pods.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Goal {
    #[default]
    Ready,
    /// It also ends, as stuck, as soon as a member fails.
    ReadyUnlessItFails,
    /// Only a member's failure ends it. If there is none, it ends as ready at its timeout.
    NoFailure,
}

impl Policy {
    pub fn usual() -> Self {
        Self {
            inspect: true,
            probe: true,
            settle: USUAL_SETTLE,
            waits_for_proxies: true,
            optional_metrics: true,
            ..Self::default()
        }
    }

    /// The same for Services that have yet to be written: no address leads to their Pods so far.
    pub fn before_the_write(&self) -> Self {
        let mut policy = Self { skip_load_balancer: true, waits_for_proxies: false, reach: None, ..self.clone() };
        policy.block_on.remove(&Warning::LoadBalancerIpMismatch);
        policy
    }

    /// Whether the warnings that cost requests are looked for.
    pub fn inspects(&self) -> bool {
        self.inspect || self.probe || !self.block_on.is_empty()
    }

    pub fn blocks_on(&self, warning: Warning) -> bool {
        self.block_on.contains(&warning)
            || (self.inspect && matches!(warning, Warning::RolloutIncomplete | Warning::Restarting))
    }

    pub fn reads_routes(&self) -> bool {
        self.routes || self.blocks_on(Warning::RouteBroken) || self.blocks_on(Warning::NoRouteAddress)
    }

    /// Whether a wait has to follow more than Services and their EndpointSlices.
    pub fn looks_behind_services(&self) -> bool {
        self.inspects() || self.reads_routes() || self.fail_fast.is_some() || !self.allow_idle.is_empty()
    }

    /// How many ready endpoints each port needs.
    pub fn wanted(&self, service: &Service) -> usize {
        let spec = &service.spec;
        let is_proxied = !spec.is_headless() && !spec.is_external_name();
        self.min_ready.unwrap_or(usize::from(
            spec.selects_pods() || !service.metadata.own_endpoints().is_empty() || (self.inspect && is_proxied),
        ))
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
