//! A Service's status, which its load balancer's controller writes.

use serde::{Deserialize, Serialize};

use super::Object;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Status {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub load_balancer: Option<LoadBalancerStatus>,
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
    #[serde(flatten)]
    pub unknown: Object,
}

impl Status {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    pub fn ingress(&self) -> &[Ingress] {
        self.load_balancer.as_ref().map_or(&[], |balancer| &balancer.ingress)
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
