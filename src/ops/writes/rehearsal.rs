//! The check that a batch or a cutover makes of each Service before its first write.

use std::sync::Arc;

use super::{
    ensure::{Pass, Start},
    state::Writes,
};
use crate::{
    call::Call,
    model::{
        cutover::risks::OF_PODS,
        ensure::{
            definition::Definition,
            outcome::{Outcome, ServiceResult},
            plan::Intent,
        },
        error::Result,
        finding::{Finding, Risk},
        service::Service,
    },
};

/// A Service that has passed its checks, but for its risks.
pub struct Rehearsed {
    /// What a dry run said.
    pub result: ServiceResult,
    /// For a write to start from. An unchanged Service has none to make.
    pub live: Option<Service>,
    /// A cutover waits for its new Pods before it writes.
    pub is_held: bool,
}

impl Rehearsed {
    pub fn is_unchanged(&self) -> bool {
        self.result.outcome == Outcome::Unchanged
    }

    /// Its risks, without those that a cutover is going to wait out.
    pub fn risks_that_stay(&self) -> impl Iterator<Item = &Finding<Risk>> {
        self.result.risks.iter().filter(|risk| !(self.is_held && OF_PODS.contains(&risk.reason)))
    }

    pub fn pass(&self) -> Pass<'_> {
        self.live.as_ref().filter(|_| self.is_held).map_or(Pass::Final, Pass::AfterWaiting)
    }
}

impl Writes {
    pub(super) async fn rehearse_ensure(
        self: &Arc<Self>,
        call: &Call,
        definition: &Definition,
        intent: &Intent,
        live: Option<Service>,
    ) -> Result<Rehearsed> {
        let result = self.ensure_from(call, definition, intent, Start::Live(live.clone()), Pass::Rehearsal).await?;
        let live = live.filter(|_| result.outcome != Outcome::Unchanged);
        Ok(Rehearsed { result, live, is_held: false })
    }
}
