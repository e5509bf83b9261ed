//! Runs a diagnosis: asks the rules what they need, reads that with the caller's rights, and asks again.
//!
//! The cost stays bounded however many calls want one at once: reads are shared, and few run at a time.

use std::{sync::Arc, time::Duration};

use futures::future::join_all;
use k8s_openapi::jiff::Timestamp;
use tokio::{
    sync::Semaphore,
    time::{Instant, timeout_at},
};

use super::{facts::FactReader, logs::Logs};
use crate::{
    call::{Call, CallerId},
    model::{
        diagnosis::{
            Case, Diagnosis, diagnose,
            facts::{Facts, Need, Read},
        },
        error::{Error, Reason, Result},
        names::Namespace,
        readiness::{Policy, Readiness},
    },
    ops::base::{Base, Flights},
};

/// Explaining must not crowd out the calls that do the work.
const READS_IN_FLIGHT: usize = 8;
const THINKING_AT_ONCE: usize = 2;
/// A shared read ends after this, or as soon as nobody waits for it.
pub const LONGEST_LOOK_UP: Duration = Duration::from_secs(10);

pub struct LookUps {
    base: Arc<Base>,
    reading: Arc<Semaphore>,
    thinking: Arc<Semaphore>,
    reads: Flights<(CallerId, Namespace, Need), Read>,
}

/// Verdicts of one namespace to diagnose.
pub struct Inquiry {
    pub namespace: Namespace,
    pub verdicts: Vec<Readiness>,
    pub policy: Arc<Policy>,
    /// Another call's read is good enough if it began no earlier than this.
    pub fresh_since: Instant,
    pub logs: Arc<Logs>,
}

impl LookUps {
    pub fn new(base: Arc<Base>) -> Self {
        Self {
            base,
            reading: Arc::new(Semaphore::new(READS_IN_FLIGHT)),
            thinking: Arc::new(Semaphore::new(THINKING_AT_ONCE)),
            reads: Flights::default(),
        }
    }

    /// Whatever can be found out by the call's deadline, in the order of the verdicts.
    pub async fn diagnose(&self, call: &Call, inquiry: Inquiry) -> Result<Vec<Diagnosis>> {
        let Inquiry { namespace, verdicts, policy, fresh_since, logs } = inquiry;
        let case = |verdict: Readiness| {
            let pod_selector =
                verdict.service.as_ref().map(|service| self.base.cluster.pod_selector(service)).unwrap_or_default();
            Case { verdict, pod_selector }
        };
        let cases: Arc<[Case]> = verdicts.into_iter().map(case).collect();
        let mut facts = Facts::new(Timestamp::now());
        loop {
            let diagnoses;
            (diagnoses, facts) = self.think(cases.clone(), policy.clone(), facts).await?;
            let needs = facts.take_needs();
            let mut diagnoses = diagnoses?;
            if needs.is_empty() {
                if policy.log_lines > 0 {
                    logs.add_to(&*self.base.cluster, call, &namespace, &mut diagnoses, policy.log_lines).await;
                }
                return Ok(diagnoses);
            }
            let reads = join_all(needs.iter().map(|need| self.shared_read(call, &namespace, need, fresh_since))).await;
            for (need, read) in needs.into_iter().zip(reads) {
                facts.insert(need, read);
            }
        }
    }

    /// Comparing selectors with thousands of Pods takes milliseconds, too long for a thread that serves calls.
    async fn think(
        &self,
        cases: Arc<[Case]>,
        policy: Arc<Policy>,
        mut facts: Facts,
    ) -> Result<(Result<Vec<Diagnosis>>, Facts)> {
        if facts.is_small() {
            return Ok((diagnose(&cases, &policy, &mut facts), facts));
        }
        let turn = self.thinking.clone().acquire_owned().await;
        let round = tokio::task::spawn_blocking(move || {
            let _turn = turn;
            (diagnose(&cases, &policy, &mut facts), facts)
        });
        round.await.map_err(|panic| Error::new(Reason::Unexpected, format!("svcops has a bug: {panic}")))
    }

    async fn shared_read(&self, call: &Call, namespace: &Namespace, need: &Need, fresh_since: Instant) -> Read {
        let too_slow = || Err(Error::new(Reason::ClusterSlow, "that took too long"));
        if call.remaining().is_zero() {
            return too_slow();
        }
        let key = (call.caller(), namespace.clone(), need.clone());
        let turn = self.reading.clone().acquire_owned();
        let (base, own_call, namespace, need) =
            (self.base.clone(), call.renewed(LONGEST_LOOK_UP), namespace.clone(), need.clone());
        let read = async move { FactReader(&base).read_fact(&own_call, &namespace, &need).await.map(Arc::new) };
        let flight = self.reads.join_since(key, fresh_since, turn, read);
        timeout_at(call.deadline, flight).await.unwrap_or_else(|_| too_slow())
    }
}
