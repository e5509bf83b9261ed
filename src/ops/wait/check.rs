//! One look at a Service or a set, explained.

use std::sync::Arc;

use tokio::time::Instant;

use super::source::{Source, Subject, Update};
use crate::{
    cluster::Call,
    model::{
        diagnosis::is_worthwhile,
        ensure::plan::not_found,
        readiness::{BlockerReason, Policy, Readiness},
    },
    ops::{
        Addressed, Answer, Ops,
        diagnose::{Inquiry, LONGEST_LOOK_UP},
    },
};

impl Ops {
    /// The verdicts, by name. A single Service that does not exist is an error, and one of a set is not ready.
    pub async fn check_readiness(
        self: &Arc<Self>,
        call: &Call,
        subject: Subject,
        mut policy: Policy,
    ) -> Answer<Vec<Addressed<Readiness>>> {
        let fresh_since = Instant::now();
        policy.inspect.get_or_insert(true);
        let mut slot = self.lifecycle.open_wait(call)?;
        let mut source = Source::open(self, call, subject).await?;
        let verdict = |update| if let Update::Verdict(verdict) = update { Some(verdict) } else { None };
        let mut verdicts: Vec<Readiness> = source.look(&policy)?.into_iter().filter_map(verdict).collect();
        slot.hold_services(verdicts.len())?;
        if let Source::One(key, follower) = &source
            && (follower.found_nothing() || verdicts.iter().any(|verdict| verdict.has(BlockerReason::ServiceNotFound)))
        {
            return Err(not_found(key).into());
        }
        if verdicts.iter().any(|verdict| is_worthwhile(verdict, &policy)) {
            let inquiry = Inquiry {
                namespace: source.namespace().clone(),
                verdicts,
                policy: Arc::new(policy),
                fresh_since,
                logs: Arc::default(),
            };
            // Some of the time is kept back for the addresses.
            let diagnoses =
                self.diagnose(&call.renewed(LONGEST_LOOK_UP.min(call.remaining().mul_f64(0.8))), inquiry).await?;
            verdicts = diagnoses.into_iter().map(|diagnosis| diagnosis.readiness).collect();
        }
        self.restore_annotations(call, &mut verdicts).await;
        Ok(self.address_verdicts(call, verdicts).await)
    }
}
