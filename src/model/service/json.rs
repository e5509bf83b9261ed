//! The parts of a Service that stay JSON.

use serde_json::{Map, Value};

/// A JSON object. In a Service it holds the fields that svcops does not know, so that they pass through.
pub type Object = Map<String, Value>;

/// Whether `value` is null, or a string, list or map with nothing in it. The API server stores none of these.
pub fn is_empty(value: &Value) -> bool {
    match value {
        Value::Null => true,
        Value::String(text) => text.is_empty(),
        Value::Array(items) => items.is_empty(),
        Value::Object(fields) => fields.is_empty(),
        Value::Bool(_) | Value::Number(_) => false,
    }
}
