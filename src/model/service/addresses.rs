//! Every address at which a Service can be reached.

use k8s_openapi::api::core::v1::Node;

use super::{IpFamily, Port, Service, Spec, Vocabulary};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AddressKind {
    ClusterDns,
    ClusterIp,
    NodePort,
    LoadBalancer,
    ExternalIp,
    ExternalName,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Address {
    pub kind: AddressKind,
    pub port_name: String,
    /// Empty for a Service with no ports.
    pub protocol: String,
    pub host: String,
    /// `None` if there is no number to give.
    pub port: Option<i32>,
}

/// Where node ports are reached. A Service's node ports answer only on addresses of its own IP families.
#[derive(Clone, Debug, Default)]
pub struct NodeAddresses {
    ipv4: Option<String>,
    ipv6: Option<String>,
}

pub const NO_NODE_ADDRESS: &str = "node port addresses are left out, as svcops can see no ready Node with an IP of the \
     Service's family; start it with --node-address, or let it list Nodes";

impl Address {
    /// `host:port`, ready to connect to.
    pub fn host_port(&self) -> String {
        match self.port {
            None => self.host.clone(),
            Some(port) if self.host.contains(':') => format!("[{}]:{port}", self.host),
            Some(port) => format!("{}:{port}", self.host),
        }
    }
}

pub fn addresses(service: &Service, cluster_domain: &str, nodes: &NodeAddresses) -> Vec<Address> {
    let spec = &service.spec;
    let name = format!("{}.{}.svc.{cluster_domain}", service.metadata.name, service.metadata.namespace);
    let mut hosts = vec![(AddressKind::ClusterDns, name.as_str())];
    if spec.is_external_name() {
        hosts.push((AddressKind::ExternalName, spec.external_name.as_deref().unwrap_or_default()));
    } else {
        hosts.extend(spec.ips().map(|ip| (AddressKind::ClusterIp, ip)));
        hosts.extend(nodes.for_spec(spec).into_iter().map(|node| (AddressKind::NodePort, node)));
        hosts.extend(service.status.hosts().map(|host| (AddressKind::LoadBalancer, host)));
        hosts.extend(spec.external_ips.iter().map(|ip| (AddressKind::ExternalIp, ip.as_str())));
    }
    hosts.into_iter().flat_map(|(kind, host)| on_host(spec, kind, host)).collect()
}

/// One address for each port that is reached on `host`, or the bare host if the Service has no ports.
fn on_host<'a>(spec: &'a Spec, kind: AddressKind, host: &'a str) -> impl Iterator<Item = Address> + 'a {
    let address = move |port: &Port| {
        let number = match kind {
            AddressKind::NodePort => Some(port.node_port?),
            // A headless Service's name resolves to the Pods, with no proxy to map the port.
            AddressKind::ClusterDns if spec.is_headless() => port.target_number(),
            _ => Some(port.port),
        };
        let protocol = port.protocol.as_str().into();
        Some(Address { kind, port_name: port.name.clone(), protocol, host: host.into(), port: number })
    };
    let bare = (spec.ports.is_empty() && kind != AddressKind::NodePort).then(|| Address {
        kind,
        port_name: String::new(),
        protocol: String::new(),
        host: host.into(),
        port: None,
    });
    spec.ports.iter().filter_map(address).chain(bare)
}

impl NodeAddresses {
    /// One host for every Service.
    pub fn given(host: &str) -> Self {
        Self { ipv4: Some(host.into()), ipv6: Some(host.into()) }
    }

    /// For each family, an external IP if any ready Node has one, else an internal one.
    pub fn pick(nodes: &[Node]) -> Self {
        let ready = nodes.iter().filter_map(|node| node.status.as_ref()).filter(|status| {
            status.conditions.iter().flatten().any(|condition| condition.type_ == "Ready" && condition.status == "True")
        });
        let all: Vec<_> = ready.flat_map(|status| status.addresses.iter().flatten()).collect();
        let first = |family: IpFamily| {
            let of_type = |kind| all.iter().find(|a| a.type_ == kind && IpFamily::of(&a.address) == family);
            of_type("ExternalIP").or_else(|| of_type("InternalIP")).map(|found| found.address.clone())
        };
        Self { ipv4: first(IpFamily::V4), ipv6: first(IpFamily::V6) }
    }

    pub fn is_empty(&self) -> bool {
        self.ipv4.is_none() && self.ipv6.is_none()
    }

    /// The primary family's host comes first.
    fn for_spec(&self, spec: &Spec) -> Vec<&str> {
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
