//! Ensures all of an app's Services: every check comes before the first write.
//!
//! A failure undoes nothing, because another call may already have been told that one of the creations exists.

use std::{
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use futures::future::OptionFuture;
use tokio::time::Instant;

use super::{
    cutover::{Cutover, CutoverRequest, Ensured},
    ensure::Start,
    prune::IsSurplus,
    rehearsal::Rehearsed,
    risks::Look,
    state::Writes,
};
use crate::{
    call::Call,
    cluster::LONGEST_REQUEST,
    model::{
        app::App,
        ensure::{
            batch::{Batch, BatchOptions},
            definition::Definition,
            outcome::{Outcome, ServiceResult, cannot_write},
            plan::Intent,
        },
        error::{Error, Reason, Result},
        manifest::Manifest,
        names::ServiceKey,
        service::Service,
    },
    ops::base::{Answer, CallError, Lifecycle, Source, concurrently, shutting_down},
};

/// A write that has begun is seen through even past the caller's deadline: otherwise nobody would know whether it
/// was made.
const WRITE_TIME: Duration = LONGEST_REQUEST;
/// No write is started this close to the deadline, so that the caller can still be told what was written.
const REPORT_TIME: Duration = Duration::from_secs(2);

pub struct EnsureAppRequest {
    pub app: App,
    pub source: Source<Manifest>,
    pub options: BatchOptions,
    pub cutover: Option<CutoverRequest>,
}

pub struct AppEnsured {
    pub ensured: Ensured,
    /// About the manifest as a whole.
    pub warnings: Vec<String>,
}

impl Writes {
    pub async fn ensure_app(self: &Arc<Self>, call: &Call, request: EnsureAppRequest) -> Answer<AppEnsured> {
        let Manifest { namespaces, definitions, mut warnings } = match request.source {
            Source::Typed(manifest) => manifest,
            Source::Manifest(text) => self.base.manifests.read(call, text).await?,
        };
        let batch = Arc::new(Batch::new(namespaces, request.app, definitions, request.options)?);
        call.ticket.reserve_memory(batch.definitions.iter().map(Definition::weight).sum())?;
        let listed = self.list_batch(call, &batch).await?;
        warnings.extend(listed.iter().filter_map(|live| batch.why_spared(&live.metadata)));
        let cutover = match request.cutover {
            Some(request) => Some(Cutover::begin(self, call, request, &batch.definitions, false).await?),
            None => None,
        };
        Ok(AppEnsured { ensured: self.ensure_batch(call, batch, listed, cutover).await?, warnings })
    }

    /// The app's Services in each of the batch's namespaces.
    async fn list_batch(&self, call: &Call, batch: &Batch) -> Result<Vec<Service>> {
        batch.namespaces.iter().try_for_each(|namespace| self.base.serves(namespace))?;
        let lists = batch.namespaces.iter().map(|namespace| self.services_of(call, namespace, &batch.app));
        let lists: Result<Vec<_>> = concurrently(lists.collect()).await.into_iter().collect();
        Ok(lists?.into_iter().flatten().collect())
    }

    async fn ensure_batch(
        self: &Arc<Self>,
        call: &Call,
        batch: Arc<Batch>,
        listed: Vec<Service>,
        mut cutover: Option<Cutover>,
    ) -> Answer<Ensured> {
        let (call, intent) = (&cutover.as_ref().map_or(call, |cutover| &cutover.call).clone(), &batch.intent);
        let is_surplus = |live: &Service| batch.prunes(&live.metadata);
        let (surplus, others): (Vec<_>, Vec<_>) = listed.into_iter().partition(is_surplus);
        let mut listed: HashMap<_, _> = others.into_iter().map(|live| (live.key(), live)).collect();
        let jobs = batch.definitions.iter().map(|definition| (definition, listed.remove(&definition.key))).collect();
        let mut rehearsed = self.check_all(call, intent, jobs).await?;
        let would_prune = self.check_pruning(call, intent, &surplus, &is_surplus).await?;
        if let Some(cutover) = &mut cutover {
            cutover.find_switches(&mut rehearsed, intent).await?;
        }
        self.base.lifecycle.may_write().map_err(|error| error.note("nothing was written"))?;
        let of_pruning = would_prune.iter().flat_map(|result| &result.risks);
        intent.protection.check(rehearsed.iter().flat_map(Rehearsed::risks_that_stay).chain(of_pruning))?;
        if intent.dry_run {
            let results = rehearsed.into_iter().map(|rehearsed| rehearsed.result).chain(would_prune).collect();
            let verdicts = OptionFuture::from(cutover.as_ref().map(Cutover::check_new_targets)).await.transpose()?;
            let results = self.base.address_results(call, results).await;
            return Ok(Ensured { results, verdicts: verdicts.unwrap_or_default() });
        }

        if let Some(cutover) = &cutover {
            cutover.await_new_targets().await?;
        }
        let writes = {
            let (writes, call, batch) = (self.clone(), call.clone(), batch.clone());
            async move { writes.write_all(&call, &batch, rehearsed).await }
        };
        let mut results = self.base.lifecycle.detach(call, writes).await?;
        // Clients may need the Services that go until the new ones work.
        let verdicts = match &mut cutover {
            Some(cutover) => cutover.prove(&results).await?,
            None => Vec::new(),
        };
        match self.prune(call, &mut results, surplus, &is_surplus, false).await {
            Ok(pruned) => results.extend(pruned.into_iter().zip(would_prune).map(with_the_risks_of)),
            Err(error) => return Err(CallError::with_results(error, results)),
        }
        Ok(Ensured { results: self.base.address_results(call, self.all_deleted_or_error(results)?).await, verdicts })
    }

    /// What pruning the `surplus` would do, in its order.
    async fn check_pruning(
        &self,
        call: &Call,
        intent: &Intent,
        surplus: &[Service],
        is_surplus: IsSurplus<'_>,
    ) -> Result<Vec<ServiceResult>> {
        let mut results = self.prune(call, &mut [], surplus.to_vec(), is_surplus, true).await?;
        if let Some((key, error)) = results.iter().find_map(|result| Some((&result.key, result.error.clone()?))) {
            return Err(error.context(format_args!("cannot prune {key}")).note("nothing was written"));
        }
        if Look::new(&intent.protection, intent.dry_run).at_routes {
            Box::pin(self.add_risks_of_pruning(call, surplus, &mut results)).await?;
        }
        Ok(results)
    }

    /// Each job is a definition, and its Service if the app's list had it.
    async fn check_all(
        self: &Arc<Self>,
        call: &Call,
        intent: &Intent,
        jobs: Vec<(&Definition, Option<Service>)>,
    ) -> Result<Vec<Rehearsed>> {
        let failed = &AtomicBool::new(false);
        let mut checks = Vec::new();
        for (definition, listed) in jobs {
            checks.push(async move {
                if failed.load(Ordering::Relaxed) {
                    return None;
                }
                let checked = Box::pin(self.check(call, definition, intent, listed)).await;
                failed.fetch_or(checked.is_err(), Ordering::Relaxed);
                Some(checked.map_err(|error| failed_check(&definition.key, error)))
            });
        }
        concurrently(checks).await.into_iter().flatten().collect()
    }

    async fn check(
        self: &Arc<Self>,
        call: &Call,
        definition: &Definition,
        intent: &Intent,
        listed: Option<Service>,
    ) -> Result<Rehearsed> {
        self.base.lifecycle.may_write()?;
        // A name that is not the app's may be free, or someone else's.
        let live = if listed.is_some() { listed } else { self.base.get_persistently(call, &definition.key).await? };
        self.rehearse_ensure(call, definition, intent, live).await
    }

    async fn write_all(
        self: &Arc<Self>,
        call: &Call,
        batch: &Batch,
        checked: Vec<Rehearsed>,
    ) -> Answer<Vec<ServiceResult>> {
        let failed = &AtomicBool::new(false);
        let last_start = call.deadline - REPORT_TIME.min(call.remaining() / 4);
        let Lifecycle { stop_writing, cutting_off, .. } = &self.base.lifecycle;
        let mut writes = Vec::new();
        for (definition, rehearsed) in batch.definitions.iter().zip(checked) {
            writes.push(async move {
                let key = definition.key.clone();
                if rehearsed.is_unchanged() {
                    return rehearsed.result;
                }
                if failed.load(Ordering::Relaxed) || stop_writing.is_cancelled() || Instant::now() >= last_start {
                    return ServiceResult::new(key, Outcome::Skipped);
                }
                let (call, start) = (call.renewed(WRITE_TIME), Start::Live(rehearsed.live.clone()));
                let write = Box::pin(self.ensure_from(&call, definition, &batch.intent, start, rehearsed.pass()));
                let result = cutting_off
                    .run_until_cancelled(write)
                    .await
                    .unwrap_or_else(|| Err(shutting_down().unanswered_write()));
                failed.fetch_or(result.is_err(), Ordering::Relaxed);
                result.unwrap_or_else(|error| ServiceResult::failed(key, error))
            });
        }
        let results = concurrently(writes).await;
        let skipped = results.iter().filter(|result| result.outcome == Outcome::Skipped).count();
        let may_pass =
            |error: &Error| error.is_transient() || matches!(error.reason, Reason::Contended | Reason::ShuttingDown);
        // A refusal comes before a failure that may pass.
        let error = match results.iter().filter_map(ServiceResult::failure).min_by_key(may_pass) {
            Some(error) if may_pass(&error) => error.note("what was written stays, so call again to finish"),
            Some(error) => error.note("what was written stays, so correct that and call again to finish"),
            None if skipped == 0 => return Ok(results),
            None => {
                let slow = Error::new(Reason::ClusterSlow, "the call's deadline is too near to go on; call again");
                let error = if stop_writing.is_cancelled() { shutting_down() } else { slow };
                error.note(format_args!("{skipped} of {} Services are still to be written", results.len()))
            }
        };
        Err(CallError::with_results(error, results))
    }
}

/// The routes were looked at before the writes, and not again for the deletion.
fn with_the_risks_of((mut pruned, rehearsal): (ServiceResult, ServiceResult)) -> ServiceResult {
    if matches!(pruned.outcome, Outcome::Deleted | Outcome::Terminating) {
        pruned.risks = rehearsal.risks;
        let unsaid: Vec<String> =
            rehearsal.warnings.into_iter().filter(|said| !pruned.warnings.contains(said)).collect();
        pruned.warnings.extend(unsaid);
    }
    pruned
}

fn failed_check(key: &ServiceKey, error: Error) -> Error {
    if error.reason == Reason::ClusterSlow {
        let remedy = "nothing was written; set a longer deadline, or send fewer Services";
        return error.context("cannot check every Service in time").note(remedy);
    }
    cannot_write(key, error).note("nothing was written")
}

#[cfg(test)]
mod tests;
