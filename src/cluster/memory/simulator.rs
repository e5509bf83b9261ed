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
    scenario::{Scenario, State},
    store::{Store, Workload},
};
use crate::{
    dns::Resolver,
    model::{
        explain::{Event, Pod, Trouble},
        export::{self, Condition},
        names::ServiceKey,
        service::{Fields, Labels, Object, Service, cluster_ips},
        slice::{CONTROLLER, MANAGER_LABEL, SERVICE_LABEL},
    },
};

/// Controllers take a moment, so that a wait has something to wait for.
const TICK: Duration = Duration::from_millis(100);
const PODS: usize = 3;
const FINALIZER: &str = "simulator.svcops/hold";
const FINALIZER_HOLDS: Duration = Duration::from_secs(30);

#[derive(Default)]
struct Simulator {
    /// The Services to look at on the next tick.
    due: BTreeSet<ServiceKey>,
    cutting_watches: HashSet<ServiceKey>,
    terminating_since: HashMap<ServiceKey, Instant>,
    ticks: usize,
}

/// Attaches a simulator to `cluster`. It runs for as long as the future is polled.
pub fn attach(cluster: &MemoryCluster) -> impl Future<Output = ()> + use<> {
    let (sender, mut changed) = mpsc::unbounded_channel();
    let store = cluster.store.clone();
    store.lock().simulator = Some(sender);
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
        if let Some(export) = store.exports.get_mut(&key) {
            export.status.conditions = export_conditions(&scenario);
        }

        if service.spec.text("type") == "LoadBalancer" {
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
}

fn load_balancer_status(service: &Service, scenario: &Scenario) -> Object {
    let host = service.metadata.uid.bytes().map(usize::from).fold(0, |sum, byte| (sum * 31 + byte) % 254) + 1;
    let ip = Some(service.spec.text("loadBalancerIP").to_owned())
        .filter(|ip| !ip.is_empty())
        .unwrap_or(format!("203.0.113.{host}"));
    let status = if scenario.has(State::LoadBalancerPending) { json!({}) } else { json!({"ingress": [{"ip": ip}]}) };
    Object::from_iter([("loadBalancer".into(), status)])
}

/// `round` names the Pods, so that a new round replaces them.
fn workload(service: &Service, scenario: &Scenario, round: usize) -> Workload {
    let mut workload = Workload::default();
    if scenario.has(State::LoadBalancerPending) {
        let message = "Error syncing load balancer: the simulated address pool is empty".into();
        workload.events.push(Event { reason: "SyncLoadBalancerFailed".into(), message });
    }
    if !service.selects_pods() || scenario.has(State::EndpointsPending) {
        return workload;
    }

    let trouble = [
        (State::PodsNotReady, "CrashLoopBackOff", "container app: exited with code 1, Error"),
        (State::Unschedulable, "Unschedulable", "0/1 nodes are available: 1 Insufficient cpu"),
        (State::ImagePullBackOff, "ImagePullBackOff", "container app: Back-off pulling image \"app:missing\""),
    ];
    let trouble = trouble.iter().find(|(state, ..)| scenario.has(*state));
    let trouble = trouble.map(|&(_, reason, detail)| Trouble { reason: reason.into(), detail: detail.into() });
    let unresolved = |port: &&Object| scenario.has(State::TargetPortUnresolved) && !port.text("targetPort").is_empty();
    let container_ports: Vec<(String, String)> =
        (service.spec.objects("ports").filter(|port| !port.text("targetPort").is_empty()))
            .map(|port| {
                (if unresolved(&port) { "other" } else { port.text("targetPort") }.into(), port.text("protocol").into())
            })
            .collect();
    let mut labels = service.selector();
    if scenario.has(State::NoMatchingPods) {
        misspell(&mut labels);
    }
    for i in 0..PODS {
        let name = format!("{}-{}", service.metadata.name, round + i);
        workload.pods.push((
            labels.clone(),
            Pod { name, trouble: trouble.clone(), ports: container_ports.clone(), ..Pod::default() },
        ));
    }

    let listed =
        ![State::NoMatchingPods, State::NoEndpoints, State::Unschedulable].iter().any(|&state| scenario.has(state));
    let endpoint = |(_, pod): &(Labels, Pod)| json!({"conditions": {"serving": pod.trouble.is_none()}, "targetRef": {"name": pod.name}});
    let mut labels = service.metadata.labels.clone();
    labels.extend([(SERVICE_LABEL.into(), service.metadata.name.clone()), (MANAGER_LABEL.into(), CONTROLLER.into())]);
    let ports =
        service.spec.objects("ports").filter(|port| !unresolved(port)).map(|port| json!({"name": port.text("name")}));
    workload.slice = serde_json::from_value(json!({
        "metadata": {
            "namespace": service.metadata.namespace,
            "name": service.metadata.name,
            "labels": labels,
            "ownerReferences": [{"kind": "Service", "uid": service.metadata.uid}],
        },
        "ports": ports.collect::<Value>(),
        "endpoints": workload.pods.iter().filter(|_| listed).map(endpoint).collect::<Value>(),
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
    if scenario.has(State::ExportPending) {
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
            store.exports.get(&key).filter(|export| export.state() == export::State::Exported)?;
            store
                .services
                .get(&key)
                .filter(|service| !Scenario::of(service).unwrap_or_default().has(State::ExportNoDns))
        };
        let service = find().ok_or("no such name (NXDOMAIN)")?;
        let ips: Vec<IpAddr> = cluster_ips(&service.spec).filter_map(|ip| ip.parse().ok()).collect();
        // A headless Service resolves to its Pods.
        Ok(if ips.is_empty() { (1..=PODS as u8).map(|n| IpAddr::from([10, 244, 0, n])).collect() } else { ips })
    }
}
