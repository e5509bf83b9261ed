//! Syncs the Services of a stateful cluster's members. One member's trouble never holds up the others.

use std::{collections::HashMap, sync::Arc};

use super::{
    ensure::{Pass, Start},
    state::Writes,
};
use crate::{
    call::Call,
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
    ops::base::{Addressed, Answer, CallError, concurrently},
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
        let (headless, fatal) =
            self.sync_one(call, &expansion.headless, intent, listed.remove(&expansion.headless.key)).await;
        if let Some(error) = fatal {
            return Err(CallError::with_results(error, vec![headless]));
        }

        let mut syncs = Vec::new();
        for member in &expansion.members {
            let live = member.definition.is_ok().then(|| listed.remove(&member.key)).flatten();
            syncs.push(async move {
                let definition = match &member.definition {
                    Ok(definition) => definition,
                    Err(why) => return (ServiceResult::new(member.key.clone(), Outcome::Skipped).warn(why), None),
                };
                let (mut result, fatal) = Box::pin(self.sync_one(call, definition, intent, live)).await;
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
        // The headless Service comes first, and no call prunes it.
        match self.prune(call, &mut results[1..], surplus, &|live| expansion.prunes(live), intent.dry_run).await {
            Ok(pruned) => results.extend(pruned),
            Err(error) => return Err(CallError::with_results(error, results)),
        }
        self.all_deleted_or_error(results)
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
            let live =
                if listed.is_some() { listed } else { self.base.get_persistently(call, &definition.key).await? };
            exists = live.as_ref().is_some_and(|live| !live.metadata.is_terminating());
            self.ensure_from(call, definition, intent, Start::Live(live), Pass::Final).await
        };
        let result = sync.await.unwrap_or_else(|error| ServiceResult::failed(definition.key.clone(), error));
        let fatal = result.failure().filter(|_| !exists);
        (result, fatal)
    }
}
