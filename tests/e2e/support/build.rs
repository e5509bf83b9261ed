//! Short ways to write requests and read responses.

use std::{
    collections::BTreeMap,
    sync::atomic::{AtomicI32, Ordering},
    time::Duration,
};

use svcops::pb::{self, service_port::Target};

/// From "a=1,b=2".
pub fn map(pairs: &str) -> BTreeMap<String, String> {
    pairs.split(',').filter_map(|pair| pair.split_once('=')).map(|(key, value)| (key.into(), value.into())).collect()
}

pub fn strings(texts: &[&str]) -> Vec<String> {
    texts.iter().map(|&text| text.into()).collect()
}

pub fn seconds(seconds: f64) -> Option<prost_types::Duration> {
    Some(Duration::from_secs_f64(seconds).try_into().unwrap())
}

/// Judges by endpoints alone, at once.
pub fn by_endpoints() -> pb::ReadinessPolicy {
    pb::ReadinessPolicy { inspect: Some(false), ..Default::default() }
}

pub fn port(name: &str, port: i32) -> pb::ServicePort {
    pb::ServicePort { name: name.into(), port, ..Default::default() }
}

pub fn udp(name: &str, number: i32) -> pb::ServicePort {
    pb::ServicePort { protocol: "UDP".into(), ..port(name, number) }
}

pub fn named_target(name: &str, number: i32, target: &str) -> pb::ServicePort {
    pb::ServicePort { target: Some(Target::TargetPortName(target.into())), ..port(name, number) }
}

/// A number below 86 that no other test has. Clusters allocate the first 86 node ports and 256 IPs last.
fn unique() -> i32 {
    static NEXT: AtomicI32 = AtomicI32::new(2);
    NEXT.fetch_add(1, Ordering::Relaxed)
}

pub fn free_node_port() -> i32 {
    30_000 + unique()
}

pub fn free_ip() -> String {
    format!("10.96.0.{}", unique())
}

/// A Service that selects `app=<name>` on port 80. `kind` is a type, or "headless".
pub fn service(name: &str, kind: &str) -> pb::ServiceDefinition {
    let mut spec =
        pb::ServiceSpec { selector: map(&format!("app={name}")), ports: vec![port("http", 80)], ..Default::default() };
    match kind {
        "headless" => spec.cluster_ip = "None".into(),
        "ExternalName" => (spec.r#type, spec.external_name) = (kind.into(), "db.example.com".into()),
        _ => spec.r#type = kind.into(),
    }
    pb::ServiceDefinition { name: name.into(), spec: Some(spec), ..Default::default() }
}

pub fn web(kind: &str) -> pb::ServiceDefinition {
    service("web", kind)
}

pub trait Edit: Sized {
    fn with(self, edit: impl FnOnce(&mut pb::ServiceSpec)) -> Self;
    fn annotated(self, pairs: &str) -> Self;
}

impl Edit for pb::ServiceDefinition {
    fn with(mut self, edit: impl FnOnce(&mut pb::ServiceSpec)) -> Self {
        edit(self.spec.get_or_insert_default());
        self
    }

    fn annotated(self, pairs: &str) -> Self {
        Self { annotations: map(pairs), ..self }
    }
}

pub trait Live {
    fn live(&self) -> &pb::Service;

    fn spec(&self) -> &pb::ServiceSpec {
        self.live().spec.as_ref().unwrap()
    }

    fn addresses(&self, kind: pb::AddressKind) -> Vec<&str> {
        self.live().addresses.iter().filter(|address| address.kind() == kind).map(|a| a.address.as_str()).collect()
    }
}

impl Live for pb::ServiceResult {
    fn live(&self) -> &pb::Service {
        self.service.as_ref().unwrap()
    }
}

impl Live for pb::Readiness {
    fn live(&self) -> &pb::Service {
        self.service.as_ref().unwrap()
    }
}

pub fn outcomes(results: &[pb::ServiceResult]) -> Vec<(&str, pb::Outcome)> {
    results.iter().map(|result| (result.name.as_str(), result.outcome())).collect()
}

pub fn reasons(readiness: &pb::Readiness) -> Vec<&str> {
    readiness.blockers.iter().map(|blocker| blocker.reason.as_str()).collect()
}

/// The reasons of risks, causes or warnings.
pub fn found(findings: &[pb::Finding]) -> Vec<&str> {
    findings.iter().map(|finding| finding.reason.as_str()).collect()
}
