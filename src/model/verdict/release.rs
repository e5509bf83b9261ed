//! The members that a manifest names, in each of their namespaces.

use std::{collections::BTreeMap, sync::Arc};

use super::{
    question::{MemberKind, ServiceSet, Set, Skips, Wanted},
    snapshot::ObjectName,
};
use crate::model::{
    error::{Error, Reason, Result},
    limits,
    manifest::{Hook, Listed, Part, objects_in},
    names::{self, Namespace},
};

/// `default` is the namespace of the objects that name none.
pub fn sets_of_manifest(
    part: &Part,
    default: Option<&Namespace>,
    skips: &Arc<Skips>,
) -> Result<BTreeMap<Namespace, Set>> {
    let mut sets: BTreeMap<Namespace, Set> = BTreeMap::new();
    let empty = || Set { skips: skips.clone(), ..Set::named([]) };
    for definition in &part.definitions {
        let hook = Hook::among(&definition.service.metadata.annotations);
        let (set, name) = (sets.entry(definition.key.namespace().clone()).or_insert_with(empty), definition.key.name());
        if let ServiceSet::Names(names) = &mut set.services
            && hook != Some(Hook::Other)
        {
            names.insert(name.into());
            set.hooks.extend(hook.map(|_| name.into()));
        }
    }

    let objects = objects_in(&part.documents);
    if part.definitions.len() + objects.len() > limits::SERVICES_PER_CALL {
        return Err(limits::too_many_services());
    }
    for object in &objects {
        let (Some(kind), Some(name)) = (MemberKind::named(object.kind), &object.name) else { continue };
        let is_member = !skips.kinds.contains(&kind) && !object.is_beside_the_release;
        let namespace = match namespace_of(object, name, default) {
            Err(_) if !is_member => continue,
            namespace => namespace?,
        };
        let set = sets.entry(namespace).or_insert_with(empty);
        set.objects.extend(is_member.then(|| Wanted {
            kind,
            name: Some(name.clone()),
            is_optional: object.may_be_absent,
        }));
        // A hook may be left from an earlier release, which this one did not run.
        if is_member && !object.may_be_absent {
            set.images.insert(ObjectName::new(object.kind, name), object.images.clone());
        }
        if object.has_no_replicas && !lends_its_template(object, &objects) {
            set.idle.insert(format!("{}/{name}", object.kind));
        }
    }

    sets.retain(|_, set| !set.services.is_none() || !set.objects.is_empty());
    match sets.len() {
        0 => Err(Error::new(Reason::InvalidManifest, "the manifest has no Service, workload, Job or route to judge")),
        many if many > limits::NAMESPACES_PER_SET => {
            Err(limits::exceeded(format_args!("a set may span at most {} namespaces", limits::NAMESPACES_PER_SET)))
        }
        _ => Ok(sets),
    }
}

fn namespace_of(object: &Listed, name: &str, default: Option<&Namespace>) -> Result<Namespace> {
    let namespace = names::field("metadata.name", names::dns_name(name)).and_then(|()| match &object.namespace {
        Some(own) => Namespace::new(own),
        None => default.cloned().ok_or_else(|| Error::invalid("namespace", "is required, as the manifest names none")),
    });
    namespace.map_err(|error| error.context(format_args!("a {} in the manifest", object.kind)))
}

/// A Deployment whose Pods an Argo Rollout makes has no replicas of its own, and yet its Service must not be idle.
fn lends_its_template(object: &Listed, all: &[Listed]) -> bool {
    object.kind == "Deployment"
        && all.iter().any(|other| other.namespace == object.namespace && other.stands_in_for == object.name)
}
