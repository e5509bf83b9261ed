//! Brings one Service in line with its definition. Every Service that svcops writes is written through here.

use std::{sync::Arc, time::Duration};

use tokio::time::{Instant, sleep};

use super::{Addressed, Answer, Ops, Source, retry::Backoff};
use crate::{
    cluster::{Call, Fault, Fence, Reply},
    model::{
        ensure::{
            definition::Definition,
            diff,
            outcome::{Outcome, ServiceResult},
            plan::{Intent, Plan, plan},
        },
        error::{Error, Reason, Result},
        service::Service,
    },
};

const TERMINATION_PATIENCE: Duration = Duration::from_secs(5);
const TERMINATION_POLL: Duration = Duration::from_millis(100);
/// A write that loses a race for a pinned port or the last of a quota is refused before the winner's write can be
/// read. So such a refusal is believed only after this many more looks.
const SECOND_LOOKS: u32 = 4;

pub struct EnsureRequest {
    pub source: Source<Definition>,
    pub intent: Intent,
}

impl Ops {
    pub async fn ensure(self: &Arc<Self>, call: &Call, request: EnsureRequest) -> Answer<Addressed<ServiceResult>> {
        let definition = match request.source {
            Source::Typed(definition) => definition,
            Source::Manifest(text) => self.read_manifest(text).await?.only_service()?,
        };
        self.ensure_definition(call, &definition, &request.intent).await
    }

    pub(super) async fn ensure_definition(
        self: &Arc<Self>,
        call: &Call,
        definition: &Definition,
        intent: &Intent,
    ) -> Answer<Addressed<ServiceResult>> {
        self.serves(definition.key.namespace())?;
        let live = self.cluster.get(call, &definition.key).await?;
        let result = self.ensure_from(call, definition, intent, live).await?;
        Ok(self.address_result(call, result).await)
    }

    /// `live` is what a read during this call returned.
    pub(super) async fn ensure_from(
        self: &Arc<Self>,
        call: &Call,
        definition: &Definition,
        intent: &Intent,
        mut live: Option<Service>,
    ) -> Result<ServiceResult> {
        let (started, mut backoff) = (Instant::now(), Backoff::default());
        loop {
            let planned = plan(definition, live.as_ref(), intent);
            // A failed re-creation has deleted and restored the Service, and must not do so again.
            let repeatable = !matches!(planned, Ok(Plan::Recreate(_)));
            match self.attempt(call, definition, planned, live, intent.dry_run).await {
                Ok(mut result) => {
                    result.warnings.splice(0..0, definition.warnings.iter().cloned());
                    return Ok(result);
                }
                Err(Fault::Failed(error)) if error.reason == Reason::ServiceTerminating => {
                    let out_of_time =
                        started.elapsed() >= TERMINATION_PATIENCE || call.remaining() < TERMINATION_POLL * 3;
                    if out_of_time || self.lifecycle.draining.is_cancelled() {
                        return Err(error);
                    }
                    sleep(TERMINATION_POLL).await;
                }
                Err(Fault::Failed(error)) => {
                    let may_be_a_race =
                        repeatable && matches!(error.reason, Reason::AlreadyAllocated | Reason::QuotaExceeded);
                    if !may_be_a_race
                        || backoff.tries() >= SECOND_LOOKS
                        || backoff.pause(call, &definition.key).await.is_err()
                    {
                        return Err(definition.blame(error));
                    }
                }
                Err(_lost_race) => backoff.pause(call, &definition.key).await?,
            }
            live = self.cluster.get(call, &definition.key).await?;
        }
    }

    async fn attempt(
        self: &Arc<Self>,
        call: &Call,
        definition: &Definition,
        plan: Result<Plan>,
        live: Option<Service>,
        dry_run: bool,
    ) -> Reply<ServiceResult> {
        let plan = plan?;
        self.verify_unknown_fields(call, definition).await?;
        match (plan, live) {
            (Plan::Create(target), _) => {
                let written = self.cluster.create(call, &target, dry_run).await?;
                Ok(ServiceResult::judge(None, &target, written, dry_run))
            }
            (Plan::Unchanged, Some(live)) => Ok(ServiceResult::of(live, Outcome::Unchanged)),
            (Plan::Patch(target), Some(live)) => {
                let patch = diff::merge_patch(&live, &target);
                let written = self.cluster.patch(call, Fence(&live.metadata), patch, dry_run).await?;
                Ok(ServiceResult::judge(Some(&live), &target, written, dry_run))
            }
            (Plan::Recreate(target), Some(live)) => Box::pin(self.recreate(call, live, target, dry_run)).await,
            (_, None) => {
                Err(Error::new(Reason::Unexpected, "svcops has a bug: it planned to change a Service that is absent")
                    .into())
            }
        }
    }

    /// Asks the cluster whether it knows the fields that svcops does not. A dry run of a creation checks the fields
    /// before anything else, so any other refusal means that they passed.
    async fn verify_unknown_fields(&self, call: &Call, definition: &Definition) -> Reply<()> {
        let Some(spec) = &definition.unverified else { return Ok(()) };
        let probe = Service { spec: spec.clone(), ..definition.service.clone() };
        match self.cluster.create(call, &probe, true).await {
            Err(Fault::Failed(error)) if error.violations.iter().any(|v| v.is_unknown_field) => Err(error.into()),
            Err(Fault::Failed(error))
                if matches!(error.reason, Reason::Forbidden | Reason::ClusterUnreachable | Reason::ClusterSlow) =>
            {
                Err(error.context("cannot check the fields that svcops does not know").into())
            }
            _ => Ok(()),
        }
    }
}
