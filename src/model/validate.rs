//! The rules that every Kubernetes version applies to a Service.
//!
//! They are checked here because an update does not always check them: the API server quietly drops some fields that it
//! would refuse in a creation. Rules that depend on the version or on flags are left to the cluster.

use std::{collections::HashSet, net::IpAddr};

use serde_json::Value;

use super::{
    error::{Error, Reason, Result, Violation},
    limits,
    names::{self, Check, one_of, port_number},
    phrases::{clip, quoted},
    schema::MOST_FINDINGS,
    service::{
        Fields, Labels, Metadata, Object, Service, family_of, is_externally_accessible, is_headless,
        needs_health_check_port,
    },
};

const ANNOTATION_BYTES: usize = 256 << 10;

/// What is wrong with a Service whose defaults are filled in.
pub fn violations(service: &Service) -> Vec<Violation> {
    let mut found = Found::default();
    found.metadata(&service.metadata);
    let spec = &service.spec;
    found.check("spec.type", one_of(spec.text("type"), &["ClusterIP", "NodePort", "LoadBalancer", "ExternalName"]));
    // Most other rules depend on the type, and would only add noise.
    if found.0.iter().all(|violation| violation.field != "spec.type") {
        found.ports(spec);
        found.addresses(spec);
        found.policies(spec);
        for (key, value) in spec.get("selector").and_then(Value::as_object).into_iter().flatten() {
            found.label("spec.selector", key, value.as_str().unwrap_or_default());
        }
    }
    found.0
}

/// Checks labels that stand in `field` of the request.
pub fn labels(field: &str, labels: &Labels) -> Result<()> {
    let mut found = Found::default();
    found.labels(field, labels);
    found.into_result()
}

/// Checks annotations that stand in `field` of the request.
pub fn annotations(field: &str, annotations: &Labels) -> Result<()> {
    let mut found = Found::default();
    found.annotations(field, annotations);
    found.into_result()
}

#[derive(Default)]
struct Found(Vec<Violation>);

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

impl Found {
    fn into_result(self) -> Result<()> {
        if self.0.is_empty() { Ok(()) } else { Err(Error::from_violations(Reason::InvalidField, self.0)) }
    }

    fn check(&mut self, field: impl std::fmt::Display, check: Check) {
        if let Err(problem) = check
            && self.0.len() < MOST_FINDINGS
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

    fn ports(&mut self, spec: &Object) {
        let (kind, total) = (spec.text("type"), spec.list("ports").len());
        let needs_ports = !is_headless(spec) && kind != "ExternalName";
        let problem = "at least one port is required, unless the Service is headless or an ExternalName";
        self.refuse_if(total == 0 && needs_ports, "spec.ports", problem);

        let (mut port_names, mut numbers, mut node_ports) = (HashSet::new(), HashSet::new(), HashSet::new());
        for (i, port) in spec.objects("ports").enumerate() {
            let mut check = |field: &str, check: Check| self.check(format_args!("spec.ports[{i}].{field}"), check);
            let (name, protocol, number) = (port.text("name"), port.text("protocol"), port.number("port"));
            match name {
                "" if total > 1 => check("name", Err("is required when there are several ports".into())),
                "" => {}
                _ if !port_names.insert(name) => check("name", Err(format!("{} is used twice", quoted(name)))),
                _ => check("name", names::dns_label(name)),
            }
            check("protocol", one_of(protocol, &["TCP", "UDP", "SCTP"]));
            check("port", port_number(number));
            if number != 0 && !numbers.insert((number, protocol)) {
                check("port", Err(format!("{number}/{} is listed twice", clip(protocol, 20))));
            }
            match port.get("targetPort") {
                Some(Value::String(name)) => check("targetPort", names::container_port_name(name)),
                _ if port.number("targetPort") != number => check("targetPort", port_number(port.number("targetPort"))),
                _ => {}
            }
            if port.contains_key("appProtocol") {
                check("appProtocol", names::qualified_name(port.text("appProtocol")));
            }
            match port.number("nodePort") {
                0 => {}
                _ if kind == "ClusterIP" => check("nodePort", Err("needs the type NodePort or LoadBalancer".into())),
                n if !node_ports.insert((n, protocol)) => check("nodePort", Err(format!("{n} is used twice"))),
                n => check("nodePort", port_number(n)),
            }
        }
    }

    fn addresses(&mut self, spec: &Object) {
        let kind = spec.text("type");
        if kind == "ExternalName" {
            let name = spec.text("externalName");
            self.check("spec.externalName", names::dns_name(name.strip_suffix('.').unwrap_or(name)));
            for field in ["clusterIP", "ipFamilies", "ipFamilyPolicy"] {
                self.refuse_if(
                    spec.contains_key(field),
                    format_args!("spec.{field}"),
                    "an ExternalName cannot have it",
                );
            }
        }
        self.refuse_if(
            is_headless(spec) && matches!(kind, "NodePort" | "LoadBalancer"),
            "spec.clusterIP",
            "None needs the type ClusterIP",
        );

        let ips: Vec<&str> = spec.texts("clusterIPs").collect();
        let families: Vec<&str> = spec.texts("ipFamilies").collect();
        self.refuse_if(
            ips.first().is_some_and(|&ip| ip != spec.text("clusterIP")),
            "spec.clusterIPs[0]",
            "must equal clusterIP",
        );
        for (i, &address) in ips.iter().enumerate().filter(|_| ips != ["None"]) {
            let field = if i == 0 { "spec.clusterIP".into() } else { format!("spec.clusterIPs[{i}]") };
            let mismatch = families.get(i).is_some_and(|&family| family != family_of(address));
            self.check(&field, ip(address));
            self.refuse_if(mismatch && ip(address).is_ok(), &field, "is not of the family that ipFamilies names");
        }
        for (i, family) in families.iter().enumerate() {
            self.check(format_args!("spec.ipFamilies[{i}]"), one_of(family, &["IPv4", "IPv6"]));
        }
        for (field, list) in
            [("spec.clusterIPs", ips.iter().map(|ip| family_of(ip)).collect()), ("spec.ipFamilies", families)]
        {
            let list: Vec<&str> = list;
            self.refuse_if(
                list.len() > 2 || (list.len() == 2 && list[0] == list[1]),
                field,
                "may hold one entry per IP family",
            );
            let single = spec.text("ipFamilyPolicy") == "SingleStack";
            self.refuse_if(list.len() == 2 && single, field, "two entries need a dual-stack ipFamilyPolicy");
        }
        for (i, address) in spec.texts("externalIPs").enumerate() {
            self.check(format_args!("spec.externalIPs[{i}]"), ip(address));
        }
        for (i, range) in spec.texts("loadBalancerSourceRanges").enumerate() {
            self.check(format_args!("spec.loadBalancerSourceRanges[{i}]"), cidr(range));
        }
    }

    fn policies(&mut self, spec: &Object) {
        let vocabularies: [(&str, &[&str]); 4] = [
            ("sessionAffinity", &["None", "ClientIP"]),
            ("externalTrafficPolicy", &["Cluster", "Local"]),
            ("internalTrafficPolicy", &["Cluster", "Local"]),
            ("ipFamilyPolicy", &["SingleStack", "PreferDualStack", "RequireDualStack"]),
        ];
        for (field, allowed) in vocabularies.into_iter().filter(|(field, _)| spec.contains_key(*field)) {
            self.check(format_args!("spec.{field}"), one_of(spec.text(field), allowed));
        }

        let balancer = spec.text("type") == "LoadBalancer";
        let conditional = [
            (
                "externalTrafficPolicy",
                is_externally_accessible(spec),
                "needs the type NodePort or LoadBalancer, or externalIPs",
            ),
            (
                "healthCheckNodePort",
                needs_health_check_port(spec),
                "needs the type LoadBalancer and externalTrafficPolicy Local",
            ),
            ("loadBalancerClass", balancer, "needs the type LoadBalancer"),
            ("loadBalancerSourceRanges", balancer, "needs the type LoadBalancer"),
            ("allocateLoadBalancerNodePorts", balancer, "needs the type LoadBalancer"),
        ];
        for (field, allowed, problem) in conditional {
            self.refuse_if(!allowed && spec.contains_key(field), format_args!("spec.{field}"), problem);
        }
        if spec.contains_key("healthCheckNodePort") {
            self.check("spec.healthCheckNodePort", port_number(spec.number("healthCheckNodePort")));
        }
        if spec.contains_key("loadBalancerClass") {
            self.check("spec.loadBalancerClass", names::qualified_name(spec.text("loadBalancerClass")));
        }
        let seconds =
            spec.get("sessionAffinityConfig").and_then(|config| config["clientIP"]["timeoutSeconds"].as_i64());
        let field = "spec.sessionAffinityConfig.clientIP.timeoutSeconds";
        self.refuse_if(
            seconds.is_some_and(|seconds| !(1..=86_400).contains(&seconds)),
            field,
            "must be from 1 to 86400",
        );
    }
}
