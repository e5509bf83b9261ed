//! A Service as the cluster stores it.
//!
//! The spec stays JSON: a typed struct would silently drop both misspelt fields and those newer than svcops.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::names::ServiceKey;

pub type Labels = BTreeMap<String, String>;
pub type Object = Map<String, Value>;

/// Everything but `managedFields`, which is most of an object's size and of no use here.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Service {
    pub metadata: Metadata,
    pub spec: Object,
    #[serde(skip_serializing_if = "Map::is_empty")]
    pub status: Object,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Metadata {
    pub name: String,
    pub namespace: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub uid: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub resource_version: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub creation_timestamp: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deletion_timestamp: Option<String>,
    #[serde(skip_serializing_if = "Labels::is_empty")]
    pub labels: Labels,
    #[serde(skip_serializing_if = "Labels::is_empty")]
    pub annotations: Labels,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub owner_references: Vec<Owner>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub finalizers: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Owner {
    pub api_version: String,
    pub kind: String,
    pub name: String,
    pub uid: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub controller: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub block_owner_deletion: Option<bool>,
}

impl Metadata {
    pub fn key(&self) -> ServiceKey {
        ServiceKey::stored(&self.namespace, &self.name)
    }

    pub fn is_terminating(&self) -> bool {
        self.deletion_timestamp.is_some()
    }

    /// The resourceVersion as a number. Within one resource these only grow.
    pub fn version(&self) -> u64 {
        self.resource_version.parse().unwrap_or(0)
    }

    /// What a new object can take over from this one.
    pub fn portable(&self) -> Self {
        Self {
            name: self.name.clone(),
            namespace: self.namespace.clone(),
            labels: self.labels.clone(),
            annotations: self.annotations.clone(),
            owner_references: self.owner_references.clone(),
            ..Self::default()
        }
    }
}

impl Service {
    pub fn key(&self) -> ServiceKey {
        self.metadata.key()
    }

    /// The object as the API spells it, with `apiVersion` and `kind`.
    pub fn to_json(&self) -> Value {
        let mut json = serde_json::json!(self);
        json["apiVersion"] = "v1".into();
        json["kind"] = "Service".into();
        json
    }

    pub fn selector(&self) -> Labels {
        let pairs = self.spec.get("selector").and_then(Value::as_object).into_iter().flatten();
        pairs.map(|(key, value)| (key.clone(), value.as_str().unwrap_or_default().to_owned())).collect()
    }

    /// Whether the cluster picks this Service's endpoints from Pods.
    pub fn selects_pods(&self) -> bool {
        self.spec.text("type") != "ExternalName"
            && self.spec.get("selector").and_then(Value::as_object).is_some_and(|selector| !selector.is_empty())
    }

    /// The load balancer's IPs and hostnames.
    pub fn ingress(&self) -> impl Iterator<Item = &str> {
        let entries = self.status.get("loadBalancer").and_then(Value::as_object).into_iter();
        entries
            .flat_map(|balancer| balancer.objects("ingress"))
            .flat_map(|entry| [entry.text("ip"), entry.text("hostname")])
            .filter(|host| !host.is_empty())
    }
}

/// Reads fields of a JSON object as Kubernetes does: an absent field is its type's zero value.
pub trait Fields {
    fn text(&self, field: &str) -> &str;
    fn number(&self, field: &str) -> i64;
    fn list(&self, field: &str) -> &[Value];

    fn texts(&self, field: &str) -> impl Iterator<Item = &str> {
        self.list(field).iter().filter_map(Value::as_str)
    }

    fn objects(&self, field: &str) -> impl Iterator<Item = &Object> {
        self.list(field).iter().filter_map(Value::as_object)
    }
}

impl Fields for Object {
    fn text(&self, field: &str) -> &str {
        self.get(field).and_then(Value::as_str).unwrap_or_default()
    }

    fn number(&self, field: &str) -> i64 {
        self.get(field).and_then(Value::as_i64).unwrap_or_default()
    }

    fn list(&self, field: &str) -> &[Value] {
        self.get(field).and_then(Value::as_array).map_or(&[], Vec::as_slice)
    }
}

pub fn ports_mut(spec: &mut Object) -> impl Iterator<Item = &mut Object> {
    spec.get_mut("ports").and_then(Value::as_array_mut).into_iter().flatten().filter_map(Value::as_object_mut)
}

pub fn is_headless(spec: &Object) -> bool {
    spec.text("clusterIP") == "None"
}

/// Whether the cluster gives each of this spec's ports a node port.
pub fn allocates_node_ports(spec: &Object) -> bool {
    match spec.text("type") {
        "NodePort" => true,
        "LoadBalancer" => spec.get("allocateLoadBalancerNodePorts") != Some(&Value::Bool(false)),
        _ => false,
    }
}

pub fn needs_health_check_port(spec: &Object) -> bool {
    spec.text("type") == "LoadBalancer" && spec.text("externalTrafficPolicy") == "Local"
}

pub fn is_externally_accessible(spec: &Object) -> bool {
    match spec.text("type") {
        "NodePort" | "LoadBalancer" => true,
        "ClusterIP" => !spec.list("externalIPs").is_empty(),
        _ => false,
    }
}

/// The node ports that a spec holds or pins, the health check's included.
pub fn node_ports(spec: &Object) -> impl Iterator<Item = i64> {
    let ports = spec.objects("ports").map(|port| port.number("nodePort"));
    ports.chain([spec.number("healthCheckNodePort")]).filter(|&number| number != 0)
}

pub fn cluster_ips(spec: &Object) -> impl Iterator<Item = &str> {
    spec.texts("clusterIPs").filter(|&ip| ip != "None")
}

pub fn family_of(ip: &str) -> &'static str {
    if ip.contains(':') { "IPv6" } else { "IPv4" }
}

pub fn selects(selector: &Labels, labels: &Labels) -> bool {
    selector.iter().all(|(key, value)| labels.get(key) == Some(value))
}
