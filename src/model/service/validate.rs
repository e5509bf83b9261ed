//! The rules that every Kubernetes version applies to a Service.
//!
//! They are checked here because an update does not always check them: the API server quietly drops some fields that it
//! would refuse in a creation. Rules that depend on the version or on flags are left to the cluster.

use std::{collections::HashSet, net::IpAddr};

use super::{HEADLESS, IpFamily, Metadata, Service, ServiceType, Spec, TargetPort, Vocabulary};
use crate::model::{
    error::{Error, Reason, Result, Violation},
    limits,
    names::{self, Check, Labels, port_number},
    phrases::{clip, quoted},
};

const ANNOTATION_BYTES: usize = 256 << 10;

/// What is wrong with a Service whose defaults are filled in.
pub fn violations(service: &Service) -> Vec<Violation> {
    let mut found = Violations::default();
    found.metadata(&service.metadata);
    let spec = &service.spec;
    found.check("spec.type", known(&spec.kind));
    // Most other rules depend on the type, and would only add noise.
    if !matches!(spec.kind, ServiceType::Other(_)) {
        found.ports(spec);
        found.addresses(spec);
        found.policies(spec);
        found.labels("spec.selector", &spec.selector);
    }
    found.0
}

/// Checks labels that stand in `field` of the request.
pub fn labels(field: &str, labels: &Labels) -> Result<()> {
    let mut found = Violations::default();
    found.labels(field, labels);
    found.into_result()
}

/// Checks annotations that stand in `field` of the request.
pub fn annotations(field: &str, annotations: &Labels) -> Result<()> {
    let mut found = Violations::default();
    found.annotations(field, annotations);
    found.into_result()
}

#[derive(Default)]
struct Violations(Vec<Violation>);

fn known<V: Vocabulary>(word: &V) -> Check {
    names::one_of(word.as_str(), V::KNOWN)
}

fn ip(text: &str) -> Check {
    text.parse::<IpAddr>().map(drop).map_err(|_| format!("{} is not an IP address", quoted(text)))
}

fn cidr(text: &str) -> Check {
    let parsed =
        text.trim().split_once('/').and_then(|(ip, bits)| ip.parse::<IpAddr>().ok().zip(bits.parse::<u8>().ok()));
    match parsed {
        Some((ip, bits)) if bits <= if ip.is_ipv4() { 32 } else { 128 } => Ok(()),
        _ => Err(format!("{} is not a CIDR such as 192.0.2.0/24", quoted(text))),
    }
}

impl Violations {
    fn into_result(self) -> Result<()> {
        if self.0.is_empty() { Ok(()) } else { Err(Error::from_violations(Reason::InvalidField, self.0)) }
    }

    fn check(&mut self, field: impl std::fmt::Display, check: Check) {
        if let Err(problem) = check
            && self.0.len() < limits::VIOLATIONS
        {
            self.0.push(Violation::new(field.to_string(), problem));
        }
    }

    fn refuse_if(&mut self, broken: bool, field: impl std::fmt::Display, problem: &str) {
        if broken {
            self.check(field, Err(problem.into()));
        }
    }

    fn label(&mut self, path: &str, key: &str, value: &str) {
        if let Err(problem) =
            names::qualified_name(key).map_err(|p| format!("the key {p}")).and(names::label_value(value))
        {
            self.check(format_args!("{path}[{}]", clip(key, 80)), Err(problem));
        }
    }

    fn labels(&mut self, path: &str, labels: &Labels) {
        labels.iter().for_each(|(key, value)| self.label(path, key, value));
    }

    fn annotations(&mut self, path: &str, annotations: &Labels) {
        for key in annotations.keys() {
            if let Err(problem) = names::qualified_name(&key.to_ascii_lowercase()) {
                self.check(format_args!("{path}[{}]", clip(key, 80)), Err(format!("the key {problem}")));
            }
        }
        self.refuse_if(limits::bytes_of(annotations) > ANNOTATION_BYTES, path, "may hold at most 256 KiB in all");
    }

    fn metadata(&mut self, metadata: &Metadata) {
        self.check("metadata.name", names::dns_label(&metadata.name));
        self.labels("metadata.labels", &metadata.labels);
        self.annotations("metadata.annotations", &metadata.annotations);

        let mut uids = HashSet::new();
        for (i, owner) in metadata.owner_references.iter().enumerate() {
            let parts =
                [("apiVersion", &owner.api_version), ("kind", &owner.kind), ("name", &owner.name), ("uid", &owner.uid)];
            for (part, value) in parts {
                self.refuse_if(value.is_empty(), format_args!("metadata.ownerReferences[{i}].{part}"), "is required");
            }
            let repeated = !owner.uid.is_empty() && !uids.insert(&owner.uid);
            self.refuse_if(repeated, format_args!("metadata.ownerReferences[{i}].uid"), "is listed twice");
        }
        let controllers = metadata.owner_references.iter().filter(|owner| owner.controller == Some(true)).count();
        self.refuse_if(controllers > 1, "metadata.ownerReferences", "only one owner can be the controller");
    }

    fn ports(&mut self, spec: &Spec) {
        let needs_ports = !spec.is_headless() && !spec.is_external_name();
        let problem = "at least one port is required, unless the Service is headless or an ExternalName";
        self.refuse_if(spec.ports.is_empty() && needs_ports, "spec.ports", problem);

        let mut port_names = HashSet::new();
        let mut numbers = HashSet::new();
        let mut node_ports = HashSet::new();
        for (i, port) in spec.ports.iter().enumerate() {
            let mut check = |field: &str, check: Check| self.check(format_args!("spec.ports[{i}].{field}"), check);
            match port.name.as_str() {
                "" if spec.ports.len() > 1 => check("name", Err("is required when there are several ports".into())),
                "" => {}
                name if !port_names.insert(name) => check("name", Err(format!("{} is used twice", quoted(name)))),
                name => check("name", names::dns_label(name)),
            }
            check("protocol", known(&port.protocol));
            check("port", port_number(port.port));
            if port.port != 0 && !numbers.insert((port.port, &port.protocol)) {
                check("port", Err(format!("{}/{} is listed twice", port.port, clip(port.protocol.as_str(), 20))));
            }
            match &port.target_port {
                Some(TargetPort::Name(name)) => check("targetPort", names::container_port_name(name)),
                // One that only repeats a bad port needs no complaint of its own.
                Some(TargetPort::Number(number)) if *number != port.port => check("targetPort", port_number(*number)),
                _ => {}
            }
            if let Some(app_protocol) = &port.app_protocol {
                check("appProtocol", names::qualified_name(app_protocol));
            }
            match port.node_port {
                None => {}
                Some(_) if spec.kind == ServiceType::ClusterIp => {
                    check("nodePort", Err("needs the type NodePort or LoadBalancer".into()));
                }
                Some(n) if !node_ports.insert((n, &port.protocol)) => {
                    check("nodePort", Err(format!("{n} is used twice")))
                }
                Some(n) => check("nodePort", port_number(n)),
            }
        }
    }

    fn addresses(&mut self, spec: &Spec) {
        if spec.is_external_name() {
            let name = spec.external_name.as_deref().unwrap_or_default();
            self.check("spec.externalName", names::dns_name(name.strip_suffix('.').unwrap_or(name)));
            let problem = "an ExternalName cannot have it";
            self.refuse_if(spec.cluster_ip.is_some(), "spec.clusterIP", problem);
            self.refuse_if(!spec.ip_families.is_empty(), "spec.ipFamilies", problem);
            self.refuse_if(spec.ip_family_policy.is_some(), "spec.ipFamilyPolicy", problem);
        }
        let needs_an_ip = matches!(spec.kind, ServiceType::NodePort | ServiceType::LoadBalancer);
        self.refuse_if(spec.is_headless() && needs_an_ip, "spec.clusterIP", "None needs the type ClusterIP");
        self.cluster_ips(spec);
        for (i, address) in spec.external_ips.iter().enumerate() {
            self.check(format_args!("spec.externalIPs[{i}]"), ip(address));
        }
        for (i, range) in spec.load_balancer_source_ranges.iter().enumerate() {
            self.check(format_args!("spec.loadBalancerSourceRanges[{i}]"), cidr(range));
        }
    }

    fn cluster_ips(&mut self, spec: &Spec) {
        let ips = &spec.cluster_ips;
        self.refuse_if(ips.first() != spec.cluster_ip.as_ref(), "spec.clusterIPs[0]", "must equal clusterIP");
        if *ips != [HEADLESS] {
            for (i, address) in ips.iter().enumerate() {
                let field = if i == 0 { "spec.clusterIP".into() } else { format!("spec.clusterIPs[{i}]") };
                let mismatch = spec.ip_families.get(i).is_some_and(|family| *family != IpFamily::of(address));
                self.check(&field, ip(address));
                self.refuse_if(mismatch && ip(address).is_ok(), &field, "is not of the family that ipFamilies names");
            }
        }
        for (i, family) in spec.ip_families.iter().enumerate() {
            self.check(format_args!("spec.ipFamilies[{i}]"), known(family));
        }
        let families_of_ips: Vec<IpFamily> = ips.iter().map(|ip| IpFamily::of(ip)).collect();
        for (field, families) in [("spec.clusterIPs", &families_of_ips), ("spec.ipFamilies", &spec.ip_families)] {
            let is_pair = families.len() == 2;
            let repeats = families.len() > 2 || (is_pair && families[0] == families[1]);
            self.refuse_if(repeats, field, "may hold one entry per IP family");
            self.refuse_if(is_pair && spec.is_single_stack(), field, "two entries need a dual-stack ipFamilyPolicy");
        }
    }

    fn policies(&mut self, spec: &Spec) {
        self.check("spec.sessionAffinity", known(&spec.session_affinity));
        self.check("spec.externalTrafficPolicy", spec.external_traffic_policy.iter().try_for_each(known));
        self.check("spec.internalTrafficPolicy", spec.internal_traffic_policy.iter().try_for_each(known));
        self.check("spec.ipFamilyPolicy", spec.ip_family_policy.iter().try_for_each(known));

        self.refuse_if(
            spec.external_traffic_policy.is_some() && !spec.is_externally_accessible(),
            "spec.externalTrafficPolicy",
            "needs the type NodePort or LoadBalancer, or externalIPs",
        );
        self.refuse_if(
            spec.health_check_node_port.is_some() && !spec.needs_health_check_port(),
            "spec.healthCheckNodePort",
            "needs the type LoadBalancer and externalTrafficPolicy Local",
        );
        for (field, is_set) in [
            ("spec.loadBalancerClass", spec.load_balancer_class.is_some()),
            ("spec.loadBalancerSourceRanges", !spec.load_balancer_source_ranges.is_empty()),
            ("spec.allocateLoadBalancerNodePorts", spec.allocate_load_balancer_node_ports.is_some()),
        ] {
            self.refuse_if(is_set && !spec.is_load_balancer(), field, "needs the type LoadBalancer");
        }
        if let Some(number) = spec.health_check_node_port {
            self.check("spec.healthCheckNodePort", port_number(number));
        }
        if let Some(class) = &spec.load_balancer_class {
            self.check("spec.loadBalancerClass", names::qualified_name(class));
        }
        self.refuse_if(
            spec.affinity_seconds().is_some_and(|seconds| !(1..=86_400).contains(&seconds)),
            "spec.sessionAffinityConfig.clientIP.timeoutSeconds",
            "must be from 1 to 86400",
        );
    }
}
