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

/// Only where the port's `appProtocol` or name says so: a number alone proves nothing.
fn scheme(service: &pb::Service, address: &pb::Address) -> Option<&'static str> {
    let port = service.spec.as_ref()?.ports.iter().find(|port| port.name == address.port_name)?;
    let hint = if port.app_protocol.is_empty() { port.name.split('-').next()? } else { &port.app_protocol };
    ["http", "https"].into_iter().find(|scheme| address.port != 0 && hint.eq_ignore_ascii_case(scheme))
}
