//! Makes, reads and deletes a Service's export.

use std::{sync::Arc, time::Duration};

use tokio::time::{Instant, sleep_until};

use super::{
    objects::{ensure_export, held},
    polls::{Polls, Window},
    restore::Restorations,
    wait::{ExportRequest, ExportWait, Exported},
};
use crate::{
    call::Call,
    cluster::{Fault, Fence},
    dns::Resolver,
    model::{
        ensure::outcome::Outcome,
        error::{Error, Reason, Result},
        export::{self, Export},
        names::ServiceKey,
        service::Service,
    },
    ops::base::{Backoff, Base, shutting_down},
};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(100);

pub struct Exports {
    base: Arc<Base>,
    polls: Arc<Polls>,
    restorations: Arc<Restorations>,
}

impl Exports {
    pub fn new(base: Arc<Base>, resolver: Arc<dyn Resolver>) -> Self {
        let polls = Arc::new(Polls::new(base.cluster.clone(), resolver));
        Self { restorations: Arc::new(Restorations::new(base.clone(), polls.clone())), base, polls }
    }

    pub fn restorations(&self) -> Arc<Restorations> {
        self.restorations.clone()
    }

    pub async fn export(&self, call: &Call, request: ExportRequest) -> Result<Exported> {
        let start = Instant::now();
        let timeout = request.timeout.unwrap_or(DEFAULT_TIMEOUT);
        let call = &call.waiting(timeout);
        let window = Window { start, end: (start + timeout).min(call.deadline) };
        let _slot = self.base.lifecycle.open_wait(call)?;
        loop {
            let service = self.exportable(call, &request.key).await?;
            self.base.lifecycle.may_write()?;
            let object = ensure_export(&self.base, call, &service, None).await?;
            if !object.metadata.is_terminating() {
                let mut exported = ExportWait::new(&self.base, &self.polls, call, &request, window).run(object).await?;
                exported.warnings.extend(self.lack_of_endpoints(call, &service).await);
                exported.export.ports = service.spec.ports;
                return Ok(exported);
            }
            tokio::select! {
                released = self.polls.until_released(call, &request.key, window) => released?,
                () = sleep_until(window.end) => return Err(held(&object).note("export again once it has gone")),
                () = self.base.lifecycle.draining.cancelled() => return Err(shutting_down()),
            }
        }
    }

    pub async fn get_export(&self, call: &Call, key: &ServiceKey) -> Result<Export> {
        self.base.serves(key.namespace())?;
        let name = export::dns_name(key, None, &self.base.settings.clusterset_domain);
        Ok(Export::new(self.base.cluster.get_export(call, key).await?, name, Vec::new()))
    }

    pub async fn unexport(&self, call: &Call, key: &ServiceKey) -> Result<Outcome> {
        self.base.serves(key.namespace())?;
        self.restorations.call_off(call, key).await?;
        let mut backoff = Backoff::default();
        while let Some(export) = self.base.cluster.get_export(call, key).await? {
            self.base.lifecycle.may_write()?;
            match self.base.cluster.delete_export(call, Fence(&export.metadata)).await {
                Ok(held) => return Ok(if held { Outcome::Terminating } else { Outcome::Deleted }),
                Err(Fault::Failed(error)) => return Err(error),
                Err(_lost_race) => backoff.pause(call, key).await?,
            }
        }
        Ok(Outcome::Absent)
    }

    /// That is no reason to refuse an export, as some operators export a Service before they make its Pods.
    async fn lack_of_endpoints(&self, call: &Call, service: &Service) -> Option<String> {
        let slices = self.base.slices_of(call, &service.key()).await.ok()?;
        (!slices.iter().any(|slice| slice.gets_traffic_of(service))).then(|| {
            format!("Service {} has no ready endpoint, so this cluster answers none of its traffic yet", service.key())
        })
    }

    async fn exportable(&self, call: &Call, key: &ServiceKey) -> Result<Service> {
        let service = self.base.existing(call, key).await?;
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
}
