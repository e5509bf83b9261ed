//! Syncs the Services of a stateful cluster's members. A risk to any of them stops the call before its first write.
//! After that, one member's failure never holds up the others.

use std::{collections::HashMap, sync::Arc};

use super::{
    ensure::{Pass, Start},
    risks::Look,
    state::Writes,
};
use crate::{
    call::Call,
    model::{
        ensure::{
            definition::Definition,
            outcome::{Outcome, ServiceResult},
            plan::{Intent, plan},
        },
        error::Result,
        recipes::members::Expansion,
        service::Service,
    },
    ops::base::{Addressed, Answer, CallError, all_or_error, concurrently},
};

/// A definition, and what a read of its Service gave.
struct Job<'a> {
    definition: &'a Definition,
    live: Result<Option<Service>>,
}

pub struct MembersRequest {
    pub expansion: Expansion,
    pub intent: Intent,
}

pub struct MembersSynced {
    pub headless: Option<Addressed<ServiceResult>>,
    /// Each with the name of its Pod.
    pub members: Vec<(String, Addressed<ServiceResult>)>,
    pub pruned: Vec<Addressed<ServiceResult>>,
}

impl Writes {
    pub async fn sync_members(self: &Arc<Self>, call: &Call, request: MembersRequest) -> Answer<MembersSynced> {
        let definitions = request.expansion.members.iter().filter_map(|member| member.definition.as_ref().ok());
        call.ticket.reserve_memory(definitions.map(Definition::weight).sum())?;
        let results = self.sync_all(call, &request.expansion, &request.intent).await?;
        let mut results = self.base.address_results(call, results).await.into_iter();
        Ok(MembersSynced {
            headless: results.next(),
            members: request.expansion.members.into_iter().map(|member| member.pod).zip(results.by_ref()).collect(),
            pruned: results.collect(),
        })
    }

    /// Returns the headless Service's result, then each member's, then the pruned Services'.
    async fn sync_all(
        self: &Arc<Self>,
        call: &Call,
        expansion: &Expansion,
        intent: &Intent,
    ) -> Answer<Vec<ServiceResult>> {
        let listed = self.services_of(call, &expansion.namespace, &expansion.app).await?;
        let surplus: Vec<Service> = listed.iter().filter(|live| expansion.prunes(live)).cloned().collect();
        let mut listed: HashMap<_, _> = listed.into_iter().map(|live| (live.key(), live)).collect();
        let mut reads = Vec::new();
        let definitions = expansion.members.iter().filter_map(|member| member.definition.as_ref().ok());
        for definition in [&expansion.headless].into_iter().chain(definitions) {
            reads.push(self.read_for(call, definition, listed.remove(&definition.key)));
        }
        let mut jobs = concurrently(reads).await;
        self.refuse_risks(call, &jobs, intent).await?;

        let headless = jobs.remove(0);
        let exists = matches!(&headless.live, Ok(Some(live)) if !live.metadata.is_terminating());
        let mut results = vec![self.sync_one(call, headless, intent).await];
        if !exists {
            results = all_or_error(results)?;
        }
        let (mut jobs, mut syncs) = (jobs.into_iter(), Vec::new());
        for member in &expansion.members {
            let job = member.definition.as_ref().ok().and_then(|_| jobs.next());
            syncs.push(async move {
                let Some(job) = job else {
                    let warnings = member.definition.as_ref().err().cloned().into_iter().collect();
                    return ServiceResult { warnings, ..ServiceResult::new(member.key.clone(), Outcome::Skipped) };
                };
                let mut result = Box::pin(self.sync_one(call, job, intent)).await;
                if member.known && result.outcome == Outcome::Created {
                    result.outcome = Outcome::Recreated;
                }
                result
            });
        }
        results.extend(concurrently(syncs).await);
        let mut results = all_or_error(results)?;
        // The headless Service comes first, and no call prunes it.
        match self.prune(call, &mut results[1..], surplus, &|live| expansion.prunes(live), intent.dry_run).await {
            Ok(pruned) => results.extend(pruned),
            Err(error) => return Err(CallError::with_results(error, results)),
        }
        self.all_deleted_or_error(results)
    }

    /// A name that the app's list lacks may be free, or someone else's.
    async fn read_for<'a>(&self, call: &Call, definition: &'a Definition, listed: Option<Service>) -> Job<'a> {
        let live = match listed {
            Some(listed) => Ok(Some(listed)),
            None => Box::pin(self.base.get_persistently(call, &definition.key)).await,
        };
        Job { definition, live }
    }

    /// Fails if `protect` forbids a risk of any job. Whatever else is wrong with a job is left for its write to report.
    async fn refuse_risks(&self, call: &Call, jobs: &[Job<'_>], intent: &Intent) -> Result<()> {
        if !intent.protection.is_on() {
            return Ok(());
        }
        let mut checks = Vec::new();
        for Job { definition, live } in jobs {
            let Ok(Some(live)) = live else { continue };
            checks.push(async move {
                let mut plan = plan(definition, Some(live), intent).ok()?;
                let _ = Box::pin(self.add_live_risks(
                    call,
                    definition,
                    &mut plan,
                    Some(live),
                    Look::new(&intent.protection, false),
                ))
                .await;
                Some(plan.risks)
            });
        }
        intent.protection.check(concurrently(checks).await.iter().flatten().flatten())
    }

    async fn sync_one(
        self: &Arc<Self>,
        call: &Call,
        Job { definition, live }: Job<'_>,
        intent: &Intent,
    ) -> ServiceResult {
        let sync = async { self.ensure_from(call, definition, intent, Start::Live(live?), Pass::Final).await };
        sync.await.unwrap_or_else(|error| ServiceResult::failed(definition.key.clone(), error))
    }
}
