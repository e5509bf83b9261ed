//! One row of a table: a Service, its slices and what stands behind them, at one moment.

use std::sync::Arc;

use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::trial::{Moment, Trial, listed, time};
use crate::model::{
    endpoints::Tally,
    ensure::diff::apply_patch,
    error::{Error, Reason, Result},
    finding::{Named, Warning},
    names::Labels,
    service::{Object, Service},
    verdict::{
        MemberKind, Policy, Readiness, Set, Wanted,
        snapshot::{Fact, Need, ObjectName, Objects, OtherService, Probed, SeenService, WorkloadKind},
    },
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
    pub has_no_service: bool,
    /// One slice with a ready endpoint, if left out.
    pub slices: Option<Vec<Value>>,
    pub min: Option<usize>,
    pub skip: bool,
    /// The verdict is on the workload of this kind, and not on the Service.
    pub member: Option<String>,
    /// Those that a manifest gives that workload.
    pub images: Labels,
    pub is_one_service: bool,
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
    pub has_too_many_pods: bool,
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

fn all(base: &str, patches: impl IntoIterator<Item = Value>) -> Vec<Value> {
    patches.into_iter().map(|patch| patched(base, &patch)).collect()
}

impl Moment for Row {
    fn services(&self) -> Vec<SeenService> {
        let service: Arc<Service> = patched(SERVICE, &json!(self.service));
        let slices: Vec<_> =
            self.slices.clone().unwrap_or(vec![json!({})]).iter().map(|patch| patched(SLICE, patch)).collect();
        let seen = SeenService { tally: Arc::new(Tally::of(&service, &slices)), service, other_pod_selector: None };
        Vec::from_iter((!self.has_no_service).then_some(seen))
    }

    fn read(&self, need: &Need) -> Result<Fact> {
        let objects = match need {
            Need::Events if self.are_events_down => return Err(Error::new(Reason::ClusterSlow, "that took too long")),
            Need::Events => self.event_objects(),
            _ if self.pods.is_none() => return Err(Error::new(Reason::Forbidden, "forbidden")),
            Need::Pods(_) if self.has_too_many_pods => {
                return Err(Error::new(Reason::LimitExceeded, "there are too many"));
            }
            Need::Pods(_) => self.pod_objects(),
            Need::Workloads(kind) if self.refused.contains(&kind.name().into()) => {
                return Err(Error::new(Reason::Forbidden, "forbidden"));
            }
            Need::Workloads(kind) => all(
                if *kind == WorkloadKind::Rollout { ROLLOUT } else { WORKLOAD },
                self.workloads.get(kind.name()).cloned(),
            ),
            Need::Namespace => vec![json!({})],
            Need::Claims => self.claims.iter().map(|name| json!({"metadata": {"name": name, "uid": name}})).collect(),
            Need::NetworkPolicies => self.policies.iter().map(|spec| json!({"spec": spec})).collect(),
            Need::Nodes | Need::Node(_) => {
                let status = json!({"conditions": [{"type": "Ready", "status": "True"}]});
                self.nodes
                    .iter()
                    .map(|(name, spec)| json!({"metadata": {"name": name}, "spec": spec, "status": status}))
                    .collect()
            }
            Need::PodsElsewhere(_) => return Ok(Fact::Namespaces(self.elsewhere.clone())),
            Need::Services | Need::ServicesWithExternalIps => {
                let other =
                    |patch| ("web".into(), Arc::new(OtherService::from(patched::<Service>(SERVICE, patch))) as _);
                return Ok(Fact::Objects(Objects::new(self.services.iter().map(other))));
            }
            Need::Probe { probe, .. } => {
                return Ok(Fact::Probed(match self.probes[&probe.port].as_str() {
                    "refused" => Probed::Refused,
                    "timed-out" => Probed::TimedOut,
                    "500" => Probed::ServerError(500),
                    "429" => Probed::Intercepted(429),
                    "tunnel" => Probed::TunnelFailed,
                    "forbidden" => Probed::Forbidden,
                    _ => Probed::Answered,
                }));
            }
            other => panic!("one Service does not need {other:?}"),
        };
        Ok(listed(need, objects))
    }
}

impl Row {
    fn pod_objects(&self) -> Vec<Value> {
        let mut pods = all(POD, self.pods.clone().unwrap_or_default());
        for (i, pod) in pods.iter_mut().enumerate() {
            let name = pod["metadata"]["name"].as_str().map_or(format!("p{i}"), String::from);
            apply_patch(&mut pod["metadata"], &json!({"name": name, "uid": name}));
        }
        pods
    }

    fn event_objects(&self) -> Vec<Value> {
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
        all(r#"{"metadata": {}, "type": "Warning"}"#, self.events.iter().map(event))
    }

    /// Its one member.
    pub fn set(&self) -> Set {
        let wanted = |kind| Wanted { kind, name: Some("web".into()), is_optional: false };
        match self.member.as_deref().and_then(MemberKind::named) {
            Some(kind) => {
                let images = [(ObjectName::new(kind.name(), "web"), self.images.clone())].into();
                Set { objects: vec![wanted(kind)], images, ..Set::named([]) }
            }
            None => Set { is_one_service: self.is_one_service, ..Set::named(["web".into()]) },
        }
    }

    /// By endpoints alone, but for what the row itself asks for.
    pub fn policy(&self) -> Policy {
        Policy {
            min_ready: self.min,
            skip_load_balancer: self.skip,
            port_names: self.ports.clone(),
            allow_idle: self.allow_idle.iter().cloned().collect(),
            optional_metrics: self.optional_metrics,
            block_on: self.block_on.iter().map(|name| Warning::named(name).unwrap()).collect(),
            ..Policy::default()
        }
    }

    /// Every warning is looked for, and only those that the row names block. Nothing is probed.
    pub fn inspecting_policy(&self) -> Policy {
        let mut policy = self.policy();
        policy.block_on.insert(Warning::NotProbed);
        policy
    }

    pub fn usual_policy(&self) -> Policy {
        let Policy { port_names, block_on, .. } = self.policy();
        Policy { port_names, block_on, waits_for_proxies: false, ..Policy::usual() }
    }

    pub fn verdict(&self, policy: Policy) -> Result<Readiness> {
        Ok(Trial::new([self.set()], policy).look(&[self], self.at, 0)?.verdicts.remove(0))
    }
}
