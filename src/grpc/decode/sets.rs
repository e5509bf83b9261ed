//! Which Services and other objects a request is about.

use std::collections::BTreeSet;

use super::group;
use crate::{
    model::{
        app::Group,
        diagnosis::{MemberKind, facts::ObjectName},
        error::{Error, Result},
        limits,
        names::{self, Labels},
        phrases::{quoted, some_of},
        readiness::Policy,
    },
    ops::waits::{ServiceSet, Set, Wanted},
    pb,
};

/// Puts the ports that the set skips into `policy`.
pub fn set(set: Option<pb::ServiceSet>, policy: &mut Policy) -> Result<Set> {
    let pb::ServiceSet { names, app, label_scheme, selector, objects, no_services, skip } = set.unwrap_or_default();
    if objects.len().max(skip.len()) > limits::SERVICES_PER_CALL {
        return Err(limits::exceeded(format_args!(
            "objects and skip may each hold at most {}",
            limits::SERVICES_PER_CALL
        )));
    }
    let is_by_labels = !app.is_empty() || label_scheme != 0 || !selector.is_empty();
    let group = match is_by_labels {
        true if !names.is_empty() => {
            return Err(Error::invalid("services.names", "cannot be given together with app or selector"));
        }
        true => group("services.", app, label_scheme, selector)?,
        false => Group::Selector(Labels::new()),
    };
    if no_services && (!names.is_empty() || objects.is_empty()) {
        return Err(Error::invalid("services.no_services", "needs objects, and cannot be given together with names"));
    }
    for (i, name) in names.iter().enumerate() {
        names::field(&format!("services.names[{i}]"), names::dns_label(name))?;
    }

    let (mut skipped, mut optional) = (BTreeSet::new(), BTreeSet::new());
    for (i, entry) in skip.iter().enumerate() {
        let field = format!("services.skip[{i}]");
        match entry.split_once(':') {
            _ if entry.contains('/') => drop(skipped.insert(object(&field, entry)?)),
            Some((service, port)) => {
                names::field(&field, names::dns_label(service).and(names::dns_label(port)))?;
                policy.skipped_ports.insert((service.into(), port.into()));
            }
            None => {
                let name = entry.strip_suffix('?').unwrap_or(entry);
                names::field(&field, names::dns_label(name))?;
                match name == entry {
                    true => skipped.insert(ObjectName::new("Service", name)),
                    false => optional.insert(name.into()),
                };
            }
        }
    }
    let objects = objects.iter().enumerate().map(|(i, entry)| wanted(&format!("services.objects[{i}]"), entry));
    Ok(Set {
        objects: objects.collect::<Result<_>>()?,
        labels: group.labels(),
        services: if no_services || !names.is_empty() {
            ServiceSet::Names(names.into_iter().collect())
        } else {
            ServiceSet::Group(group)
        },
        skipped,
        optional,
    })
}

/// "Job/migrate" or "Job", and perhaps "?".
fn wanted(field: &str, entry: &str) -> Result<Wanted> {
    let (entry, is_optional) = entry.strip_suffix('?').map_or((entry, false), |entry| (entry, true));
    let (kind, name) = entry.split_once('/').map_or((entry, None), |(kind, name)| (kind, Some(name)));
    name.into_iter().try_for_each(|name| names::field(field, names::dns_name(name)))?;
    let known = MemberKind::all().find(|known| known.name().eq_ignore_ascii_case(kind));
    let kinds = || some_of(MemberKind::all().map(MemberKind::name), 10);
    let kind = known.ok_or_else(|| {
        Error::invalid(field, format!("{} is no kind that svcops knows: use one of {}", quoted(kind), kinds()))
    })?;
    Ok(Wanted { kind, name: name.map(String::from), is_optional })
}

/// One object, with its kind spelt as svcops spells it.
pub fn object(field: &str, entry: &str) -> Result<ObjectName> {
    match wanted(field, entry)? {
        Wanted { kind, name: Some(name), .. } => Ok(ObjectName::new(kind.name(), &name)),
        _ => Err(Error::invalid(field, format!("{} needs a name, as in Deployment/web", quoted(entry)))),
    }
}
