//! Nodes, and at which of them to reach a node port.

use k8s_openapi::api::core::v1 as core;

use super::{IpFamily, Spec};

/// Marks a Node that should get no traffic from outside, such as one of the control plane.
const EXCLUDED_LABEL: &str = "node.kubernetes.io/exclude-from-external-load-balancers";

#[derive(Clone, Debug)]
pub struct Node {
    pub name: String,
    is_ready: bool,
    /// Its kubelet has stopped reporting.
    pub is_lost: bool,
    is_cordoned: bool,
    is_excluded: bool,
    is_tainted: bool,
    external_ips: Vec<String>,
    internal_ips: Vec<String>,
}

/// Where node ports are reached. A Service's node ports answer only on addresses of its own IP families.
#[derive(Clone, Debug, Default)]
pub struct NodeAddresses {
    ipv4: Option<String>,
    ipv6: Option<String>,
}

impl From<core::Node> for Node {
    fn from(node: core::Node) -> Self {
        let spec = node.spec.unwrap_or_default();
        let status = node.status.unwrap_or_default();
        let ips = |kind: &str| {
            status.addresses.iter().flatten().filter(|a| a.type_ == kind).map(|a| a.address.clone()).collect()
        };
        let has_readiness =
            |value: &str| status.conditions.iter().flatten().any(|c| c.type_ == "Ready" && c.status == value);
        Self {
            name: node.metadata.name.unwrap_or_default(),
            is_ready: has_readiness("True"),
            is_lost: has_readiness("Unknown"),
            is_cordoned: spec.unschedulable == Some(true),
            is_excluded: node.metadata.labels.is_some_and(|labels| labels.contains_key(EXCLUDED_LABEL)),
            is_tainted: spec.taints.iter().flatten().any(|taint| taint.effect != "PreferNoSchedule"),
            external_ips: ips("ExternalIP"),
            internal_ips: ips("InternalIP"),
        }
    }
}

impl Node {
    /// Whether its address is one to give out by choice.
    pub fn is_preferred(&self) -> bool {
        let has_address = !self.external_ips.is_empty() || !self.internal_ips.is_empty();
        self.is_ready && has_address && !self.is_cordoned && !self.is_excluded
    }

    /// Whether a Pod with no tolerations can be scheduled to it.
    pub fn runs_ordinary_pods(&self) -> bool {
        self.is_ready && !self.is_cordoned && !self.is_tainted
    }
}

impl NodeAddresses {
    /// One host for every Service.
    pub fn given(host: &str) -> Self {
        Self { ipv4: Some(host.into()), ipv6: Some(host.into()) }
    }

    /// For each family, an external IP if any ready Node has one, else an internal one. A cordoned or excluded Node is the
    /// last resort.
    pub fn pick(nodes: &[Node]) -> Self {
        let among = |family: &IpFamily, is_fit: fn(&Node) -> bool| {
            let fit = || nodes.iter().filter(|node| is_fit(node));
            let mut ips = fit().flat_map(|node| &node.external_ips).chain(fit().flat_map(|node| &node.internal_ips));
            ips.find(|ip| IpFamily::of(ip) == *family).cloned()
        };
        let first = |family| among(&family, Node::is_preferred).or_else(|| among(&family, |node| node.is_ready));
        Self { ipv4: first(IpFamily::V4), ipv6: first(IpFamily::V6) }
    }

    /// The primary family's host comes first.
    pub(super) fn for_spec(&self, spec: &Spec) -> Vec<&str> {
        // The dry run of a re-creation may leave the family for the cluster to choose.
        if spec.ip_families.is_empty() {
            return self.ipv4.as_deref().or(self.ipv6.as_deref()).into_iter().collect();
        }
        let host =
            |family: &IpFamily| if *family == IpFamily::V6 { self.ipv6.as_deref() } else { self.ipv4.as_deref() };
        let mut hosts: Vec<&str> = spec.ip_families.iter().filter_map(host).collect();
        hosts.dedup();
        hosts
    }
}
