//! A dry run's results as a diff. A list changes item by item and a map key by key, so one new port is one line.

use serde_json::{Value, json};

use super::{
    line::{Line, Tone},
    results,
};
use crate::pb::{self, Outcome, service_port::Target};

const PORTS: &str = "spec.ports";

pub fn diff(all: &[pb::ServiceResult]) -> Vec<Line> {
    let mut lines = Vec::new();
    for (name, result) in results::names(all).iter().zip(all) {
        let (tone, mark) = match result.outcome() {
            Outcome::Unchanged if result.warnings.is_empty() => continue,
            Outcome::Unchanged => (Tone::Dim, "="),
            Outcome::Created => (Tone::Good, "+"),
            Outcome::Deleted | Outcome::Terminating => (Tone::Bad, "-"),
            _ => (Tone::Warning, "~"),
        };
        lines.push(Line::of(tone, format!("{mark} {name} would be {}", results::word(result.outcome()))));
        if result.outcome() == Outcome::Created {
            let spec = result.service.as_ref().and_then(|service| service.spec.as_ref());
            let fields = spec.into_iter().flat_map(main_fields);
            lines.extend(fields.flat_map(|(path, value)| items(path, &value)).map(added));
        }
        for change in &result.changes {
            let side = |json: &str| match serde_json::from_str(json) {
                _ if json.is_empty() => Vec::new(),
                Ok(value) => items(&change.path, &value),
                Err(_) => items(&change.path, &json.into()),
            };
            lines.extend(compare(&change.path, &side(&change.before), &side(&change.after)));
        }
        lines.extend(results::cautions(result));
    }
    lines
}

fn added(item: impl AsRef<str>) -> Line {
    Line::of(Tone::Good, format!("+ {}", item.as_ref())).indented(4)
}

fn compare(path: &str, before: &[String], after: &[String]) -> Vec<Line> {
    let removed = before.iter().filter(|item| !after.contains(item));
    let mut lines: Vec<Line> = removed.map(|item| Line::of(Tone::Bad, format!("- {item}")).indented(4)).collect();
    lines.extend(after.iter().filter(|item| !before.contains(item)).map(added));
    if lines.is_empty() {
        lines.push(Line::of(Tone::Warning, format!("~ {path}: in another order")).indented(4));
    }
    lines
}

fn items(path: &str, value: &Value) -> Vec<String> {
    match value {
        Value::Array(ports) if path == PORTS => ports.iter().map(|item| format!("{path}: {}", port(item))).collect(),
        Value::Array(list) => list.iter().map(|item| format!("{path}: {}", scalar(item))).collect(),
        Value::Object(map) => map.iter().map(|(key, item)| format!("{path}[{key}]: {}", scalar(item))).collect(),
        _ => vec![format!("{path}: {}", scalar(value))],
    }
}

/// Text is quoted only where a change to it might not show otherwise.
fn scalar(value: &Value) -> String {
    match value {
        Value::String(text) if !text.is_empty() && !text.contains(char::is_whitespace) => text.clone(),
        _ => value.to_string(),
    }
}

/// Such as "80/TCP -> 8080, name http, nodePort 30080".
fn port(port: &Value) -> String {
    let mut text = format!("{}/{}", port["port"], port["protocol"].as_str().unwrap_or("TCP"));
    if !port["targetPort"].is_null() {
        text += &format!(" -> {}", scalar(&port["targetPort"]));
    }
    for (field, value) in port.as_object().into_iter().flatten() {
        if !matches!(field.as_str(), "port" | "protocol" | "targetPort") && *value != "" && *value != 0 {
            text += &format!(", {field} {}", scalar(value));
        }
    }
    text
}

/// A creation has no changes, so these stand for it.
fn main_fields(spec: &pb::ServiceSpec) -> Vec<(&'static str, Value)> {
    let port = |port: &pb::ServicePort| {
        let target = port.target.as_ref().map(|target| match target {
            Target::TargetPort(number) => json!(number),
            Target::TargetPortName(name) => json!(name),
        });
        json!({"name": port.name, "port": port.port, "protocol": port.protocol, "targetPort": target, "nodePort": port.node_port})
    };
    let mut fields = vec![
        ("spec.type", json!(spec.r#type)),
        ("spec.clusterIP", json!(spec.cluster_ip)),
        ("spec.externalName", json!(spec.external_name)),
        ("spec.externalIPs", json!(spec.external_ips)),
        ("spec.loadBalancerSourceRanges", json!(spec.load_balancer_source_ranges)),
        ("spec.selector", json!(spec.selector)),
        (PORTS, spec.ports.iter().map(port).collect()),
    ];
    fields.retain(|(_, value)| *value != "");
    fields
}
