//! Spares an ensure its read, by planning from the index.
//!
//! That is safe for a write because it is fenced: if the index was behind, the API server refuses it. Whatever else the
//! index suggests, be it an error, a re-creation or that nothing differs, is left to a live read. The one exception is
//! the caller's to ask for: with `known_version`, a copy that is at least that new may answer `UNCHANGED`.

use std::sync::Arc;

use super::{ensure::Unanswered, state::Writes};
use crate::{
    call::Call,
    cluster::{Fault, Right},
    model::{
        ensure::{
            definition::Definition,
            outcome::{Outcome, ServiceResult},
            plan::{self, Action, Intent, Plan},
            risks,
        },
        error::{Error, Reason, Result},
        service::Service,
    },
};

pub enum Shortcut {
    Done(Box<ServiceResult>),
    /// Nothing differs, if a live read shows that `copy` is current.
    SeemsUnchanged {
        copy: Box<Service>,
        plan: Box<Plan>,
    },
    /// Nothing was written, though a write may have been refused.
    NeedsRead(Option<Refusal>),
    /// The write may have taken effect.
    Unanswered(Box<Unanswered>),
}

/// A refusal of a write that may have been the wrong one.
pub struct Refusal {
    /// The resourceVersion that it was planned on. `None` for a creation.
    planned_on: Option<u64>,
    pub error: Error,
}

impl Refusal {
    /// Whether `live` shows that the plan was right, so that the same write need not be sent twice.
    pub fn stands(&self, live: Option<&Service>) -> bool {
        live.map(|live| live.metadata.version()) == self.planned_on && !super::ensure::may_be_a_lost_race(&self.error)
    }
}

impl Writes {
    pub(super) async fn ensure_from_index(
        self: &Arc<Self>,
        call: &Call,
        definition: &Definition,
        intent: &Intent,
    ) -> Result<Shortcut> {
        let Some((copy, plan)) = self.plan_from_index(definition, intent) else {
            return Ok(Shortcut::NeedsRead(None));
        };
        match copy {
            Some(copy) if plan.action == Action::Nothing && !may_answer_unchanged(&copy, intent) => {
                Ok(Shortcut::SeemsUnchanged { copy: copy.into(), plan: plan.into() })
            }
            copy => Box::pin(self.carry_out(call, definition, copy, plan)).await,
        }
    }

    async fn carry_out(
        self: &Arc<Self>,
        call: &Call,
        definition: &Definition,
        copy: Option<Service>,
        plan: Plan,
    ) -> Result<Shortcut> {
        // The result tells what the Service was, and the API server will not be asked whether the caller may know that.
        if !self.grants.has(&*self.base.cluster, call, Right::Get, definition.key.namespace()).await? {
            return Ok(Shortcut::NeedsRead(None));
        }
        if plan.action == Action::Nothing
            && let Some(copy) = copy
        {
            return Ok(Shortcut::Done(plan.annotate(ServiceResult::of(copy, Outcome::Unchanged)).into()));
        }
        Ok(match self.write(call, &plan, copy.as_ref(), false).await {
            Ok(result) => Shortcut::Done(plan.annotate(result).into()),
            Err(Fault::Failed(error)) if error.is_lost_reply => {
                Shortcut::Unanswered(Unanswered { live: copy, plan }.into())
            }
            // A read would only add to the load, or come too late.
            Err(Fault::Failed(error)) if matches!(error.reason, Reason::Overloaded | Reason::ClusterSlow) => {
                return Err(error);
            }
            Err(Fault::Failed(error)) => Shortcut::NeedsRead(Some(Refusal {
                planned_on: copy.map(|copy| copy.metadata.version()),
                error: definition.blame(error),
            })),
            Err(_lost_race) => Shortcut::NeedsRead(None),
        })
    }

    /// The index's copy of the Service and a plan for it, unless making or carrying out that plan needs more.
    fn plan_from_index(&self, definition: &Definition, intent: &Intent) -> Option<(Option<Service>, Plan)> {
        if intent.dry_run || definition.unverified.is_some() {
            return None;
        }
        let copy = self.base.index.latest(&definition.key)?;
        if copy.as_ref().is_some_and(|copy| copy.metadata.lacks_annotations || plan::needs_field_managers(copy)) {
            return None;
        }
        let plan = plan::plan(definition, copy.as_ref(), intent).ok()?;
        let is_usable = match (&plan.action, &copy) {
            (Action::Nothing | Action::Create(_), _) => true,
            (Action::Patch(target), Some(copy)) => {
                let needs_pods = intent.protection.is_on && risks::moves_selector(copy, target);
                !needs_pods && intent.protection.check(&plan.risks).is_ok()
            }
            _ => false,
        };
        is_usable.then_some((copy, plan))
    }
}

fn may_answer_unchanged(copy: &Service, intent: &Intent) -> bool {
    intent.expected_version.is_none() && intent.known_version.is_some_and(|known| copy.metadata.version() >= known)
}
