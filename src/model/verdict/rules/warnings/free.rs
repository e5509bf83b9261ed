//! The warnings that the Service and its slices show, and that so cost no request.

use std::net::IpAddr;

use super::found::own_name;
use crate::model::{
    endpoints::{Tally, as_in_a_slice},
    finding::{Named, Warning},
    phrases::{count, some_of, words},
    service::Service,
    verdict::{BlockerReason, Policy, Readiness},
};

const PROXY_LABEL: &str = "service.kubernetes.io/service-proxy-name";

pub fn add_free(readiness: &mut Readiness, tally: &Tally, policy: &Policy) {
    let Some(service) = readiness.service.clone() else { return };
    let has_enough = readiness.ready >= policy.wanted(&service);
    if tally.has_leftovers {
        let remedy = service.commands_to_remove_leftovers();
        let message =
            format!("the Pods of its former selector still get a share of the traffic; remove them:\n  {remedy}");
        readiness.blockers.push(BlockerReason::Warning(Warning::ForeignEndpoints).because(message));
    }
    let foreign = tally.foreign.as_deref().filter(|_| !tally.has_leftovers);
    let found = [
        (Warning::SomePodsNotReady, has_enough.then(|| unready_endpoints(&service, readiness)).flatten()),
        (Warning::NoEndpoints, has_enough.then(|| unfed(&service, readiness.ready, tally, policy)).flatten()),
        (Warning::ForeignEndpoints, foreign.map(|slice| split_traffic(&service, slice))),
        (Warning::NotProbed, policy.probe.then(|| outside_the_cluster(&service)).flatten()),
        (Warning::LoadBalancerIpMismatch, ip_mismatch(&service)),
        (Warning::OtherServiceProxy, other_proxy(&service)),
        (Warning::ExternalNameIsIp, external_name_is_ip(&service)),
        (Warning::ExternalNamePortUnmapped, unmapped_port(&service)),
    ];
    for (warning, message) in found {
        match message {
            Some(message) if policy.block_on.contains(&warning) => {
                readiness.blockers.push(BlockerReason::Warning(warning).because(message))
            }
            Some(message) => readiness.warnings.push(warning.about(own_name(&service), message)),
            None => {}
        }
    }
}

fn unready_endpoints(service: &Service, &Readiness { ready, unready, .. }: &Readiness) -> Option<String> {
    (unready > 0).then(|| {
        let (is, gets) = if unready == 1 { ("is", "gets") } else { ("are", "get") };
        let statement = format!("{unready} of {} {is} not ready", count(ready + unready, "endpoint"));
        match service.spec.publish_not_ready_addresses && !service.spec.is_headless() {
            true => format!("{statement}, and still {gets} traffic, as publishNotReadyAddresses is set"),
            false => statement,
        }
    })
}

/// For a Service whose endpoints someone else must write. One with no ports either is there only for its name.
fn unfed(service: &Service, ready: usize, tally: &Tally, policy: &Policy) -> Option<String> {
    let spec = &service.spec;
    if !spec.selector.is_empty() || spec.is_external_name() || spec.ports.is_empty() {
        return None;
    }
    if ready == 0 {
        let remedy = tally
            .left_out
            .as_deref()
            .unwrap_or("write an EndpointSlice for it, and ask for a ready endpoint to wait for that");
        return Some(format!(
            "the Service has no selector and no ready endpoint, so nothing answers at its addresses; {remedy}"
        ));
    }
    // If an endpoint is asked for, a blocker says this.
    let port = tally
        .unserved(service)
        .find(|port| policy.asks_for(service, port) && policy.wanted(service) == 0 && !spec.is_headless())?;
    Some(format!("nothing answers at port {}, as an EndpointSlice must list it {}", port.label(), as_in_a_slice(port)))
}

fn split_traffic(service: &Service, slice: &str) -> String {
    format!(
        "EndpointSlice/{slice} is someone else's, and its endpoints take a share of the traffic; if that is not meant:\n  \
         kubectl -n {} delete endpointslice {slice}",
        service.metadata.namespace
    )
}

fn outside_the_cluster(service: &Service) -> Option<String> {
    (!service.metadata.own_endpoints().is_empty())
        .then(|| "its endpoints are not Pods, so nothing has checked that they answer".into())
}

fn ip_mismatch(service: &Service) -> Option<String> {
    let asked = service.spec.load_balancer_ip.as_ref().filter(|_| service.spec.is_load_balancer())?;
    let is_asked = |host: &str| host == asked || host.parse::<IpAddr>().is_ok_and(|ip| asked.parse() == Ok(ip));
    if service.status.hosts().next().is_none() || service.status.hosts().any(is_asked) {
        return None;
    }
    Some(format!(
        "loadBalancerIP asks for {}, but the load balancer has {}; see the Service's events, and whether its controller supports \
         the field and can move an address",
        words(asked, 80),
        some_of(service.status.hosts(), 3)
    ))
}

fn other_proxy(service: &Service) -> Option<String> {
    let proxy = service.metadata.labels.get(PROXY_LABEL).filter(|_| service.spec.ips().next().is_some())?;
    Some(format!(
        "kube-proxy ignores it, as it has the label {PROXY_LABEL}; nothing answers unless the proxy {proxy:?} runs"
    ))
}

fn external_name_is_ip(service: &Service) -> Option<String> {
    let name = service.spec.external_name.as_ref().filter(|_| service.spec.is_external_name())?;
    let ip = name.trim_end_matches('.').parse::<IpAddr>().ok()?;
    Some(format!(
        "externalName is the IP {ip}, which DNS takes for a name that does not resolve; use a Service with no selector, and give it endpoints"
    ))
}

fn unmapped_port(service: &Service) -> Option<String> {
    let mut ports = service.spec.ports.iter().filter(|_| service.spec.is_external_name());
    let (port, target) =
        ports.find_map(|port| Some((port.port, port.target_number().filter(|&target| target != port.port)?)))?;
    Some(format!(
        "an ExternalName is only a DNS alias, so nothing maps port {port} to its target {target}; have clients connect to \
         {target}, or give the Service endpoints in place of the name"
    ))
}
