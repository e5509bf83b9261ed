//! The IPs that a definition lists as its endpoints. The Service records them, so one fenced write decides what they are, and
//! its EndpointSlices only follow.

use std::{collections::BTreeSet, net::IpAddr};

use crate::model::{
    error::{Error, Reason, Result, Violation},
    limits,
    phrases::quoted,
    service::{ENDPOINTS_ANNOTATION, Metadata, Spec},
};

/// `path` is where the definition stands in the request.
pub fn parse(texts: &[String], spec: &Spec, path: &str) -> Result<BTreeSet<IpAddr>> {
    if texts.len() > limits::ENDPOINTS_OF_A_DEFINITION {
        let most = limits::ENDPOINTS_OF_A_DEFINITION;
        return Err(limits::exceeded(format_args!("{path}.endpoints may hold at most {most} IPs")));
    }
    let (mut ips, mut violations) = (BTreeSet::new(), Vec::new());
    for (i, text) in texts.iter().enumerate() {
        let problem = match text.parse::<IpAddr>() {
            Err(_) => "is not an IP; give it with no port, and for a host's name use an ExternalName",
            Ok(ip) if !is_routable(ip) => "is a loopback, link-local, multicast, unspecified or IPv4-mapped address",
            Ok(ip) if !ips.insert(ip) => "is repeated",
            Ok(_) => continue,
        };
        violations.push(Violation::new(format!("{path}.endpoints[{i}]"), format!("{} {problem}", quoted(text))));
    }
    if !texts.is_empty() {
        if spec.is_external_name() || !spec.selector.is_empty() {
            let other = if spec.is_external_name() { "the type ExternalName" } else { "a selector" };
            violations
                .push(Violation::new(format!("{path}.endpoints"), format!("cannot be given together with {other}")));
        }
        let named = spec.ports.iter().enumerate().filter(|(_, port)| port.target_name().is_some());
        violations.extend(named.map(|(i, _)| {
            Violation::new(
                format!("{path}.spec.ports[{i}].targetPortName"),
                "names a container's port; with endpoints, give targetPort",
            )
        }));
    }
    violations.truncate(limits::VIOLATIONS);
    if violations.is_empty() { Ok(ips) } else { Err(Error::from_violations(Reason::InvalidField, violations)) }
}

fn is_routable(ip: IpAddr) -> bool {
    let is_local = match ip {
        IpAddr::V4(ip) => ip.is_link_local() || ip.is_broadcast(),
        IpAddr::V6(ip) => ip.is_unicast_link_local() || ip.to_ipv4_mapped().is_some(),
    };
    !(is_local || ip.is_loopback() || ip.is_unspecified() || ip.is_multicast())
}

/// A Service that has had endpoints keeps an empty list until its slices have gone, so that a call which is cut off before
/// that can be finished.
pub fn record(ips: &BTreeSet<IpAddr>, metadata: &mut Metadata) {
    if !ips.is_empty() || metadata.may_have_own_slices() {
        let list = Vec::from_iter(ips.iter().map(IpAddr::to_string)).join(",");
        metadata.annotations.insert(ENDPOINTS_ANNOTATION.into(), list);
    }
}
