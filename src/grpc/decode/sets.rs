//! Which Services and other objects a request is about.

use std::{mem::take, sync::Arc};

use super::group;
use crate::{
    model::{
        app::Group,
        error::{Error, Result},
        limits,
        names::{self, Labels, Namespace},
        phrases::{quoted, some_of},
        verdict::{MemberKind, Policy, ServiceSet, Set, Skips, Wanted, snapshot::ObjectName},
    },
    ops::waits::Scope,
    pb,
};

/// For a set that has a manifest. As `set`, it puts the ports that are skipped into `policy`.
pub fn manifest(namespace: Option<Namespace>, mut set: pb::ServiceSet, policy: &mut Policy) -> Result<Scope> {
    let (text, skip) = (take(&mut set.manifest), take(&mut set.skip));
    if set != pb::ServiceSet::default() {
        return Err(Error::invalid(
            "services.manifest",
            "names the members itself, so only skip can be given beside it",
        ));
    }
    Ok(Scope::Manifest { text, namespace, skips: skips("services.skip", &skip, policy)? })
}

/// Puts the ports that the set skips into `policy`.
pub fn set(set: pb::ServiceSet, policy: &mut Policy) -> Result<Set> {
    let pb::ServiceSet { names, app, label_scheme, selector, objects, no_services, skip, manifest: _ } = set;
    check_length("objects", &objects)?;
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

    let skips = skips("services.skip", &skip, policy)?;
    let objects = objects.iter().enumerate().map(|(i, entry)| wanted(&format!("services.objects[{i}]"), entry));
    let is_by_names = no_services || !names.is_empty();
    let mut set = Set { objects: objects.collect::<Result<_>>()?, labels: group.labels(), skips, ..Set::named(names) };
    if !is_by_names {
        set.services = ServiceSet::Group(group);
    }
    Ok(set)
}

fn check_length(field: &str, entries: &[String]) -> Result<()> {
    match entries.len() > limits::SERVICES_PER_CALL {
        true => Err(limits::exceeded(format_args!("{field} may hold at most {}", limits::SERVICES_PER_CALL))),
        false => Ok(()),
    }
}

pub fn skips(field: &str, entries: &[String], policy: &mut Policy) -> Result<Arc<Skips>> {
    check_length("skip", entries)?;
    let mut skips = Skips::default();
    for (i, entry) in entries.iter().enumerate() {
        let field = format!("{field}[{i}]");
        if entry.contains('/') {
            skips.objects.insert(object(&field, entry)?);
        } else if let Some(kind) = MemberKind::named(entry) {
            skips.kinds.insert(kind);
        } else if let Some((service, port)) = entry.split_once(':') {
            names::field(&field, names::dns_label(service).and(names::dns_label(port)))?;
            policy.skipped_ports.insert((service.into(), port.into()));
        } else if let Some(service) = entry.strip_suffix('?') {
            names::field(&field, names::dns_label(service))?;
            skips.if_missing.insert(service.into());
        } else {
            names::field(&field, names::dns_label(entry))?;
            skips.objects.insert(ObjectName::new("Service", entry));
        }
    }
    Ok(Arc::new(skips))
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
