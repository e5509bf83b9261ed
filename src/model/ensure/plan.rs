//! Decides what it takes to bring a live Service in line with a definition.

use super::{
    carry_over::{self, Immutable},
    definition::Definition,
    keep::{self, Keep},
    metadata,
    outcome::ServiceResult,
    own_endpoints,
    risks::{self, Protection},
};
use crate::model::{
    app::{
        App, ownership,
        record::{self, GENERATION_LABEL, Record},
        tools,
    },
    error::{Error, Reason, Result, Violation},
    finding::{Finding, Risk},
    names::ServiceKey,
    phrases::quoted,
    service::{Metadata, Service},
};

/// Who asks, and what they allow.
#[derive(Clone, Debug, Default)]
pub struct Intent {
    pub app: Option<App>,
    pub dry_run: bool,
    pub update_only: bool,
    pub adopt: bool,
    pub recreate: bool,
    pub keep: Vec<Keep>,
    pub protection: Protection,
    pub expected_version: Option<String>,
    pub known_version: Option<u64>,
    /// The call waits for new Pods before it writes.
    pub is_cutover: bool,
}

#[derive(Debug)]
pub struct Plan {
    pub action: Action,
    pub risks: Vec<Finding<Risk>>,
    pub warnings: Vec<String>,
}

/// Each write holds the Service as it should be afterwards.
#[derive(Debug, PartialEq)]
pub enum Action {
    Nothing,
    Create(Service),
    Patch(Service),
    Recreate(Service),
}

impl Action {
    pub fn target(&self) -> Option<&Service> {
        match self {
            Self::Nothing => None,
            Self::Create(target) | Self::Patch(target) | Self::Recreate(target) => Some(target),
        }
    }
}

impl Plan {
    /// Adds the plan's warnings and risks to the result of carrying it out.
    pub fn annotate(self, mut result: ServiceResult) -> ServiceResult {
        result.warnings.splice(0..0, self.warnings);
        result.risking(self.risks)
    }
}

pub fn plan(definition: &Definition, live: Option<&Service>, intent: &Intent) -> Result<Plan> {
    let mut wanted = definition.service.clone();
    wanted.metadata.labels.extend(intent.app.iter().flat_map(App::labels));
    let mut warnings = definition.warnings.clone();
    let action = match live {
        None => creation(wanted, definition, intent)?,
        Some(live) => update(wanted, definition, live, intent, &mut warnings)?,
    };
    if action != Action::Nothing {
        check_version(&definition.key, live, intent)?;
    }
    let risks = match (&action, live) {
        (Action::Patch(target), Some(live)) => risks::of_change(definition, live, target, false),
        (Action::Recreate(target), Some(live)) => risks::of_change(definition, live, target, true),
        _ => Vec::new(),
    };
    Ok(Plan { action, risks, warnings })
}

/// Whether a plan for this Service could depend on who set which of its fields.
pub fn needs_field_managers(live: &Service) -> bool {
    keep::may_have_assigned_addresses(&live.spec) || tools::needs_field_managers(&live.metadata)
}

pub fn not_found(key: &ServiceKey) -> Error {
    Error::new(Reason::ServiceNotFound, format!("Service {key} does not exist"))
}

fn creation(wanted: Service, definition: &Definition, intent: &Intent) -> Result<Action> {
    if intent.update_only {
        return Err(not_found(&wanted.key()).note("update_only forbids creating it"));
    }
    let mut metadata = metadata::created(wanted.metadata, intent.app.as_ref().map_or("", App::name), &wanted.spec);
    own_endpoints::record(&definition.endpoints, &mut metadata);
    record::raise_generation(&mut metadata);
    Ok(Action::Create(Service::new(metadata, wanted.spec)))
}

fn update(
    wanted: Service,
    definition: &Definition,
    live: &Service,
    intent: &Intent,
    warnings: &mut Vec<String>,
) -> Result<Action> {
    if live.metadata.is_terminating() {
        // It would accept a write, and then vanish.
        let finalizers = live.metadata.finalizers.join(", ");
        let message = format!("Service {} is being deleted, and is held by the finalizers {finalizers}", live.key());
        return Err(Error::new(Reason::ServiceTerminating, message).note("ensure it again once it has gone"));
    }
    let takes_over = must_take_over(&live.metadata, intent)?;
    let app = intent.app.as_ref().map_or("", App::name);
    let mut metadata = metadata::merged(&live.metadata, wanted.metadata, app, &wanted.spec, takes_over);

    let mut spec = wanted.spec;
    keep::rollouts_key(&mut spec, &live.spec);
    keep::named_by_caller(&mut spec, &live.spec, &intent.keep)?;
    let immutable = carry_over::allocations(&mut spec, &live.spec);
    carry_over::unknown_fields(&mut spec, &live.spec, || Record::read(&live.metadata).unwrap_or_default().spec);
    // A replacement's addresses are for its controller to assign anew.
    if immutable.is_empty() {
        warnings.extend(keep::assigned_addresses(&mut spec, live));
    }
    if !definition.endpoints.is_empty() && !spec.selector.is_empty() {
        return Err(Error::invalid("keep", "keeps a selector, and a Service with endpoints can have none"));
    }
    own_endpoints::record(&definition.endpoints, &mut metadata);
    let has_other_endpoints = metadata.own_endpoints() != live.metadata.own_endpoints();
    if spec != live.spec || has_other_endpoints || !metadata.labels.contains_key(GENERATION_LABEL) {
        record::raise_generation(&mut metadata);
    }

    if immutable.is_empty() {
        let is_unchanged = spec == live.spec && metadata == live.metadata;
        return Ok(if is_unchanged { Action::Nothing } else { Action::Patch(Service::new(metadata, spec)) });
    }
    if !intent.recreate || !live.metadata.finalizers.is_empty() {
        return Err(immutable_error(&live.metadata, &immutable));
    }
    Ok(Action::Recreate(Service::new(metadata.portable(), spec)))
}

/// Whether the Service is someone else's. Fails unless the request may then adopt it.
fn must_take_over(live: &Metadata, intent: &Intent) -> Result<bool> {
    let is_own = ownership::is_own(intent.app.as_ref(), live);
    if is_own || intent.adopt {
        return Ok(!is_own);
    }
    let forgot_app = intent.app.is_none() && App::claiming(&live.labels).next().is_some();
    let remedy = if forgot_app {
        "name its app in the request, or set adopt to take it out of that app"
    } else {
        "set adopt to take it over"
    };
    Err(ownership::not_owned(live, remedy))
}

fn check_version(key: &ServiceKey, live: Option<&Service>, intent: &Intent) -> Result<()> {
    let Some(expected) = &intent.expected_version else { return Ok(()) };
    let found = match live {
        Some(live) if live.metadata.resource_version == *expected => return Ok(()),
        Some(live) => format!("has the resourceVersion {}", live.metadata.resource_version),
        None => "does not exist".into(),
    };
    let message =
        format!("Service {key} {found}, but the request expects {}; read it and decide again", quoted(expected));
    Err(Error::new(Reason::VersionMismatch, message))
}

fn immutable_error(live: &Metadata, immutable: &[Immutable]) -> Error {
    let violation = |Immutable { field, from, to }: &Immutable| {
        Violation::new(format!("spec.{field}"), format!("cannot change from {from} to {to}"))
    };
    let remedy = if live.finalizers.is_empty() {
        "set recreate to delete the Service and create it anew".into()
    } else {
        let finalizers = live.finalizers.join(", ");
        format!(
            "its finalizers ({finalizers}) rule out recreate, so delete it, wait until it has gone, and ensure it again"
        )
    };
    Error::from_violations(Reason::ImmutableField, immutable.iter().map(violation).collect())
        .context(format_args!("Service {}", live.key()))
        .note(remedy)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::model::{ensure::definition::Origin, names::Namespace};

    fn definition(spec: Value) -> Definition {
        let metadata = Metadata { name: "web".into(), ..Metadata::default() };
        let spec = serde_json::from_value(spec).unwrap();
        Definition::new(&Namespace::new("shop").unwrap(), metadata, spec, Origin::Field("service".into())).unwrap()
    }

    fn written(spec: Value, live: Option<&Service>) -> Service {
        match plan(&definition(spec), live, &Intent::default()).unwrap().action {
            Action::Create(service) | Action::Patch(service) => service,
            other => panic!("expected a write, got {other:?}"),
        }
    }

    #[test]
    fn a_newer_field_is_removed_only_if_svcops_set_it() {
        let mut live = written(json!({"ports": [{"port": 80, "ours": 1}], "ours": "x"}), None);
        live.spec.unknown.insert("theirs".into(), "y".into());
        live.spec.ports[0].unknown.insert("theirs".into(), 2.into());

        let after = written(json!({"ports": [{"port": 80}]}), Some(&live));
        assert_eq!(json!(after.spec.unknown), json!({"theirs": "y"}));
        assert_eq!(json!(after.spec.ports), json!([{"port": 80, "targetPort": 80, "protocol": "TCP", "theirs": 2}]));
        let again = plan(&definition(json!({"ports": [{"port": 80}]})), Some(&after), &Intent::default());
        assert_eq!(again.unwrap().action, Action::Nothing);
    }

    #[test]
    fn a_node_port_is_never_handed_to_two_ports() {
        let spec = |ports: Value| json!({"type": "NodePort", "ports": ports});
        let live = written(spec(json!([{"name": "a", "port": 80, "nodePort": 30001}])), None);
        let node_ports = |ports: Value| -> Vec<i32> {
            written(spec(ports), Some(&live)).spec.ports.iter().map(|port| port.node_port.unwrap_or(0)).collect()
        };
        // The name wins over the number, and a pin wins over both.
        assert_eq!(node_ports(json!([{"name": "b", "port": 80}, {"name": "a", "port": 81}])), [0, 30001]);
        assert_eq!(
            node_ports(json!([{"name": "a", "port": 80}, {"name": "b", "port": 81, "nodePort": 30001}])),
            [0, 30001]
        );
    }

    #[test]
    fn the_stored_format_is_version_one() {
        let metadata = Metadata {
            name: "web".into(),
            labels: [("tier".into(), "front".into())].into(),
            annotations: [("note".into(), "x".into())].into(),
            owner_references: serde_json::from_value(
                json!([{"apiVersion": "v1", "kind": "K", "name": "n", "uid": "u-1"}]),
            )
            .unwrap(),
            ..Metadata::default()
        };
        let spec = serde_json::from_value(json!({"ports": [{"port": 80, "next": 1}], "future": true})).unwrap();
        let definition =
            Definition::new(&Namespace::new("shop").unwrap(), metadata, spec, Origin::Field(String::new())).unwrap();
        let intent =
            Intent { app: Some(App::new("web".into(), ownership::Scheme::Svcops).unwrap()), ..Intent::default() };
        let Action::Create(service) = plan(&definition, None, &intent).unwrap().action else {
            panic!("expected a creation")
        };

        assert_eq!(
            json!(service.metadata.labels),
            json!({"svcops/app": "web", "svcops/generation": "1", "tier": "front"})
        );
        assert_eq!(
            service.metadata.annotations["svcops/managed"],
            r#"{"v":1,"app":"web","labels":["svcops/app","tier"],"annotations":["note"],"owners":["u-1"],"spec":["future","ports.next"]}"#
        );
    }

    #[test]
    fn a_damaged_record_removes_nothing() {
        let mut live = written(json!({"ports": [{"port": 80}]}), None);
        live.metadata.labels.insert("kept".into(), "yes".into());
        live.metadata.annotations.insert("svcops/managed".into(), "{\"labels\":[\"kept\"".into());
        let after = written(json!({"ports": [{"port": 80}]}), Some(&live));
        assert_eq!(after.metadata.labels["kept"], "yes");
        assert_eq!(after.metadata.annotations["svcops/managed"], r#"{"v":1}"#);
    }
}
