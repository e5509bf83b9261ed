//! Spells a Service's addresses.

use crate::{
    model::{phrases::some_of, service::names_a_side_port},
    pb::{self, AddressKind, service_port::Target},
};

fn preferred(service: &pb::Service) -> Option<&pb::Address> {
    service.addresses.iter().find(|address| address.preferred)
}

/// The preferred address, as a URL if it has one.
pub fn most_useful(service: &pb::Service) -> Option<String> {
    preferred(service).map(|best| if best.url.is_empty() { &best.address } else { &best.url }.clone())
}

/// The other ports at the preferred address' host, such as ":9121 metrics, :53/UDP dns".
pub fn other_ports(service: &pb::Service) -> Option<String> {
    let best = preferred(service)?;
    let is_beside = |other: &&pb::Address| {
        (other.kind, &other.host) == (best.kind, &best.host) && other.port_name != best.port_name && other.port != 0
    };
    let spell = |other: &pb::Address| {
        let protocol = if other.protocol == "TCP" { String::new() } else { format!("/{}", other.protocol) };
        format!(":{}{protocol} {}", other.port, other.port_name)
    };
    Some(some_of(service.addresses.iter().filter(is_beside).map(spell), 4)).filter(|ports| !ports.is_empty())
}

/// A route's URL, or else that of the preferred address, or of a port beside it that is for clients too.
pub fn best_url<'a>(service: &'a pb::Service, routes: &'a [pb::Route]) -> Option<&'a str> {
    let best = preferred(service);
    let beside = service
        .addresses
        .iter()
        .filter(|other| best.is_some_and(|best| (other.kind, &other.host) == (best.kind, &best.host)))
        .filter(|other| !is_on_the_side(service, &other.port_name));
    let own = best.into_iter().chain(beside).map(|address| &address.url);
    routes.iter().map(|route| &route.url).chain(own).map(String::as_str).find(|url| !url.is_empty())
}

fn is_on_the_side(service: &pb::Service, port_name: &str) -> bool {
    let port = service.spec.iter().flat_map(|spec| &spec.ports).find(|port| port.name == port_name);
    let target = port.and_then(|port| port.target.as_ref());
    names_a_side_port(port_name) || matches!(target, Some(Target::TargetPortName(name)) if names_a_side_port(name))
}

/// What is missing, if the Service's type promises an address from outside the cluster and it has none.
pub fn lack(service: &pb::Service) -> Option<&'static str> {
    let has = |kind: AddressKind| service.addresses.iter().any(|address| address.kind() == kind);
    match service.spec.as_ref()?.r#type.as_str() {
        "LoadBalancer" if !has(AddressKind::LoadBalancer) => Some("its load balancer has no address yet"),
        "NodePort" if !has(AddressKind::NodePort) => {
            Some("no Node's address could be read for its node ports; that takes list on Nodes, or --node-address")
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_missing_address_from_outside_is_named() {
        for (kind, has, says) in [
            ("ClusterIP", AddressKind::ClusterDns, None),
            ("NodePort", AddressKind::NodePort, None),
            ("NodePort", AddressKind::ClusterDns, Some("no")),
            ("LoadBalancer", AddressKind::NodePort, Some("its")),
            ("LoadBalancer", AddressKind::LoadBalancer, None),
        ] {
            let service = pb::Service {
                spec: Some(pb::ServiceSpec { r#type: kind.into(), ..Default::default() }),
                addresses: vec![pb::Address { kind: has.into(), ..Default::default() }],
                ..Default::default()
            };
            assert_eq!(lack(&service).and_then(|lack| lack.split(' ').next()), says, "{kind} with {has:?}");
        }
    }
}
