//! Kubernetes' rules for names, and a type for each name that has passed them.
//!
//! Only these types reach a URL or a label selector.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
};

use super::{
    error::{Error, Result},
    finding::Named,
    phrases::{clip, quoted},
};

/// Labels, annotations or a selector.
pub type Labels = BTreeMap<String, String>;

/// Whether an object with these `labels` matches `selector`.
pub fn selects(selector: &Labels, labels: &Labels) -> bool {
    selector.iter().all(|(key, value)| labels.get(key) == Some(value))
}

/// `Err` says what is wrong with the value.
pub type Check = Result<(), String>;

fn shaped(text: &str, most: usize, edge: fn(u8) -> bool, inner: &[u8]) -> bool {
    let bytes = text.as_bytes();
    bytes.len() <= most
        && bytes.first().is_some_and(|&b| edge(b))
        && bytes.last().is_some_and(|&b| edge(b))
        && bytes.iter().all(|&b| edge(b) || inner.contains(&b))
}

fn lower(byte: u8) -> bool {
    byte.is_ascii_lowercase() || byte.is_ascii_digit()
}

fn alphanumeric(byte: u8) -> bool {
    byte.is_ascii_alphanumeric()
}

fn check(ok: bool, text: &str, rule: &str) -> Check {
    match (ok, text) {
        (true, _) => Ok(()),
        (false, "") => Err("is required".into()),
        (false, _) => Err(format!("{} is not valid: {rule}", quoted(text))),
    }
}

pub fn dns_label(text: &str) -> Check {
    let rule = "use at most 63 lower-case letters, digits and '-', with a letter or digit at each end";
    check(shaped(text, 63, lower, b"-"), text, rule)
}

pub fn dns_name(text: &str) -> Check {
    let ok = text.len() <= 253 && text.split('.').all(|part| shaped(part, 253, lower, b"-"));
    check(ok, text, "use a DNS name of at most 253 lower-case letters, digits, '-' and '.'")
}

pub fn label_value(text: &str) -> Check {
    let rule = "use at most 63 letters, digits, '-', '_' and '.', with a letter or digit at each end";
    check(text.is_empty() || shaped(text, 63, alphanumeric, b"-_."), text, rule)
}

/// The key of a label or an annotation.
pub fn qualified_name(text: &str) -> Check {
    let (prefix_ok, name) =
        text.split_once('/').map_or((true, text), |(prefix, name)| (dns_name(prefix).is_ok(), name));
    let rule = "use an optional DNS name and '/', then at most 63 letters, digits, '-', '_' and '.', \
                with a letter or digit at each end";
    check(prefix_ok && shaped(name, 63, alphanumeric, b"-_."), text, rule)
}

/// The name of a container port.
pub fn container_port_name(text: &str) -> Check {
    let ok = shaped(text, 15, lower, b"-") && !text.contains("--") && text.bytes().any(|b| b.is_ascii_lowercase());
    let rule = "a port's name has at most 15 lower-case letters, digits and single '-', with at least one letter; \
                a port's number goes in targetPort, without quotes";
    check(ok, text, rule)
}

pub fn one_of(text: &str, allowed: &[&str]) -> Check {
    if allowed.contains(&text) {
        return Ok(());
    }
    check(false, text, &format!("use one of {}", allowed.join(", ")))
}

/// The one of the `known` names that `text` may be a misspelling of.
pub fn nearest<'a>(text: &str, known: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    let text = clip(text, 80).to_lowercase();
    let (distance, name) = known.map(|name| (strsim::osa_distance(&name.to_lowercase(), &text), name)).min()?;
    (distance <= 2).then_some(name)
}

/// The risks or warnings that a request's list `list` names.
pub fn all_named<R: Named + Ord>(list: &str, names: &[String]) -> Result<BTreeSet<R>> {
    let known: Vec<&str> = R::ALL.iter().map(|reason| reason.name()).collect();
    for (i, name) in names.iter().enumerate() {
        field(&format!("{list}[{i}]"), one_of(name, &known))?;
    }
    Ok(names.iter().filter_map(|name| R::named(name)).collect())
}

pub fn port_number(number: i32) -> Check {
    match number {
        1..=65535 => Ok(()),
        0 => Err("is required: a port from 1 to 65535".into()),
        _ => Err(format!("{number} is not valid: use a port from 1 to 65535")),
    }
}

/// Blames a failed check on a field of the request.
pub fn field(name: &str, check: Check) -> Result<()> {
    check.map_err(|problem| Error::invalid(name, problem))
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Namespace(String);

impl Namespace {
    pub fn new(name: impl Into<String>) -> Result<Self> {
        let name = name.into();
        field("namespace", dns_label(&name))?;
        Ok(Self(name))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for Namespace {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ServiceKey {
    namespace: Namespace,
    name: String,
}

impl ServiceKey {
    /// Whether a name may start with a digit depends on the cluster's version, so that is left to the cluster.
    pub fn new(namespace: Namespace, name: impl Into<String>) -> Result<Self> {
        let name = name.into();
        field("name", dns_label(&name))?;
        Ok(Self { namespace, name })
    }

    /// The key of an object that the cluster holds, and has therefore validated.
    pub fn stored(namespace: &str, name: &str) -> Self {
        Self { namespace: Namespace(namespace.into()), name: name.into() }
    }

    pub fn namespace(&self) -> &Namespace {
        &self.namespace
    }

    pub fn name(&self) -> &str {
        &self.name
    }
}

impl fmt::Display for ServiceKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}
