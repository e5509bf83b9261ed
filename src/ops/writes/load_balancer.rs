//! Ensures or deletes the NodePort Service that stands in for a load balancer.

use std::{collections::BTreeMap, sync::Arc};

use super::{
    delete::{DeleteRequest, Deletion, Force},
    state::Writes,
};
use crate::{
    call::Call,
    model::{
        ensure::{definition::Definition, outcome::ServiceResult, plan::Intent},
        error::Reason,
        names::ServiceKey,
        recipes::load_balancer,
    },
    ops::base::{Addressed, Answer, CallError},
};

pub struct LoadBalancerRequest {
    pub key: ServiceKey,
    /// `None`: destroy it.
    pub definition: Option<Definition>,
    pub intent: Intent,
}

pub struct LoadBalancerSynced {
    pub result: Addressed<ServiceResult>,
    /// From each public port to `node:nodePort`.
    pub addresses: BTreeMap<i32, String>,
}

impl Writes {
    pub async fn sync_load_balancer(
        self: &Arc<Self>,
        call: &Call,
        request: LoadBalancerRequest,
    ) -> Answer<LoadBalancerSynced> {
        let key = request.key.clone();
        self.ensure_or_destroy(call, request).await.map_err(|failure| {
            // As in the other recipe, a refused risk comes before any write.
            if !failure.results.is_empty() || failure.error.reason == Reason::DisruptiveChange {
                return failure;
            }
            CallError::with_results(failure.error.clone(), vec![ServiceResult::failed(key, failure.error)])
        })
    }

    async fn ensure_or_destroy(
        self: &Arc<Self>,
        call: &Call,
        request: LoadBalancerRequest,
    ) -> Answer<LoadBalancerSynced> {
        let LoadBalancerRequest { key, definition, intent } = request;
        let Some(definition) = definition else {
            let force = Force { is_set: intent.adopt, flag: "adopt" };
            let how = Deletion { dry_run: intent.dry_run, ..Deletion::default() };
            let result = self.delete(call, DeleteRequest { key, uid: None, app: intent.app, force, how }).await?;
            return Ok(LoadBalancerSynced { result, addresses: BTreeMap::new() });
        };
        let result = self.ensure_definition(call, &definition, &intent).await?;
        Ok(LoadBalancerSynced { addresses: load_balancer::by_public_port(&result.addresses), result })
    }
}
