//! Checks a manifest's JSON against the fields that svcops knows, before it becomes a typed Service.
//!
//! serde would stop at the first mistake, and say neither where it is nor how to mend it.

use serde_json::Value;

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

/// What `tidy` found.
#[derive(Default)]
pub struct Findings {
    pub wrong_types: Vec<Violation>,
    /// Misspelt, or newer than svcops: only the cluster can tell.
    pub unknown: Vec<Violation>,
}

/// Checks the types of the known fields, and removes those that hold a zero value, as the API server does.
/// Unknown fields stay as they are.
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
            let path = || format!("{}.{}", path(), clip(name, 80)).trim_start_matches('.').to_owned();
            let Some(&(_, shape)) = record.iter().find(|(known, _)| known == name) else {
                if self.unknown.len() < limits::VIOLATIONS {
                    self.unknown.push(unknown_field(record, name, path()));
                }
                return true;
            };
            if !value.is_null() {
                self.value(value, shape, &path);
            }
            !(is_empty(value) || *value == 0 || (matches!(shape, Flag) && *value == false))
        });
    }

    fn value(&mut self, value: &mut Value, shape: Shape, path: Path) {
        match (shape, &mut *value) {
            (Text | NumberOrText, Value::String(_))
            | (Flag | Choice, Value::Bool(_))
            | (Shape::Map, Value::Object(_)) => {}
            (Text, Value::Null) => *value = "".into(),
            (Number | NumberOrText, Value::Number(n)) if n.as_i64().is_some_and(|n| i32::try_from(n).is_ok()) => {}
            (Shape::Record(record), Value::Object(fields)) => self.record(fields, record, path),
            (TextMap, Value::Object(fields)) => {
                for (key, value) in fields {
                    self.value(value, Text, &|| format!("{}[{}]", path(), clip(key, 80)));
                }
            }
            (List(item), Value::Array(items)) => {
                for (i, value) in items.iter_mut().enumerate() {
                    self.value(value, *item, &|| format!("{}[{i}]", path()));
                }
            }
            _ if self.wrong_types.len() < limits::VIOLATIONS => {
                let path = path();
                self.wrong_types.push(Violation::new(&path, mismatch(shape, value, &path)));
            }
            _ => {}
        }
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
