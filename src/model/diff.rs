//! Differences between two Services: as a patch for the cluster, and as a list for people.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::{
    managed::{GENERATION_LABEL, MANAGED_ANNOTATION},
    service::{Object, Service},
};

#[derive(Clone, Debug, PartialEq)]
pub struct Change {
    pub path: String,
    pub before: Option<Value>,
    pub after: Option<Value>,
}

impl Change {
    /// Whether only svcops' own records changed.
    pub fn is_bookkeeping(&self) -> bool {
        let key = self.path.split_once('[').and_then(|(_, rest)| rest.strip_suffix(']'));
        matches!(key, Some(GENERATION_LABEL | MANAGED_ANNOTATION))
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
    let mut changes = Vec::new();
    for field in before.spec.keys().chain(after.spec.keys()).collect::<BTreeSet<_>>() {
        let (before, after) = (before.spec.get(field), after.spec.get(field));
        if before != after {
            changes.push(Change { path: format!("spec.{field}"), before: before.cloned(), after: after.cloned() });
        }
    }
    let (old, new) = (&before.metadata, &after.metadata);
    for (field, old, new) in [("labels", &old.labels, &new.labels), ("annotations", &old.annotations, &new.annotations)]
    {
        for key in old.keys().chain(new.keys()).collect::<BTreeSet<_>>() {
            if old.get(key) != new.get(key) {
                let (before, after) = (old.get(key).map(|value| json!(value)), new.get(key).map(|value| json!(value)));
                changes.push(Change { path: format!("metadata.{field}[{key}]"), before, after });
            }
        }
    }
    if old.owner_references != new.owner_references {
        let [before, after] =
            [old, new].map(|side| Some(&side.owner_references).filter(|o| !o.is_empty()).map(|o| json!(o)));
        changes.push(Change { path: "metadata.ownerReferences".into(), before, after });
    }
    changes
}

/// The fields that `stored` does not hold as they were `sent`. What the cluster adds of its own accord is no difference.
pub fn overridden(sent: &Service, stored: &Service) -> Vec<String> {
    const ALLOCATED: [&str; 6] =
        ["clusterIP", "clusterIPs", "ipFamilies", "ipFamilyPolicy", "healthCheckNodePort", "loadBalancerClass"];
    let is_addition = |change: &Change| match (change.path.strip_prefix("spec."), &change.before, &change.after) {
        (Some("ports"), Some(Value::Array(sent)), Some(Value::Array(stored))) => {
            let within =
                |(sent, stored): (&Value, &Value)| sent.as_object().into_iter().flatten().all(|(k, v)| stored[k] == *v);
            sent.len() == stored.len() && sent.iter().zip(stored).all(within)
        }
        (Some(field), Some(Value::Array(sent)), Some(Value::Array(stored))) if ALLOCATED.contains(&field) => {
            stored.starts_with(sent)
        }
        (Some(field), None, _) => ALLOCATED.contains(&field) || !super::schema::knows(super::schema::SPEC, field),
        (None, Some(Value::Array(sent)), Some(Value::Array(stored))) => sent.iter().all(|owner| stored.contains(owner)),
        (None, None, _) => true,
        _ => false,
    };
    changes(sent, stored).into_iter().filter(|change| !is_addition(change)).map(|change| change.path).collect()
}
