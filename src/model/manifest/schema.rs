//! Checks a manifest's JSON against the fields that svcops knows, before it becomes a typed Service.
//!
//! serde would stop at the first mistake, and say neither where it is nor how to mend it.

use serde_json::Value;

use super::{invisible, scalar::why_unreadable};
use crate::model::{
    error::Violation,
    limits, names,
    phrases::clip,
    service::{Object, is_empty},
};

#[derive(Clone, Copy)]
pub enum Shape {
    Text,
    Number,
    /// A boolean whose `false` means the same as leaving it out.
    Flag,
    /// A boolean whose `false` is stored.
    Choice,
    NumberOrText,
    TextMap,
    /// A map whose contents are checked elsewhere.
    Map,
    List(&'static Shape),
    Record(Record),
}

pub type Record = &'static [(&'static str, Shape)];

use Shape::{Choice, Flag, List, Number, NumberOrText, Text, TextMap};

const PORT: Record = &[
    ("appProtocol", Text),
    ("name", Text),
    ("nodePort", Number),
    ("port", Number),
    ("protocol", Text),
    ("targetPort", NumberOrText),
];

pub const SPEC: Record = &[
    ("allocateLoadBalancerNodePorts", Choice),
    ("clusterIP", Text),
    ("clusterIPs", List(&Text)),
    ("externalIPs", List(&Text)),
    ("externalName", Text),
    ("externalTrafficPolicy", Text),
    ("healthCheckNodePort", Number),
    ("internalTrafficPolicy", Text),
    ("ipFamilies", List(&Text)),
    ("ipFamilyPolicy", Text),
    ("loadBalancerClass", Text),
    ("loadBalancerIP", Text),
    ("loadBalancerSourceRanges", List(&Text)),
    ("ports", List(&Shape::Record(PORT))),
    ("publishNotReadyAddresses", Flag),
    ("selector", TextMap),
    ("sessionAffinity", Text),
    ("sessionAffinityConfig", Shape::Record(&[("clientIP", Shape::Record(&[("timeoutSeconds", Number)]))])),
    ("trafficDistribution", Text),
    ("type", Text),
];

/// Where the cluster takes text with invisible characters. Everywhere else, one is a mistake.
const FREE_TEXT: [&str; 3] = ["metadata.annotations", "metadata.ownerReferences", "spec.loadBalancerSourceRanges"];

/// What `tidy` found.
#[derive(Default)]
pub struct Findings {
    /// Values of the wrong type, and keys and values that cannot be read.
    pub wrong_types: Vec<Violation>,
    /// Misspelt, or newer than svcops: only the cluster can tell.
    pub unknown: Vec<Violation>,
}

/// Checks the types of the known fields, and removes those that hold a zero value, as the API server does.
/// Unknown fields stay.
pub fn tidy(object: &mut Object, record: Record, path: &str) -> Findings {
    let mut findings = Findings::default();
    findings.record(object, record, &|| path.to_owned());
    findings
}

/// Paths are built only for a finding, as nearly every call has none.
type Path<'a> = &'a dyn Fn() -> String;

impl Findings {
    fn record(&mut self, object: &mut Object, record: Record, path: Path) {
        object.retain(|name, value| {
            let path = || format!("{}.{}", path(), shown(name)).trim_start_matches('.').to_owned();
            let Some(&(_, shape)) = record.iter().find(|(known, _)| known == name) else {
                if self.is_visible(name, &path) && self.unknown.len() < limits::VIOLATIONS {
                    self.unknown.push(unknown_field(record, name, path()));
                }
                self.unknown_value(value, &path);
                return true;
            };
            if !value.is_null() {
                self.value(value, shape, &path);
            }
            !(is_empty(value) || *value == 0 || (matches!(shape, Flag) && *value == false))
        });
    }

    fn value(&mut self, value: &mut Value, shape: Shape, path: Path) {
        if let Some(problem) = why_unreadable(value) {
            return self.refuse(path, |_| problem);
        }
        if matches!(shape, Number | NumberOrText) {
            drop_zero_fraction(value);
        }
        match (shape, &mut *value) {
            (Text | NumberOrText, Value::String(text)) => {
                if let Some(found) = invisible::find(text)
                    && !FREE_TEXT.iter().any(|field| path().starts_with(field))
                {
                    self.refuse(path, |_| format!("has {found}"));
                }
            }
            (Flag | Choice, Value::Bool(_)) | (Shape::Map, Value::Object(_)) => {}
            (Text, Value::Null) => *value = "".into(),
            (Number | NumberOrText, Value::Number(n)) if n.as_i64().is_some_and(|n| i32::try_from(n).is_ok()) => {}
            (Shape::Record(record), Value::Object(fields)) => self.record(fields, record, path),
            (TextMap, Value::Object(fields)) => {
                for (key, value) in fields {
                    let path = || format!("{}[{}]", path(), shown(key));
                    self.is_visible(key, &path);
                    self.value(value, Text, &path);
                }
            }
            (List(item), Value::Array(items)) => {
                for (i, value) in items.iter_mut().enumerate() {
                    self.value(value, *item, &|| format!("{}[{i}]", path()));
                }
            }
            _ => self.refuse(path, |path| mismatch(shape, value, path)),
        }
    }

    /// A field that is newer than svcops goes to the cluster as kubectl would send it.
    fn unknown_value(&mut self, value: &mut Value, path: Path) {
        if let Some(problem) = why_unreadable(value) {
            return self.refuse(path, |_| problem);
        }
        match value {
            Value::Array(items) => items.iter_mut().for_each(|item| self.unknown_value(item, path)),
            Value::Object(fields) => fields.values_mut().for_each(|field| self.unknown_value(field, path)),
            scalar => drop_zero_fraction(scalar),
        }
    }

    /// Refuses a key with an invisible character, which would otherwise be called unknown or invalid though it looks right.
    fn is_visible(&mut self, key: &str, path: Path) -> bool {
        let Some(found) = invisible::find(key) else { return true };
        self.refuse(path, |_| format!("the key has {found}"));
        false
    }

    fn refuse(&mut self, path: Path, problem: impl FnOnce(&str) -> String) {
        if self.wrong_types.len() < limits::VIOLATIONS {
            let path = path();
            self.wrong_types.push(Violation::new(&path, problem(&path)));
        }
    }
}

/// A key as a message shows it, with escapes for what cannot be seen.
fn shown(key: &str) -> String {
    clip(key, 80).escape_debug().to_string()
}

/// kubectl sends `80.0` and `8e1` as `80`.
fn drop_zero_fraction(value: &mut Value) {
    // Up to here, a float holds every whole number.
    const EXACT: f64 = (1_u64 << f64::MANTISSA_DIGITS) as f64;
    if let Some(float) = value.as_f64().filter(|float| float.fract() == 0.0 && float.abs() < EXACT) {
        *value = (float as i64).into();
    }
}

/// Suggests the field of `record` that `name` most resembles.
fn unknown_field(record: Record, name: &str, path: String) -> Violation {
    let mut violation = Violation::unknown_field(path);
    if let Some(known) = names::nearest(name, record.iter().map(|(known, _)| *known)) {
        violation.problem += &format!(" (did you mean {known}?)");
    }
    violation
}

fn mismatch(shape: Shape, found: &Value, path: &str) -> String {
    let wanted = match shape {
        Text => "a string",
        Number => "a whole number",
        Flag | Choice => "true or false",
        NumberOrText => "a whole number or a name",
        TextMap | Shape::Map | Shape::Record(_) => "a map",
        List(_) => "a list",
    };
    if let Some(found) = found.as_str().and_then(invisible::find) {
        return format!("must be {wanted}, but is text that has {found}");
    }
    let hint = match (shape, found) {
        (Text, Value::Number(_) | Value::Bool(_)) => "; put the value in quotes",
        (Text, Value::Object(_) | Value::Array(_)) if path.starts_with("spec.selector[match") => {
            "; a Service's selector has no matchLabels or matchExpressions, so put the labels directly under it"
        }
        (Number, Value::String(text)) if text.parse::<i32>().is_ok() => "; remove the quotes",
        (Flag | Choice, Value::String(text)) if text.parse::<bool>().is_ok() => "; remove the quotes",
        _ => "",
    };
    let found = match found {
        Value::Array(_) => "a list".into(),
        Value::Object(_) => "a map".into(),
        scalar => clip(&scalar.to_string(), 80),
    };
    format!("must be {wanted}, not {found}{hint}")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::model::service::Spec;

    fn example(shape: Shape) -> Value {
        match shape {
            Text | NumberOrText => json!("x"),
            Number => json!(1),
            Flag | Choice => json!(true),
            TextMap | Shape::Map => json!({"x": "y"}),
            List(item) => json!([example(*item)]),
            Shape::Record(fields) => fields.iter().map(|&(name, shape)| (name, example(shape))).collect(),
        }
    }

    #[test]
    fn the_typed_spec_has_every_field_that_is_listed_here() {
        let json = example(Shape::Record(SPEC));
        let spec: Spec = serde_json::from_value(json.clone()).unwrap();
        assert_eq!((spec.unknown_paths(), json!(spec)), (Vec::new(), json));
        assert!(SPEC.iter().map(|(name, _)| name).eq(&Spec::FIELDS));
    }
}
