//! Syncs the Services of a stateful cluster's members. One member's trouble never holds up the others.

use std::sync::Arc;

use super::{Addressed, Answer, CallError, Deletion, Ops, answer::all_or_error, concurrently};
use crate::{
    cluster::Call,
    model::{
        ensure::{
            definition::Definition,
            outcome::{Outcome, ServiceResult},
            plan::Intent,
        },
        error::Error,
        recipes::members::Expansion,
        service::Service,
    },
};

/// A result, and the error for the whole call if the Service may be left missing.
type Synced = (ServiceResult, Option<Error>);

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

impl Ops {
    pub async fn sync_members(self: &Arc<Self>, call: &Call, request: MembersRequest) -> Answer<MembersSynced> {
        let results = self.sync_all(call, &request.expansion, &request.intent).await?;
        let mut results = self.address_results(call, results).await.into_iter();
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
        let mut listed = self.by_name(call, &expansion.namespace, &expansion.app).await?;
        let surplus: Vec<Service> = listed.values().filter(|live| expansion.prunes(live)).cloned().collect();
        let (headless, fatal) =
            self.sync_one(call, &expansion.headless, intent, listed.remove(expansion.headless.key.name())).await;
        if let Some(error) = fatal {
            return Err(CallError::with_results(error, vec![headless]));
        }

        let mut syncs = Vec::new();
        for member in &expansion.members {
            let live = member.definition.is_ok().then(|| listed.remove(&member.name)).flatten();
            syncs.push(async move {
                let definition = match &member.definition {
                    Ok(definition) => definition,
                    Err(why) => return (ServiceResult::new(&member.name, Outcome::Skipped).warn(why), None),
                };
                let (mut result, fatal) = self.sync_one(call, definition, intent, live).await;
                if member.known && result.outcome == Outcome::Created {
                    result.outcome = Outcome::Recreated;
                }
                (result, fatal)
            });
        }
        let (mut results, fatal): (Vec<_>, Vec<_>) =
            [(headless, None)].into_iter().chain(concurrently(syncs).await).unzip();
        if let Some(error) = fatal.into_iter().flatten().next() {
            return Err(CallError::with_results(error, results));
        }
        if results.iter().any(|result| result.outcome == Outcome::Failed) {
            return Ok(results);
        }
        let how = Deletion { dry_run: intent.dry_run, ..Deletion::default() };
        results.extend(self.delete_each(call, surplus, how, &|live| expansion.prunes(live)).await);
        all_or_error(results)
    }

    async fn sync_one(
        self: &Arc<Self>,
        call: &Call,
        definition: &Definition,
        intent: &Intent,
        listed: Option<Service>,
    ) -> Synced {
        let mut exists = false;
        let sync = async {
            let live = if listed.is_some() { listed } else { self.cluster.get(call, &definition.key).await? };
            exists = live.as_ref().is_some_and(|live| !live.metadata.is_terminating());
            self.ensure_from(call, definition, intent, live).await
        };
        let result = sync.await.unwrap_or_else(|error| ServiceResult::failed(definition.key.name(), error));
        let fatal = result.failure().filter(|_| !exists);
        (result, fatal)
    }
}
