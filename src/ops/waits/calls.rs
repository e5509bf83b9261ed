//! The ways to ask about readiness: await it, watch it, or check it once.

use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::core::v1 as core;

use super::{
    request::{Mode, Scope, Subject, WaitRequest},
    tools::Waits,
    wait::Wait,
};
use crate::{
    call::Call,
    cluster::{Paging, Query},
    model::{
        error::{Error, Reason, Result},
        finding::Warning,
        limits,
        names::Namespace,
        service::Service,
        verdict::{Policy, Readiness, Set, snapshot::BackendPort},
    },
    ops::base::{Addressed, Answer, persistently},
};

const NAMESPACES_AT_ONCE: usize = 4;

impl Waits {
    /// Every verdict, by name, once all are ready.
    pub async fn await_ready(self: &Arc<Self>, call: &Call, request: WaitRequest) -> Answer<Vec<Addressed<Readiness>>> {
        Ok(Box::pin(Wait::begin(self, call, request, Mode::Await)).await?.next().await?.verdicts)
    }

    pub async fn watch_readiness(self: &Arc<Self>, call: &Call, request: WaitRequest) -> Answer<Wait> {
        Ok(Wait::begin(self, call, request, Mode::Stream).await?)
    }

    /// The verdicts, by name. A single Service that does not exist is an error, and one of a set is not ready.
    pub async fn check_readiness(
        self: &Arc<Self>,
        call: &Call,
        scope: Scope,
        policy: Policy,
    ) -> Answer<Vec<Addressed<Readiness>>> {
        let verdicts = self.check(call, scope, policy).await?;
        Ok(self.answer(call, verdicts).await)
    }

    /// The same set in each namespace. One in which it has no member is left out.
    pub async fn check_everywhere(
        self: &Arc<Self>,
        call: &Call,
        set: Set,
        policy: Policy,
    ) -> Answer<Vec<Addressed<Readiness>>> {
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

    /// Verdicts of which only the routes count, and the warnings about them. They are in the order of namespaces and names.
    pub async fn routes_to(self: &Arc<Self>, call: &Call, services: Vec<Service>) -> Result<Vec<Readiness>> {
        let policy = Policy { routes: true, min_ready: Some(0), skip_load_balancer: true, ..Policy::default() };
        let subjects = services.into_iter().map(|service| Subject::Given(Box::new(service))).collect();
        let mut verdicts = self.check(call, Scope::Subjects { subjects, is_of_one: false }, policy).await?;
        for verdict in &mut verdicts {
            verdict.warnings.retain(|warning| matches!(warning.reason, Warning::RouteBroken | Warning::RoutesNotRead));
        }
        Ok(verdicts)
    }

    /// The verdict on `service` as it would be once written. It has a `capacity`, or else the Pods could not be read.
    pub async fn try_out(
        self: &Arc<Self>,
        call: &Call,
        service: &Service,
        ports_in_use: Vec<BackendPort>,
    ) -> Result<Readiness> {
        let policy = Policy { probe: true, optional_metrics: true, ..Policy::default() }.before_the_write();
        let subjects = vec![Subject::Proposed(Box::new(service.clone()), ports_in_use)];
        match self.check(call, Scope::Subjects { subjects, is_of_one: true }, policy).await?.pop() {
            Some(verdict) if verdict.capacity.is_some() => Ok(verdict),
            unknown => Err(Error::new(
                Reason::ClusterUnreachable,
                unknown.map(|verdict| verdict.summary()).unwrap_or_default(),
            )),
        }
    }

    /// Fails if a wait with this policy would be refused from the start.
    pub async fn admit(&self, call: &Call, namespace: &Namespace, policy: &Policy) -> Result<()> {
        self.reacher.admit(call, namespace, policy).await
    }

    async fn namespaces(&self, call: &Call) -> Result<Vec<Namespace>> {
        if let Some(served) = self.base.index.namespaces() {
            return Ok(served);
        }
        let query = Query::all::<core::Namespace>(None);
        let page =
            persistently(call, || query.page::<core::Namespace>(&*self.base.cluster, call, Paging::default())).await?;
        page.items.into_iter().map(|namespace| Namespace::new(namespace.metadata.name.unwrap_or_default())).collect()
    }

    async fn check(self: &Arc<Self>, call: &Call, scope: Scope, policy: Policy) -> Result<Vec<Readiness>> {
        let policy = Policy { fail_fast: None, ..policy };
        Box::pin(Wait::begin(self, call, WaitRequest { scope, policy, timeout: None }, Mode::Check))
            .await?
            .verdicts()
            .await
    }

    async fn answer(&self, call: &Call, mut verdicts: Vec<Readiness>) -> Vec<Addressed<Readiness>> {
        self.base.restore_annotations(call, &mut verdicts).await;
        self.base.address_verdicts(call, verdicts).await
    }
}
