//! What stands behind a simulated Service: a Deployment, its Pods and their events, and the slice that lists them.
//!
//! These are real objects, as a cluster would hold them, so the diagnosis that reads them is the real one.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use serde_json::{Value, json};

use super::pod::{self, LOG};
use crate::{
    cluster::memory::{
        related::{LOGS, PROXY, Related, SLICES},
        scenario::{Scenario, State},
    },
    model::{
        endpoints::slice::{CONTROLLER, MANAGER_LABEL, SERVICE_LABEL},
        names::Labels,
        service::{IpFamily, Port, Service},
    },
};

pub const PODS: usize = 3;
pub const NODES: [&str; 2] = ["node", "node-2"];
/// The age in seconds that a ready Pod is born with, so that it has settled and is past its start.
const SETTLED: i64 = 3_600;
/// Ties each simulated Pod to one Service.
const SERVICE_UID_LABEL: &str = "simulator.svcops/service-uid";
/// In each of these states no Pod is ready.
const UNREADY: [State; 13] = [
    State::Evicted,
    State::HookFailed,
    State::StalePod,
    State::NodeLost,
    State::Crashing,
    State::Unschedulable,
    State::ImagePull,
    State::VolumePending,
    State::MountFailed,
    State::ConfigError,
    State::Initializing,
    State::ProbeFailing,
    State::ReadinessGate,
];

/// Each Service has Pods of its own, so that Services with one selector can be in different states.
pub fn pod_selector(service: &Service) -> Labels {
    let mut labels = service.spec.selector.clone();
    labels.insert(SERVICE_UID_LABEL.into(), service.metadata.uid.clone());
    labels
}

/// The Pods and other objects that `service` has, or will have once it is written.
pub fn objects_behind(service: &Service) -> Vec<Related> {
    build(service, &Scenario::of(service).unwrap_or_default(), 0)
}

struct Builder<'a> {
    service: &'a Service,
    scenario: &'a Scenario,
    /// The Pods' labels.
    labels: Labels,
    objects: Vec<Related>,
    endpoints: Vec<Value>,
}

/// `round` names the Pods, so that a new round replaces them.
pub fn build(service: &Service, scenario: &Scenario, round: usize) -> Vec<Related> {
    let mut builder =
        Builder { service, scenario, labels: pod_selector(service), objects: Vec::new(), endpoints: Vec::new() };
    if scenario.has(State::LoadBalancerPending) || scenario.has(State::LoadBalancerRefused) {
        let message = "Error syncing load balancer: the simulated address pool is empty";
        builder.event("Service", &service.metadata.name, &service.metadata.uid, "SyncLoadBalancerFailed", message);
    }
    builder.ingress();
    if scenario.has(State::ForeignEndpoints) {
        let slice = builder.slice("someone-else", json!([{"addresses": ["198.51.100.7"]}]));
        builder.objects.push(slice);
    }
    if !service.spec.selects_pods() || scenario.has(State::EndpointsPending) {
        return builder.objects;
    }
    if scenario.has(State::SelectorNearMiss) {
        builder.labels = misspelt(service.spec.selector.clone());
    }
    builder.workloads(round);
    builder.job();
    if scenario.has(State::NetworkPolicyDenies) {
        let spec = json!({"podSelector": {"matchLabels": builder.labels}, "policyTypes": ["Ingress"]});
        builder.add("networkpolicies", &format!("deny-{}", service.metadata.name), json!({"spec": spec}));
    }
    let slice = builder.slice(CONTROLLER, builder.endpoints.clone().into());
    builder.objects.push(slice);
    builder.objects
}

impl Builder<'_> {
    /// Returns the object's UID.
    fn add(&mut self, resource: &'static str, name: &str, mut json: Value) -> String {
        let own = &self.service.metadata;
        let is_elsewhere = self.scenario.has(State::PodsInOtherNamespace) && resource != "events";
        let uid = format!("{}-{resource}-{name}", own.uid);
        json["metadata"]["namespace"] = if is_elsewhere { "elsewhere" } else { &own.namespace }.into();
        json["metadata"]["name"] = name.into();
        json["metadata"]["uid"] = uid.as_str().into();
        self.objects.push(Related { resource, json });
        uid
    }

    fn event(&mut self, kind: &str, name: &str, uid: &str, reason: &str, message: &str) {
        let about = json!({"kind": kind, "name": name, "uid": uid});
        let event = json!({
            "involvedObject": about, "type": "Warning", "reason": reason, "message": message,
            "count": 5, "firstTimestamp": pod::ago(60), "lastTimestamp": pod::ago(0),
        });
        self.add("events", uid, event);
    }

    fn workloads(&mut self, round: usize) {
        let has = |state| self.scenario.has(state);
        let name = &self.service.metadata.name;
        let trouble = UNREADY.into_iter().find(|&state| has(state));
        let mut troubles = vec![trouble; if has(State::ScaledToZero) || has(State::PodsNotCreated) { 0 } else { PODS }];
        let mut status = json!({"replicas": troubles.len(), "updatedReplicas": troubles.len(), "availableReplicas": if trouble.is_some() { 0 } else { troubles.len() }});
        if has(State::PodsNotCreated) {
            let message =
                "pods is forbidden: exceeded quota: simulated, requested: pods=1, used: pods=0, limited: pods=0";
            status["conditions"] =
                json!([{"type": "ReplicaFailure", "status": "True", "reason": "FailedCreate", "message": message}]);
        }
        if has(State::RolloutIncomplete) {
            troubles.push(Some(State::Crashing));
            status["replicas"] = troubles.len().into();
            status["updatedReplicas"] = 1.into();
        }
        if let Some(first) = troubles.first_mut().filter(|_| has(State::SomePodsNotReady)) {
            *first = Some(State::ProbeFailing);
        }
        if has(State::CapacityLost) {
            troubles.iter_mut().skip(1).for_each(|trouble| *trouble = Some(State::ProbeFailing));
            status["availableReplicas"] = 1.into();
        }
        let has_second_workload = has(State::SeveralWorkloads);
        let replicas = if has(State::ScaledToZero) { 0 } else { PODS };
        let spec = json!({"replicas": replicas, "selector": {}, "template": {"metadata": {"labels": self.labels}}});
        let own_labels = &self.service.metadata.labels;
        if has(State::StalePod) {
            let status = json!({"replicas": PODS, "currentRevision": "1", "updateRevision": "2"});
            self.add("statefulsets", name, json!({"metadata": {"labels": own_labels}, "spec": spec, "status": status}));
        } else if has(State::RolloutAborted) {
            let message = "RolloutAborted: Rollout aborted update to revision 2: Metric \"errors\" assessed Failed";
            let status = json!({"observedGeneration": "1", "phase": "Degraded", "abort": true, "message": message});
            self.add(
                "rollouts",
                name,
                json!({"metadata": {"labels": own_labels, "generation": 1}, "spec": spec, "status": status}),
            );
        } else {
            self.add("deployments", name, json!({"metadata": {"labels": own_labels}, "spec": spec, "status": status}));
        }
        for (i, trouble) in troubles.into_iter().enumerate() {
            self.pod(name, round + i, trouble);
        }
        if has_second_workload {
            self.pod(&format!("{name}-console"), 0, None);
        }
    }

    fn ingress(&mut self) {
        let is_broken = self.scenario.has(State::RouteBroken);
        let Some(port) = self.service.spec.ports.first().filter(|_| is_broken || self.scenario.has(State::Route))
        else {
            return;
        };
        let own = &self.service.metadata;
        let port = if is_broken { json!({"name": "missing"}) } else { json!({"number": port.port}) };
        let path = json!({"path": "/", "pathType": "Prefix", "backend": {"service": {"name": own.name, "port": port}}});
        let host = format!("{}.{}.example", own.name, own.namespace);
        let spec = json!({"tls": [{"hosts": [host]}], "rules": [{"host": host, "http": {"paths": [path]}}]});
        self.add("ingresses", &own.name, json!({"metadata": {"labels": own.labels}, "spec": spec}));
    }

    fn job(&mut self) {
        let has_failed = self.scenario.has(State::JobFailed);
        if !has_failed && !self.scenario.has(State::JobComplete) {
            return;
        }
        let name = format!("{}-migrate", self.service.metadata.name);
        let status = match has_failed {
            true => json!({"failed": 1, "conditions": [{
                "type": "Failed", "status": "True", "lastTransitionTime": pod::ago(0),
                "reason": "BackoffLimitExceeded", "message": "Job has reached the specified backoff limit",
            }]}),
            false => json!({"succeeded": 1, "conditions": [{"type": "Complete", "status": "True"}]}),
        };
        let labels = json!({"job-name": name});
        let spec = json!({"template": {"metadata": {"labels": labels}}});
        self.add(
            "jobs",
            &name,
            json!({"metadata": {"labels": self.service.metadata.labels}, "spec": spec, "status": status}),
        );
        if has_failed {
            let owner = json!({"apiVersion": "batch/v1", "kind": "Job", "name": name, "uid": "", "controller": true});
            let mut pod = json!({"metadata": {"labels": labels, "ownerReferences": [owner]}, "spec": {"containers": [{"name": "app"}]}});
            pod::put_in(State::JobFailed, &mut pod, "");
            self.add("pods", &format!("{name}-0"), pod);
            self.add(LOGS, &format!("{name}-0"), json!({"text": LOG}));
        }
    }

    fn pod(&mut self, deployment: &str, number: usize, trouble: Option<State>) {
        let name = format!("{deployment}-{number}");
        let node = if self.scenario.has(State::LocalTrafficPolicy) { NODES[0] } else { NODES[number % NODES.len()] };
        let mut labels = self.labels.clone();
        let (kind, owner, revision_label) = match trouble {
            Some(State::StalePod) => ("StatefulSet", deployment.into(), "controller-revision-hash"),
            _ if self.scenario.has(State::RolloutAborted) => {
                ("ReplicaSet", format!("{deployment}-1"), "rollouts-pod-template-hash")
            }
            _ => ("ReplicaSet", format!("{deployment}-1"), "pod-template-hash"),
        };
        labels.insert(revision_label.into(), "1".into());
        let owner = json!({"apiVersion": "apps/v1", "kind": kind, "name": owner, "uid": "", "controller": true});
        let mut pod = json!({
            "metadata": {"labels": labels, "ownerReferences": [owner], "creationTimestamp": pod::ago(if trouble.is_some() { 60 } else { SETTLED })},
            "spec": {"nodeName": node, "containers": [{"name": "app", "image": "app:missing", "ports": self.container_ports(self.scenario.has(State::TargetPortUndeclared).into())}]},
            "status": {"phase": "Running", "conditions": [{"type": "Ready", "status": if trouble.is_some() { "False" } else { "True" }}]},
        });
        let ip = self.pod_ip(number);
        pod["status"]["podIPs"] = json!([{"ip": ip}]);
        let state = trouble.or(self.scenario.has(State::Restarting).then_some(State::Restarting));
        let event = state.and_then(|state| pod::put_in(state, &mut pod, deployment));
        self.add(LOGS, &name, json!({"text": LOG}));
        let has = |state| self.scenario.has(state);
        if has(State::Settling) {
            pod["status"]["conditions"][0]["lastTransitionTime"] = pod::ago(0).into();
        }
        if [State::NotListening, State::ServerError, State::NotProbed].into_iter().any(has) {
            self.add(PROXY, &name, json!({"refuses": has(State::NotListening), "fails": has(State::ServerError)}));
        }
        if let Some(containers) =
            pod["spec"]["containers"].as_array_mut().filter(|_| self.scenario.has(State::TargetPortAmbiguous))
        {
            containers.push(json!({"name": "sidecar", "ports": self.container_ports(1)}));
        }
        let is_listed = !pod["spec"]["nodeName"].is_null()
            && trouble != Some(State::Evicted)
            && ![State::SelectorNearMiss, State::NoEndpoints, State::PodsInOtherNamespace]
                .iter()
                .any(|&state| self.scenario.has(state));
        let uid = self.add("pods", &name, pod);
        if let Some((reason, message)) = event {
            self.event("Pod", &name, &uid, reason, message);
        }
        if trouble == Some(State::VolumePending) && number.is_multiple_of(PODS) {
            let claim = self.add("persistentvolumeclaims", deployment, json!({"status": {"phase": "Pending"}}));
            self.event(
                "PersistentVolumeClaim",
                deployment,
                &claim,
                "ProvisioningFailed",
                "storageclass.storage.k8s.io \"fast\" not found",
            );
        }
        if is_listed {
            self.endpoints.push(
                json!({"addresses": [ip], "conditions": {"serving": trouble.is_none()}, "targetRef": {"name": name}, "nodeName": node}),
            );
        }
    }

    /// Another selector has other IPs, so that a switch shows in a verdict's endpoints.
    fn pod_ip(&self, number: usize) -> String {
        let subnet = BuildHasherDefault::<DefaultHasher>::default().hash_one(&self.labels) % 256;
        let host = number % 250 + 1;
        match self.service.spec.ip_families.first() {
            Some(IpFamily::V6) => format!("fd00:10:244:{subnet:x}::{host:x}"),
            _ => format!("10.244.{subnet}.{host}"),
        }
    }

    fn is_unresolved(&self, port: &Port) -> bool {
        self.scenario.has(State::TargetPortUnresolved) && port.target_name().is_some()
    }

    /// With a `shift`, they have other numbers than the Service's targets.
    fn container_ports(&self, shift: i32) -> Value {
        let declare = |port: &Port| {
            let name = if self.is_unresolved(port) { Some("other") } else { port.target_name() };
            json!({"name": name, "protocol": port.protocol, "containerPort": port.target_number().unwrap_or(8080) + 10_000 * shift})
        };
        self.service.spec.ports.iter().map(declare).collect()
    }

    fn slice(&self, manager: &str, endpoints: Value) -> Related {
        let (metadata, spec) = (&self.service.metadata, &self.service.spec);
        let mut labels = metadata.labels.clone();
        labels.extend([(SERVICE_LABEL.into(), metadata.name.clone()), (MANAGER_LABEL.into(), manager.into())]);
        let served = spec.ports.iter().filter(|port| !self.is_unresolved(port));
        let port = |port: &Port| json!({"name": port.name, "protocol": port.protocol, "port": port.target_number().unwrap_or(8080)});
        let json = json!({
            "metadata": {
                "namespace": metadata.namespace,
                "name": format!("{}-{}", metadata.name, if manager == CONTROLLER { "pods" } else { manager }),
                "labels": labels,
                "ownerReferences": [{"kind": "Service", "uid": metadata.uid}],
            },
            "addressType": spec.ip_families.first(),
            "ports": served.map(port).collect::<Value>(),
            "endpoints": endpoints,
        });
        Related { resource: SLICES, json }
    }
}

/// Swaps the last two letters of the first value, which turns `wbe` into `web`.
fn misspelt(mut labels: Labels) -> Labels {
    if let Some(value) = labels.values_mut().next() {
        let mut letters: Vec<char> = value.chars().collect();
        match letters.as_mut_slice() {
            [.., a, b] if a != b => std::mem::swap(a, b),
            _ => letters.push('s'),
        }
        *value = letters.into_iter().collect();
    }
    labels
}
