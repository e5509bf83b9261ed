//! The ways to ask about readiness: await it, watch it, or check it once.

use std::{sync::Arc, time::Duration};

use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::core::v1 as core;
use tokio::time::{Instant, timeout_at};

use super::{
    attempts::Attempts,
    clearance::Clearance,
    members::Members,
    reach::Reacher,
    set::Set,
    source::{Scope, Source},
    wait::{Wait, WaitRequest},
};
use crate::{
    call::Call,
    cluster::{Paging, Query},
    model::{
        diagnosis::{Question, facts::Depth},
        ensure::plan::not_found,
        error::Result,
        limits,
        names::Namespace,
        reach::AttemptPace,
        readiness::{BlockerReason, Policy, Readiness},
    },
    ops::{
        base::{Addressed, Answer, Base, persistently},
        callers::Grants,
        look_ups::{Inquiry, Logs, LookUps, time_for},
    },
};

const NAMESPACES_AT_ONCE: usize = 4;

pub struct Waits {
    pub(super) base: Arc<Base>,
    pub(super) grants: Arc<Grants>,
    pub(super) look_ups: Arc<LookUps>,
    pub(super) reacher: Arc<Reacher>,
}

impl Waits {
    pub fn new(base: Arc<Base>, grants: Arc<Grants>, look_ups: Arc<LookUps>, reacher: Arc<Reacher>) -> Self {
        Self { base, grants, look_ups, reacher }
    }

    /// Every verdict, by name, once all are ready.
    pub async fn await_ready(&self, call: &Call, request: WaitRequest) -> Answer<Vec<Addressed<Readiness>>> {
        let mut wait =
            Box::pin(Wait::begin(&self.base, &self.grants, &self.look_ups, &self.reacher, call, request, false))
                .await?;
        Ok(wait.next().await?.verdicts)
    }

    pub async fn watch_readiness(&self, call: &Call, request: WaitRequest) -> Answer<Wait> {
        Ok(Wait::begin(&self.base, &self.grants, &self.look_ups, &self.reacher, call, request, true).await?)
    }

    /// The verdicts, by name. A single Service that does not exist is an error, and one of a set is not ready.
    pub async fn check_readiness(
        &self,
        call: &Call,
        scope: Scope,
        policy: Policy,
    ) -> Answer<Vec<Addressed<Readiness>>> {
        let verdicts = self.check(call, scope, policy).await?;
        Ok(self.answer(call, verdicts).await)
    }

    /// The same set in each namespace. One in which it has no member is left out.
    pub async fn check_everywhere(&self, call: &Call, set: Set, policy: Policy) -> Answer<Vec<Addressed<Readiness>>> {
        let check = |namespace| self.check(call, Scope::Set(namespace, Box::new(set.clone())), policy.clone());
        let mut checks = stream::iter(self.namespaces(call).await?).map(check).buffered(NAMESPACES_AT_ONCE);
        let mut all = Vec::new();
        while let Some(verdicts) = checks.try_next().await? {
            all.extend(verdicts.into_iter().filter(|verdict| !verdict.is_of_empty_set()));
            if all.len() > limits::SERVICES_PER_CALL {
                return Err(limits::too_many_services().into());
            }
        }
        Ok(self.answer(call, all).await)
    }

    async fn namespaces(&self, call: &Call) -> Result<Vec<Namespace>> {
        if let Some(served) = self.base.index.namespaces() {
            return Ok(served);
        }
        let query = Query::all::<core::Namespace>(None);
        let page = persistently(call, || self.base.cluster.look_up(call, &query, Paging::default())).await?;
        page.items
            .iter()
            .map(|json| Namespace::new(query.parse::<core::Namespace>(json)?.metadata.name.unwrap_or_default()))
            .collect()
    }

    async fn check(&self, call: &Call, scope: Scope, policy: Policy) -> Result<Vec<Readiness>> {
        let (fresh_since, now) = (Instant::now(), Duration::ZERO);
        self.reacher.admit(call, scope.namespace(), &policy).await?;
        let mut slot = self.base.lifecycle.open_wait(call)?;
        let mut members = Members::new(&scope, Policy { inspect: policy.inspect.or(Some(true)), ..policy }, now);
        let clearance = Clearance::new(self.base.clone(), self.grants.clone(), &scope);
        let mut source = Source::open(&self.base, call, scope).await?;
        members.update(source.look(members.policy())?, now);
        slot.hold_services(members.len())?;
        if let Source::One(key, follower) = &source
            && (follower.found_nothing()
                || members.reports(now).iter().any(|verdict| verdict.has(BlockerReason::ServiceNotFound)))
        {
            return Err(not_found(key));
        }
        let (stamps, cases) = members.begin_look_up(Depth::All, now);
        if !cases.is_empty() {
            // Some of the time is kept back for the addresses.
            let call = call.renewed(time_for(cases.len()).min(call.remaining().mul_f64(0.8)));
            let namespace = source.namespace().clone();
            let question =
                Question { namespace: namespace.clone(), policy: members.policy().clone(), depth: Depth::All };
            let inquiry = Inquiry { call, namespace, fresh_since };
            members.accept(stamps, self.look_ups.diagnose(&inquiry, cases, question, &Logs::default()).await?.0);
        }
        let mut attempts = Attempts::new(self.reacher.clone(), clearance);
        attempts.begin(call, &mut members, Some(AttemptPace::ONLY_ONCE), now);
        let end = Instant::now() + call.remaining().mul_f64(0.8);
        while let Ok(Some(reached)) = timeout_at(end, attempts.next()).await {
            members.accept_reached(reached?, now);
        }
        Ok(members.reports(now))
    }

    async fn answer(&self, call: &Call, mut verdicts: Vec<Readiness>) -> Vec<Addressed<Readiness>> {
        self.base.restore_annotations(call, &mut verdicts).await;
        self.base.address_verdicts(call, verdicts).await
    }
}
