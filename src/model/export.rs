//! A ServiceExport of the Multi-Cluster Services API, and what its conditions amount to.
//!
//! The standard's conditions are `Valid`, `Ready` and `Conflict`. GKE keeps those of an early draft: `Initialized` in
//! place of `Valid`, and `Exported` in place of `Ready`, with a conflict as its reason. AWS Cloud Map writes none.

use std::net::IpAddr;

use serde::{Deserialize, Serialize};

use super::{
    names::ServiceKey,
    service::{Condition, Metadata, Object, Owner, Port, Service},
};

/// `Valid=False` for any other reason, such as a Service that the controller has not seen yet, can pass.
const FINAL_REASONS: [&str; 5] =
    ["InvalidServiceType", "UnsupportedServiceType", "ServiceType", "RestrictedNamespace", "UnsupportedIPFamily"];

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ServiceExport {
    /// As it was read. A write is made in whichever version is served then.
    #[serde(rename = "apiVersion", skip_serializing)]
    pub api_version: String,
    pub metadata: Metadata,
    #[serde(skip_serializing_if = "Object::is_empty")]
    pub spec: Object,
    #[serde(skip_serializing)]
    pub status: Status,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Status {
    pub conditions: Vec<Condition>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ExportState {
    NotExported,
    Pending,
    Exported,
    Invalid,
}

/// What must show that this cluster's controller has taken an export, as DNS may be answered for another cluster's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Proof {
    None,
    /// Its confirmation or, if it writes no conditions, its finalizer.
    AnySign,
    Confirmation,
}

/// A ServiceImport is what cluster DNS answers from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Import {
    /// The cluster does not serve that kind, or the caller may not read it.
    Unknown,
    Missing,
    /// Most controllers are about to give it one. Submariner's never does.
    WithoutIp,
    Complete,
}

impl Import {
    pub fn of(object: &serde_json::Value) -> Self {
        let spec = &object["spec"];
        if spec["type"] == "Headless" || spec["ips"][0].is_string() { Self::Complete } else { Self::WithoutIp }
    }
}

/// An export as a caller sees it.
#[derive(Debug)]
pub struct Export {
    pub state: ExportState,
    pub conditions: Vec<Condition>,
    pub dns_name: String,
    pub ips: Vec<IpAddr>,
    pub ports: Vec<Port>,
}

impl Export {
    pub fn new(object: Option<ServiceExport>, dns_name: String, mut ips: Vec<IpAddr>) -> Self {
        ips.sort();
        ips.dedup();
        let state = object.as_ref().map_or(ExportState::NotExported, ServiceExport::state);
        Self {
            state,
            conditions: object.map(|object| object.status.conditions).unwrap_or_default(),
            dns_name,
            ips,
            ports: Vec::new(),
        }
    }
}

pub fn dns_name(key: &ServiceKey, cluster_id: Option<&str>, domain: &str) -> String {
    let prefix = cluster_id.map(|id| format!("{id}.")).unwrap_or_default();
    format!("{prefix}{}.{}.svc.{domain}", key.name(), key.namespace())
}

impl ServiceExport {
    /// An export that goes when `service` does. It takes over the settings of an `earlier` one.
    pub fn owned_by(service: &Service, earlier: Option<&Self>) -> Self {
        let Metadata { name, namespace, uid, .. } = service.metadata.clone();
        let mut metadata = earlier.map(|export| export.metadata.portable()).unwrap_or_default();
        metadata.owner_references.retain(|owner| !(owner.kind == "Service" && owner.name == name));
        let owner =
            Owner { api_version: "v1".into(), kind: "Service".into(), name: name.clone(), uid, ..Owner::default() };
        metadata.owner_references.push(owner);
        let spec = earlier.map(|export| export.spec.clone()).unwrap_or_default();
        Self { metadata: Metadata { name, namespace, ..metadata }, spec, ..Self::default() }
    }

    /// Whether it belongs to an earlier Service of the same name, so that the garbage collector is about to take it.
    pub fn is_left_over(&self, service: &Service) -> bool {
        let earlier = |owner: &Owner| {
            owner.kind == "Service" && owner.name == service.metadata.name && owner.uid != service.metadata.uid
        };
        self.metadata.owner_references.iter().any(earlier)
    }

    /// Some controllers append conditions instead of replacing them, so the last of a type counts.
    fn condition(&self, kind: &str) -> Option<&Condition> {
        self.status.conditions.iter().rfind(|condition| condition.kind == kind)
    }

    /// The condition by which the controller has refused the export for good.
    pub fn refusal(&self) -> Option<&Condition> {
        let is_final = |valid: &&Condition| valid.status == "False" && FINAL_REASONS.contains(&valid.reason.as_str());
        self.condition("Valid").or_else(|| self.condition("Initialized")).filter(is_final)
    }

    /// The condition that says that another cluster exports the Service differently.
    pub fn conflict(&self) -> Option<&Condition> {
        let standard = self.condition("Conflict").filter(|conflict| conflict.status == "True");
        standard.or_else(|| {
            self.outcome().filter(|outcome| outcome.status == "False" && outcome.reason.contains("Conflict"))
        })
    }

    /// Whether this cluster's controller says that the Service is exported, and the export is going to stay.
    pub fn is_confirmed(&self) -> bool {
        self.state() == ExportState::Exported && !self.metadata.is_terminating()
    }

    pub fn has(&self, proof: Proof) -> bool {
        // These two are Kubernetes' own, and say nothing of a controller.
        let is_a_controllers = |finalizer: &String| !["foregroundDeletion", "orphan"].contains(&finalizer.as_str());
        let is_held_silently = self.status.conditions.is_empty()
            && self.metadata.finalizers.iter().any(is_a_controllers)
            && !self.metadata.is_terminating();
        match proof {
            Proof::None => true,
            Proof::AnySign => self.is_confirmed() || is_held_silently,
            Proof::Confirmation => self.is_confirmed(),
        }
    }

    /// The condition that says whether the Service is exported. `Initialized` never does: GKE's `Exported` follows it.
    fn outcome(&self) -> Option<&Condition> {
        ["Ready", "Exported", "Valid"].into_iter().find_map(|kind| self.condition(kind))
    }

    pub fn state(&self) -> ExportState {
        match self.outcome() {
            _ if self.refusal().is_some() => ExportState::Invalid,
            Some(condition) if condition.status == "True" => ExportState::Exported,
            _ => ExportState::Pending,
        }
    }

    /// What its controller has done with it, for a message.
    pub fn describe(&self) -> String {
        if self.metadata.is_terminating() {
            return "the ServiceExport is being deleted".into();
        }
        let conditions = &self.status.conditions;
        let latest = conditions.iter().filter(|c| self.condition(&c.kind).is_some_and(|last| std::ptr::eq(last, *c)));
        let latest: Vec<String> = latest.map(Condition::to_string).collect();
        if !latest.is_empty() {
            return format!("the ServiceExport's conditions are {}", latest.join(", "));
        }
        match self.metadata.finalizers.first() {
            Some(finalizer) => {
                format!("a controller has put the finalizer {finalizer} on the ServiceExport, but no conditions")
            }
            None => "no controller has answered the ServiceExport, so check that the cluster runs one".into(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each condition is written "type/status/reason".
    fn with_conditions(conditions: &str) -> ServiceExport {
        let parse = |text: &str| {
            let parts: Vec<&str> = text.split('/').collect();
            Condition {
                kind: parts[0].into(),
                status: parts[1].into(),
                reason: parts[2].into(),
                ..Condition::default()
            }
        };
        let status = Status { conditions: conditions.split_whitespace().map(parse).collect() };
        ServiceExport { status, ..ServiceExport::default() }
    }

    #[test]
    fn conditions_decide_the_state() {
        for (conditions, expected) in [
            ("", ExportState::Pending),
            ("Valid/True/", ExportState::Exported),
            ("Ready/True/", ExportState::Exported),
            ("Valid/True/ Ready/False/Pending", ExportState::Pending),
            ("Valid/True/ Conflict/True/PortConflict", ExportState::Exported),
            ("Valid/False/NoService", ExportState::Pending),
            ("Valid/False/RestrictedNamespace", ExportState::Invalid),
            ("Ready/True/ Valid/False/UnsupportedIPFamily", ExportState::Invalid),
            ("Valid/False/ServiceType Valid/True/", ExportState::Exported),
            ("Valid/True/ Valid/False/InvalidServiceType", ExportState::Invalid),
            ("Initialized/True/", ExportState::Pending),
            ("Initialized/True/ Exported/True/", ExportState::Exported),
            ("Initialized/True/ Exported/False/Conflict", ExportState::Pending),
            ("Initialized/False/UnsupportedServiceType", ExportState::Invalid),
            ("Valid/True/ Exported/False/", ExportState::Pending),
        ] {
            assert_eq!(with_conditions(conditions).state(), expected, "{conditions}");
        }
    }

    #[test]
    fn a_conflict_is_a_condition_or_the_reason_why_it_is_not_exported() {
        for (conditions, expected) in [
            ("Ready/True/ Conflict/True/PortConflict", true),
            ("Ready/True/ Conflict/False/NoConflicts", false),
            ("Initialized/True/ Exported/False/Conflict", true),
            ("Exported/False/Conflict Exported/True/", false),
            ("Exported/False/Pending", false),
        ] {
            assert_eq!(with_conditions(conditions).conflict().is_some(), expected, "{conditions}");
        }
    }

    #[test]
    fn an_export_that_is_being_deleted_is_not_confirmed() {
        let mut export = with_conditions("Ready/True/");
        assert!(export.is_confirmed());
        export.metadata.deletion_timestamp = Some("2025-01-01T00:00:00Z".into());
        assert!(!export.is_confirmed());
    }
}
