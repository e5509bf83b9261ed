//! Every address at which a Service can be reached.

use super::service::{Fields, Object, Service, cluster_ips, family_of, is_headless};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    ClusterDns,
    ClusterIp,
    NodePort,
    LoadBalancer,
    ExternalIp,
    ExternalName,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Address {
    pub kind: Kind,
    pub port_name: String,
    pub protocol: String,
    pub host: String,
    /// 0 if there is no number to give.
    pub port: i64,
}

/// What addresses depend on besides the Service.
#[derive(Clone, Debug)]
pub struct Site {
    pub cluster_domain: std::sync::Arc<str>,
    pub node: NodeHosts,
}

/// Where node ports are reached. A Service's answer only on addresses of its own IP families.
#[derive(Clone, Debug, Default)]
pub struct NodeHosts {
    ipv4: Option<String>,
    ipv6: Option<String>,
}

pub const NO_NODE_ADDRESS: &str = "node port addresses are left out, as svcops can see no ready Node with an IP of the \
     Service's family; start it with --node-address, or let it list Nodes";

pub fn has_node_ports(service: &Service) -> bool {
    service.spec.objects("ports").any(|port| port.contains_key("nodePort"))
}

pub fn host_port(host: &str, port: i64) -> String {
    match port {
        0 => host.to_owned(),
        _ if host.contains(':') => format!("[{host}]:{port}"),
        _ => format!("{host}:{port}"),
    }
}

pub fn addresses(service: &Service, site: &Site) -> Vec<Address> {
    let spec = &service.spec;
    let mut found = Vec::new();
    let mut add = |kind: Kind, host: &str, field: &str| {
        let address = |port: &Object| Address {
            kind,
            port_name: port.text("name").into(),
            protocol: port.text("protocol").into(),
            host: host.into(),
            port: port.number(field),
        };
        let reachable = |port: &&Object| kind != Kind::NodePort || port.contains_key("nodePort");
        found.extend(spec.objects("ports").filter(reachable).map(address));
        if spec.list("ports").is_empty() && kind != Kind::NodePort {
            found.push(address(&Object::new()));
        }
    };

    // A headless Service's name resolves to the Pods, with no proxy to map the port.
    let name = format!("{}.{}.svc.{}", service.metadata.name, service.metadata.namespace, site.cluster_domain);
    add(Kind::ClusterDns, &name, if is_headless(spec) { "targetPort" } else { "port" });
    if spec.text("type") == "ExternalName" {
        add(Kind::ExternalName, spec.text("externalName"), "port");
        return found;
    }
    cluster_ips(spec).for_each(|ip| add(Kind::ClusterIp, ip, "port"));
    site.node.of(service).into_iter().for_each(|node| add(Kind::NodePort, node, "nodePort"));
    service.ingress().for_each(|host| add(Kind::LoadBalancer, host, "port"));
    spec.texts("externalIPs").for_each(|ip| add(Kind::ExternalIp, ip, "port"));
    found
}

/// A ready Node's addresses.
#[derive(Clone, Debug, Default)]
pub struct Node {
    pub external_ips: Vec<String>,
    pub internal_ips: Vec<String>,
}

impl NodeHosts {
    /// One host for every Service.
    pub fn given(host: &str) -> Self {
        Self { ipv4: Some(host.into()), ipv6: Some(host.into()) }
    }

    /// For each family, an external IP if any Node has one, else an internal one.
    pub fn pick(nodes: &[Node]) -> Self {
        let external = nodes.iter().flat_map(|node| &node.external_ips);
        let ips = external.chain(nodes.iter().flat_map(|node| &node.internal_ips));
        let first = |family: &str| ips.clone().find(|ip| family_of(ip) == family).cloned();
        Self { ipv4: first("IPv4"), ipv6: first("IPv6") }
    }

    pub fn is_empty(&self) -> bool {
        self.ipv4.is_none() && self.ipv6.is_none()
    }

    /// The primary family's host comes first.
    pub fn of(&self, service: &Service) -> Vec<&str> {
        let host = |family: &str| if family == "IPv6" { self.ipv6.as_deref() } else { self.ipv4.as_deref() };
        let mut hosts: Vec<&str> = match service.spec.list("ipFamilies") {
            // The dry run of a re-creation may leave the family for the cluster to choose.
            [] => host("IPv4").or(host("IPv6")).into_iter().collect(),
            _ => service.spec.texts("ipFamilies").filter_map(host).collect(),
        };
        hosts.dedup();
        hosts
    }
}
