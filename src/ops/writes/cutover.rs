//! The waits of a cutover: for the new targets before the write, and for the Services after it.
//!
//! Each Service is written once, and nothing else is. So wherever a cutover is cut off, a Service has its old spec or its new
//! one, and repeating the call finishes the work.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use tokio::time::Instant;

use super::{rehearsal::Rehearsed, revert::Failed, state::Writes};
use crate::{
    call::Call,
    model::{
        cutover::{Traffic, risks::OF_PODS, targets},
        ensure::{
            definition::Definition,
            outcome::{Outcome, ServiceResult},
            plan::Intent,
        },
        error::{Error, Reason, Result},
        names::ServiceKey,
        service::Service,
        verdict::{Goal, Policy, Readiness},
    },
    ops::{
        base::{Addressed, Answer, CallError, WaitSlot, concurrently},
        waits::{DEFAULT_TIMEOUT, Scope, Subject, WaitRequest},
    },
};

/// The wait after a write gets this long however late that is, as the proxies alone need 2 s.
const AFTER_THE_WRITE: Duration = Duration::from_secs(5);
/// About what a wait holds for each Service of a set, by which a cutover's definitions are counted among the waits.
const WEIGHT_OF_A_SERVICE: usize = 12 << 10;

pub struct CutoverRequest {
    /// `None`: the default.
    pub timeout: Option<Duration>,
    pub policy: Policy,
    pub revert_within: Option<Duration>,
    /// The names of the Services that are waited for only if they are switched. `None`: all.
    pub skipped: Option<BTreeSet<String>>,
}

/// What an ensure has done.
pub struct Ensured {
    pub results: Vec<Addressed<ServiceResult>>,
    /// Those of a cutover.
    pub verdicts: Verdicts,
}

type Verdicts = Vec<Addressed<Readiness>>;

/// A Service that serves, and whose traffic is to go elsewhere.
struct Switch {
    old: Service,
    traffic: Traffic,
    /// The new Service, unless it is written without waiting for its Pods.
    awaited: Option<Service>,
}

pub struct Cutover {
    writes: Arc<Writes>,
    /// Its deadline has room for the waits.
    pub call: Call,
    request: CutoverRequest,
    /// When the Services must be ready.
    end: Instant,
    is_of_one: bool,
    switches: BTreeMap<ServiceKey, Switch>,
    _slot: WaitSlot,
}

impl Cutover {
    /// Refuses all that can be refused before a write.
    pub async fn begin(
        writes: &Arc<Writes>,
        call: &Call,
        request: CutoverRequest,
        definitions: &[Definition],
        is_of_one: bool,
    ) -> Result<Self> {
        let (timeout, watch) = (request.timeout.unwrap_or(DEFAULT_TIMEOUT), request.revert_within.unwrap_or_default());
        let call = call.waiting(timeout + watch);
        if !watch.is_zero() && call.remaining() < watch + AFTER_THE_WRITE {
            let problem = format!("must be at least {AFTER_THE_WRITE:?} shorter than the call's deadline");
            return Err(Error::invalid("cutover.revert_within", problem));
        }
        let namespaces: BTreeSet<_> = definitions.iter().map(|definition| definition.key.namespace()).collect();
        for namespace in namespaces {
            writes.waits.admit(&call, namespace, &request.policy).await?;
        }
        let mut slot = writes.base.lifecycle.open_wait(&call)?;
        slot.hold_services(definitions.iter().map(Definition::weight).sum::<usize>() / WEIGHT_OF_A_SERVICE)?;
        let end = (Instant::now() + timeout).min(call.deadline - watch);
        Ok(Self { writes: writes.clone(), call, request, end, is_of_one, switches: BTreeMap::new(), _slot: slot })
    }

    /// Notes which of the Services are switched, and marks those that must wait.
    pub async fn find_switches(&mut self, all: &mut [Rehearsed], intent: &Intent) -> Result<()> {
        let mut looks = Vec::new();
        for rehearsed in all {
            looks.push(self.switch_of(rehearsed, intent));
        }
        let switches = concurrently(looks).await.into_iter().collect::<Result<Vec<_>>>()?;
        self.switches = switches.into_iter().flatten().map(|switch| (switch.old.key(), switch)).collect();
        Ok(())
    }

    async fn switch_of(&self, rehearsed: &mut Rehearsed, intent: &Intent) -> Result<Option<Switch>> {
        let (Some(old), Some(new)) = (&rehearsed.live, &rehearsed.result.service) else { return Ok(None) };
        if !targets::differ(old, new) {
            return Ok(None);
        }
        let mut traffic = Traffic::of(old, &self.writes.base.slices_of(&self.call, &old.key()).await?);
        if traffic.is_none() {
            return Ok(None);
        }
        let is_allowed = |risk| OF_PODS.contains(&risk) && !intent.protection.forbids(risk);
        rehearsed.is_held = !rehearsed.result.risks.iter().any(|risk| is_allowed(risk.reason));
        // The first port must answer in any case. The others must only if they do now.
        if rehearsed.is_held && traffic.ports.len() > 1 {
            traffic = Box::pin(self.writes.real_traffic(&self.call, traffic, old)).await?;
        }
        Ok(Some(Switch { old: old.clone(), traffic, awaited: rehearsed.is_held.then(|| new.clone()) }))
    }

    fn proposals(&self) -> Option<Scope> {
        let proposal =
            |switch: &Switch| Some(Subject::Proposed(Box::new(switch.awaited.clone()?), switch.traffic.port_numbers()));
        self.scope(self.switches.values().filter_map(proposal).collect())
    }

    fn scope(&self, subjects: Vec<Subject>) -> Option<Scope> {
        (!subjects.is_empty()).then_some(Scope::Subjects { subjects, is_of_one: self.is_of_one })
    }

    /// For a dry run: the verdicts that the first wait would begin with.
    pub async fn check_new_targets(&self) -> Answer<Verdicts> {
        let Some(scope) = self.proposals() else { return Ok(Vec::new()) };
        self.writes.waits.check_readiness(&self.call, scope, self.request.policy.before_the_write()).await
    }

    pub async fn await_new_targets(&self) -> Answer<()> {
        let watch = self.request.revert_within.unwrap_or_default();
        let last_write = self.call.deadline - watch - AFTER_THE_WRITE.min(self.call.remaining() / 2);
        let time = self.end.min(last_write).saturating_duration_since(Instant::now());
        let waited = self.wait(self.proposals(), self.request.policy.before_the_write(), time).await;
        waited.map(drop).map_err(|failure| failure.context("nothing was written, as the new targets are not ready"))
    }

    /// Returns once the Services that have these `results` are ready, and the switched ones have stayed so for as long as is
    /// asked.
    pub async fn prove(&mut self, results: &[ServiceResult]) -> Answer<Verdicts> {
        // Another call may have made the same switch first.
        let has_written = |result: &&ServiceResult| result.outcome != Outcome::Unchanged;
        let written: BTreeMap<_, _> = results
            .iter()
            .filter(has_written)
            .filter_map(|result| Some((&result.key, result.service.as_ref()?)))
            .collect();
        let is_awaited = |result: &&ServiceResult| {
            self.switches.contains_key(&result.key)
                || self.request.skipped.as_ref().is_some_and(|skipped| !skipped.contains(result.key.name()))
        };
        let awaited: Vec<&ServiceResult> = results.iter().filter(is_awaited).collect();
        let proof = async {
            if let Some(watch) = self.request.revert_within {
                self.try_out(&written, watch).await?;
                self.end += watch;
            }
            let subjects = awaited.iter().map(|result| Subject::Live(result.key.clone())).collect();
            let verdicts = self.wait(self.scope(subjects), self.request.policy.clone(), self.time_left()).await?;
            check_are_still_ours(&awaited, &verdicts)?;
            Ok(verdicts)
        };
        proof.await.map_err(|failure: CallError| match failure.error.reason {
            _ if written.is_empty() => failure,
            Reason::Reverted => failure.after_writes(results.to_vec()),
            Reason::VersionMismatch => failure.context("the change was written").after_writes(results.to_vec()),
            _ => failure.context("the change is written and stays").after_writes(results.to_vec()),
        })
    }

    /// Watches the switched Services until they are ready and for `watch` more, and puts back those that fail.
    async fn try_out(&self, written: &BTreeMap<&ServiceKey, &Service>, watch: Duration) -> Answer<()> {
        let switched: Vec<&ServiceKey> = self.switches.keys().filter(|key| written.contains_key(key)).collect();
        let scope = || self.scope(switched.iter().map(|&key| Subject::Live(key.clone())).collect());
        let policy = |goal| Policy { goal, ..self.request.policy.clone() };
        let trial = async {
            self.wait(scope(), policy(Goal::ReadyUnlessItFails), self.time_left()).await?;
            self.wait(scope(), policy(Goal::NoFailure), watch).await
        };
        let Err(mut failure) = trial.await else { return Ok(()) };
        let has_failure = failure.laggards().any(|verdict| verdict.is_failing);
        let failed = failure.laggards().filter(|verdict| verdict.is_failing || !(has_failure || verdict.is_unknown()));
        let pair = |verdict: &Readiness| {
            let key = ServiceKey::stored(&verdict.namespace, &verdict.name);
            let switch = self.switches.get(&key)?;
            Some(Failed {
                old: switch.old.clone(),
                traffic: switch.traffic.clone(),
                written: Service::clone(written.get(&key)?),
            })
        };
        let failed = failed.filter_map(pair).collect();
        failure.error = self.writes.revert(&self.call, failed, failure.error.clone()).await;
        Err(failure)
    }

    fn time_left(&self) -> Duration {
        self.end.saturating_duration_since(Instant::now()).max(AFTER_THE_WRITE)
    }

    async fn wait(&self, scope: Option<Scope>, policy: Policy, time: Duration) -> Answer<Verdicts> {
        let Some(scope) = scope else { return Ok(Vec::new()) };
        self.writes.waits.await_ready(&self.call, WaitRequest { scope, policy, timeout: Some(time) }).await
    }
}

/// A verdict on someone else's targets says nothing about this call's.
fn check_are_still_ours(results: &[&ServiceResult], verdicts: &Verdicts) -> Result<()> {
    let judged: BTreeMap<_, _> =
        verdicts.iter().filter_map(|verdict| verdict.value.service.as_deref()).map(|live| (live.key(), live)).collect();
    let is_changed = |ours: &&Service| judged.get(&ours.key()).is_some_and(|live| !targets::are_same(ours, live));
    let Some(changed) = results.iter().filter_map(|result| result.service.as_ref()).find(is_changed) else {
        return Ok(());
    };
    let message =
        format!("someone else has since given Service {} other targets; read it and decide again", changed.key());
    Err(Error::new(Reason::VersionMismatch, message))
}
