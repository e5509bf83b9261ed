//! What a dual-stack Kubernetes 1.34 API server does to a Service before it stores it.

use std::{
    collections::{HashMap, HashSet},
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
};

use crate::model::{
    error::{Error, Reason, Result, Violation},
    names,
    service::{IpFamily, IpFamilyPolicy, Service, Spec, defaults, validate},
};

const NODE_PORTS: std::ops::RangeInclusive<i32> = 30_000..=32_767;

/// The IPs and node ports in use.
#[derive(Default)]
pub struct Allocations {
    ips: HashSet<String>,
    ports: HashSet<i32>,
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
    invalid(service.spec.unknown_paths().into_iter().map(Violation::unknown_field).collect())?;
    defaults::fill(&mut service.spec);
    let is_new = old.is_none();
    let none = Spec::default();
    let old = old.map_or(&none, |old| &old.spec);
    let spec = &mut service.spec;
    let keeps_ips = old.cluster_ip.is_some() && !spec.is_external_name();
    if keeps_ips && spec.cluster_ip.is_none() {
        spec.cluster_ip.clone_from(&old.cluster_ip);
        spec.cluster_ips.clone_from(&old.cluster_ips);
    }
    if keeps_ips && spec.ip_family_policy.is_none() {
        spec.ip_family_policy.clone_from(&old.ip_family_policy);
    }

    invalid(validate::violations(service))?;
    if service.metadata.name.starts_with(|first: char| first.is_ascii_digit()) {
        return Err(Error::invalid("metadata.name", "must start with a letter"));
    }
    let spec = &mut service.spec;
    if let Some(distribution) = &spec.traffic_distribution {
        let known = names::one_of(distribution, &["PreferClose", "PreferSameZone", "PreferSameNode"]);
        names::field("spec.trafficDistribution", known)?;
    }
    let stays_load_balancer = spec.is_load_balancer() && old.is_load_balancer();
    let keeps_health_check = spec.needs_health_check_port() && old.needs_health_check_port();
    for (field, is_changed) in [
        ("spec.clusterIP", keeps_ips && spec.cluster_ip != old.cluster_ip),
        ("spec.loadBalancerClass", stays_load_balancer && spec.load_balancer_class != old.load_balancer_class),
        ("spec.healthCheckNodePort", keeps_health_check && spec.health_check_node_port != old.health_check_node_port),
    ] {
        if is_changed {
            return Err(Error::invalid(field, "may not change once set"));
        }
    }
    if !spec.is_external_name() {
        allocations.assign_ips(spec, old)?;
    }
    allocations.assign_node_ports(spec, old, is_new)
}

impl Allocations {
    pub fn hold(&mut self, service: &Service) {
        self.ips.extend(service.spec.ips().map(str::to_owned));
        self.ports.extend(service.spec.node_ports());
    }

    pub fn release(&mut self, service: &Service) {
        for ip in service.spec.ips() {
            self.ips.remove(ip);
        }
        for port in service.spec.node_ports() {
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

    fn assign_ips(&mut self, spec: &mut Spec, old: &Spec) -> Result<()> {
        let is_bare = spec.is_headless() && spec.selector.is_empty();
        spec.ip_family_policy.get_or_insert(if is_bare {
            IpFamilyPolicy::RequireDualStack
        } else {
            IpFamilyPolicy::SingleStack
        });
        let single = spec.is_single_stack();
        let mut ips: Vec<String> = spec.ips().map(str::to_owned).collect();
        let mut families = spec.ip_families.clone();
        families.extend(ips.iter().skip(families.len()).map(|ip| IpFamily::of(ip)));
        if single && families.len() > 1 {
            return Err(Error::invalid(
                "spec.ipFamilyPolicy",
                "must be RequireDualStack or PreferDualStack for two IP families",
            ));
        }
        for family in [IpFamily::V4, IpFamily::V6] {
            if families.len() < if single { 1 } else { 2 } && !families.contains(&family) {
                families.push(family);
            }
        }

        for ip in ips.iter().filter(|ip| !old.ips().any(|held| held == *ip)) {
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
        if !spec.is_headless() {
            for family in &families[ips.len()..] {
                // The first 256 are left for Services that pin their IP.
                let nth = |n: usize| match (family, (n + 256) as u16) {
                    (IpFamily::V4, n) => Ipv4Addr::from(0x0a60_0000 | u32::from(n)).to_string(),
                    (_, n) => Ipv6Addr::new(0xfd00, 0x10, 0x96, 0, 0, 0, 0, n).to_string(),
                };
                ips.push(self.pick(65_000, nth, |this, ip| !this.ips.contains(ip))?);
            }
            spec.cluster_ip = ips.first().cloned();
            spec.cluster_ips = ips;
        }
        spec.ip_families = families;
        Ok(())
    }

    fn assign_node_ports(&mut self, spec: &mut Spec, old: &Spec, is_new: bool) -> Result<()> {
        let mut used: HashSet<i32> = spec.node_ports().collect();
        for &number in used.iter().filter(|&&number| !old.node_ports().any(|held| held == number)) {
            if !NODE_PORTS.contains(&number) {
                let field = match spec.ports.iter().position(|port| port.node_port == Some(number)) {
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
        let mut allocate = || -> Result<i32> {
            let number =
                self.pick(2_682, |n| 30_086 + n as i32, |this, n| !this.ports.contains(n) && !used.contains(n))?;
            used.insert(number);
            Ok(number)
        };
        if spec.needs_health_check_port() && spec.health_check_node_port.is_none() {
            spec.health_check_node_port = Some(allocate()?);
        }
        if spec.allocates_node_ports() {
            // On creation, 53/TCP and 53/UDP share a node port.
            let mut shared: HashMap<i32, i32> = HashMap::new();
            for port in spec.ports.iter_mut().filter(|port| port.node_port.is_none()) {
                let number = match shared.get(&port.port) {
                    Some(&number) if is_new => number,
                    _ => allocate()?,
                };
                shared.insert(port.port, number);
                port.node_port = Some(number);
            }
        }
        Ok(())
    }
}
