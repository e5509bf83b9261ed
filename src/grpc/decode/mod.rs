//! Turns each request into the validated form that its operation takes. The files follow those in `proto/`.

pub mod apps;
pub mod catalogue;
mod cutover;
pub mod ensure;
pub mod export;
pub mod readiness;
pub mod recipes;
mod service;
mod sets;

use std::time::Duration;

use crate::{
    cluster::Propagation,
    model::{
        app::{App, Group, Scheme},
        error::{Error, Result, Violation},
        limits,
        manifest::Scope,
        names::{self, Labels, Namespace, ServiceKey},
        service::validate,
    },
    ops::{base::ManifestText, writes::Deletion},
    pb,
};

pub fn key(namespace: String, name: String) -> Result<ServiceKey> {
    ServiceKey::new(Namespace::new(namespace)?, name)
}

fn given(text: String) -> Option<String> {
    Some(text).filter(|text| !text.is_empty())
}

fn manifest(text: String, namespace: String, all_namespaces: bool) -> Result<ManifestText> {
    Ok(ManifestText {
        text,
        scope: Scope { namespace: given(namespace).map(Namespace::new).transpose()?, all_namespaces },
    })
}

fn app(name: String, scheme: i32) -> Result<App> {
    let scheme = match pb::LabelScheme::try_from(scheme) {
        Ok(pb::LabelScheme::Unspecified) => Scheme::Svcops,
        Ok(pb::LabelScheme::Juju) => Scheme::Juju,
        Ok(pb::LabelScheme::JujuLegacy) => Scheme::JujuLegacy,
        Err(_) => return Err(Error::invalid("label_scheme", format!("{scheme} is not a known label scheme"))),
    };
    App::new(name, scheme)
}

/// An app, or in its place a selector on the Services' own labels.
fn group(prefix: &str, name: String, scheme: i32, selector: Labels) -> Result<Group> {
    if selector.is_empty() {
        let within = |bad: Violation| Violation { field: format!("{prefix}{}", bad.field), ..bad };
        return app(name, scheme)
            .map(Group::App)
            .map_err(|error| Error::from_violations(error.reason, error.violations.into_iter().map(within).collect()));
    }
    let field = format!("{prefix}selector");
    if !name.is_empty() || scheme != 0 {
        return Err(Error::invalid(field, "cannot be given together with app or label_scheme"));
    }
    self::selector(&field, selector).map(Group::Selector)
}

fn selector(field: &str, labels: Labels) -> Result<Labels> {
    if labels.len() > limits::SELECTOR_LABELS {
        return Err(limits::exceeded(format_args!("{field} may hold at most {} labels", limits::SELECTOR_LABELS)));
    }
    validate::labels(field, &labels).map(|()| labels)
}

/// A label scheme with no app is a mistake.
fn optional_app(name: String, scheme: i32) -> Result<Option<App>> {
    (!name.is_empty() || scheme != 0).then(|| app(name, scheme)).transpose()
}

/// Unset and zero are both `None`.
fn duration(field: &str, value: Option<prost_types::Duration>) -> Result<Option<Duration>> {
    let value = value.unwrap_or_default();
    if value.seconds < 0 || !(0..1_000_000_000).contains(&value.nanos) {
        return Err(Error::invalid(field, "must be a duration that is not negative"));
    }
    match Duration::new(value.seconds.unsigned_abs(), value.nanos.unsigned_abs()) {
        Duration::ZERO => Ok(None),
        long if long > limits::TIMEOUT => {
            Err(limits::exceeded(format_args!("{field} may be at most {}s", limits::TIMEOUT.as_secs())))
        }
        duration => Ok(Some(duration)),
    }
}

fn deletion(dry_run: bool, wait: Option<prost_types::Duration>, policy: &str) -> Result<Deletion> {
    if !policy.is_empty() {
        names::field("propagation_policy", names::one_of(policy, &["Background", "Foreground", "Orphan"]))?;
    }
    let propagation = match policy {
        "Foreground" => Propagation::Foreground,
        "Orphan" => Propagation::Orphan,
        _ => Propagation::Background,
    };
    Ok(Deletion { dry_run, wait: duration("wait", wait)?.unwrap_or_default(), propagation })
}
