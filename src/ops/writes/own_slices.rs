//! Brings the EndpointSlices that svcops keeps for a Service in line with the endpoints that the Service records.

use std::time::Duration;

use k8s_openapi::api::discovery::v1::EndpointSlice;
use serde_json::json;
use tokio::time::{Instant, sleep};

use super::state::Writes;
use crate::{
    call::{Call, Effects},
    cluster::{Fault, Fence, Paging, Query, Reply},
    model::{
        app::record,
        endpoints::own::{self, OwnSlice, Step},
        ensure::{
            diff::{Change, Path},
            outcome::{Outcome, ServiceResult},
        },
        error::{Error, Reason, Result},
        service::{ENDPOINTS_ANNOTATION, Service},
    },
    ops::base::{Backoff, persistently},
};

/// How long the EndpointSlice controller gets to list a new selector's Pods.
const CONTROLLER_PATIENCE: Duration = Duration::from_secs(10);
const CONTROLLER_POLL: Duration = Duration::from_millis(100);

impl Writes {
    /// Has the cluster check the writes that `target` would need, so that a missing right stops a call before its first write.
    pub(super) async fn rehearse_own_slices(&self, call: &Call, target: &Service) -> Result<()> {
        let slices = self.own_slices(call, target).await?;
        for step in own::plan(target, &slices) {
            match persistently(call, || self.take(call, &step, true)).await {
                Err(Fault::Failed(error)) => return Err(error.context("cannot write its EndpointSlices")),
                _passed_or_overtaken => {}
            }
        }
        Ok(())
    }

    /// Finishes an ensure whose Service has been written, or needed no write.
    pub(super) async fn follow_with_slices(
        &self,
        call: &Call,
        mut result: ServiceResult,
        dry_run: bool,
    ) -> Result<ServiceResult> {
        let Some(service) = result.service.clone() else { return Ok(result) };
        let slices = self.own_slices(call, &service).await?;
        if result.outcome == Outcome::Unchanged {
            if own::plan(&service, &slices).is_empty() && !service.metadata.own_endpoints().is_empty() {
                return Ok(result);
            }
            result.outcome = Outcome::Updated;
            result.changes.push(Change::of_endpoints(&own::listed(&slices), &service.metadata.own_endpoints()));
        }
        result.warnings.extend(own::warning(&service));
        if !dry_run {
            let call = &call.with_effects(Effects::new([Path::Endpoints], &[]));
            let synced = self.sync_own_slices(call, service, slices).await;
            result.service = Some(synced.map_err(|error| {
                error.context("the Service is written, but not its EndpointSlices").note("call again to finish")
            })?);
        }
        Ok(result)
    }

    /// Each write is fenced on a slice that was listed before the Service was last seen unchanged. So a call that has been
    /// overtaken never undoes the later call's work.
    async fn sync_own_slices(&self, call: &Call, ours: Service, mut slices: Vec<OwnSlice>) -> Result<Service> {
        let (key, mut backoff) = (ours.key(), Backoff::default());
        if ours.spec.selects_pods() && !slices.is_empty() {
            self.until_pods_are_listed(call, &ours).await?;
        }
        loop {
            let Some(live) = self.base.get_persistently(call, &key).await? else { return Ok(ours) };
            let (is_ours, has_ips) = (is_same_version(&live, &ours), !live.metadata.own_endpoints().is_empty());
            // This caller's right to write slices must not serve for someone else's IPs.
            if !is_ours && has_ips {
                return Ok(ours);
            }
            let steps = own::plan(&live, &slices);
            let attempt = async {
                for step in &steps {
                    self.take(call, step, false).await?;
                }
                if has_ips || !is_ours { Ok(live.clone()) } else { self.forget_slices(call, &live).await }
            };
            match attempt.await {
                // Another call may have taken the IPs away meanwhile, and found no slice to delete.
                Ok(_) if steps.iter().any(|step| matches!(step, Step::Create(_))) => {}
                Ok(live) => return Ok(if is_ours { live } else { ours }),
                Err(Fault::Failed(error)) => backoff.after_lost_reply(call, error).await?,
                Err(_lost_race) => backoff.pause(call, &key).await?,
            }
            slices = self.own_slices(call, &ours).await?;
        }
    }

    /// The IPs go on serving until the proxies can know of the Pods.
    async fn until_pods_are_listed(&self, call: &Call, service: &Service) -> Result<()> {
        let end = call.deadline.min(Instant::now() + CONTROLLER_PATIENCE);
        while !self
            .base
            .slices_of(call, &service.key())
            .await?
            .iter()
            .any(|slice| slice.is_from_selector() && slice.is_current_for(service))
        {
            if Instant::now() + CONTROLLER_POLL >= end {
                let message = "the EndpointSlice controller has not listed the Pods yet, so the old endpoints stay";
                return Err(Error::new(Reason::ClusterSlow, message));
            }
            sleep(CONTROLLER_POLL).await;
        }
        Ok(())
    }

    async fn forget_slices(&self, call: &Call, live: &Service) -> Reply<Service> {
        let patch = json!({"metadata": {"annotations": {ENDPOINTS_ANNOTATION: null}}});
        let stored = self.base.cluster.patch(call, Fence(&live.metadata), patch, false).await?.service;
        self.base.index.note_read(&stored, None);
        Ok(stored)
    }

    async fn own_slices(&self, call: &Call, service: &Service) -> Result<Vec<OwnSlice>> {
        let query = Query::all::<EndpointSlice>(Some(service.key().namespace())).labelled(own::labels(service));
        Ok(persistently(call, || query.page(&*self.base.cluster, call, Paging::default())).await?.items)
    }

    async fn take(&self, call: &Call, step: &Step<'_>, dry_run: bool) -> Reply<()> {
        let cluster = &self.base.cluster;
        match step {
            Step::Create(slice) => cluster.put_slice(call, None, slice.clone(), dry_run).await,
            Step::Patch(live, slice) => {
                cluster.put_slice(call, Some(Fence(&live.metadata)), slice.clone(), dry_run).await
            }
            Step::Delete(live) => cluster.delete_slice(call, Fence(&live.metadata), dry_run).await,
        }
    }
}

fn is_same_version(one: &Service, other: &Service) -> bool {
    let [one, other] =
        [&one.metadata, &other.metadata].map(|own| (&own.uid, record::generation(own), own.own_endpoints()));
    one == other
}
