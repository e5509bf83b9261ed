//! Runs a diagnosis: asks the rules what they need, reads that with the caller's rights, and asks again.
//!
//! The cost stays bounded however many calls want one at once: reads are shared, and each tenant has a share of them.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use futures::future::join_all;
use k8s_openapi::jiff::Timestamp;
use tokio::time::{Instant, timeout_at};

use super::{
    facts::FactReader,
    logs::Logs,
    pages::{Pages, Room, Spent},
};
use crate::{
    call::{Call, CallerId},
    model::{
        diagnosis::{
            Case, Diagnosis, Question, Subject, diagnose,
            facts::{Depth, Facts, Need, ObjectName, Read},
            rolled_out,
            schedule::Cost,
        },
        error::{Error, Reason, Result},
        names::Namespace,
        readiness::{Policy, Readiness},
        service::Service,
    },
    ops::base::{Base, Flights},
    shares::{Shares, Tenant},
};

/// A shared read cannot have one caller's deadline. It ends after this, or as soon as nobody waits for it.
const LONGEST_READ: Duration = Duration::from_secs(120);

/// How long a look-up for this many members may take.
pub fn time_for(members: usize) -> Duration {
    Duration::from_secs(10) + Duration::from_millis(20).saturating_mul(members.try_into().unwrap_or(u32::MAX))
}

pub struct LookUps {
    base: Arc<Base>,
    room: Arc<Room>,
    thinking: Arc<Shares>,
    reads: Flights<ReadKey, (Read, Arc<Spent>)>,
}

/// Reads are shared only by calls that have all of this in common.
type ReadKey = (CallerId, Tenant, Namespace, Need);

/// Where to look, and for whom.
#[derive(Clone)]
pub struct Inquiry {
    pub call: Call,
    pub namespace: Namespace,
    /// Another call's read is good enough if it began no earlier than this.
    pub fresh_since: Instant,
}

impl LookUps {
    pub fn new(base: Arc<Base>) -> Self {
        Self { base, room: Arc::default(), thinking: Shares::new(3, 1), reads: Flights::default() }
    }

    /// Whatever can be found out by the call's deadline.
    pub async fn diagnose(
        &self,
        inquiry: &Inquiry,
        mut cases: Vec<Case>,
        question: Question,
        logs: &Logs,
    ) -> Result<(Vec<Diagnosis>, Cost)> {
        for Case { verdict, pod_selector, .. } in &mut cases {
            *pod_selector =
                verdict.service.as_ref().map(|service| self.base.cluster.pod_selector(service)).unwrap_or_default();
        }
        let lines = question.policy.log_lines;
        let (mut diagnoses, cost) =
            self.until_answered(inquiry, move |facts| diagnose(&cases, &question, facts)).await?;
        if lines > 0 {
            logs.add_to(&*self.base.cluster, &inquiry.call, &inquiry.namespace, &mut diagnoses, lines).await;
        }
        Ok((diagnoses, cost))
    }

    /// A verdict that has only the Service's routes, and the warnings about them.
    pub async fn routes_to(&self, inquiry: &Inquiry, service: Service) -> Result<Readiness> {
        let policy = Arc::new(Policy { routes: true, ..Policy::default() });
        let question = Question { namespace: inquiry.namespace.clone(), policy, depth: Depth::All };
        let verdict = Readiness::of_object("", &service.metadata.name);
        let verdict = Readiness { service: Some(Arc::new(service)), ..verdict };
        let case = Case {
            subject: Subject::Service,
            verdict: verdict.clone(),
            pod_selector: Default::default(),
            rolling: Default::default(),
        };
        let (mut diagnoses, _) = self.diagnose(inquiry, vec![case], question, &Logs::default()).await?;
        Ok(diagnoses.pop().map_or(verdict, |diagnosis| diagnosis.readiness))
    }

    /// Those of `workloads` that have rolled out.
    pub async fn glance(
        &self,
        inquiry: &Inquiry,
        workloads: BTreeSet<ObjectName>,
    ) -> Result<(BTreeSet<ObjectName>, Cost)> {
        self.until_answered(inquiry, move |facts| Ok(rolled_out(&workloads, facts))).await
    }

    /// Repeats `round` until it asks for nothing more.
    async fn until_answered<T: Send + 'static>(
        &self,
        inquiry: &Inquiry,
        round: impl Fn(&Facts) -> Result<T> + Send + Sync + 'static,
    ) -> Result<(T, Cost)> {
        let round = Arc::new(round);
        let (mut facts, mut cost, mut held) = (Facts::new(Timestamp::now()), Cost::default(), Vec::new());
        loop {
            let answer;
            (answer, facts) = self.think(&inquiry.call, round.clone(), facts).await?;
            let (answer, needs) = (answer?, facts.take_needs());
            if needs.is_empty() {
                return Ok((answer, cost));
            }
            let reads = join_all(needs.iter().map(|need| self.shared_read(inquiry, need))).await;
            for (need, read) in needs.into_iter().zip(reads) {
                let Some((read, spent)) = read else {
                    facts.insert(need, Err(Error::new(Reason::ClusterSlow, "that took too long")));
                    continue;
                };
                cost += spent.cost;
                held.push(spent);
                facts.insert(need, read);
            }
        }
    }

    /// Comparing selectors with thousands of Pods takes milliseconds, too long for a thread that serves calls.
    async fn think<T: Send + 'static>(
        &self,
        call: &Call,
        round: Arc<impl Fn(&Facts) -> T + Send + Sync + 'static>,
        facts: Facts,
    ) -> Result<(T, Facts)> {
        if facts.is_small() {
            return Ok((round(&facts), facts));
        }
        let turn = self.thinking.take(&call.tenant, None).await;
        let thought = tokio::task::spawn_blocking(move || {
            let _turn = turn;
            (round(&facts), facts)
        });
        thought.await.map_err(|panic| Error::new(Reason::Unexpected, format!("svcops has a bug: {panic}")))
    }

    /// `None` if the call's time runs out first.
    async fn shared_read(&self, inquiry: &Inquiry, need: &Need) -> Option<(Read, Arc<Spent>)> {
        let Inquiry { call, namespace, fresh_since } = inquiry;
        if call.remaining().is_zero() {
            return None;
        }
        let key = (call.caller(), call.tenant.clone(), namespace.clone(), need.clone());
        let (places, tenant) = (self.room.places_for(need).clone(), call.tenant.clone());
        let turn = async move { places.take(&tenant, None).await };
        let (base, room, namespace, need) = (self.base.clone(), self.room.clone(), namespace.clone(), need.clone());
        let own_call = call.renewed(LONGEST_READ);
        let read = async move {
            let pages = Pages::new(&*base.cluster, &room, &own_call);
            let reader = FactReader { base: &base, pages: &pages, call: &own_call, namespace: &namespace };
            let fact = reader.read(&need).await.map(Arc::new);
            (fact, Arc::new(pages.finish()))
        };
        timeout_at(call.deadline, self.reads.join_since(key, *fresh_since, turn, read)).await.ok()
    }
}
