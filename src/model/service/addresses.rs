//! Every address at which a Service can be reached.

use std::collections::BTreeMap;

use super::{Port, Scheme, Service, Spec, Vocabulary, nodes::NodeAddresses};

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
    /// `None` unless the port speaks HTTP.
    pub scheme: Option<Scheme>,
    pub is_preferred: bool,
}

/// The number that the Pods give to each port's named target, by the port's name.
pub type TargetNumbers = BTreeMap<String, i32>;

pub const NO_NODE_ADDRESS: &str = "node port addresses are left out, as svcops can see no ready Node with an IP of the \
     Service's family; start it with --node-address, or let it list Nodes";

impl AddressKind {
    /// The lower, the further away it can be reached from.
    fn closeness(self) -> u8 {
        match self {
            Self::LoadBalancer => 0,
            Self::ExternalIp => 1,
            Self::NodePort => 2,
            Self::ExternalName => 3,
            Self::ClusterDns => 4,
            Self::ClusterIp => 5,
        }
    }

    /// For a message.
    pub fn noun(self) -> &'static str {
        match self {
            Self::ClusterDns => "cluster DNS name",
            Self::ClusterIp => "cluster IP",
            Self::NodePort => "node port",
            Self::LoadBalancer => "load balancer",
            Self::ExternalIp => "external IP",
            Self::ExternalName => "external name",
        }
    }
}

impl Address {
    pub fn url(&self) -> Option<String> {
        self.port.and(self.scheme).map(|scheme| format!("{}://{}", scheme.name(), self.host_port()))
    }

    /// `host:port`, ready to connect to.
    pub fn host_port(&self) -> String {
        match self.port {
            None => self.host.clone(),
            Some(port) if self.host.contains(':') => format!("[{}]:{port}", self.host),
            Some(port) => format!("{}:{port}", self.host),
        }
    }
}

/// Whether its addresses lack a number that only its slices have.
pub fn needs_target_numbers(service: &Service) -> bool {
    service.spec.is_headless() && service.spec.ports.iter().any(|port| port.target_name().is_some())
}

/// The place of the most useful one: one for clients, that can be reached from furthest away, and then a web port's.
/// The ports that are named in `dead` are known not to answer, and come last.
pub fn most_useful<'a>(
    spec: &Spec,
    addresses: impl IntoIterator<Item = &'a Address>,
    dead: &[String],
) -> Option<usize> {
    let ports: BTreeMap<&str, (bool, bool)> = (spec.ports.iter())
        .map(|port| (port.name.as_str(), (port.is_on_the_side(), port.declared_scheme().is_some())))
        .collect();
    let rank = |(_, address): &(usize, &Address)| {
        let (is_on_the_side, is_web) = ports.get(address.port_name.as_str()).copied().unwrap_or_default();
        (
            dead.contains(&address.port_name),
            is_on_the_side,
            address.kind.closeness(),
            !(is_web && address.port.is_some()),
        )
    };
    addresses.into_iter().enumerate().min_by_key(rank).map(|(place, _)| place)
}

/// At most `most` of them, in the order of their kinds. None is preferred yet.
pub fn addresses(
    service: &Service,
    cluster_domain: &str,
    nodes: &NodeAddresses,
    targets: &TargetNumbers,
    most: usize,
) -> Vec<Address> {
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
    hosts.into_iter().flat_map(|(kind, host)| on_host(spec, targets, kind, host)).take(most).collect()
}

/// One address for each port that is reached on `host`, or the bare host if the Service has no ports.
fn on_host<'a>(
    spec: &'a Spec,
    targets: &'a TargetNumbers,
    kind: AddressKind,
    host: &'a str,
) -> impl Iterator<Item = Address> + 'a {
    let address = move |port: &Port| {
        let number = match kind {
            AddressKind::NodePort => Some(port.node_port?),
            // A headless Service's name resolves to the Pods, with no proxy to map the port.
            AddressKind::ClusterDns if spec.is_headless() => port.target_number().or(targets.get(&port.name).copied()),
            _ => Some(port.port),
        };
        Some(Address {
            kind,
            port_name: port.name.clone(),
            protocol: port.protocol.as_str().into(),
            host: host.into(),
            port: number,
            scheme: port.scheme(),
            is_preferred: false,
        })
    };
    let bare = (spec.ports.is_empty() && kind != AddressKind::NodePort).then(|| Address {
        kind,
        port_name: String::new(),
        protocol: String::new(),
        host: host.into(),
        port: None,
        scheme: None,
        is_preferred: false,
    });
    spec.ports.iter().filter_map(address).chain(bare)
}
