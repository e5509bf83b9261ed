//! What a dual-stack Kubernetes 1.34 API server does to a Service before it stores it.

use std::{
    collections::{HashMap, HashSet},
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
};

use serde_json::Value;

use crate::model::{
    defaults,
    error::{Error, Reason, Result, Violation},
    names,
    schema::{self, Unknown},
    service::{
        Fields, Object, Service, allocates_node_ports, cluster_ips, family_of, is_headless, needs_health_check_port,
        node_ports, ports_mut,
    },
    validate,
};

const NODE_PORTS: std::ops::RangeInclusive<i64> = 30_000..=32_767;

/// The IPs and node ports in use.
#[derive(Default)]
pub struct Allocations {
    ips: HashSet<String>,
    ports: HashSet<i64>,
    /// Counts up, so that what was just released is not handed out again at once.
    next: usize,
}

fn invalid(violations: Vec<Violation>) -> Result<()> {
    if violations.is_empty() { Ok(()) } else { Err(Error::from_violations(Reason::InvalidField, violations)) }
}

fn taken(what: impl std::fmt::Display) -> Error {
    Error::new(Reason::AlreadyAllocated, format!("{what} is already allocated"))
}

pub fn admit(service: &mut Service, old: Option<&Service>, allocations: &mut Allocations) -> Result<()> {
    let findings = schema::tidy(&mut service.spec, schema::SPEC, "spec");
    invalid(findings.wrong_types.into_iter().chain(findings.unknown.iter().map(Unknown::violation)).collect())?;
    defaults::fill(&mut service.spec);
    let none = Object::new();
    let old = old.map_or(&none, |old| &old.spec);
    let keeps_ips = old.contains_key("clusterIP") && service.spec.text("type") != "ExternalName";
    for field in ["clusterIP", "clusterIPs", "ipFamilyPolicy"].into_iter().filter(|_| keeps_ips) {
        service.spec.entry(field).or_insert_with(|| old.get(field).cloned().unwrap_or_default());
    }

    invalid(validate::violations(service))?;
    if service.metadata.name.starts_with(|first: char| first.is_ascii_digit()) {
        return Err(Error::invalid("metadata.name", "must start with a letter"));
    }
    let spec = &mut service.spec;
    if spec.contains_key("trafficDistribution") {
        let known =
            names::one_of(spec.text("trafficDistribution"), &["PreferClose", "PreferSameZone", "PreferSameNode"]);
        names::field("spec.trafficDistribution", known)?;
    }
    let fixed = [
        ("clusterIP", keeps_ips),
        ("loadBalancerClass", spec.text("type") == "LoadBalancer" && old.text("type") == "LoadBalancer"),
        ("healthCheckNodePort", needs_health_check_port(spec) && needs_health_check_port(old)),
    ];
    if let Some((field, _)) = fixed.iter().find(|(field, applies)| *applies && spec.get(*field) != old.get(*field)) {
        return Err(Error::invalid(format!("spec.{field}"), "may not change once set"));
    }
    if spec.text("type") != "ExternalName" {
        allocations.assign_ips(spec, old)?;
    }
    allocations.assign_node_ports(spec, old)
}

impl Allocations {
    pub fn hold(&mut self, service: &Service) {
        self.ips.extend(cluster_ips(&service.spec).map(str::to_owned));
        self.ports.extend(node_ports(&service.spec));
    }

    pub fn release(&mut self, service: &Service) {
        for ip in cluster_ips(&service.spec) {
            self.ips.remove(ip);
        }
        for port in node_ports(&service.spec) {
            self.ports.remove(&port);
        }
    }

    /// The first free one of `size` candidates.
    fn pick<T>(&mut self, size: usize, candidate: impl Fn(usize) -> T, free: impl Fn(&Self, &T) -> bool) -> Result<T> {
        for _ in 0..size {
            self.next += 1;
            let candidate = candidate(self.next % size);
            if free(self, &candidate) {
                return Ok(candidate);
            }
        }
        Err(Error::new(Reason::LimitExceeded, "failed to allocate: the range is full"))
    }

    fn assign_ips(&mut self, spec: &mut Object, old: &Object) -> Result<()> {
        let default =
            if is_headless(spec) && !spec.contains_key("selector") { "RequireDualStack" } else { "SingleStack" };
        let single = *spec.entry("ipFamilyPolicy").or_insert(default.into()) == "SingleStack";
        let mut ips: Vec<String> = cluster_ips(spec).map(str::to_owned).collect();
        let mut families: Vec<String> = spec.texts("ipFamilies").map(str::to_owned).collect();
        families.extend(ips.iter().skip(families.len()).map(|ip| family_of(ip).to_owned()));
        if single && families.len() > 1 {
            return Err(Error::invalid(
                "spec.ipFamilyPolicy",
                "must be RequireDualStack or PreferDualStack for two IP families",
            ));
        }
        for family in ["IPv4", "IPv6"] {
            if families.len() < if single { 1 } else { 2 } && !families.iter().any(|have| have == family) {
                families.push(family.into());
            }
        }

        for ip in ips.iter().filter(|ip| !cluster_ips(old).any(|held| held == *ip)) {
            let in_range = match ip.parse() {
                Ok(IpAddr::V4(ip)) => ip.octets()[..2] == [10, 96],
                Ok(IpAddr::V6(ip)) => ip.segments()[..7] == [0xfd00, 0x10, 0x96, 0, 0, 0, 0],
                Err(_) => false,
            };
            if !in_range {
                return Err(Error::invalid(
                    "spec.clusterIPs",
                    format!("{ip} is outside 10.96.0.0/16 and fd00:10:96::/112"),
                ));
            }
            if self.ips.contains(ip) {
                return Err(taken(format_args!("the IP {ip}")));
            }
        }
        if !is_headless(spec) {
            for family in &families[ips.len()..] {
                // The first 256 are left for Services that pin their IP.
                let nth = |n: usize| match (family.as_str(), (n + 256) as u16) {
                    ("IPv4", n) => Ipv4Addr::from(0x0a60_0000 | u32::from(n)).to_string(),
                    (_, n) => Ipv6Addr::new(0xfd00, 0x10, 0x96, 0, 0, 0, 0, n).to_string(),
                };
                ips.push(self.pick(65_000, nth, |this, ip| !this.ips.contains(ip))?);
            }
            spec.insert("clusterIP".into(), ips.first().cloned().into());
            spec.insert("clusterIPs".into(), ips.into());
        }
        spec.insert("ipFamilies".into(), families.into());
        Ok(())
    }

    fn assign_node_ports(&mut self, spec: &mut Object, old: &Object) -> Result<()> {
        let mut used: HashSet<i64> = node_ports(spec).collect();
        for &number in used.iter().filter(|&&number| !node_ports(old).any(|held| held == number)) {
            if !NODE_PORTS.contains(&number) {
                let field = match spec.objects("ports").position(|port| port.number("nodePort") == number) {
                    Some(i) => format!("spec.ports[{i}].nodePort"),
                    None => "spec.healthCheckNodePort".into(),
                };
                return Err(Error::invalid(field, format!("{number} is outside the range 30000-32767")));
            }
            if self.ports.contains(&number) {
                return Err(taken(format_args!("the node port {number}")));
            }
        }
        // The first 86 are left for Services that pin their node port.
        let mut allocate = || -> Result<Value> {
            let number =
                self.pick(2_682, |n| 30_086 + n as i64, |this, n| !this.ports.contains(n) && !used.contains(n))?;
            used.insert(number);
            Ok(number.into())
        };
        if needs_health_check_port(spec) && !spec.contains_key("healthCheckNodePort") {
            spec.insert("healthCheckNodePort".into(), allocate()?);
        }
        if allocates_node_ports(spec) {
            // On creation, 53/TCP and 53/UDP share a node port.
            let mut shared: HashMap<i64, Value> = HashMap::new();
            for port in ports_mut(spec).filter(|port| !port.contains_key("nodePort")) {
                let known = shared.get(&port.number("port")).filter(|_| old.is_empty()).cloned();
                let number = known.map_or_else(&mut allocate, Ok)?;
                shared.insert(port.number("port"), number.clone());
                port.insert("nodePort".into(), number);
            }
        }
        Ok(())
    }
}
