//! Brings one Service in line with its definition. Every definition that svcops writes is written through here.

use std::{sync::Arc, time::Duration};

use tokio::time::{Instant, sleep};

use super::{from_index, risks::Look, state::Writes};
use crate::{
    call::{Call, Effects},
    cluster::{Fault, Fence, Reply, Right},
    model::{
        cutover::{risks::OF_PODS, targets},
        ensure::{
            definition::Definition,
            diff,
            outcome::{Outcome, ServiceResult, Written},
            plan::{Action, Intent, Plan, plan},
        },
        error::{Error, Reason, Result},
        names::ServiceKey,
        service::{Service, Spec},
    },
    ops::base::{Addressed, Answer, Backoff, persistently},
};

const TERMINATION_PATIENCE: Duration = Duration::from_secs(5);
const TERMINATION_POLL: Duration = Duration::from_millis(100);
/// A write that loses a race for a pinned port or the last of a quota is refused before the winner's write can be
/// read. So such a refusal is believed only after this many more looks.
const SECOND_LOOKS: u32 = 4;

#[derive(Clone, Copy, PartialEq)]
pub enum Pass<'a> {
    /// The check before the first write of a batch or a cutover: a dry run that reports risks, and leaves refusing them to
    /// its caller.
    Rehearsal,
    /// What the request asks for, which may itself be a dry run.
    Final,
    /// The same after a cutover's wait, which began when the Service was as it is given here.
    AfterWaiting(&'a Service),
}

/// The Service that an ensure makes its first plan from. `None`: there is none.
pub enum Start {
    /// The index's copy, which may be out of date.
    Index(Option<Service>),
    /// What a read during this call returned.
    Live(Option<Service>),
}

/// A real write that got no answer, and so may have taken effect.
struct Unanswered {
    before: Option<Service>,
    plan: Plan,
}

impl Writes {
    pub(super) async fn ensure_definition(
        self: &Arc<Self>,
        call: &Call,
        definition: &Definition,
        intent: &Intent,
    ) -> Answer<Addressed<ServiceResult>> {
        self.base.serves(definition.key.namespace())?;
        call.ticket.reserve_memory(definition.weight())?;
        let start = match from_index::copy(&self.base.index, definition, intent) {
            Some(copy) => Start::Index(copy),
            None => Start::Live(self.base.read_live(call, &definition.key).await?),
        };
        let result = self.ensure_from(call, definition, intent, start, Pass::Final).await?;
        Ok(self.base.address_result(call, result).await)
    }

    /// Writes the Service, and then any EndpointSlices of its own.
    pub(super) async fn ensure_from(
        self: &Arc<Self>,
        call: &Call,
        definition: &Definition,
        intent: &Intent,
        start: Start,
        pass: Pass<'_>,
    ) -> Result<ServiceResult> {
        let result = self.plan_and_write(call, definition, intent, start, pass).await?;
        if !result.service.as_ref().is_some_and(|service| service.metadata.may_have_own_slices()) {
            return Ok(result);
        }
        Box::pin(self.follow_with_slices(call, result, intent.dry_run || pass == Pass::Rehearsal)).await
    }

    /// After a lost race or a lost reply, or where the index's copy will not do, it reads and plans again.
    ///
    /// Most calls change nothing, so the other branches are boxed, to keep this future small.
    async fn plan_and_write(
        self: &Arc<Self>,
        call: &Call,
        definition: &Definition,
        intent: &Intent,
        start: Start,
        pass: Pass<'_>,
    ) -> Result<ServiceResult> {
        let (key, started) = (&definition.key, Instant::now());
        let dry_run = intent.dry_run || pass == Pass::Rehearsal;
        let mut backoff = Backoff::default();
        let mut unanswered: Option<Unanswered> = None;
        let mut next_is_copy = matches!(start, Start::Index(_));
        let (Start::Index(mut seen) | Start::Live(mut seen)) = start;
        loop {
            let is_copy = std::mem::take(&mut next_is_copy);
            let mut plan = match plan(definition, seen.as_ref(), intent) {
                Ok(plan) if !is_copy || self.may_skip_read(call, key, &plan, seen.as_ref(), intent).await? => plan,
                Ok(plan) => {
                    let planned_on = version(seen.as_ref());
                    seen = self.base.read_live(call, key).await?;
                    if plan.action != Action::Nothing || version(seen.as_ref()) != planned_on {
                        continue;
                    }
                    plan
                }
                Err(_) if is_copy => {
                    seen = self.base.read_live(call, key).await?;
                    continue;
                }
                Err(error)
                    if error.reason == Reason::ServiceTerminating && self.may_outlast_termination(call, started) =>
                {
                    sleep(TERMINATION_POLL).await;
                    seen = Box::pin(self.base.get_persistently(call, key)).await?;
                    continue;
                }
                Err(error) => return Err(definition.blame(error)),
            };
            if let Some(spec) = &definition.unverified {
                let verified = Box::pin(self.verify_unknown_fields(call, definition, spec)).await;
                verified.map_err(|error| definition.blame(error))?;
            }
            if plan.action == Action::Nothing
                && let Some(stored) = seen
            {
                return Ok(match unanswered {
                    Some(write) => write.took_effect(stored),
                    None => plan.annotate(ServiceResult::of(stored, Outcome::Unchanged)),
                });
            }
            if let Pass::AfterWaiting(judged) = pass {
                check_is_as_judged(seen.as_ref(), judged)?;
            }
            Box::pin(self.add_live_risks(call, definition, &mut plan, seen.as_ref(), look(intent, pass))).await?;
            if pass != Pass::Rehearsal
                && let Err(refusal) = intent.protection.check(&plan.risks)
            {
                if !is_copy {
                    return Err(refusal);
                }
                seen = self.base.read_live(call, key).await?;
                continue;
            }

            if let Some(target) = plan.action.target().filter(|target| target.metadata.may_have_own_slices()) {
                Box::pin(self.rehearse_own_slices(call, target)).await?;
            }
            let fault = match Box::pin(self.write(call, &plan, seen.as_ref(), dry_run)).await {
                Ok(result) => return Ok(plan.annotate(result)),
                Err(fault) => fault,
            };
            match fault {
                // A failed re-creation may have deleted and restored the Service, and must not do so again.
                Fault::Failed(error) if matches!(plan.action, Action::Recreate(_)) && !dry_run => {
                    return Err(definition.blame(error));
                }
                Fault::Failed(error) if error.is_lost_reply => {
                    backoff.after_lost_reply(call, definition.blame(error)).await?;
                    if !dry_run {
                        unanswered = Some(Unanswered { before: seen, plan });
                    }
                }
                // A read would only add to the load, or come too late.
                Fault::Failed(error)
                    if error.may_have_taken_effect
                        || matches!(error.reason, Reason::Overloaded | Reason::ClusterSlow) =>
                {
                    return Err(definition.blame(error));
                }
                // It may have been the wrong write. If it was the right one, it is not sent twice.
                fault if is_copy => {
                    let live = self.base.read_live(call, key).await?;
                    if let Fault::Failed(error) = fault
                        && version(live.as_ref()) == version(seen.as_ref())
                        && !may_be_a_lost_race(&error)
                    {
                        return Err(definition.blame(error));
                    }
                    seen = live;
                    continue;
                }
                Fault::Failed(error) if may_be_a_lost_race(&error) => {
                    if backoff.tries() >= SECOND_LOOKS || backoff.pause(call, key).await.is_err() {
                        return Err(error);
                    }
                }
                Fault::Failed(error) => return Err(definition.blame(error)),
                _lost_race => backoff.pause(call, key).await?,
            }
            seen = Box::pin(self.base.get_persistently(call, key)).await.map_err(|error| match unanswered {
                Some(_) => error.note("a write got no answer, and may have taken effect"),
                None => error,
            })?;
        }
    }

    async fn may_skip_read(
        &self,
        call: &Call,
        key: &ServiceKey,
        plan: &Plan,
        copy: Option<&Service>,
        intent: &Intent,
    ) -> Result<bool> {
        // The result tells what the Service was, and the API server will not be asked whether the caller may know that.
        Ok(from_index::may_carry_out(plan, copy, intent)
            && Box::pin(self.grants.has(&*self.base.cluster, call, Right::Get, key.namespace())).await?)
    }

    fn may_outlast_termination(&self, call: &Call, started: Instant) -> bool {
        started.elapsed() < TERMINATION_PATIENCE
            && call.remaining() >= TERMINATION_POLL * 3
            && !self.base.lifecycle.draining.is_cancelled()
    }

    async fn write(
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
    async fn verify_unknown_fields(&self, call: &Call, definition: &Definition, spec: &Spec) -> Result<()> {
        let probe = Service { spec: spec.clone(), ..definition.service.clone() };
        match persistently(call, || self.base.cluster.create(call, &probe, true)).await {
            Err(Fault::Failed(error)) if error.violations.iter().any(|v| v.is_unknown_field) => Err(error),
            Err(Fault::Failed(error)) if error.reason == Reason::Forbidden || error.is_transient() => {
                Err(error.context("cannot check the fields that svcops does not know"))
            }
            _ => Ok(()),
        }
    }
}

fn look<'a>(intent: &'a Intent, pass: Pass) -> Look<'a> {
    let look = Look::new(&intent.protection, intent.dry_run);
    if pass != Pass::Rehearsal || !intent.is_cutover || intent.dry_run {
        return look;
    }
    // A cutover waits for its Pods whatever state they are in, unless that state is a risk which is allowed.
    Look { at_pods: OF_PODS.iter().any(|&risk| !intent.protection.forbids(risk)), ..look }
}

/// Controllers write the status and annotations at any time, and those have no bearing on what was judged.
fn check_is_as_judged(live: Option<&Service>, judged: &Service) -> Result<()> {
    if live.is_some_and(|live| targets::is_untouched_since(live, judged)) {
        return Ok(());
    }
    let message = format!(
        "someone else has changed Service {} while this call waited, so it was not written; read it and decide again",
        judged.key()
    );
    Err(Error::new(Reason::VersionMismatch, message))
}

fn may_be_a_lost_race(error: &Error) -> bool {
    matches!(error.reason, Reason::AlreadyAllocated | Reason::QuotaExceeded)
}

fn version(service: Option<&Service>) -> Option<u64> {
    service.map(|service| service.metadata.version())
}

impl Unanswered {
    /// The write's result, now that a read has shown `stored` to need no change.
    fn took_effect(self, stored: Service) -> ServiceResult {
        let result = match self.plan.action.target() {
            Some(sent) => ServiceResult::judge(
                self.before.as_ref(),
                sent,
                Written { service: stored, warnings: Vec::new() },
                false,
            ),
            None => ServiceResult::of(stored, Outcome::Unchanged),
        };
        self.plan.annotate(result)
    }
}
