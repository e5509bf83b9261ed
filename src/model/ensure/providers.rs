//! What a Service asks of its load balancer's provider: which addresses, which kind, and whether it is internal.

use std::{collections::BTreeSet, net::IpAddr};

use crate::model::{
    phrases::{quoted, some_of},
    service::Service,
};

/// Stands for `spec.loadBalancerClass` among the annotations.
const CLASS: &str = "loadBalancerClass";
const AWS_TYPE: &str = "service.beta.kubernetes.io/aws-load-balancer-type";
const AWS_SCHEME: &str = "service.beta.kubernetes.io/aws-load-balancer-scheme";
const AWS_INTERNAL: &str = "service.beta.kubernetes.io/aws-load-balancer-internal";

enum Meaning {
    /// The load balancer is internal if the value passes this test.
    Internal(fn(&str) -> bool),
    /// The IPs that it should have, separated by commas.
    Ips,
    /// Its kind, or an address by name, pool or subnet. Another value than the present one, or than this default, asks
    /// for another load balancer or address.
    Choice(&'static str),
}

use Meaning::{Choice, Internal, Ips};

/// Each row is one setting. Where it has several keys, the first that a Service has counts.
const ANNOTATIONS: &[(&[&str], Meaning)] = &[
    // AWS. Its cloud provider reads only the older key, so a scheme alone does not keep a load balancer internal.
    (&[AWS_INTERNAL], Internal(is_set)),
    (&[AWS_SCHEME, AWS_INTERNAL], Internal(|value| is_set(value) && value != "internet-facing")),
    (&[AWS_TYPE], Choice("")),
    (&["service.beta.kubernetes.io/aws-load-balancer-eip-allocations"], Choice("")),
    (&["service.beta.kubernetes.io/aws-load-balancer-private-ipv4-addresses"], Ips),
    (&["service.beta.kubernetes.io/aws-load-balancer-ipv6-addresses"], Ips),
    // GKE
    (
        &[CLASS, "networking.gke.io/load-balancer-type", "cloud.google.com/load-balancer-type"],
        Internal(|value| value.eq_ignore_ascii_case("internal") || value.starts_with(GKE_INTERNAL_CLASS)),
    ),
    (&["networking.gke.io/load-balancer-ip-addresses"], Choice("")),
    (&["networking.gke.io/load-balancer-subnet", "networking.gke.io/internal-load-balancer-subnet"], Choice("")),
    (&["cloud.google.com/l4-rbs"], Choice("")),
    (&["cloud.google.com/network-tier"], Choice("Premium")),
    // Azure
    (&["service.beta.kubernetes.io/azure-load-balancer-internal"], Internal(|value| value == "true")),
    (&["service.beta.kubernetes.io/azure-load-balancer-internal-subnet"], Choice("")),
    (&["service.beta.kubernetes.io/azure-load-balancer-ipv4"], Ips),
    (&["service.beta.kubernetes.io/azure-load-balancer-ipv6"], Ips),
    (&["service.beta.kubernetes.io/azure-load-balancer-resource-group"], Choice("")),
    (&["service.beta.kubernetes.io/azure-pip-name"], Choice("")),
    (&["service.beta.kubernetes.io/azure-pip-prefix-id"], Choice("")),
    (&["service.beta.kubernetes.io/azure-pip-prefix-id-ipv6"], Choice("")),
    // MetalLB. It notes which pool an address came from, and asking for that pool changes nothing.
    (&["metallb.io/loadBalancerIPs", "metallb.universe.tf/loadBalancerIPs"], Ips),
    (
        &[
            "metallb.io/address-pool",
            "metallb.universe.tf/address-pool",
            "metallb.io/ip-allocated-from-pool",
            "metallb.universe.tf/ip-allocated-from-pool",
        ],
        Choice(""),
    ),
    // Cilium
    (&["lbipam.cilium.io/ips", "io.cilium/lb-ipam-ips"], Ips),
    // kube-vip
    (&["kube-vip.io/loadbalancerIPs"], Ips),
    // OpenStack and IBM Cloud
    (&["service.beta.kubernetes.io/openstack-internal-load-balancer"], Internal(|value| value == "true")),
    (&["service.kubernetes.io/ibm-load-balancer-cloud-provider-ip-type"], Internal(|value| value == "private")),
];
const GKE_INTERNAL_CLASS: &str = "networking.gke.io/l4-regional-internal";

fn is_set(value: &str) -> bool {
    !value.is_empty() && value != "false"
}

/// Whether the AWS Load Balancer Controller runs the load balancer, and not AWS' cloud provider.
fn uses_aws_controller(service: &Service) -> bool {
    matches!(service.spec.load_balancer_class.as_deref(), Some("service.k8s.aws/nlb" | "eks.amazonaws.com/nlb"))
        || matches!(setting(service, &[AWS_TYPE]), Some((_, "external" | "nlb-ip")))
}

/// The first of `keys` that the Service has, and its value.
fn setting<'a>(service: &'a Service, keys: &[&'static str]) -> Option<(&'static str, &'a str)> {
    let value = |key| match key {
        CLASS => service.spec.load_balancer_class.as_ref().filter(|class| class.starts_with("networking.gke.io/")),
        _ => service.metadata.annotations.get(key),
    };
    keys.iter().find_map(|&key| Some((key, value(key)?.as_str())))
}

/// A phrase for what becomes of the setting with these keys.
fn describe(live: &Service, target: &Service, keys: &[&'static str]) -> String {
    match (setting(live, keys), setting(target, keys)) {
        (_, Some((key, value))) => format!("sets {key} to {}", quoted(value)),
        (Some((key, _)), None) => format!("loses {key}"),
        (None, None) => String::new(),
    }
}

/// For each setting that says whether the load balancer is internal: its keys, and whether it is so before and after.
fn internal_settings(live: &Service, target: &Service) -> impl Iterator<Item = (&'static [&'static str], bool, bool)> {
    let by_aws_controller = uses_aws_controller(live) && uses_aws_controller(target);
    ANNOTATIONS.iter().filter_map(move |(keys, meaning)| {
        let Internal(test) = meaning else { return None };
        let [before, after] = [live, target].map(|service| setting(service, keys).map(|(_, value)| test(value)));
        match *keys {
            [AWS_INTERNAL] if by_aws_controller => None,
            // The controller's own default is internal, but a cluster can change that. So the default counts as internal
            // before the write, and is not relied on in place of an annotation.
            [AWS_SCHEME, ..] if by_aws_controller => {
                Some((*keys, before.unwrap_or(true), after.unwrap_or(before.is_none())))
            }
            _ => Some((*keys, before.unwrap_or(false), after.unwrap_or(false))),
        }
    })
}

/// How `target` stops asking for an internal load balancer, if it does.
pub fn stops_being_internal(live: &Service, target: &Service) -> Option<String> {
    let (keys, ..) = internal_settings(live, target).find(|&(_, before, after)| before && !after)?;
    Some(describe(live, target, keys))
}

/// How `target` asks for another address or another kind of load balancer than `live` has, if it does.
pub fn asks_for_another(live: &Service, target: &Service) -> Option<String> {
    let was_internal = internal_settings(live, target).any(|(_, before, _)| before);
    let made_internal = internal_settings(live, target).find(|&(.., after)| after && !was_internal);
    let chosen_anew = ANNOTATIONS.iter().find_map(|(keys, meaning)| {
        let Choice(default) = meaning else { return None };
        let [before, after] =
            [live, target].map(|service| items(setting(service, keys).map_or(default, |(_, value)| value)));
        (before != after).then_some(*keys)
    });
    match chosen_anew.or(made_internal.map(|(keys, ..)| keys)) {
        Some(keys) => Some(describe(live, target, keys)),
        None => asks_for_other_ips(live, target),
    }
}

fn items(list: &str) -> Vec<&str> {
    list.split(',').map(str::trim).filter(|item| !item.is_empty()).collect()
}

/// The IPs that the Service asks for, in its spec or in any provider's annotation.
fn pinned_ips(service: &Service) -> BTreeSet<IpAddr> {
    let annotated = ANNOTATIONS.iter().filter(|(_, meaning)| matches!(meaning, Ips));
    let lists = annotated.filter_map(|(keys, _)| Some(setting(service, keys)?.1));
    let lists = lists.chain(service.spec.load_balancer_ip.as_deref());
    lists.flat_map(items).filter_map(|ip| ip.parse().ok()).collect()
}

fn asks_for_other_ips(live: &Service, target: &Service) -> Option<String> {
    let (before, after) = (pinned_ips(live), pinned_ips(target));
    let held: BTreeSet<IpAddr> = live.status.hosts().filter_map(|host| host.parse().ok()).collect();
    // A status with only a hostname does not tell which IPs the load balancer has.
    let displaces =
        |ip: &&IpAddr| held.is_empty() || (!held.contains(ip) && held.iter().any(|own| own.is_ipv4() == ip.is_ipv4()));
    let others: Vec<_> = after.difference(&before).filter(displaces).collect();
    if !others.is_empty() {
        return Some(format!("asks for {}", some_of(others, 3)));
    }
    let may_be_held = |ip: &&IpAddr| held.is_empty() || held.contains(ip) || after.is_empty();
    let unpinned: Vec<_> = before.difference(&after).filter(may_be_held).collect();
    (!unpinned.is_empty()).then(|| format!("no longer asks for {}", some_of(unpinned, 3)))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// From "key=value key=value". A key with no slash, other than `ip` and `class`, is one of Kubernetes' beta annotations.
    fn balancer(settings: &str) -> Service {
        let mut service = json!({"status": {"loadBalancer": {"ingress": [{"ip": "192.0.2.1"}]}}});
        for (key, value) in settings.split(' ').filter_map(|setting| setting.split_once('=')) {
            let place = match key {
                "ip" => &mut service["spec"]["loadBalancerIP"],
                "class" => &mut service["spec"]["loadBalancerClass"],
                _ if key.contains('/') => &mut service["metadata"]["annotations"][key],
                _ => &mut service["metadata"]["annotations"][format!("service.beta.kubernetes.io/{key}")],
            };
            *place = value.into();
        }
        serde_json::from_value(service).unwrap()
    }

    fn assert_all(cases: &[(&str, &str)], is_public: bool, is_another: bool) {
        for (before, after) in cases {
            let (live, target) = (balancer(before), balancer(after));
            let found = (stops_being_internal(&live, &target), asks_for_another(&live, &target));
            assert_eq!(
                (found.0.is_some(), found.1.is_some()),
                (is_public, is_another),
                "{before} -> {after}: {found:?}"
            );
        }
    }

    #[test]
    fn these_make_a_load_balancer_public() {
        let cases = [
            ("aws-load-balancer-internal=true", ""),
            ("aws-load-balancer-internal=0.0.0.0/0", "aws-load-balancer-internal=false"),
            ("aws-load-balancer-internal=true", "aws-load-balancer-scheme=internal"),
            (
                "aws-load-balancer-internal=true",
                "aws-load-balancer-internal=true aws-load-balancer-scheme=internet-facing",
            ),
            ("aws-load-balancer-scheme=internal", "aws-load-balancer-scheme=internet-facing"),
            ("class=service.k8s.aws/nlb", "class=service.k8s.aws/nlb aws-load-balancer-scheme=internet-facing"),
            ("class=service.k8s.aws/nlb aws-load-balancer-scheme=internal", "class=service.k8s.aws/nlb"),
            ("networking.gke.io/load-balancer-type=Internal", ""),
            ("cloud.google.com/load-balancer-type=internal", "cloud.google.com/load-balancer-type=External"),
            ("class=networking.gke.io/l4-regional-internal", "class=networking.gke.io/l4-regional-external"),
            ("azure-load-balancer-internal=true", "azure-load-balancer-internal=false"),
            ("azure-load-balancer-internal=true aws-load-balancer-internal=true", "aws-load-balancer-internal=true"),
            ("openstack-internal-load-balancer=true", ""),
            ("service.kubernetes.io/ibm-load-balancer-cloud-provider-ip-type=private", ""),
        ];
        assert_all(&cases, true, false);
    }

    #[test]
    fn these_ask_for_another_load_balancer_or_address() {
        let cases = [
            ("ip=192.0.2.1", ""),
            ("ip=192.0.2.1", "ip=192.0.2.2"),
            ("", "ip=192.0.2.2"),
            ("ip=192.0.2.1", "ip=192.0.2.1 metallb.io/loadBalancerIPs=192.0.2.2"),
            ("", "aws-load-balancer-type=nlb"),
            ("aws-load-balancer-eip-allocations=a,b", "aws-load-balancer-eip-allocations=a,c"),
            ("", "aws-load-balancer-internal=true"),
            ("", "networking.gke.io/load-balancer-type=Internal"),
            ("", "cloud.google.com/network-tier=Standard"),
            ("networking.gke.io/load-balancer-ip-addresses=front", ""),
            ("azure-pip-name=a", "azure-pip-name=b"),
            ("azure-load-balancer-ipv4=192.0.2.1", ""),
            ("metallb.io/ip-allocated-from-pool=a", "metallb.io/ip-allocated-from-pool=a metallb.io/address-pool=b"),
            ("lbipam.cilium.io/ips=192.0.2.1", "lbipam.cilium.io/ips=192.0.2.2"),
            ("kube-vip.io/loadbalancerIPs=192.0.2.1", ""),
        ];
        assert_all(&cases, false, true);
    }

    #[test]
    fn these_leave_a_load_balancer_as_it_is() {
        let cases = [
            ("", "ip=192.0.2.1"),
            ("ip=192.0.2.9", "ip=192.0.2.1"),
            ("ip=192.0.2.9", "ip=192.0.2.9"),
            ("ip=192.0.2.1", "azure-load-balancer-ipv4=192.0.2.1"),
            ("io.cilium/lb-ipam-ips=192.0.2.1", "lbipam.cilium.io/ips=192.0.2.1,2001:db8::1"),
            ("metallb.universe.tf/address-pool=a", "metallb.io/address-pool=a"),
            ("metallb.io/ip-allocated-from-pool=a", "metallb.io/ip-allocated-from-pool=a metallb.io/address-pool=a"),
            ("", "cloud.google.com/network-tier=Premium"),
            ("cloud.google.com/load-balancer-type=Internal", "networking.gke.io/load-balancer-type=Internal"),
            ("aws-load-balancer-internal=false", ""),
            ("aws-load-balancer-internal=true", "aws-load-balancer-internal=true aws-load-balancer-scheme=internal"),
            ("class=service.k8s.aws/nlb", "class=service.k8s.aws/nlb aws-load-balancer-scheme=internal"),
            (
                "aws-load-balancer-type=external aws-load-balancer-internal=true",
                "aws-load-balancer-type=external aws-load-balancer-scheme=internal",
            ),
            ("", "aws-load-balancer-ssl-ports=443"),
        ];
        assert_all(&cases, false, false);
    }
}
