//! What happened to a Service, judged by what the cluster sent back.

use std::collections::HashSet;

use super::{
    diff::{self, Change},
    error::{Detail, Error},
    kept,
    service::{Service, cluster_ips, node_ports},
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
    pub name: String,
    pub outcome: Outcome,
    pub service: Option<Service>,
    pub changes: Vec<Change>,
    pub warnings: Vec<String>,
    pub error: Option<Error>,
}

/// The cluster's answer to a write.
#[derive(Debug)]
pub struct Written {
    pub service: Service,
    pub warnings: Vec<String>,
}

impl ServiceResult {
    pub fn new(name: &str, outcome: Outcome) -> Self {
        Self { name: name.into(), outcome, service: None, changes: Vec::new(), warnings: Vec::new(), error: None }
    }

    pub fn of(service: Service, outcome: Outcome) -> Self {
        let result = Self::new(&service.metadata.name, outcome);
        Self { service: Some(service), ..result }
    }

    pub fn failed(name: &str, error: Error) -> Self {
        Self { error: Some(error), ..Self::new(name, Outcome::Failed) }
    }

    /// The error, saying which Service it is about.
    pub fn failure(&self) -> Option<Error> {
        Some(cannot_write(&self.name, self.error.clone()?))
    }

    pub fn warn(mut self, warning: impl Into<String>) -> Self {
        self.warnings.push(warning.into());
        self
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
        for asked in before.filter(|_| !is_new).map(|before| diff::changes(before, sent)).unwrap_or_default() {
            let undone = !asked.is_bookkeeping() && changes.iter().all(|change| change.path != asked.path);
            if undone && !overridden.contains(&asked.path) {
                overridden.push(asked.path);
            }
        }
        if !overridden.is_empty() {
            warnings.push(format!(
                "the cluster did not store {} as sent; an admission webhook or policy may have changed it",
                overridden.join(", ")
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
    let ips: HashSet<&str> = cluster_ips(&sent.spec).collect();
    let ports: HashSet<i64> = node_ports(&sent.spec).collect();
    kept::remove_allocations(&mut stored.spec, |ip| !ips.contains(ip), |port| !ports.contains(&port));
    stored.metadata.uid.clone_from(&sent.metadata.uid);
    stored.metadata.resource_version.clone_from(&sent.metadata.resource_version);
}

pub fn cannot_write(name: &str, error: Error) -> Error {
    error.context(format_args!("cannot write {name}"))
}

/// The results if none failed. Otherwise the first failure, with all the results in its details.
pub fn all_or_error(results: Vec<ServiceResult>) -> Result<Vec<ServiceResult>, Error> {
    match results.iter().find_map(ServiceResult::failure) {
        Some(error) => Err(with_results(error, results)),
        None => Ok(results),
    }
}

pub fn with_results(error: Error, results: Vec<ServiceResult>) -> Error {
    let error = match results.iter().filter(|result| result.error.is_some()).count() {
        0 | 1 => error,
        failed => error.note(format_args!("{failed} of {} Services failed", results.len())),
    };
    error.with_detail(Detail::Partial(results))
}
