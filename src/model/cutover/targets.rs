//! Where a Service's traffic goes: to the Pods of its selector, at its ports' targets.

use crate::model::{
    app::record,
    endpoints::own,
    ensure::carry_over,
    service::{Port, Service},
};

/// The port of `service` that clients know as `port`.
pub fn counterpart<'a>(service: &'a Service, port: &Port) -> Option<&'a Port> {
    service.spec.ports.iter().find(|own| own.is_known_as(port))
}

/// Whether traffic that `old` takes would go to other Pods, or to another port of theirs, under `new`.
pub fn differ(old: &Service, new: &Service) -> bool {
    let is_retargeted = |port: &Port| counterpart(new, port).is_some_and(|own| own.target_port != port.target_port);
    !old.spec.is_external_name()
        && new.spec.selects_pods()
        && (old.spec.selector != new.spec.selector || old.spec.ports.iter().any(is_retargeted))
}

/// Whether both send traffic to the same places.
pub fn are_same(one: &Service, other: &Service) -> bool {
    one.spec.selector == other.spec.selector
        && one.metadata.own_endpoints() == other.metadata.own_endpoints()
        && !differ(one, other)
}

/// Whether `live` is the same object as `known`, and nobody has changed its spec, even to change it back again.
pub fn is_untouched_since(live: &Service, known: &Service) -> bool {
    let [own, then] = [live, known].map(|one| (&one.metadata.uid, &one.spec, record::generation(&one.metadata)));
    own == then
}

/// Whether the IPs that `old` lists are taken away, and neither Pods nor other IPs take their place.
pub fn lose_the_last_ip(old: &Service, new: &Service) -> bool {
    !own::usable(old).0.is_empty() && !new.spec.selects_pods() && own::usable(new).0.is_empty()
}

/// Whether a route that names one of the ports of `old`, by its number or its name, would not find it in `new`.
pub fn lose_a_port(old: &Service, new: &Service) -> bool {
    old.spec.ports.iter().any(|port| counterpart(new, port).is_none_or(|own| own.name != port.name))
}

/// `live`, with the selector and ports of `old`.
pub fn put_back(live: &Service, old: &Service) -> Service {
    let mut service = live.clone();
    service.spec.selector.clone_from(&old.spec.selector);
    service.spec.ports.clone_from(&old.spec.ports);
    if !live.spec.has_node_ports() {
        service.spec.ports.iter_mut().for_each(|port| port.node_port = None);
    }
    carry_over::allocations(&mut service.spec, &live.spec);
    record::raise_generation(&mut service.metadata);
    service
}
