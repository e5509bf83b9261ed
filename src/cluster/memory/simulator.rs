//! Plays a cluster's controllers for the memory backend: Pods start, load balancers get addresses, exports resolve.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    net::IpAddr,
    time::Duration,
};

use async_trait::async_trait;
use serde_json::{Value, json};
use tokio::{
    sync::mpsc,
    time::{Instant, MissedTickBehavior, interval},
};

use super::{
    MemoryCluster,
    related::Related,
    scenario::{Scenario, State},
    store::{Store, Workload},
};
use crate::{
    dns::Resolver,
    model::{
        export::{Condition, ExportState},
        names::{Labels, ServiceKey},
        readiness::slice::{CONTROLLER, MANAGER_LABEL, SERVICE_LABEL},
        service::{Ingress, LoadBalancerStatus, Port, Service, Status},
    },
};

/// Controllers take a moment, so that a wait has something to wait for.
const TICK: Duration = Duration::from_millis(100);
const PODS: usize = 3;
/// Ties each simulated Pod to one Service.
const SERVICE_UID_LABEL: &str = "simulator.svcops/service-uid";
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
    ticks: usize,
}

/// Attaches a simulator to `cluster`. It runs for as long as the future is polled.
pub fn attach(cluster: &MemoryCluster) -> impl Future<Output = ()> + use<> {
    let (sender, mut changed) = mpsc::unbounded_channel();
    let store = cluster.store.clone();
    store.lock().simulator = Some(sender);
    store.lock().related.push(node());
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
            return;
        };
        let scenario = Scenario::of(&service).unwrap_or_default();
        if scenario.has(State::ClusterUnreachable) {
            self.cutting_watches.insert(key.clone());
        }
        let round = if scenario.has(State::Settling) { self.ticks } else { 0 };
        if round > 0 || service.metadata.is_terminating() {
            self.due.insert(key.clone());
        }
        store.set_workload(&key, Some(workload(&service, &scenario, round)));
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

/// Each Service has Pods of its own, so that Services with one selector can be in different states.
pub fn pod_selector(service: &Service) -> Labels {
    let mut labels = service.spec.selector.clone();
    labels.insert(SERVICE_UID_LABEL.into(), service.metadata.uid.clone());
    labels
}

fn node() -> Related {
    let addresses = ["192.0.2.10", "2001:db8::10"].map(|address| json!({"type": "InternalIP", "address": address}));
    let status = json!({"conditions": [{"type": "Ready", "status": "True"}], "addresses": addresses});
    Related { resource: "nodes", json: json!({"metadata": {"name": "node"}, "status": status}) }
}

fn load_balancer_status(service: &Service, scenario: &Scenario) -> Status {
    let host = service.metadata.uid.bytes().map(usize::from).fold(0, |sum, byte| (sum * 31 + byte) % 254) + 1;
    let ip = service.spec.load_balancer_ip.clone().unwrap_or(format!("203.0.113.{host}"));
    let mut balancer = LoadBalancerStatus::default();
    if !scenario.has(State::LoadBalancerPending) {
        balancer.ingress.push(Ingress { ip: Some(ip), ..Ingress::default() });
    }
    Status { load_balancer: Some(balancer), ..Status::default() }
}

/// The status of each Pod, or `None` if the Pods are ready.
fn unready_status(scenario: &Scenario) -> Option<Value> {
    let container =
        |state: Value, last: Value| json!({"containerStatuses": [{"name": "app", "state": state, "lastState": last}]});
    if scenario.has(State::PodsNotReady) {
        let crash = json!({"terminated": {"exitCode": 1, "reason": "Error"}});
        Some(container(json!({"waiting": {"reason": "CrashLoopBackOff"}}), crash))
    } else if scenario.has(State::Unschedulable) {
        let message = "0/1 nodes are available: 1 Insufficient cpu";
        Some(
            json!({"conditions": [{"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": message}]}),
        )
    } else if scenario.has(State::ImagePullBackOff) {
        let waiting = json!({"reason": "ImagePullBackOff", "message": "Back-off pulling image \"app:missing\""});
        Some(container(json!({"waiting": waiting}), json!({})))
    } else {
        None
    }
}

/// `round` names the Pods, so that a new round replaces them.
fn workload(service: &Service, scenario: &Scenario, round: usize) -> Workload {
    let mut workload = Workload::default();
    let metadata = &service.metadata;
    if scenario.has(State::LoadBalancerPending) {
        let json = json!({
            "metadata": {"namespace": metadata.namespace, "name": metadata.name},
            "involvedObject": {"kind": "Service", "name": metadata.name, "uid": metadata.uid},
            "type": "Warning",
            "reason": "SyncLoadBalancerFailed",
            "message": "Error syncing load balancer: the simulated address pool is empty",
        });
        workload.objects.push(Related { resource: "events", json });
    }
    if !service.spec.selects_pods() || scenario.has(State::EndpointsPending) {
        return workload;
    }

    let unresolved = |port: &&Port| scenario.has(State::TargetPortUnresolved) && port.target_name().is_some();
    let container_port = |port: &Port| {
        let name = if unresolved(&port) { "other" } else { port.target_name()? };
        Some(json!({"name": name, "protocol": port.protocol, "containerPort": 8080}))
    };
    let container =
        json!({"name": "app", "ports": service.spec.ports.iter().filter_map(container_port).collect::<Value>()});
    let mut labels = service.spec.selector.clone();
    if scenario.has(State::NoMatchingPods) {
        misspell(&mut labels);
    }
    labels.insert(SERVICE_UID_LABEL.into(), metadata.uid.clone());
    let unready = unready_status(scenario);
    let status = unready.clone().unwrap_or(json!({"conditions": [{"type": "Ready", "status": "True"}]}));
    let names: Vec<String> = (0..PODS).map(|i| format!("{}-{}", metadata.name, round + i)).collect();
    for name in &names {
        let json = json!({
            "metadata": {"namespace": metadata.namespace, "name": name, "labels": labels},
            "spec": {"nodeName": "node", "containers": [container]},
            "status": status,
        });
        workload.objects.push(Related { resource: "pods", json });
    }

    let unlisted =
        [State::NoMatchingPods, State::NoEndpoints, State::Unschedulable].iter().any(|&state| scenario.has(state));
    let listed = if unlisted { &[] } else { names.as_slice() };
    let endpoint = |name: &String| json!({"conditions": {"serving": unready.is_none()}, "targetRef": {"name": name}});
    let mut labels = metadata.labels.clone();
    labels.extend([(SERVICE_LABEL.into(), metadata.name.clone()), (MANAGER_LABEL.into(), CONTROLLER.into())]);
    let ports = service.spec.ports.iter().filter(|port| !unresolved(port)).map(|port| json!({"name": port.name}));
    workload.slice = serde_json::from_value(json!({
        "metadata": {
            "namespace": metadata.namespace,
            "name": metadata.name,
            "labels": labels,
            "ownerReferences": [{"kind": "Service", "uid": metadata.uid}],
        },
        "ports": ports.collect::<Value>(),
        "endpoints": listed.iter().map(endpoint).collect::<Value>(),
    }))
    .ok();
    workload
}

/// Swaps the last two letters of the first value, which turns `wbe` into `web`.
fn misspell(labels: &mut Labels) {
    if let Some(value) = labels.values_mut().next() {
        let mut letters: Vec<char> = value.chars().collect();
        match letters.as_mut_slice() {
            [.., a, b] if a != b => std::mem::swap(a, b),
            _ => letters.push('s'),
        }
        *value = letters.into_iter().collect();
    }
}

fn export_conditions(scenario: &Scenario) -> Vec<Condition> {
    let condition = |kind: &str, status: &str, reason: &str, message: &str| Condition {
        kind: kind.into(),
        status: status.into(),
        reason: reason.into(),
        message: message.into(),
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

/// Answers for exported Services as a cluster set's DNS would, with their cluster IPs.
pub struct SimulatedDns {
    pub cluster: MemoryCluster,
    pub domain: String,
}

#[async_trait]
impl Resolver for SimulatedDns {
    async fn resolve(&self, name: &str) -> Result<Vec<IpAddr>, String> {
        let store = self.cluster.store.lock();
        let find = || {
            let mut labels = name.strip_suffix(&format!(".svc.{}", self.domain))?.rsplit('.');
            let key = ServiceKey::stored(labels.next()?, labels.next()?);
            let service = store.services.get(&key)?;
            let scenario = Scenario::of(service).unwrap_or_default();
            let is_exported = store.exports.get(&key)?.state() == ExportState::Exported;
            let resolves = is_exported || scenario.has(State::ExportUnconfirmed);
            (resolves && !scenario.has(State::ExportNoDns)).then_some(service)
        };
        let service = find().ok_or("no such name (NXDOMAIN)")?;
        let ips: Vec<IpAddr> = service.spec.ips().filter_map(|ip| ip.parse().ok()).collect();
        // A headless Service resolves to its Pods.
        Ok(if ips.is_empty() { (1..=PODS as u8).map(|n| IpAddr::from([10, 244, 0, n])).collect() } else { ips })
    }
}
