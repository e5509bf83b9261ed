//! What happened to a Service, judged by what the cluster sent back.

use std::collections::HashSet;

use super::{
    carry_over,
    diff::{self, Change, Path},
};
use crate::model::{
    error::Error,
    finding::{Finding, Risk},
    names::ServiceKey,
    phrases::some_of,
    service::Service,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Created,
    Updated,
    Unchanged,
    Recreated,
    Deleted,
    Terminating,
    Absent,
    Skipped,
    Failed,
}

#[derive(Clone, Debug)]
pub struct ServiceResult {
    pub key: ServiceKey,
    pub outcome: Outcome,
    pub service: Option<Service>,
    pub changes: Vec<Change>,
    pub warnings: Vec<String>,
    pub risks: Vec<Finding<Risk>>,
    pub error: Option<Error>,
}

/// The cluster's answer to a write.
#[derive(Debug)]
pub struct Written {
    pub service: Service,
    pub warnings: Vec<String>,
}

impl ServiceResult {
    pub fn new(key: ServiceKey, outcome: Outcome) -> Self {
        Self { key, outcome, service: None, changes: Vec::new(), warnings: Vec::new(), risks: Vec::new(), error: None }
    }

    pub fn of(service: Service, outcome: Outcome) -> Self {
        let result = Self::new(service.key(), outcome);
        Self { service: Some(service), ..result }
    }

    pub fn failed(key: ServiceKey, error: Error) -> Self {
        Self { error: Some(error), ..Self::new(key, Outcome::Failed) }
    }

    /// Whether the write has pointed the Service at Pods that its EndpointSlices did not list before.
    pub fn has_new_selector(&self) -> bool {
        matches!(self.outcome, Outcome::Created | Outcome::Recreated)
            || self.changes.iter().any(|change| matches!(&change.path, Path::Spec(field) if field == "selector"))
    }

    /// The error, saying which Service it is about.
    pub fn failure(&self) -> Option<Error> {
        Some(cannot_write(&self.key, self.error.clone()?))
    }

    pub fn warn(mut self, warning: impl Into<String>) -> Self {
        self.warnings.push(warning.into());
        self
    }

    pub fn risking(self, risks: Vec<Finding<Risk>>) -> Self {
        Self { risks, ..self }
    }

    /// The result of sending `sent` in place of `before`.
    pub fn judge(before: Option<&Service>, sent: &Service, written: Written, dry_run: bool) -> Self {
        let Written { service: mut stored, mut warnings } = written;
        let mut overridden = diff::overridden(sent, &stored);
        let is_new = sent.metadata.uid.is_empty();
        if dry_run {
            hide_made_up(&mut stored, sent);
        }
        let (bookkeeping, mut changes): (Vec<_>, Vec<_>) = before
            .map(|before| diff::changes(before, &stored))
            .unwrap_or_default()
            .into_iter()
            .partition(Change::is_bookkeeping);
        // A removal that was undone looks like an addition of the cluster's own, unless compared with the old object.
        let asked_for = match before {
            Some(before) if !is_new => diff::changes(before, sent),
            _ => Vec::new(),
        };
        for asked in asked_for {
            let undone = !asked.is_bookkeeping() && changes.iter().all(|change| change.path != asked.path);
            if undone && !overridden.contains(&asked.path) {
                overridden.push(asked.path);
            }
        }
        if !overridden.is_empty() {
            warnings.push(format!(
                "the cluster did not store {} as sent; an admission webhook or policy may have changed it, or its feature gate may be off",
                some_of(&overridden, 20)
            ));
        } else if changes.is_empty() {
            changes = bookkeeping;
        }
        let outcome = match before {
            None => Outcome::Created,
            Some(_) if is_new => Outcome::Recreated,
            Some(_) if changes.is_empty() => Outcome::Unchanged,
            Some(_) => Outcome::Updated,
        };
        Self { changes, warnings, ..Self::of(stored, outcome) }
    }
}

/// A dry run comes back with IPs, node ports and a UID that the real write will not get.
fn hide_made_up(stored: &mut Service, sent: &Service) {
    let ips: HashSet<&str> = sent.spec.ips().collect();
    let ports: HashSet<i32> = sent.spec.node_ports().collect();
    carry_over::remove_allocations(&mut stored.spec, |ip| !ips.contains(ip), |port| !ports.contains(&port));
    stored.metadata.uid.clone_from(&sent.metadata.uid);
    stored.metadata.resource_version.clone_from(&sent.metadata.resource_version);
}

pub fn cannot_write(key: &ServiceKey, error: Error) -> Error {
    error.context(format_args!("cannot write {key}"))
}
