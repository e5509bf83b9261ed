//! Plays a cluster's controllers for the memory backend: Pods start, load balancers get addresses, exports resolve.

mod network;
mod pod;
mod stand_in;
mod workload;

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    time::Duration,
};

use serde_json::json;
use tokio::{
    sync::mpsc,
    time::{Instant, MissedTickBehavior, interval},
};

use self::workload::NODES;
pub use self::{network::SimulatedNetwork, workload::pod_selector};
pub(super) use self::{stand_in::stand_in_for, workload::objects_behind};
use super::{
    MemoryCluster,
    related::Related,
    scenario::{Scenario, State},
    store::Store,
};
use crate::model::{
    names::ServiceKey,
    service::{Condition, Ingress, LoadBalancerStatus, Service, Spec, Status},
};

/// Controllers take a moment, so that a wait has something to wait for.
const TICK: Duration = Duration::from_millis(100);
const FINALIZER: &str = "simulator.svcops/hold";
const FINALIZER_HOLDS: Duration = Duration::from_secs(30);
const EXPORT_FINALIZER_HOLDS: Duration = Duration::from_secs(10);

#[derive(Default)]
struct Simulator {
    /// The Services to look at on the next tick.
    due: BTreeSet<ServiceKey>,
    cutting_watches: HashSet<ServiceKey>,
    terminating_since: HashMap<ServiceKey, Instant>,
    export_terminating_since: HashMap<ServiceKey, Instant>,
    crashing_specs: HashMap<ServiceKey, Spec>,
    ticks: usize,
}

/// Attaches a simulator to `cluster`. It runs for as long as the future is polled.
pub fn attach(cluster: &MemoryCluster) -> impl Future<Output = ()> + use<> {
    let (sender, mut changed) = mpsc::unbounded_channel();
    let store = cluster.store.clone();
    store.lock().simulator = Some(sender);
    NODES.into_iter().enumerate().map(node).for_each(|node| store.lock().put_related(node));
    async move {
        let (mut simulator, mut ticks) = (Simulator::default(), interval(TICK));
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            ticks.tick().await;
            simulator.ticks += 1;
            simulator.due.extend(std::iter::from_fn(|| changed.try_recv().ok()));
            for key in std::mem::take(&mut simulator.due) {
                simulator.reconcile(&mut store.lock(), key);
            }
            store.lock().cut_watches(!simulator.cutting_watches.is_empty());
        }
    }
}

impl Simulator {
    fn reconcile(&mut self, store: &mut Store, key: ServiceKey) {
        self.cutting_watches.remove(&key);
        self.release_export(store, &key);
        let Some(mut service) = store.services.get(&key).cloned() else {
            self.terminating_since.remove(&key);
            self.crashing_specs.remove(&key);
            return;
        };
        let scenario = self.scenario_of(&service);
        if scenario.has(State::ClusterUnreachable) {
            self.cutting_watches.insert(key.clone());
        }
        let round = if scenario.has(State::Settling) { self.ticks } else { 0 };
        if round > 0 || service.metadata.is_terminating() {
            self.due.insert(key.clone());
        }
        store.set_workload(&key, workload::build(&service, &scenario, round));
        if let Some(export) = store.exports.get_mut(&key).filter(|export| !export.metadata.is_terminating()) {
            export.status.conditions = export_conditions(&scenario);
            export.metadata.finalizers.retain(|finalizer| finalizer != FINALIZER);
            if scenario.has(State::ExportSlowFinalizer) {
                export.metadata.finalizers.push(FINALIZER.into());
            }
        }

        if service.spec.is_load_balancer() {
            service.status = load_balancer_status(&service, &scenario);
        }
        let released = service.metadata.is_terminating()
            && self.terminating_since.entry(key).or_insert_with(Instant::now).elapsed() >= FINALIZER_HOLDS;
        service.metadata.finalizers.retain(|finalizer| finalizer != FINALIZER);
        if scenario.has(State::ServiceTerminating) && !released {
            service.metadata.finalizers.push(FINALIZER.into());
        }
        store.put(service);
    }

    /// In the state `crashes-after-switch`, only the Pods of the spec that came with that state crash.
    fn scenario_of(&mut self, service: &Service) -> Scenario {
        let scenario = Scenario::of(service).unwrap_or_default();
        if !scenario.has(State::CrashesAfterSwitch) {
            self.crashing_specs.remove(&service.key());
        } else if *self.crashing_specs.entry(service.key()).or_insert_with(|| service.spec.clone()) == service.spec {
            return scenario.playing(State::CrashesAfterSwitch, State::Crashing);
        }
        scenario
    }

    /// Takes the simulator's finalizer off a deleted export, once it has held it for long enough.
    fn release_export(&mut self, store: &mut Store, key: &ServiceKey) {
        let Some(metadata) = store.exports.get_mut(key).map(|export| &mut export.metadata) else { return };
        if !metadata.is_terminating() || !metadata.finalizers.iter().any(|finalizer| finalizer == FINALIZER) {
            return;
        }
        let since = self.export_terminating_since.entry(key.clone()).or_insert_with(Instant::now);
        if since.elapsed() < EXPORT_FINALIZER_HOLDS {
            self.due.insert(key.clone());
            return;
        }
        self.export_terminating_since.remove(key);
        metadata.finalizers.retain(|finalizer| finalizer != FINALIZER);
        store.delete_export(key);
    }
}

fn node((i, name): (usize, &str)) -> Related {
    let addresses = [format!("192.0.2.1{i}"), format!("2001:db8::1{i}")]
        .map(|address| json!({"type": "InternalIP", "address": address}));
    let status = json!({"conditions": [{"type": "Ready", "status": "True"}], "addresses": addresses});
    Related { resource: "nodes", json: json!({"metadata": {"name": name}, "status": status}) }
}

fn load_balancer_status(service: &Service, scenario: &Scenario) -> Status {
    let host = service.metadata.uid.bytes().map(usize::from).fold(0, |sum, byte| (sum * 31 + byte) % 254) + 1;
    let asked_for = service.spec.load_balancer_ip.clone().filter(|_| !scenario.has(State::LoadBalancerIpMismatch));
    let ip = asked_for.unwrap_or(format!("203.0.113.{host}"));
    let mut balancer = LoadBalancerStatus::default();
    if !scenario.has(State::LoadBalancerPending) && !scenario.has(State::LoadBalancerRefused) {
        balancer.ingress.push(Ingress { ip: Some(ip), ..Ingress::default() });
    }
    Status { load_balancer: Some(balancer), ..Status::default() }
}

fn export_conditions(scenario: &Scenario) -> Vec<Condition> {
    let condition = |kind: &str, status: &str, reason: &str, message: &str| Condition {
        kind: kind.into(),
        status: status.into(),
        reason: reason.into(),
        message: message.into(),
        ..Condition::default()
    };
    if scenario.has(State::ExportPending) || scenario.has(State::ExportUnconfirmed) {
        return Vec::new();
    }
    if scenario.has(State::ExportInvalid) {
        return vec![condition(
            "Valid",
            "False",
            "UnsupportedServiceType",
            "the simulator refuses to export this Service",
        )];
    }
    let conflict =
        condition("Conflict", "True", "PortConflict", "a simulated cluster exports this Service with other ports");
    let exported = [condition("Valid", "True", "Valid", ""), condition("Ready", "True", "Exported", "")];
    exported.into_iter().chain(scenario.has(State::ExportConflict).then_some(conflict)).collect()
}
