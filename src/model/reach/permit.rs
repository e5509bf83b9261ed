//! Where svcops may connect. A tenant writes their own Services, and must not be able to aim a server at anything else.

use std::{net::IpAddr, time::Duration};

use ipnet::IpNet;

use crate::model::{
    error::{Error, Reason, Result},
    service::{
        Service,
        addresses::{Address, AddressKind},
    },
};

/// How long kube-proxy may take to act on a change.
pub const PROXY_LAG: Duration = Duration::from_secs(2);
/// kube-proxy ignores a Service that has one of these.
const IGNORED_LABELS: [&str; 2] = ["service.kubernetes.io/service-proxy-name", "service.kubernetes.io/headless"];

#[derive(Clone, Debug, Default)]
pub enum Permit {
    /// A server, by default.
    #[default]
    Nothing,
    /// A server with `--allow-reach`: only what leads to a Service's own Pods.
    OwnPods { load_balancers: Vec<IpNet> },
    /// The command line, in the user's own process.
    Anything,
}

fn refuse(service: &Service, rule: impl std::fmt::Display) -> Error {
    Error::new(Reason::ReachRefused, format!("will not connect to Service {}: {rule}", service.key()))
}

impl Permit {
    pub fn check_any(&self) -> Result<()> {
        match self {
            Self::Nothing => Err(Error::new(
                Reason::ReachRefused,
                "this server connects to nothing, as it was started without --allow-reach (in the chart, reach.enabled)",
            )),
            _ => Ok(()),
        }
    }

    /// `foreign_slice` names one of its slices that the EndpointSlice controller did not write.
    pub fn check_service(&self, service: &Service, foreign_slice: Option<&str>) -> Result<()> {
        self.check_any()?;
        let rule = match foreign_slice {
            _ if matches!(self, Self::Anything) => return Ok(()),
            _ if service.spec.is_external_name() => "a server never reaches an ExternalName".into(),
            _ if !service.spec.selects_pods() => "a server reaches only a Service that has a selector".into(),
            _ if service.spec.is_headless() => {
                "it is headless, and a server reaches only a name that gives a cluster IP".into()
            }
            Some(slice) => format!(
                "EndpointSlice/{slice} is not the controller's, and a server reaches only a Service that has no other slices"
            ),
            None => return Ok(()),
        };
        Err(refuse(service, format_args!("{rule}; leave it out of the set, or reach it from the command line")))
    }

    /// A node port is the Node's own until kube-proxy takes it over, and a load balancer leads to a node port. So a server
    /// connects to those only for a Service that kube-proxy serves, and that has not changed for `PROXY_LAG`.
    pub fn needs_the_proxy_first(&self, kind: AddressKind) -> bool {
        matches!(self, Self::OwnPods { .. }) && matches!(kind, AddressKind::NodePort | AddressKind::LoadBalancer)
    }

    /// To be asked before the address is resolved.
    pub fn check_kind(&self, service: &Service, kind: AddressKind) -> Result<()> {
        if let Some(label) = IGNORED_LABELS.iter().find(|&&label| service.metadata.labels.contains_key(label))
            && self.needs_the_proxy_first(kind)
        {
            let harm = format_args!("its {} may lead to a Node's own listener", kind.noun());
            return Err(refuse(
                service,
                format_args!("kube-proxy ignores it for its label {label}, so {harm}; ask for another kind of address"),
            ));
        }
        match (self, kind) {
            (Self::Anything, _) => Ok(()),
            (_, AddressKind::ExternalIp | AddressKind::ExternalName) => Err(refuse(
                service,
                format_args!("a server never reaches an {}; ask for another kind of address", kind.noun()),
            )),
            (Self::OwnPods { load_balancers }, AddressKind::LoadBalancer) if load_balancers.is_empty() => Err(refuse(
                service,
                "a server reaches a load balancer only inside its --reach-cidr, and this one has none; ask for another kind of address",
            )),
            _ => self.check_any(),
        }
    }

    /// Those of an address' IPs that may be tried. A name may have others too, as in a second IP family, so this fails
    /// only if a refusal leaves none.
    pub fn choose(&self, service: &Service, address: &Address, ips: Vec<IpAddr>) -> Result<Vec<IpAddr>> {
        let (mut admitted, mut refusal) = (Vec::new(), None);
        for ip in ips {
            match self.admits(service, address, ip) {
                Ok(is_admitted) => admitted.extend(is_admitted.then_some(ip)),
                Err(error) => refusal = refusal.or(Some(error)),
            }
        }
        refusal.filter(|_| admitted.is_empty()).map_or(Ok(admitted), Err)
    }

    /// Whether to connect to `ip`, which `address` stands for. `false` may pass: DNS may still have an earlier Service's IP.
    fn admits(&self, service: &Service, address: &Address, ip: IpAddr) -> Result<bool> {
        let Self::OwnPods { load_balancers } = self else { return self.check_any().map(|()| true) };
        if address.kind == AddressKind::ClusterDns && !service.spec.ips().any(|own| own.parse() == Ok(ip)) {
            return Ok(false);
        }
        if let Some(class) = special_class(ip) {
            return Err(refuse(
                service,
                format_args!("its {} is at {ip}, and a server never connects to {class} address", address.kind.noun()),
            ));
        }
        if address.kind == AddressKind::LoadBalancer && !load_balancers.iter().any(|range| range.contains(&ip)) {
            return Err(refuse(
                service,
                "its load balancer is outside the server's --reach-cidr; ask for another kind of address",
            ));
        }
        Ok(true)
    }
}

fn special_class(ip: IpAddr) -> Option<&'static str> {
    Some(match ip {
        _ if ip.is_loopback() => "a loopback",
        _ if ip.is_multicast() => "a multicast",
        IpAddr::V4(ip) if ip.is_broadcast() => "a broadcast",
        IpAddr::V4(ip) if ip.octets()[0] == 0 => "an unspecified",
        IpAddr::V4(ip) if ip.is_link_local() => "a link-local",
        IpAddr::V6(ip) if ip.is_unspecified() => "an unspecified",
        IpAddr::V6(ip) if ip.is_unicast_link_local() => "a link-local",
        IpAddr::V6(ip) if ip.to_ipv4().is_some() => "an IPv4-mapped",
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn no_range_lets_a_server_connect_to_an_address_that_means_this_host_or_its_link() {
        let permit =
            Permit::OwnPods { load_balancers: ["0.0.0.0/0", "::/0"].map(|range| range.parse().unwrap()).into() };
        let service: Service =
            serde_json::from_value(json!({"metadata": {"namespace": "shop", "name": "web"}})).unwrap();
        for (ip, class) in [
            ("127.0.0.2", Some("loopback")),
            ("::1", Some("loopback")),
            ("0.0.0.0", Some("unspecified")),
            ("::", Some("unspecified")),
            ("169.254.0.7", Some("link-local")),
            ("fe80::1", Some("link-local")),
            ("::ffff:203.0.113.1", Some("IPv4-mapped")),
            ("224.0.0.1", Some("multicast")),
            ("203.0.113.1", None),
            ("2001:db8::1", None),
        ] {
            for kind in [AddressKind::LoadBalancer, AddressKind::NodePort, AddressKind::ClusterIp] {
                let (port_name, protocol) = Default::default();
                let address = Address {
                    kind,
                    port_name,
                    protocol,
                    host: ip.into(),
                    port: Some(80),
                    scheme: None,
                    is_preferred: true,
                };
                match (permit.admits(&service, &address, ip.parse().unwrap()), class) {
                    (Err(error), Some(class)) => assert!(error.message.contains(class), "{error}"),
                    (outcome, _) => assert!(class.is_none() && outcome.unwrap(), "{ip}"),
                }
            }
        }
    }
}
