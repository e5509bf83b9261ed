//! Decides what it takes to bring a live Service in line with a definition.

use std::collections::BTreeSet;

use super::{
    carry_over::{self, Immutable},
    definition::Definition,
};
use crate::model::{
    app::{
        App, ownership,
        record::{self, GENERATION_LABEL, Record},
    },
    error::{Error, Reason, Result, Violation},
    names::ServiceKey,
    service::{Metadata, Service, Spec},
};

/// Who asks, and what they allow.
#[derive(Clone, Debug, Default)]
pub struct Intent {
    pub app: Option<App>,
    pub dry_run: bool,
    pub update_only: bool,
    pub adopt: bool,
    pub recreate: bool,
}

/// Each write holds the Service as it should be afterwards.
#[derive(Debug, PartialEq)]
pub enum Plan {
    Unchanged,
    Create(Service),
    Patch(Service),
    Recreate(Service),
}

pub fn plan(definition: &Definition, live: Option<&Service>, intent: &Intent) -> Result<Plan> {
    let mut wanted = definition.service.clone();
    wanted.metadata.labels.extend(intent.app.iter().flat_map(App::labels));
    let app = intent.app.as_ref().map_or("", App::name);
    Record::listing(&wanted.metadata, app, unknown_fields(&wanted.spec)).write(&mut wanted.metadata);

    let Some(live) = live else {
        if intent.update_only {
            return Err(not_found(&definition.key).note("update_only forbids creating it"));
        }
        record::raise_generation(&mut wanted.metadata);
        return Ok(Plan::Create(wanted));
    };
    if live.metadata.is_terminating() {
        // It would accept a write, and then vanish.
        let finalizers = live.metadata.finalizers.join(", ");
        let message =
            format!("Service {} is being deleted, and is held by the finalizers {finalizers}", definition.key);
        return Err(Error::new(Reason::ServiceTerminating, message).note("ensure it again once it has gone"));
    }
    let own = ownership::is_own(intent.app.as_ref(), &live.metadata);
    if !own && !intent.adopt {
        let forgot_app = intent.app.is_none() && App::claiming(&live.metadata.labels).next().is_some();
        let remedy = if forgot_app {
            "name its app in the request, or set adopt to take it out of that app"
        } else {
            "set adopt to take it over"
        };
        return Err(ownership::not_owned(&live.metadata, remedy));
    }

    let previous = Record::read(&live.metadata).unwrap_or_default();
    let mut spec = wanted.spec;
    let immutable = carry_over::allocations(&mut spec, &live.spec);
    carry_over::unknown_fields(&mut spec, &live.spec, &previous.spec);
    let mut metadata = merge_metadata(&live.metadata, wanted.metadata, &previous, !own);
    if spec != live.spec || !metadata.labels.contains_key(GENERATION_LABEL) {
        record::raise_generation(&mut metadata);
    }

    if immutable.is_empty() {
        let unchanged = spec == live.spec && metadata == live.metadata;
        return Ok(if unchanged { Plan::Unchanged } else { Plan::Patch(Service::new(metadata, spec)) });
    }
    if !intent.recreate || !live.metadata.finalizers.is_empty() {
        return Err(immutable_error(&live.metadata, &immutable));
    }
    Ok(Plan::Recreate(Service::new(metadata.portable(), spec)))
}

pub fn not_found(key: &ServiceKey) -> Error {
    Error::new(Reason::ServiceNotFound, format!("Service {key} does not exist"))
}

/// Others' metadata stays. Of ours, what is no longer wanted goes.
fn merge_metadata(live: &Metadata, wanted: Metadata, previous: &Record, adopting: bool) -> Metadata {
    let mut merged = live.clone();
    for key in &previous.labels {
        merged.labels.remove(key);
    }
    if adopting {
        for claimant in App::claiming(&live.labels) {
            merged.labels.remove(claimant.scheme().claim_label());
        }
    }
    merged.labels.extend(wanted.labels);
    for key in &previous.annotations {
        merged.annotations.remove(key);
    }
    merged.annotations.extend(wanted.annotations);

    // Owners keep their places, so that someone else's addition does not look like drift.
    let owners = &mut merged.owner_references;
    owners.retain(|old| {
        !previous.owners.contains(&old.uid) || wanted.owner_references.iter().any(|new| new.uid == old.uid)
    });
    for new in wanted.owner_references {
        match owners.iter_mut().find(|old| old.uid == new.uid) {
            Some(old) => *old = new,
            None => owners.push(new),
        }
    }
    merged
}

/// The fields of `spec` that svcops does not know, as `Record` lists them.
fn unknown_fields(spec: &Spec) -> Vec<String> {
    let in_ports = spec.ports.iter().flat_map(|port| port.unknown.keys()).map(|field| format!("ports.{field}"));
    spec.unknown.keys().cloned().chain(in_ports).collect::<BTreeSet<_>>().into_iter().collect()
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
        match plan(&definition(spec), live, &Intent::default()).unwrap() {
            Plan::Create(service) | Plan::Patch(service) => service,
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
        assert_eq!(again.unwrap(), Plan::Unchanged);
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
        let Plan::Create(service) = plan(&definition, None, &intent).unwrap() else { panic!("expected a creation") };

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
