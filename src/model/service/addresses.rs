//! Every address at which a Service can be reached.

use super::{Port, Service, Spec, Vocabulary, nodes::NodeAddresses};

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

/// At most `most` of them, in the order of their kinds.
pub fn addresses(service: &Service, cluster_domain: &str, nodes: &NodeAddresses, most: usize) -> Vec<Address> {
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
    hosts.into_iter().flat_map(|(kind, host)| on_host(spec, kind, host)).take(most).collect()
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
