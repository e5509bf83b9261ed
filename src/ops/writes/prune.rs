//! Deletes the Services that an app no longer wants, without ever costing another call the ones that it wants.
//!
//! Two calls that keep {x} and {y} would each delete the other's Service. So a call that has something to prune first
//! changes an annotation on every Service that it keeps, and then deletes only Services that are as it listed them. If P
//! deletes a Service that Q has marked, P listed it after the mark. So among the calls that delete anything, the one that
//! listed last loses none of its Services.
//!
//! Pruning runs in the caller's own future, never detached from it. When the caller leaves or svcops stops writing,
//! no more deletions start.

use k8s_openapi::jiff::Timestamp;
use serde_json::json;

use super::{delete::Deletion, state::Writes};
use crate::{
    call::{Call, Effects},
    cluster::{Fault, Fence},
    model::{
        app::record::PRUNED_AT_ANNOTATION,
        ensure::{
            diff::Path,
            outcome::{Outcome, ServiceResult},
            risks,
        },
        error::{Error, Reason, Result},
        service::Service,
    },
    ops::base::{Backoff, concurrently},
};

/// Whether a Service is one to prune.
pub type IsSurplus<'a> = &'a (dyn Fn(&Service) -> bool + Sync);

impl Writes {
    /// `kept` has this call's results, and `surplus` is from its list. Fails only before the first deletion.
    pub(super) async fn prune(
        &self,
        call: &Call,
        kept: &mut [ServiceResult],
        surplus: Vec<Service>,
        is_surplus: IsSurplus<'_>,
        dry_run: bool,
    ) -> Result<Vec<ServiceResult>> {
        if !dry_run && surplus.iter().any(|service| !service.metadata.is_terminating()) {
            // What this call created or updated has changed already.
            let unchanged = kept.iter_mut().filter(|result| result.outcome == Outcome::Unchanged);
            let marks = unchanged
                .filter_map(|result| result.service.as_mut())
                .map(|service| async move { Box::pin(self.mark_kept(call, service)).await });
            let marked: Result<()> = concurrently(marks.collect()).await.into_iter().collect();
            marked.map_err(|error| error.note("nothing was pruned"))?;
        }
        let deletions = surplus.into_iter().map(|listed| self.prune_one(call, listed, is_surplus, dry_run));
        Ok(concurrently(deletions.collect()).await)
    }

    async fn mark_kept(&self, call: &Call, service: &mut Service) -> Result<()> {
        let key = service.key();
        let call = &call.with_effects(Effects::new([Path::Annotation(PRUNED_AT_ANNOTATION.into())], &[]));
        let mut backoff = Backoff::default();
        loop {
            self.base.lifecycle.may_write()?;
            // A patch that changes nothing gives no new resourceVersion, and two replicas' clocks may agree.
            let stamp = format!("{:.0} {:08x}", Timestamp::now(), fastrand::u32(..));
            let patch = json!({"metadata": {"annotations": {PRUNED_AT_ANNOTATION: stamp}}});
            match self.base.cluster.patch(call, Fence(&service.metadata), patch, false).await {
                Ok(written) => {
                    *service = written.service;
                    return Ok(());
                }
                Err(Fault::Failed(error)) => backoff.after_lost_reply(call, error).await?,
                Err(_lost_race) => backoff.pause(call, &key).await?,
            }
            match self.base.get_persistently(call, &key).await? {
                Some(live) if live.metadata.uid == service.metadata.uid && !live.metadata.is_terminating() => {
                    *service = live
                }
                _ => {
                    return Err(Error::new(
                        Reason::Contended,
                        format!("another call has deleted {key}, which this one keeps; try again"),
                    ));
                }
            }
        }
    }

    async fn prune_one(&self, call: &Call, listed: Service, is_surplus: IsSurplus<'_>, dry_run: bool) -> ServiceResult {
        let key = listed.key();
        let risks = risks::of_prune(&listed);
        let call = &call.with_effects(Effects::new([], &risks));
        let is_still_surplus = |live: &Service| {
            let is_too_late = self.base.lifecycle.stop_writing.is_cancelled();
            if is_too_late || live.metadata.uid != listed.metadata.uid || !is_surplus(live) {
                return Ok(false);
            }
            // Controllers write the status and finalizers all the time. Any other change may be a call that wants it.
            let is_as_listed = live.spec == listed.spec && live.metadata.portable() == listed.metadata.portable();
            if is_as_listed || live.metadata.is_terminating() {
                return Ok(true);
            }
            let message = "it was not pruned, as someone has changed it since this call listed it; try again";
            Err(Error::new(Reason::Contended, message))
        };
        match Box::pin(self.delete_if(
            call,
            listed.clone(),
            Deletion { dry_run, ..Deletion::default() },
            &is_still_surplus,
        ))
        .await
        {
            Ok(result) if matches!(result.outcome, Outcome::Deleted | Outcome::Terminating) => result.risking(risks),
            Ok(result) => result,
            Err(error) => ServiceResult::failed(key, error),
        }
    }
}
