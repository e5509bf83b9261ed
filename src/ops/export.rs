//! Makes, reads and deletes a Service's export. `wait` follows a new export, `restore` makes one again after a
//! re-creation, and `polls` paces the reads of both.

mod polls;
mod restore;
mod wait;

use std::time::Duration;

use tokio::time::{Instant, sleep_until};

use self::{
    polls::{Pace, Window},
    wait::ExportWait,
};
use super::{Ops, lifecycle::shutting_down, retry::Backoff};
use crate::{
    cluster::{Call, Fault, Fence},
    model::{
        ensure::outcome::Outcome,
        error::{Error, Reason, Result},
        export::{self, Export, ServiceExport},
        names::ServiceKey,
        service::Service,
    },
};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(100);

pub struct ExportRequest {
    pub key: ServiceKey,
    pub cluster_id: Option<String>,
    /// `None`: the default.
    pub timeout: Option<Duration>,
    pub skip_dns: bool,
    pub require_confirmed: bool,
}

#[derive(Debug)]
pub struct Exported {
    pub export: Export,
    pub warnings: Vec<String>,
}

/// What the calls about exports share.
#[derive(Default)]
pub struct Exports {
    polls: polls::Polls,
    restorations: restore::Restorations,
}

impl Ops {
    pub async fn export(&self, call: &Call, request: ExportRequest) -> Result<Exported> {
        let start = Instant::now();
        let timeout = request.timeout.unwrap_or(DEFAULT_TIMEOUT);
        let call = &call.waiting(timeout);
        let window = Window { start, end: (start + timeout).min(call.deadline) };
        let _slot = self.lifecycle.open_wait(call)?;
        loop {
            let service = self.exportable(call, &request.key).await?;
            let object = self.ensure_export(call, &service, None).await?;
            if !object.metadata.is_terminating() {
                return ExportWait::new(self, call, &request, window).run(object).await;
            }
            tokio::select! {
                released = self.until_released(call, &request.key, window) => released?,
                () = sleep_until(window.end) => return Err(held(&object).note("export again once it has gone")),
                () = self.lifecycle.draining.cancelled() => return Err(shutting_down()),
            }
        }
    }

    pub async fn get_export(&self, call: &Call, key: &ServiceKey) -> Result<Export> {
        self.serves(key.namespace())?;
        let name = export::dns_name(key, None, &self.settings.clusterset_domain);
        Ok(Export::new(self.cluster.get_export(call, key).await?, name, Vec::new()))
    }

    pub async fn unexport(&self, call: &Call, key: &ServiceKey) -> Result<Outcome> {
        self.serves(key.namespace())?;
        self.call_off_restoration(call, key).await?;
        let mut backoff = Backoff::default();
        while let Some(export) = self.cluster.get_export(call, key).await? {
            match self.cluster.delete_export(call, Fence(&export.metadata)).await {
                Ok(held) => return Ok(if held { Outcome::Terminating } else { Outcome::Deleted }),
                Err(Fault::Failed(error)) => return Err(error),
                Err(_lost_race) => backoff.pause(call, key).await?,
            }
        }
        Ok(Outcome::Absent)
    }

    async fn exportable(&self, call: &Call, key: &ServiceKey) -> Result<Service> {
        let service = self.existing(call, key).await?;
        if service.spec.is_external_name() {
            let message = format!("Service {key} is an ExternalName, which cannot be exported");
            return Err(Error::new(Reason::ExportInvalid, message));
        }
        if service.metadata.is_terminating() {
            let message = format!("Service {key} is being deleted, so it cannot be exported");
            return Err(Error::new(Reason::ServiceTerminating, message));
        }
        Ok(service)
    }

    /// Returns the export of `service`, or a terminating one that is in its way. A new one takes over the settings of
    /// `earlier`.
    async fn ensure_export(
        &self,
        call: &Call,
        service: &Service,
        earlier: Option<&ServiceExport>,
    ) -> Result<ServiceExport> {
        let key = service.key();
        let mut backoff = Backoff::default();
        loop {
            let attempt = match self.cluster.get_export(call, &key).await? {
                None => self.cluster.create_export(call, &ServiceExport::owned_by(service, earlier)).await,
                Some(export) if export.is_left_over(service) && !export.metadata.is_terminating() => {
                    // Unless it is our read of the Service that is out of date.
                    if self.existing(call, &key).await?.metadata.uid != service.metadata.uid {
                        return Err(Fault::Conflict.into());
                    }
                    self.cluster.delete_export(call, Fence(&export.metadata)).await.and(Err(Fault::Gone))
                }
                Some(export) => Ok(export),
            };
            match attempt {
                Ok(export) => return Ok(export),
                Err(Fault::Failed(error)) => return Err(error),
                Err(_look_again) => backoff.pause(call, &key).await?,
            }
        }
    }

    /// Returns once no terminating export is in the way of a new one.
    async fn until_released(&self, call: &Call, key: &ServiceKey, window: Window) -> Result<()> {
        let is_held = |export: ServiceExport| export.metadata.is_terminating();
        while self.poll_export(call, key, window, Pace::AWAITED).await?.is_some_and(is_held) {}
        Ok(())
    }
}

fn held(export: &ServiceExport) -> Error {
    let key = export.metadata.key();
    let finalizers = export.metadata.finalizers.join(", ");
    let message = format!("an earlier export of {key} is being deleted, and is held by the finalizers {finalizers}");
    Error::new(Reason::ExportPending, message)
}

#[cfg(test)]
mod tests;
