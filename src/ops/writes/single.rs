//! EnsureService: one Service, with or without a cutover.

use std::sync::Arc;

use super::{
    cutover::{Cutover, CutoverRequest, Ensured},
    ensure::Start,
    rehearsal::Rehearsed,
    state::Writes,
};
use crate::{
    call::Call,
    model::ensure::{definition::Definition, plan::Intent},
    ops::base::{Answer, Source},
};

pub struct EnsureRequest {
    pub source: Source<Box<Definition>>,
    pub intent: Intent,
    pub cutover: Option<CutoverRequest>,
}

impl Writes {
    pub async fn ensure(self: &Arc<Self>, call: &Call, request: EnsureRequest) -> Answer<Ensured> {
        let definition = match request.source {
            Source::Typed(definition) => definition,
            Source::Manifest(text) => Box::pin(self.base.manifests.read(call, text)).await?.only_service()?.into(),
        };
        let Some(cutover) = request.cutover else {
            let result = self.ensure_definition(call, &definition, &request.intent).await?;
            return Ok(Ensured { results: vec![result], verdicts: Vec::new() });
        };
        Box::pin(self.cut_one_over(call, &definition, &request.intent, cutover)).await
    }

    async fn cut_one_over(
        self: &Arc<Self>,
        call: &Call,
        definition: &Definition,
        intent: &Intent,
        request: CutoverRequest,
    ) -> Answer<Ensured> {
        self.base.serves(definition.key.namespace())?;
        call.ticket.reserve_memory(definition.weight())?;
        let mut cutover = Cutover::begin(self, call, request, std::slice::from_ref(definition), true).await?;
        let live = self.base.read_live(call, &definition.key).await?;
        let mut rehearsed = [self.rehearse_ensure(call, definition, intent, live).await?];
        cutover.find_switches(&mut rehearsed, intent).await?;
        let [rehearsed] = rehearsed;
        intent.protection.check(rehearsed.risks_that_stay())?;
        if intent.dry_run {
            let verdicts = cutover.check_new_targets().await?;
            return Ok(Ensured { results: self.base.address_results(call, vec![rehearsed.result]).await, verdicts });
        }

        cutover.await_new_targets().await?;
        let (call, pass) = (cutover.call.clone(), rehearsed.pass());
        let result = match &rehearsed {
            Rehearsed { result, .. } if rehearsed.is_unchanged() => result.clone(),
            Rehearsed { live, .. } => {
                self.ensure_from(&call, definition, intent, Start::Live(live.clone()), pass).await?
            }
        };
        let results = vec![result];
        let verdicts = cutover.prove(&results).await?;
        Ok(Ensured { results: self.base.address_results(&call, results).await, verdicts })
    }
}
