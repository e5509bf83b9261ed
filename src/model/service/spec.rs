//! A Service's spec.
//!
//! k8s-openapi's `ServiceSpec` would silently drop both misspelt fields and those newer than svcops. Here each level keeps
//! them in `unknown`, and the cluster says which of the two they are.

use serde::{Deserialize, Serialize};

use super::{IpFamily, IpFamilyPolicy, Object, Protocol, ServiceType, SessionAffinity, TrafficPolicy};
use crate::model::names::Labels;

/// The `clusterIP` of a headless Service.
pub const HEADLESS: &str = "None";

/// A field that is not set is `None` or empty, and is left out of the JSON, as the API server does it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Spec {
    #[serde(rename = "type")]
    pub kind: ServiceType,
    #[serde(skip_serializing_if = "Labels::is_empty")]
    pub selector: Labels,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub ports: Vec<Port>,
    #[serde(rename = "clusterIP", skip_serializing_if = "Option::is_none")]
    pub cluster_ip: Option<String>,
    #[serde(rename = "clusterIPs", skip_serializing_if = "Vec::is_empty")]
    pub cluster_ips: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub ip_families: Vec<IpFamily>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ip_family_policy: Option<IpFamilyPolicy>,
    #[serde(rename = "externalIPs", skip_serializing_if = "Vec::is_empty")]
    pub external_ips: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub external_name: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub external_traffic_policy: Option<TrafficPolicy>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub internal_traffic_policy: Option<TrafficPolicy>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub health_check_node_port: Option<i32>,
    #[serde(rename = "loadBalancerIP", skip_serializing_if = "Option::is_none")]
    pub load_balancer_ip: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub load_balancer_class: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub load_balancer_source_ranges: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub allocate_load_balancer_node_ports: Option<bool>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub publish_not_ready_addresses: bool,
    pub session_affinity: SessionAffinity,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub session_affinity_config: Option<SessionAffinityConfig>,
    /// Its words differ between Kubernetes versions, so only the cluster checks them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub traffic_distribution: Option<String>,
    #[serde(flatten)]
    pub unknown: Object,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Port {
    /// Empty only on a Service's single port.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub name: String,
    pub protocol: Protocol,
    pub port: i32,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub target_port: Option<TargetPort>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node_port: Option<i32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub app_protocol: Option<String>,
    #[serde(flatten)]
    pub unknown: Object,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum TargetPort {
    Number(i32),
    /// The name of a container's port.
    Name(String),
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SessionAffinityConfig {
    #[serde(rename = "clientIP", skip_serializing_if = "Option::is_none")]
    pub client_ip: Option<ClientIpConfig>,
    #[serde(flatten)]
    pub unknown: Object,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ClientIpConfig {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timeout_seconds: Option<i32>,
    #[serde(flatten)]
    pub unknown: Object,
}

impl Spec {
    /// The known fields, by their names in the API.
    pub const FIELDS: [&str; 20] = [
        "allocateLoadBalancerNodePorts",
        "clusterIP",
        "clusterIPs",
        "externalIPs",
        "externalName",
        "externalTrafficPolicy",
        "healthCheckNodePort",
        "internalTrafficPolicy",
        "ipFamilies",
        "ipFamilyPolicy",
        "loadBalancerClass",
        "loadBalancerIP",
        "loadBalancerSourceRanges",
        "ports",
        "publishNotReadyAddresses",
        "selector",
        "sessionAffinity",
        "sessionAffinityConfig",
        "trafficDistribution",
        "type",
    ];

    pub fn is_headless(&self) -> bool {
        self.cluster_ip.as_deref() == Some(HEADLESS)
    }

    pub fn is_load_balancer(&self) -> bool {
        self.kind == ServiceType::LoadBalancer
    }

    pub fn is_external_name(&self) -> bool {
        self.kind == ServiceType::ExternalName
    }

    pub fn is_single_stack(&self) -> bool {
        self.ip_family_policy == Some(IpFamilyPolicy::SingleStack)
    }

    /// Whether the cluster picks this Service's endpoints from Pods.
    pub fn selects_pods(&self) -> bool {
        !self.is_external_name() && !self.selector.is_empty()
    }

    /// Whether the cluster gives each port a node port.
    pub fn allocates_node_ports(&self) -> bool {
        match self.kind {
            ServiceType::NodePort => true,
            ServiceType::LoadBalancer => self.allocate_load_balancer_node_ports != Some(false),
            _ => false,
        }
    }

    pub fn has_node_ports(&self) -> bool {
        self.ports.iter().any(|port| port.node_port.is_some())
    }

    pub fn needs_health_check_port(&self) -> bool {
        self.is_load_balancer() && self.external_traffic_policy == Some(TrafficPolicy::Local)
    }

    pub fn is_externally_accessible(&self) -> bool {
        match self.kind {
            ServiceType::NodePort | ServiceType::LoadBalancer => true,
            ServiceType::ClusterIp => !self.external_ips.is_empty(),
            _ => false,
        }
    }

    /// The node ports that the spec holds or pins, the health check's included.
    pub fn node_ports(&self) -> impl Iterator<Item = i32> {
        self.ports.iter().filter_map(|port| port.node_port).chain(self.health_check_node_port)
    }

    /// The cluster IPs that the spec holds or pins. A headless Service has none.
    pub fn ips(&self) -> impl Iterator<Item = &str> {
        self.cluster_ips.iter().map(String::as_str).filter(|&ip| ip != HEADLESS)
    }

    pub fn affinity_seconds(&self) -> Option<i32> {
        self.session_affinity_config.as_ref()?.client_ip.as_ref()?.timeout_seconds
    }

    /// Where the spec has fields that svcops does not know, such as `spec.ports[0].weight`.
    pub fn unknown_paths(&self) -> Vec<String> {
        let mut paths: Vec<String> = self.unknown.keys().map(|field| format!("spec.{field}")).collect();
        for (i, port) in self.ports.iter().enumerate() {
            paths.extend(port.unknown.keys().map(|field| format!("spec.ports[{i}].{field}")));
        }
        if let Some(config) = &self.session_affinity_config {
            paths.extend(config.unknown.keys().map(|field| format!("spec.sessionAffinityConfig.{field}")));
            let of_client_ip = config.client_ip.iter().flat_map(|client_ip| client_ip.unknown.keys());
            paths.extend(of_client_ip.map(|field| format!("spec.sessionAffinityConfig.clientIP.{field}")));
        }
        paths
    }
}

impl Port {
    /// The name of the container port that this port leads to, if it is given by name.
    pub fn target_name(&self) -> Option<&str> {
        if let Some(TargetPort::Name(name)) = &self.target_port { Some(name) } else { None }
    }

    /// The number of the container port that this port leads to, if it is given by number.
    pub fn target_number(&self) -> Option<i32> {
        if let Some(TargetPort::Number(number)) = self.target_port { Some(number) } else { None }
    }

    /// Whether clients reach both by the same number and protocol.
    pub fn is_known_as(&self, other: &Self) -> bool {
        self.port == other.port && self.protocol == other.protocol
    }

    /// How to speak of the port in a message: by its name, or else its number.
    pub fn label(&self) -> String {
        if self.name.is_empty() { self.port.to_string() } else { self.name.clone() }
    }
}

impl SessionAffinityConfig {
    pub fn lasting(seconds: i32) -> Self {
        let client_ip = ClientIpConfig { timeout_seconds: Some(seconds), ..ClientIpConfig::default() };
        Self { client_ip: Some(client_ip), ..Self::default() }
    }
}
