//! The ways to ask about readiness: await it, watch it, or check it once.

use std::sync::Arc;

use tokio::time::Instant;

use super::{
    source::{Source, Subject, Update},
    wait::{Wait, WaitRequest},
};
use crate::{
    call::Call,
    model::{
        diagnosis::{Case, facts::Depth, is_worthwhile},
        ensure::plan::not_found,
        readiness::{BlockerReason, Policy, Readiness},
    },
    ops::{
        base::{Addressed, Answer, Base},
        look_ups::{Inquiry, Logs, LookUps, time_for},
    },
};

pub struct Waits {
    pub(super) base: Arc<Base>,
    pub(super) look_ups: Arc<LookUps>,
}

impl Waits {
    pub fn new(base: Arc<Base>, look_ups: Arc<LookUps>) -> Self {
        Self { base, look_ups }
    }

    /// Every verdict, by name, once all are ready.
    pub async fn await_ready(&self, call: &Call, request: WaitRequest) -> Answer<Vec<Addressed<Readiness>>> {
        let mut wait = Box::pin(Wait::begin(&self.base, &self.look_ups, call, request, false)).await?;
        Ok(wait.next().await?.verdicts)
    }

    pub async fn watch_readiness(&self, call: &Call, request: WaitRequest) -> Answer<Wait> {
        Ok(Wait::begin(&self.base, &self.look_ups, call, request, true).await?)
    }

    /// The verdicts, by name. A single Service that does not exist is an error, and one of a set is not ready.
    pub async fn check_readiness(
        &self,
        call: &Call,
        subject: Subject,
        mut policy: Policy,
    ) -> Answer<Vec<Addressed<Readiness>>> {
        let fresh_since = Instant::now();
        policy.inspect.get_or_insert(true);
        let mut slot = self.base.lifecycle.open_wait(call)?;
        let mut source = Source::open(&self.base, call, subject).await?;
        let verdict = |update| if let Update::Verdict(verdict) = update { Some(verdict) } else { None };
        let mut verdicts: Vec<Readiness> = source.look(&policy)?.into_iter().filter_map(verdict).collect();
        slot.hold_services(verdicts.len())?;
        if let Source::One(key, follower) = &source
            && (follower.found_nothing() || verdicts.iter().any(|verdict| verdict.has(BlockerReason::ServiceNotFound)))
        {
            return Err(not_found(key).into());
        }
        if verdicts.iter().any(|verdict| is_worthwhile(verdict, &policy, Depth::All)) {
            // Some of the time is kept back for the addresses.
            let call = call.renewed(time_for(verdicts.len()).min(call.remaining().mul_f64(0.8)));
            let inquiry = Inquiry { call, namespace: source.namespace().clone(), fresh_since };
            let cases = verdicts.into_iter().map(Case::new).collect();
            let (diagnoses, _) =
                self.look_ups.diagnose(&inquiry, cases, Arc::new(policy), Depth::All, &Logs::default()).await?;
            verdicts = diagnoses.into_iter().map(|diagnosis| diagnosis.readiness).collect();
        }
        self.base.restore_annotations(call, &mut verdicts).await;
        Ok(self.base.address_verdicts(call, verdicts).await)
    }
}
