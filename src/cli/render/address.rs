//! Picks the one address of a Service to show.

use crate::pb::{self, AddressKind};

/// The address that can be reached from furthest away, and of those a web port's. A web port's is a URL.
pub fn most_useful(service: &pb::Service) -> Option<String> {
    let reach = |address: &pb::Address| match address.kind() {
        AddressKind::LoadBalancer => 0,
        AddressKind::ExternalIp => 1,
        AddressKind::NodePort => 2,
        AddressKind::ExternalName => 3,
        AddressKind::ClusterDns => 4,
        AddressKind::ClusterIp | AddressKind::Unspecified => 5,
    };
    let best = service.addresses.iter().min_by_key(|address| (reach(address), scheme(service, address).is_none()))?;
    Some(match scheme(service, best) {
        Some(scheme) => format!("{scheme}://{}", best.address),
        None => best.address.clone(),
    })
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

/// Only where the port's `appProtocol` or name says so: a number alone proves nothing.
fn scheme(service: &pb::Service, address: &pb::Address) -> Option<&'static str> {
    let port = service.spec.as_ref()?.ports.iter().find(|port| port.name == address.port_name)?;
    let hint = if port.app_protocol.is_empty() { port.name.split('-').next()? } else { &port.app_protocol };
    ["http", "https"].into_iter().find(|scheme| address.port != 0 && hint.eq_ignore_ascii_case(scheme))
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
