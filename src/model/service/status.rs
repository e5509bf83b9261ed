//! A Service's status, which its load balancer's controller writes.

use serde::{Deserialize, Serialize};

use super::{Object, Protocol};
use crate::model::phrases::clip;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Status {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub load_balancer: Option<LoadBalancerStatus>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<Condition>,
    #[serde(flatten)]
    pub unknown: Object,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct LoadBalancerStatus {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub ingress: Vec<Ingress>,
    #[serde(flatten)]
    pub unknown: Object,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Ingress {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ip: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hostname: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub ports: Vec<PortStatus>,
    #[serde(flatten)]
    pub unknown: Object,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct PortStatus {
    pub port: i32,
    pub protocol: Protocol,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    #[serde(flatten)]
    pub unknown: Object,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Condition {
    #[serde(rename = "type")]
    pub kind: String,
    pub status: String,
    pub reason: String,
    pub message: String,
    #[serde(flatten)]
    pub unknown: Object,
}

impl Condition {
    /// Most conditions are good news when true. Those that are named for a failure are the other way round.
    pub fn is_bad(&self) -> bool {
        let names_a_failure = ["Error", "Failed", "Failure", "Degraded"].iter().any(|word| self.kind.contains(word));
        self.status == if names_a_failure { "True" } else { "False" }
    }
}

impl std::fmt::Display for Condition {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}={}", self.kind, self.status)?;
        let parts: Vec<_> =
            [&self.reason, &self.message].into_iter().filter(|p| !p.is_empty()).map(|p| clip(p, 300)).collect();
        if parts.is_empty() { Ok(()) } else { write!(f, " ({})", parts.join(": ")) }
    }
}

impl Status {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    pub fn ingress(&self) -> &[Ingress] {
        self.load_balancer.as_ref().map_or(&[], |balancer| &balancer.ingress)
    }

    /// The ports that the load balancer could not set up, each with the error.
    pub fn failed_ports(&self) -> impl Iterator<Item = (&PortStatus, &str)> {
        let ports = self.ingress().iter().flat_map(|ingress| &ingress.ports);
        ports.filter_map(|port| Some((port, port.error.as_deref().filter(|error| !error.is_empty())?)))
    }

    /// The load balancer's IPs and hostnames.
    pub fn hosts(&self) -> impl Iterator<Item = &str> {
        self.ingress().iter().flat_map(Ingress::hosts)
    }
}

impl Ingress {
    pub fn hosts(&self) -> impl Iterator<Item = &str> {
        [&self.ip, &self.hostname].into_iter().flatten().map(String::as_str).filter(|host| !host.is_empty())
    }
}
