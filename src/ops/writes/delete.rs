//! Deletes Services, each by the UID and version on which its ownership was judged.

use std::time::Duration;

use tokio::time::{Instant, sleep_until};

use super::state::Writes;
use crate::{
    call::Call,
    cluster::{Fault, Fence, Propagation},
    model::{
        app::{App, ownership},
        ensure::outcome::{Outcome, ServiceResult},
        error::{Error, Reason, Result},
        names::{Namespace, ServiceKey},
        phrases::quoted,
        service::Service,
    },
    ops::base::{Addressed, Answer, Backoff, CallError, Follower, all_or_error, concurrently, shutting_down},
};

/// Kept back from a wait for finalizers, for the read that ends it.
const LAST_LOOK: Duration = Duration::from_millis(300);

#[derive(Clone, Copy, Debug, Default)]
pub struct Deletion {
    pub dry_run: bool,
    /// How long to wait for finalizers.
    pub wait: Duration,
    pub propagation: Propagation,
}

pub struct DeleteRequest {
    pub key: ServiceKey,
    pub uid: Option<String>,
    pub app: Option<App>,
    pub force: Force,
    pub how: Deletion,
}

/// Whether to delete a Service that is someone else's.
pub struct Force {
    pub is_set: bool,
    /// What the request calls this.
    pub flag: &'static str,
}

pub struct DeleteAppRequest {
    pub namespace: Namespace,
    pub app: App,
    pub how: Deletion,
}

impl Writes {
    pub async fn delete_app(&self, call: &Call, request: DeleteAppRequest) -> Answer<Vec<Addressed<ServiceResult>>> {
        let DeleteAppRequest { namespace, app, how } = request;
        let call = &call.waiting(how.wait);
        let services = self.services_of(call, &namespace, &app).await?;
        let is_wanted = |live: &Service| app.owns(&live.metadata) && !self.base.lifecycle.stop_writing.is_cancelled();
        let mut results = self.all_deleted_or_error(self.delete_each(call, services, how, &is_wanted).await)?;
        self.outlast_or_report(call, &mut results, how).await?;
        Ok(self.base.address_results(call, results).await)
    }

    /// As `all_or_error`, for results among which a shutdown may have left deletions out.
    pub(super) fn all_deleted_or_error(&self, results: Vec<ServiceResult>) -> Answer<Vec<ServiceResult>> {
        let results = all_or_error(results)?;
        match self.base.lifecycle.may_write() {
            Err(error) if results.iter().any(|result| result.outcome == Outcome::Skipped) => {
                Err(CallError::with_results(error, results))
            }
            _ => Ok(results),
        }
    }

    pub(super) async fn services_of(&self, call: &Call, namespace: &Namespace, app: &App) -> Result<Vec<Service>> {
        self.base.labelled(call, namespace, &app.labels()).await
    }

    pub async fn delete(&self, call: &Call, request: DeleteRequest) -> Answer<Addressed<ServiceResult>> {
        let call = &call.waiting(request.how.wait);
        let result = self.delete_named(call, &request).await?;
        Ok(self.base.address_result(call, result).await)
    }

    async fn delete_named(&self, call: &Call, request: &DeleteRequest) -> Answer<ServiceResult> {
        let DeleteRequest { key, how, .. } = request;
        self.base.serves(key.namespace())?;
        let allowed = |live: &Service| match &request.uid {
            Some(uid) if *uid != live.metadata.uid => Err(Error::new(
                Reason::UidMismatch,
                format!("Service {key} has the UID {}, not {}", live.metadata.uid, quoted(uid)),
            )),
            _ if request.force.is_set || ownership::is_own(request.app.as_ref(), &live.metadata) => Ok(true),
            _ => Err(ownership::not_owned(
                &live.metadata,
                &format!("name its app, or set {} to delete it anyway", request.force.flag),
            )),
        };
        let copy = self.base.index.latest(key).flatten();
        let Some(live) = self.base.cluster.get(call, key).await? else {
            copy.inspect(|copy| self.base.index.note_gone(&copy.metadata));
            return Ok(ServiceResult::new(key.clone(), Outcome::Absent));
        };
        self.base.lifecycle.may_write()?;
        let mut results = [self.delete_if(call, live, *how, &allowed).await?];
        self.outlast_or_report(call, &mut results, *how).await?;
        let [result] = results;
        Ok(result)
    }

    /// Deletes each of `services` that is still `wanted`. A failure is that Service's result, and stops no other.
    async fn delete_each(
        &self,
        call: &Call,
        services: Vec<Service>,
        how: Deletion,
        wanted: &(dyn Fn(&Service) -> bool + Sync),
    ) -> Vec<ServiceResult> {
        let delete = |service: Service| async move {
            let key = service.key();
            let uid = service.metadata.uid.clone();
            let same_and_wanted = |live: &Service| Ok(live.metadata.uid == uid && wanted(live));
            Box::pin(self.delete_if(call, service, how, &same_and_wanted))
                .await
                .unwrap_or_else(|error| ServiceResult::failed(key, error))
        };
        concurrently(services.into_iter().map(delete).collect()).await
    }

    /// `allowed` is asked again whenever the Service turns out to have changed.
    pub(super) async fn delete_if(
        &self,
        call: &Call,
        mut live: Service,
        how: Deletion,
        allowed: &(dyn Fn(&Service) -> Result<bool> + Sync),
    ) -> Result<ServiceResult> {
        let key = live.key();
        let mut backoff = Backoff::default();
        let ended = |outcome| Ok(ServiceResult::new(key.clone(), outcome));
        let gone = |last: &Service, outcome| {
            self.base.index.note_gone(&last.metadata);
            ended(outcome)
        };
        // Once a deletion has gone unanswered, it is the likeliest reason why the Service is gone.
        let mut when_gone = Outcome::Absent;
        while allowed(&live)? {
            match self.base.cluster.delete(call, Fence(&live.metadata), how.propagation, how.dry_run).await {
                Ok(None) if how.dry_run => return ended(Outcome::Deleted),
                Ok(None) => return gone(&live, Outcome::Deleted),
                Ok(Some(held)) => {
                    if !how.dry_run {
                        self.base.index.note_read(&held, None);
                    }
                    return Ok(ServiceResult::of(held, Outcome::Terminating));
                }
                Err(Fault::Gone) => return gone(&live, when_gone),
                Err(Fault::Failed(error)) => {
                    backoff.after_lost_reply(call, error).await?;
                    when_gone = Outcome::Deleted;
                }
                Err(_lost_race) => backoff.pause(call, &key).await?,
            }
            match self.base.get_persistently(call, &key).await? {
                Some(changed) => live = changed,
                None => return gone(&live, when_gone),
            }
        }
        ended(Outcome::Skipped)
    }

    /// The deletions have been made, whatever becomes of the wait.
    async fn outlast_or_report(&self, call: &Call, results: &mut [ServiceResult], how: Deletion) -> Answer<()> {
        let outcome = self.outlast_finalizers(call, results, how).await;
        outcome.map_err(|error| CallError::with_results(error, results.to_vec()))
    }

    /// Waits for the terminating ones among `results` to go, and updates them.
    pub(super) async fn outlast_finalizers(
        &self,
        call: &Call,
        results: &mut [ServiceResult],
        how: Deletion,
    ) -> Result<()> {
        if how.dry_run || how.wait.is_zero() || results.iter().all(|result| result.outcome != Outcome::Terminating) {
            return Ok(());
        }
        let _slot = self.base.lifecycle.open_wait(call)?;
        let end = Instant::now() + how.wait.min(call.remaining().saturating_sub(LAST_LOOK));
        for result in results.iter_mut().filter(|result| result.outcome == Outcome::Terminating) {
            let Some(held) = result.service.take() else { continue };
            *result = match self.until_gone(call, held, end).await? {
                Some(held) => ServiceResult::of(self.base.with_annotations(call, held).await, Outcome::Terminating),
                None => ServiceResult::new(result.key.clone(), Outcome::Deleted),
            };
        }
        Ok(())
    }

    /// Returns the Service if it is still there at `end`.
    async fn until_gone(&self, call: &Call, held: Service, end: Instant) -> Result<Option<Service>> {
        let (key, uid) = (held.key(), held.metadata.uid.clone());
        let mut follower = Follower::new(self.base.index.subscribe(&key)?, Some(held.clone()));
        loop {
            let seen = follower.look().map(|seen| seen.service.filter(|service| service.metadata.uid == uid));
            match seen {
                Some(None) => return Ok(None),
                Some(Some(service)) if Instant::now() >= end => return Ok(Some(Service::clone(&service))),
                None if Instant::now() >= end => {
                    let live = self.base.cluster.get(call, &key).await;
                    return Ok(live.map_or(Some(held), |live| live.filter(|live| live.metadata.uid == uid)));
                }
                _ => {}
            }
            tokio::select! {
                () = follower.changed() => {}
                () = sleep_until(end) => {}
                () = self.base.lifecycle.draining.cancelled() => return Err(shutting_down()),
            }
        }
    }
}
