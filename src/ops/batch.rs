//! Ensures all of an app's Services: every check comes before the first write, and a failure undoes the creations.
//!
//! Running out of time undoes nothing. The caller would try again at once, find the creations unchanged and be told OK,
//! while the rollback was still deleting them.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use tokio::time::Instant;

use super::{
    Addressed, Answer, CallError, Deletion, Ops, Source, answer::all_or_error, concurrently, lifecycle::shutting_down,
};
use crate::{
    cluster::Call,
    model::{
        app::{App, record},
        ensure::{
            batch::{Batch, BatchOptions},
            definition::Definition,
            outcome::{Outcome, ServiceResult, cannot_write},
            plan::Intent,
        },
        error::{Error, Reason, Result},
        manifest::Manifest,
        phrases::some_of,
        service::Service,
    },
};

/// A write that has begun is seen through even past the caller's deadline: otherwise nobody would know whether there is
/// a creation to undo.
const WRITE_TIME: Duration = Duration::from_secs(30);
const ROLLBACK_TIME: Duration = Duration::from_secs(120);
/// No write is started this close to the deadline, so that the caller can still be told what was written.
const REPORT_TIME: Duration = Duration::from_secs(2);

pub struct EnsureAppRequest {
    pub app: App,
    pub source: Source<Manifest>,
    pub options: BatchOptions,
}

pub struct AppEnsured {
    pub results: Vec<Addressed<ServiceResult>>,
    /// About the manifest as a whole.
    pub warnings: Vec<String>,
}

/// A Service that has passed its checks.
struct Checked {
    /// What a dry run said.
    rehearsal: ServiceResult,
    /// For a write to start from. An unchanged Service has none to make.
    live: Option<Service>,
}

impl Ops {
    pub async fn ensure_app(self: &Arc<Self>, call: &Call, request: EnsureAppRequest) -> Answer<AppEnsured> {
        let Manifest { namespace, definitions, warnings } = match request.source {
            Source::Typed(manifest) => manifest,
            Source::Manifest(text) => self.read_manifest(text).await?,
        };
        let results =
            self.ensure_batch(call, Batch::new(namespace, request.app, definitions, request.options)?).await?;
        Ok(AppEnsured { results: self.address_results(call, results).await, warnings })
    }

    async fn ensure_batch(self: &Arc<Self>, call: &Call, batch: Batch) -> Answer<Vec<ServiceResult>> {
        let mut listed = self.by_name(call, &batch.namespace, &batch.app).await?;
        let jobs: Vec<_> =
            batch.definitions.iter().map(|definition| (definition, listed.remove(definition.key.name()))).collect();
        let surplus: Vec<Service> = listed.into_values().filter(|live| batch.prunes(&live.metadata)).collect();
        let checked = self.check_all(call, &batch.intent, jobs).await?;

        let rehearsals = |checked: Vec<Checked>| checked.into_iter().map(|checked| checked.rehearsal);
        if surplus.is_empty() && checked.iter().all(|checked| checked.rehearsal.outcome == Outcome::Unchanged) {
            return Ok(rehearsals(checked).collect());
        }
        let dry = Deletion { dry_run: true, ..Deletion::default() };
        let would_prune = self.delete_each(call, surplus.clone(), dry, &|live| batch.prunes(&live.metadata)).await;
        if let Some(error) = would_prune.iter().find_map(ServiceResult::failure) {
            return Err(error.note("nothing was written").into());
        }
        if batch.intent.dry_run {
            return Ok(rehearsals(checked).chain(would_prune).collect());
        }

        let (ops, own_call) = (self.clone(), call.clone());
        let write = async move {
            let mut results = ops.write_all(&own_call, &batch, checked).await?;
            results.extend(
                ops.delete_each(&own_call, surplus, Deletion::default(), &|live| batch.prunes(&live.metadata)).await,
            );
            all_or_error(results)
        };
        self.lifecycle.detach(call, write).await
    }

    /// Each job is a definition, and its Service if the app's list had it.
    async fn check_all(
        self: &Arc<Self>,
        call: &Call,
        intent: &Intent,
        jobs: Vec<(&Definition, Option<Service>)>,
    ) -> Result<Vec<Checked>> {
        let (rehearsal, failed) = (&Intent { dry_run: true, ..intent.clone() }, &AtomicBool::new(false));
        let mut checks = Vec::new();
        for (definition, listed) in jobs {
            checks.push(async move {
                if failed.load(Ordering::Relaxed) {
                    return None;
                }
                let checked = self.check(call, definition, rehearsal, listed).await;
                failed.fetch_or(checked.is_err(), Ordering::Relaxed);
                Some(checked.map_err(|error| failed_check(definition.key.name(), error)))
            });
        }
        concurrently(checks).await.into_iter().flatten().collect()
    }

    async fn check(
        self: &Arc<Self>,
        call: &Call,
        definition: &Definition,
        rehearsal: &Intent,
        listed: Option<Service>,
    ) -> Result<Checked> {
        // A name that is not the app's may be free, or someone else's.
        let live = if listed.is_some() { listed } else { self.cluster.get(call, &definition.key).await? };
        let rehearsal = self.ensure_from(call, definition, rehearsal, live.clone()).await?;
        let live = live.filter(|_| rehearsal.outcome != Outcome::Unchanged);
        Ok(Checked { rehearsal, live })
    }

    async fn write_all(
        self: &Arc<Self>,
        call: &Call,
        batch: &Batch,
        checked: Vec<Checked>,
    ) -> Answer<Vec<ServiceResult>> {
        let (failed, last_start) = (&AtomicBool::new(false), call.deadline - REPORT_TIME.min(call.remaining() / 4));
        let stop_writing = &self.lifecycle.stop_writing;
        let mut writes = Vec::new();
        for (definition, Checked { rehearsal, live }) in batch.definitions.iter().zip(checked) {
            writes.push(async move {
                let name = definition.key.name();
                if rehearsal.outcome == Outcome::Unchanged {
                    return rehearsal;
                }
                if failed.load(Ordering::Relaxed) || stop_writing.is_cancelled() || Instant::now() >= last_start {
                    return ServiceResult::new(name, Outcome::Skipped);
                }
                let result = self.ensure_from(&call.renewed(WRITE_TIME), definition, &batch.intent, live).await;
                failed.fetch_or(result.is_err(), Ordering::Relaxed);
                result.unwrap_or_else(|error| ServiceResult::failed(name, error))
            });
        }
        let mut results = concurrently(writes).await;
        let skipped = results.iter().filter(|result| result.outcome == Outcome::Skipped).count();
        let error = match results.iter().find_map(ServiceResult::failure) {
            Some(error) => self.roll_back(call, batch, &mut results, error).await,
            None if skipped == 0 => return Ok(results),
            None => {
                let slow = Error::new(Reason::ClusterSlow, "the call's deadline is too near to go on; call again");
                let error = if stop_writing.is_cancelled() { shutting_down() } else { slow };
                error.note(format_args!("{skipped} of {} Services are still to be written", results.len()))
            }
        };
        Err(CallError::with_results(error, results))
    }

    /// Deletes what the call created, and rewrites those results and `error` to say what became of them.
    async fn roll_back(&self, call: &Call, batch: &Batch, results: &mut [ServiceResult], error: Error) -> Error {
        // After a failure that may pass, a call that follows this one's deadline can succeed.
        let call = if error.is_transient() { call.clone() } else { call.renewed(ROLLBACK_TIME) };
        let mut created: Vec<&mut ServiceResult> =
            results.iter_mut().filter(|result| result.outcome == Outcome::Created).collect();
        let services = created.iter().filter_map(|result| result.service.clone()).collect();
        let as_created = |live: &Service| batch.app.owns(&live.metadata) && record::generation(&live.metadata) == 1;
        let undone = self.delete_each(&call, services, Deletion::default(), &as_created).await;
        for (result, undo) in created.iter_mut().zip(undone) {
            match (undo.outcome, &undo.error) {
                (_, Some(error)) => result.warnings.push(format!("could not be rolled back: {error}")),
                (Outcome::Skipped, _) => result.warnings.push("not rolled back: another call has written it".into()),
                (Outcome::Terminating, _) => **result = undo.warn("created, then rolled back"),
                _ => **result = ServiceResult::new(&undo.name, Outcome::Deleted).warn("created, then rolled back"),
            }
        }
        let note = match (created.len(), created.iter().filter(|result| result.outcome == Outcome::Created).count()) {
            (0, _) => "the call created no Service".into(),
            (all, 0) => format!("the call's creations ({all}) were rolled back"),
            (all, left) => format!("{left} of the call's {all} creations could not be rolled back"),
        };
        let changed = results.iter().filter(|result| matches!(result.outcome, Outcome::Updated | Outcome::Recreated));
        match some_of(changed.map(|result| &result.name), 5) {
            none if none.is_empty() => error.note(note),
            names => error.note(format_args!("{note}, but its changes to {names} stay")),
        }
    }
}

fn failed_check(name: &str, error: Error) -> Error {
    if error.reason == Reason::ClusterSlow {
        let remedy = "nothing was written; set a longer deadline, or send fewer Services";
        return error.context("cannot check every Service in time").note(remedy);
    }
    cannot_write(name, error).note("nothing was written")
}

#[cfg(test)]
mod tests;
