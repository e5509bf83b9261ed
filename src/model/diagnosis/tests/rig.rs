//! One row of a table: a Service, its slices and what stands behind them, at one moment.

use std::sync::Arc;

use k8s_openapi::{
    api::{apps::v1 as apps, batch::v1::Job, core::v1 as core, networking::v1::NetworkPolicy},
    jiff::Timestamp,
};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::model::{
    diagnosis::{
        facts::{Depth, Events, Fact, Facts, List, Need, ObjectName, Pod, PodLabels, Probed, Rollout, WorkloadKind},
        *,
    },
    ensure::diff::apply_patch,
    error::{Error, Reason, Result},
    finding::{Named, Warning},
    names::{Namespace, selects},
    readiness::{Policy, Readiness, Tally, verdict},
    service::{Object, Service},
};

/// Each case patches this Service, and each of its slices patches this slice.
const SERVICE: &str = r#"{
    "metadata": {"namespace": "shop", "name": "web", "uid": "u1", "labels": {"svcops/generation": "2"}},
    "spec": {"type": "ClusterIP", "ipFamilies": ["IPv4"], "selector": {"app": "wbe"}, "ports": [{"name": "http", "port": 80, "protocol": "TCP", "targetPort": "web"}]}
}"#;
const SLICE: &str = r#"{
    "metadata": {
        "labels": {"svcops/generation": "2", "endpointslice.kubernetes.io/managed-by": "endpointslice-controller.k8s.io"},
        "ownerReferences": [{"kind": "Service", "uid": "u1"}]
    },
    "ports": [{"name": "http", "port": 8080}],
    "endpoints": [{"targetRef": {"name": "a"}, "conditions": {"ready": true, "serving": true}}]
}"#;

/// Each of a case's Pods patches this one, which is ready.
const POD: &str = r#"{
    "metadata": {"labels": {"app": "wbe", "pod-template-hash": "h"}, "ownerReferences": [{"kind": "ReplicaSet", "name": "web-h", "controller": true}]},
    "spec": {"nodeName": "n1", "containers": [{"name": "app", "image": "app:1", "ports": [{"name": "metrics", "containerPort": 9090}]}]},
    "status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}
}"#;
/// And each workload this one, whose rollout is complete, whatever its kind.
const WORKLOAD: &str = r#"{
    "metadata": {"name": "web", "uid": "web", "generation": 1},
    "spec": {"replicas": 1, "template": {"metadata": {"labels": {"app": "wbe"}}}},
    "status": {
        "observedGeneration": 1, "replicas": 1, "updatedReplicas": 1, "availableReplicas": 1, "readyReplicas": 1, "active": 1,
        "desiredNumberScheduled": 1, "currentNumberScheduled": 1, "updatedNumberScheduled": 1, "numberAvailable": 1
    }
}"#;

const ROLLOUT: &str = r#"{
    "metadata": {"name": "web", "generation": 2},
    "spec": {"selector": {"matchLabels": {"app": "wbe"}}},
    "status": {"observedGeneration": "2", "phase": "Healthy"}
}"#;

#[derive(Default, serde::Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Row {
    pub case: String,
    pub service: Object,
    /// One slice with a ready endpoint, if left out.
    pub slices: Option<Vec<Value>>,
    pub min: Option<usize>,
    pub skip: bool,
    /// The verdict is on the workload of this kind, and not on the Service.
    pub member: Option<String>,
    /// An earlier look found that workload's rollout, or that Job, incomplete.
    pub was_under_way: bool,
    pub allow_idle: Vec<String>,
    pub optional_metrics: bool,
    pub ports: Vec<String>,
    pub block_on: Vec<String>,
    /// If this is left out, nothing but events may be read.
    pub pods: Option<Vec<Value>>,
    /// By kind.
    pub workloads: Object,
    /// The kinds of workload that may not be read.
    pub refused: Vec<String>,
    /// Each is its object, its reason and its message, and perhaps a patch. It is a Warning of this moment.
    pub events: Vec<Vec<Value>>,
    pub are_events_down: bool,
    /// The second of the row's moment. A number in a field that ends in "At", "Time" or "Timestamp" is such a second too.
    pub at: i64,
    /// Unbound ones, whose UIDs are their names.
    pub claims: Vec<String>,
    /// Their specs.
    pub policies: Vec<Value>,
    /// From each ready Node's name to its spec.
    pub nodes: Object,
    /// There are more Pods than these.
    pub is_cut_short: bool,
    pub elsewhere: Vec<String>,
    /// Other Services.
    pub services: Vec<Value>,
    /// What each port's number gives when it is probed. Any other must not be probed.
    pub probes: std::collections::BTreeMap<i32, String>,

    pub blockers: Vec<String>,
    pub causes: Vec<String>,
    pub warnings: Vec<String>,
    pub counts: Option<(usize, usize)>,
    pub says: String,
    pub never_says: Option<String>,
}

pub fn time(second: i64) -> Timestamp {
    Timestamp::from_second(1_800_000_000 + second).unwrap()
}

fn spell_times(json: &mut Value) {
    match json {
        Value::Array(items) => items.iter_mut().for_each(spell_times),
        Value::Object(fields) => {
            for (name, value) in fields {
                match value.as_i64().filter(|_| ["At", "Time", "Timestamp"].iter().any(|end| name.ends_with(end))) {
                    Some(second) => *value = time(second).to_string().into(),
                    None => spell_times(value),
                }
            }
        }
        _ => {}
    }
}

fn patched<T: DeserializeOwned>(base: &str, patch: &Value) -> T {
    let mut json: Value = base.parse().unwrap();
    apply_patch(&mut json, patch);
    spell_times(&mut json);
    serde_json::from_value(json).unwrap()
}

fn list<K: DeserializeOwned, T: From<K>>(base: &str, patches: impl IntoIterator<Item = Value>) -> List<T> {
    List { items: patches.into_iter().map(|patch| patched::<K>(base, &patch).into()).collect(), truncated: false }
}

impl Row {
    fn read(&self, need: &Need) -> Result<Fact> {
        if let Need::Events(_) = need {
            if self.are_events_down {
                return Err(Error::new(Reason::ClusterSlow, "that took too long"));
            }
            let event = |row: &Vec<Value>| {
                let (kind, name) = row[0].as_str().unwrap().split_once('/').unwrap();
                let uid = if kind == "Service" { "u1" } else { name };
                let mut event = json!({
                    "involvedObject": {"kind": kind, "name": name, "uid": uid},
                    "reason": row[1], "message": row[2], "lastTimestamp": self.at,
                });
                apply_patch(&mut event, row.get(3).unwrap_or(&json!({})));
                event
            };
            let events =
                list::<core::Event, _>(r#"{"metadata": {}, "type": "Warning"}"#, self.events.iter().map(event));
            return Ok(Fact::Events(Events::new(events.items, false)));
        }
        let mut pods =
            list::<core::Pod, Pod>(POD, self.pods.clone().ok_or(Error::new(Reason::Forbidden, "forbidden"))?);
        for (i, pod) in pods.items.iter_mut().enumerate() {
            if pod.name.is_empty() {
                pod.name = format!("p{i}");
            }
            pod.uid.clone_from(&pod.name);
        }
        Ok(match need {
            Need::Pods(selector) | Need::HealthyPods { labels: selector, .. } => {
                pods.items.retain(|pod| selects(selector, &pod.labels));
                Fact::Pods(List { items: pods.items.into_iter().map(Arc::new).collect(), truncated: self.is_cut_short })
            }
            Need::PodLabels => Fact::PodLabels(PodLabels::new(pods.items.into_iter().map(|pod| pod.labels), false)),
            Need::PodsElsewhere(_) => Fact::Namespaces(self.elsewhere.clone()),
            Need::Workloads(kind) | Need::Workload(kind, _) if self.refused.contains(&kind.name().into()) => {
                return Err(Error::new(Reason::Forbidden, "forbidden"));
            }
            Need::Workloads(kind) | Need::Workload(kind, _) => {
                let patch = self.workloads.get(kind.name()).cloned();
                Fact::Workloads(match kind {
                    WorkloadKind::Deployment => list::<apps::Deployment, _>(WORKLOAD, patch),
                    WorkloadKind::StatefulSet => list::<apps::StatefulSet, _>(WORKLOAD, patch),
                    WorkloadKind::DaemonSet => list::<apps::DaemonSet, _>(WORKLOAD, patch),
                    WorkloadKind::Job => list::<Job, _>(WORKLOAD, patch),
                    WorkloadKind::Rollout => list::<Rollout, _>(ROLLOUT, patch),
                })
            }
            Need::Namespace => Fact::Namespaces(vec!["shop".into()]),
            Need::Claim(_) => {
                let claim = |name: &String| json!({"metadata": {"name": name, "uid": name}});
                Fact::Claims(list::<core::PersistentVolumeClaim, _>("{}", self.claims.iter().map(claim)))
            }
            Need::NetworkPolicies => Fact::NetworkPolicies(list::<NetworkPolicy, _>(
                "{}",
                self.policies.iter().map(|spec| json!({"spec": spec})),
            )),
            Need::Nodes | Need::Node(_) => {
                let node = |(name, spec)| json!({"metadata": {"name": name}, "spec": spec});
                Fact::Nodes(list::<core::Node, _>(
                    r#"{"status": {"conditions": [{"type": "Ready", "status": "True"}]}}"#,
                    self.nodes.iter().map(node),
                ))
            }
            Need::ServicesWithExternalIps => Fact::Services(list::<Service, _>(SERVICE, self.services.clone())),
            Need::Probe(probe) => Fact::Probed(match self.probes[&probe.port].as_str() {
                "refused" => Probed::Refused,
                "silent" => Probed::Silent,
                "forbidden" => Probed::Forbidden,
                _ => Probed::Answered,
            }),
            other => panic!("one Service does not need {other:?}"),
        })
    }

    pub fn policy(&self, inspect: bool) -> Policy {
        Policy {
            min_ready: self.min,
            skip_load_balancer: self.skip,
            port_names: self.ports.clone(),
            inspect: Some(inspect),
            allow_idle: self.allow_idle.iter().cloned().collect(),
            optional_metrics: self.optional_metrics,
            block_on: self.block_on.iter().map(|name| Warning::named(name).unwrap()).collect(),
            ..Policy::default()
        }
    }

    /// The verdict from the watches, and its diagnosis.
    pub fn diagnose(&self, policy: &Policy) -> (Readiness, Result<Diagnosis>) {
        let service: Arc<Service> = patched(SERVICE, &json!(self.service));
        let slices: Vec<_> =
            self.slices.clone().unwrap_or(vec![json!({})]).iter().map(|patch| patched(SLICE, patch)).collect();
        let tally = Tally::of(&service, &slices);
        let mut plain = verdict(service.clone(), &tally, policy);
        add_free_warnings(&mut plain, &tally, policy);
        let pod_selector = service.spec.selector.clone();
        let (subject, plain) = match self.member.as_deref().and_then(WorkloadKind::named) {
            Some(kind) => (Subject::Object { is_optional: false }, Readiness::of_object(kind.name(), "web")),
            None => (Subject::Service, plain),
        };
        let rolling = self.was_under_way.then(|| ObjectName::new(plain.kind, "web")).into_iter().collect();
        let cases = [Case { subject, verdict: plain.clone(), pod_selector, rolling }];
        let question = Question {
            namespace: Namespace::new("shop").unwrap(),
            policy: Arc::new(policy.clone()),
            depth: Depth::All,
        };
        let mut facts = Facts::new(time(self.at));
        loop {
            let diagnoses = diagnose(&cases, &question, &facts);
            let needs = facts.take_needs();
            if needs.is_empty() {
                return (plain, diagnoses.map(|mut all| all.remove(0)));
            }
            for need in needs {
                facts.insert(need.clone(), self.read(&need).map(Arc::new));
            }
        }
    }
}
