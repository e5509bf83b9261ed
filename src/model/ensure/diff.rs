//! Differences between two Services: as a patch for the cluster, and as a list for people.

use std::{collections::BTreeSet, fmt, net::IpAddr};

use serde_json::{Value, json};

use super::carry_over::{fill, fill_unknown};
use crate::model::{
    app::record::{GENERATION_LABEL, MANAGED_ANNOTATION},
    names::Labels,
    service::{ENDPOINTS_ANNOTATION, Object, Service, Spec},
};

#[derive(Clone, Debug, PartialEq)]
pub struct Change {
    pub path: Path,
    pub before: Option<Value>,
    pub after: Option<Value>,
}

/// What a change is to.
#[derive(Clone, Debug, PartialEq)]
pub enum Path {
    /// A field of the spec, by its name in the API.
    Spec(String),
    Label(String),
    Annotation(String),
    Owners,
    /// The IPs that a definition lists.
    Endpoints,
}

impl fmt::Display for Path {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Spec(field) => write!(f, "spec.{field}"),
            Self::Label(key) => write!(f, "metadata.labels[{key}]"),
            Self::Annotation(key) => write!(f, "metadata.annotations[{key}]"),
            Self::Endpoints => f.write_str("endpoints"),
            Self::Owners => f.write_str("metadata.ownerReferences"),
        }
    }
}

impl Change {
    pub fn of_endpoints(before: &[IpAddr], after: &[IpAddr]) -> Self {
        let [before, after] = [before, after].map(|ips| (!ips.is_empty()).then(|| json!(ips)));
        Self { path: Path::Endpoints, before, after }
    }

    /// Whether only svcops' own records changed.
    pub fn is_bookkeeping(&self) -> bool {
        match &self.path {
            Path::Label(key) => key == GENERATION_LABEL,
            Path::Annotation(key) => key == MANAGED_ANNOTATION,
            Path::Spec(_) | Path::Owners | Path::Endpoints => false,
        }
    }
}

/// The JSON merge patch (RFC 7386) that turns `live` into `target`. It never names finalizers or the status.
pub fn merge_patch(live: &Service, target: &Service) -> Value {
    let writable = |service: &Service| {
        let metadata = &service.metadata;
        json!({
            "metadata": {
                "labels": metadata.labels,
                "annotations": metadata.annotations,
                "ownerReferences": metadata.owner_references,
            },
            "spec": service.spec,
        })
    };
    patch_between(&writable(live), writable(target))
}

fn patch_between(from: &Value, to: Value) -> Value {
    match (from, to) {
        (Value::Object(from), Value::Object(to)) => {
            let mut patch: Object =
                from.keys().filter(|key| !to.contains_key(*key)).map(|key| (key.clone(), Value::Null)).collect();
            for (key, value) in to {
                match from.get(&key) {
                    Some(old) if *old == value => None,
                    Some(old) => patch.insert(key, patch_between(old, value)),
                    None => patch.insert(key, value),
                };
            }
            patch.into()
        }
        (_, to) => to,
    }
}

/// Applies a JSON merge patch.
pub fn apply_patch(target: &mut Value, patch: &Value) {
    let Value::Object(patch) = patch else {
        *target = patch.clone();
        return;
    };
    let mut fields = target.as_object_mut().map(std::mem::take).unwrap_or_default();
    for (key, value) in patch {
        if value.is_null() {
            fields.remove(key);
        } else {
            apply_patch(fields.entry(key).or_insert(Value::Null), value);
        }
    }
    *target = fields.into();
}

/// The fields that differ: each field of the spec, each label and annotation, and the owners.
pub fn changes(before: &Service, after: &Service) -> Vec<Change> {
    let mut changes = spec_changes(&before.spec, &after.spec);
    let (old, new) = (&before.metadata, &after.metadata);
    changes.extend(map_changes(&old.labels, &new.labels, Path::Label));
    changes.extend(map_changes(&old.annotations, &new.annotations, Path::Annotation));
    changes.retain(|change| !matches!(&change.path, Path::Annotation(key) if key == ENDPOINTS_ANNOTATION));
    changes.extend(
        Some(Change::of_endpoints(&old.own_endpoints(), &new.own_endpoints()))
            .filter(|change| change.before != change.after),
    );
    if old.owner_references != new.owner_references {
        let [before, after] =
            [old, new].map(|side| Some(&side.owner_references).filter(|o| !o.is_empty()).map(|o| json!(o)));
        changes.push(Change { path: Path::Owners, before, after });
    }
    changes
}

fn spec_changes(before: &Spec, after: &Spec) -> Vec<Change> {
    if before == after {
        return Vec::new();
    }
    let (before, after) = (json!(before), json!(after));
    let fields: BTreeSet<&String> =
        [&before, &after].into_iter().filter_map(Value::as_object).flat_map(Object::keys).collect();
    let change = |field: &String| Change {
        path: Path::Spec(field.clone()),
        before: before.get(field).cloned(),
        after: after.get(field).cloned(),
    };
    fields.into_iter().filter(|field| before.get(field) != after.get(field)).map(change).collect()
}

fn map_changes(before: &Labels, after: &Labels, path: fn(String) -> Path) -> Vec<Change> {
    let keys: BTreeSet<&String> = before.keys().chain(after.keys()).collect();
    let change = |key: &String| Change {
        path: path(key.clone()),
        before: before.get(key).map(|value| json!(value)),
        after: after.get(key).map(|value| json!(value)),
    };
    keys.into_iter().filter(|key| before.get(*key) != after.get(*key)).map(change).collect()
}

/// The fields that `stored` does not hold as they were `sent`. What the cluster adds of its own accord is no difference.
pub fn overridden(sent: &Service, stored: &Service) -> Vec<Path> {
    let mut expected = sent.clone();
    accept_additions(&mut expected.spec, &stored.spec);
    let is_overridden = |change: &Change| match change.path {
        Path::Spec(_) | Path::Endpoints => true,
        Path::Label(_) | Path::Annotation(_) => change.before.is_some(),
        Path::Owners => {
            !sent.metadata.owner_references.iter().all(|owner| stored.metadata.owner_references.contains(owner))
        }
    };
    changes(&expected, stored).into_iter().filter(is_overridden).map(|change| change.path).collect()
}

/// Copies into `sent` what the cluster allocates or defaults where a spec leaves it open.
fn accept_additions(sent: &mut Spec, stored: &Spec) {
    if stored.cluster_ips.starts_with(&sent.cluster_ips) {
        sent.cluster_ips.clone_from(&stored.cluster_ips);
    }
    if stored.ip_families.starts_with(&sent.ip_families) {
        sent.ip_families.clone_from(&stored.ip_families);
    }
    fill(&mut sent.cluster_ip, &stored.cluster_ip);
    fill(&mut sent.ip_family_policy, &stored.ip_family_policy);
    fill(&mut sent.health_check_node_port, &stored.health_check_node_port);
    fill(&mut sent.load_balancer_class, &stored.load_balancer_class);
    fill_unknown(&mut sent.unknown, &stored.unknown, |_| true);
    for (sent, stored) in sent.ports.iter_mut().zip(&stored.ports) {
        if sent.name.is_empty() {
            sent.name.clone_from(&stored.name);
        }
        fill(&mut sent.node_port, &stored.node_port);
        fill(&mut sent.app_protocol, &stored.app_protocol);
        fill_unknown(&mut sent.unknown, &stored.unknown, |_| true);
    }
}
