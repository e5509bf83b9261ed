//! Brings one Service in line with its definition. Every definition that svcops writes is written through here.

use std::{sync::Arc, time::Duration};

use tokio::time::{Instant, sleep};

use super::{from_index::Shortcut, manifests::Source, ready_pods::PodCheck, state::Writes};
use crate::{
    call::{Call, Effects},
    cluster::{Fault, Fence, Reply},
    model::{
        ensure::{
            definition::Definition,
            diff,
            outcome::{Outcome, ServiceResult, Written},
            plan::{Action, Intent, Plan, plan},
            risks,
        },
        error::{Error, Reason, Result},
        service::{Service, Spec},
    },
    ops::base::{Addressed, Answer, Backoff, persistently},
};

const TERMINATION_PATIENCE: Duration = Duration::from_secs(5);
const TERMINATION_POLL: Duration = Duration::from_millis(100);
/// A write that loses a race for a pinned port or the last of a quota is refused before the winner's write can be
/// read. So such a refusal is believed only after this many more looks.
const SECOND_LOOKS: u32 = 4;

pub struct EnsureRequest {
    pub source: Source<Box<Definition>>,
    pub intent: Intent,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Pass {
    /// A batch's check before its first write: a dry run that reports risks, and leaves refusing them to the batch.
    Rehearsal,
    /// What the request asks for, which may itself be a dry run.
    Final,
}

/// A real write that got no answer, and so may have taken effect.
pub struct Unanswered {
    pub live: Option<Service>,
    pub plan: Plan,
}

impl Writes {
    pub async fn ensure(self: &Arc<Self>, call: &Call, request: EnsureRequest) -> Answer<Addressed<ServiceResult>> {
        let definition = match request.source {
            Source::Typed(definition) => definition,
            Source::Manifest(text) => Box::pin(self.readers.read(call, text)).await?.only_service()?.into(),
        };
        self.ensure_definition(call, &definition, &request.intent).await
    }

    pub(super) async fn ensure_definition(
        self: &Arc<Self>,
        call: &Call,
        definition: &Definition,
        intent: &Intent,
    ) -> Answer<Addressed<ServiceResult>> {
        self.base.serves(definition.key.namespace())?;
        call.ticket.reserve_memory(definition.weight())?;
        // Most calls change nothing. The other branches are boxed, to keep this future small.
        let result = match self.ensure_from_index(call, definition, intent).await? {
            Shortcut::Done(result) => *result,
            Shortcut::SeemsUnchanged { copy, plan } => {
                let version = copy.metadata.version();
                match self.base.read_again(call, *copy).await? {
                    Some(live) if live.metadata.version() == version => {
                        plan.annotate(ServiceResult::of(live, Outcome::Unchanged))
                    }
                    live => Box::pin(self.ensure_from(call, definition, intent, live, Pass::Final)).await?,
                }
            }
            Shortcut::NeedsRead(refusal) => match (refusal, self.base.read_live(call, &definition.key).await?) {
                (Some(refusal), live) if refusal.stands(live.as_ref()) => return Err(refusal.error.into()),
                (_, live) => Box::pin(self.ensure_from(call, definition, intent, live, Pass::Final)).await?,
            },
            Shortcut::Unanswered(write) => {
                let live =
                    Box::pin(self.base.get_persistently(call, &definition.key)).await.map_err(may_have_been_written)?;
                Box::pin(self.plan_and_write(call, definition, intent, live, Pass::Final, Some(*write))).await?
            }
        };
        Ok(self.base.address_result(call, result).await)
    }

    /// `live` is what a read during this call returned.
    pub(super) async fn ensure_from(
        self: &Arc<Self>,
        call: &Call,
        definition: &Definition,
        intent: &Intent,
        live: Option<Service>,
        pass: Pass,
    ) -> Result<ServiceResult> {
        self.plan_and_write(call, definition, intent, live, pass, None).await
    }

    /// After a lost race or a lost reply, this reads and plans again.
    async fn plan_and_write(
        self: &Arc<Self>,
        call: &Call,
        definition: &Definition,
        intent: &Intent,
        mut live: Option<Service>,
        pass: Pass,
        mut unanswered: Option<Unanswered>,
    ) -> Result<ServiceResult> {
        let started = Instant::now();
        let dry_run = intent.dry_run || pass == Pass::Rehearsal;
        let mut backoff = Backoff::default();
        loop {
            let mut plan = match plan(definition, live.as_ref(), intent) {
                Err(error)
                    if error.reason == Reason::ServiceTerminating && self.may_outlast_termination(call, started) =>
                {
                    sleep(TERMINATION_POLL).await;
                    live = self.base.get_persistently(call, &definition.key).await?;
                    continue;
                }
                planned => planned.map_err(|error| definition.blame(error))?,
            };
            self.verify_unknown_fields(call, definition).await.map_err(|error| definition.blame(error))?;
            if plan.action == Action::Nothing
                && let Some(live) = live
            {
                return Ok(match unanswered {
                    Some(write) => write.took_effect(live),
                    None => plan.annotate(ServiceResult::of(live, Outcome::Unchanged)),
                });
            }
            Box::pin(self.weigh_risks(call, &mut plan, live.as_ref(), intent, pass)).await?;

            match self.write(call, &plan, live.as_ref(), dry_run).await {
                Ok(result) => return Ok(plan.annotate(result)),
                // A failed re-creation may have deleted and restored the Service, and must not do so again.
                Err(Fault::Failed(error)) if matches!(plan.action, Action::Recreate(_)) && !dry_run => {
                    return Err(definition.blame(error));
                }
                Err(Fault::Failed(error)) if may_be_a_lost_race(&error) => {
                    if backoff.tries() >= SECOND_LOOKS || backoff.pause(call, &definition.key).await.is_err() {
                        return Err(error);
                    }
                }
                Err(Fault::Failed(error)) => {
                    backoff.after_lost_reply(call, definition.blame(error)).await?;
                    if !dry_run {
                        unanswered = Some(Unanswered { live, plan });
                    }
                }
                Err(_lost_race) => backoff.pause(call, &definition.key).await?,
            }
            live = self.base.get_persistently(call, &definition.key).await.map_err(|error| match unanswered {
                Some(_) => may_have_been_written(error),
                None => error,
            })?;
        }
    }

    fn may_outlast_termination(&self, call: &Call, started: Instant) -> bool {
        started.elapsed() < TERMINATION_PATIENCE
            && call.remaining() >= TERMINATION_POLL * 3
            && !self.base.lifecycle.draining.is_cancelled()
    }

    /// Adds the risk that costs a request, if the caller wants to know. Then fails if `protect` forbids any.
    async fn weigh_risks(
        &self,
        call: &Call,
        plan: &mut Plan,
        live: Option<&Service>,
        intent: &Intent,
        pass: Pass,
    ) -> Result<()> {
        if let (Some(live), Some(target)) = (live, plan.action.target())
            && (intent.protection.is_on || intent.dry_run)
            && risks::moves_selector(live, target)
        {
            match self.check_pods(call, live, target, &intent.protection).await? {
                PodCheck::Fine => {}
                PodCheck::Risk(risk) => plan.risks.push(risk),
                PodCheck::Warning(warning) => plan.warnings.push(warning),
            }
        }
        if pass == Pass::Final { intent.protection.check(&plan.risks) } else { Ok(()) }
    }

    pub(super) async fn write(
        self: &Arc<Self>,
        call: &Call,
        plan: &Plan,
        live: Option<&Service>,
        dry_run: bool,
    ) -> Reply<ServiceResult> {
        let call = &match (live, plan.action.target()) {
            (Some(live), Some(target)) if !dry_run => call.with_effects(Effects::of_change(live, target, &plan.risks)),
            _ => call.clone(),
        };
        let result = match (&plan.action, live) {
            (Action::Create(target), _) => {
                let written = self.base.cluster.create(call, target, dry_run).await?;
                Ok(ServiceResult::judge(None, target, written, dry_run))
            }
            (Action::Patch(target), Some(live)) => {
                let patch = diff::merge_patch(live, target);
                let written = self.base.cluster.patch(call, Fence(&live.metadata), patch, dry_run).await?;
                Ok(ServiceResult::judge(Some(live), target, written, dry_run))
            }
            (Action::Recreate(target), Some(live)) => {
                Box::pin(self.recreate(call, live.clone(), target.clone(), dry_run)).await
            }
            (Action::Nothing, _) | (_, None) => {
                Err(Error::new(Reason::Unexpected, "svcops has a bug: its plan does not fit the live Service").into())
            }
        }?;
        if let Some(stored) = result.service.as_ref().filter(|_| !dry_run) {
            self.base.index.note_read(stored, None);
        }
        Ok(result)
    }

    /// Asks the cluster whether it knows the fields that svcops does not. A dry run of a creation checks the fields
    /// before anything else, so any other refusal means that they passed.
    async fn verify_unknown_fields(&self, call: &Call, definition: &Definition) -> Result<()> {
        let Some(spec) = &definition.unverified else { return Ok(()) };
        let probe = Service { spec: Spec::clone(spec), ..definition.service.clone() };
        match persistently(call, || self.base.cluster.create(call, &probe, true)).await {
            Err(Fault::Failed(error)) if error.violations.iter().any(|v| v.is_unknown_field) => Err(error),
            Err(Fault::Failed(error)) if error.reason == Reason::Forbidden || error.is_transient() => {
                Err(error.context("cannot check the fields that svcops does not know"))
            }
            _ => Ok(()),
        }
    }
}

pub fn may_be_a_lost_race(error: &Error) -> bool {
    matches!(error.reason, Reason::AlreadyAllocated | Reason::QuotaExceeded)
}

fn may_have_been_written(error: Error) -> Error {
    error.note("a write got no answer, and may have taken effect")
}

impl Unanswered {
    /// The write's result, now that a read has shown `stored` to need no change.
    fn took_effect(self, stored: Service) -> ServiceResult {
        let result = match self.plan.action.target() {
            Some(sent) => {
                ServiceResult::judge(self.live.as_ref(), sent, Written { service: stored, warnings: Vec::new() }, false)
            }
            None => ServiceResult::of(stored, Outcome::Unchanged),
        };
        self.plan.annotate(result)
    }
}
