//! Every address at which a Service can be reached.

use super::service::{Fields, Object, Service, cluster_ips, is_headless};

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
    pub node: Option<String>,
}

pub const NO_NODE_ADDRESS: &str = "node port addresses are left out, as svcops can see no ready Node with an IP; start it with --node-address, \
     or let it list Nodes";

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
    site.node.iter().for_each(|node| add(Kind::NodePort, node, "nodePort"));
    service.ingress().for_each(|host| add(Kind::LoadBalancer, host, "port"));
    spec.texts("externalIPs").for_each(|ip| add(Kind::ExternalIp, ip, "port"));
    found
}

/// A ready Node's addresses.
#[derive(Clone, Debug, Default)]
pub struct Node {
    pub external_ip: Option<String>,
    pub internal_ip: Option<String>,
}

/// An external IP if any Node has one, else an internal one.
pub fn pick_node(nodes: &[Node]) -> Option<String> {
    let external = nodes.iter().find_map(|node| node.external_ip.clone());
    external.or_else(|| nodes.iter().find_map(|node| node.internal_ip.clone()))
}
