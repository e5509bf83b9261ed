//! A Service's metadata is shared with other writers. svcops records what it set, and removes nothing else.

use std::collections::BTreeSet;

use crate::model::{
    app::{App, record::Record},
    names::Labels,
    service::{Metadata, Spec},
};

/// The metadata of a new Service.
pub fn created(mut wanted: Metadata, app: &str, spec: &Spec) -> Metadata {
    Record::listing(&wanted, app, unknown_fields(spec)).write(&mut wanted);
    wanted
}

/// `live` without what svcops set before, and with all that is `wanted` now. `takes_over` ends other apps' claims.
pub fn merged(live: &Metadata, wanted: Metadata, app: &str, spec: &Spec, takes_over: bool) -> Metadata {
    let previous = Record::read(live);
    let adopted = takes_over || previous.as_ref().is_none_or(|previous| previous.adopted);
    let previous = previous.unwrap_or_default();
    let mut merged = live.clone();
    for key in &previous.labels {
        merged.labels.remove(key);
    }
    for key in &previous.annotations {
        merged.annotations.remove(key);
    }
    if takes_over {
        for claimant in App::claiming(&live.labels) {
            merged.labels.remove(claimant.scheme().claim_label());
        }
    }

    let mut record = Record::listing(&wanted, app, unknown_fields(spec));
    if adopted {
        // A definition that was copied from the live Service repeats what Helm or a cloud controller put there. If svcops
        // claimed that, a later and plainer definition would remove it.
        let was_there = |found: &Labels, wanted: &Labels, key: &String| found.get(key) == wanted.get(key);
        record.adopted = true;
        record.labels.retain(|key| !was_there(&merged.labels, &wanted.labels, key));
        record.annotations.retain(|key| !was_there(&merged.annotations, &wanted.annotations, key));
        record
            .owners
            .retain(|uid| previous.owners.contains(uid) || live.owner_references.iter().all(|owner| owner.uid != *uid));
    }
    merged.labels.extend(wanted.labels);
    merged.annotations.extend(wanted.annotations);
    record.write(&mut merged);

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
