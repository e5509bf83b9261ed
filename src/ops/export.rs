//! Exports a Service, following the export's conditions and its DNS name side by side.

use std::{net::IpAddr, time::Duration};

use futures::{StreamExt, stream::FuturesUnordered};
use tokio::time::{Instant, MissedTickBehavior, interval, sleep, sleep_until};

use super::{Ops, lifecycle::shutting_down, retry::Backoff};
use crate::{
    cluster::{Call, Fault, Fence},
    model::{
        ensure::outcome::Outcome,
        error::{Error, Reason, Result},
        export::{self, Export, ExportState, ServiceExport},
        names::ServiceKey,
        service::Service,
    },
};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(100);
const DNS_INTERVAL: Duration = Duration::from_millis(250);
/// The conditions are read often at first, and then this often.
const SLOWEST_POLL: Duration = Duration::from_secs(2);
/// For the read that makes the answer's conditions as fresh as its addresses.
const LAST_READ: Duration = Duration::from_secs(1);

pub struct ExportRequest {
    pub key: ServiceKey,
    pub cluster_id: Option<String>,
    /// `None`: the default.
    pub timeout: Option<Duration>,
    pub skip_dns: bool,
}

pub struct Exported {
    pub export: Export,
    pub warnings: Vec<String>,
}

impl Ops {
    pub async fn export(&self, call: &Call, request: ExportRequest) -> Result<Exported> {
        let started = Instant::now();
        let key = &request.key;
        let timeout = request.timeout.unwrap_or(DEFAULT_TIMEOUT);
        let call = &call.waiting(timeout);
        let _slot = self.lifecycle.open_wait()?;
        let service = self.existing(call, key).await?;
        if service.spec.is_external_name() {
            return Err(Error::new(
                Reason::ExportInvalid,
                format!("Service {key} is an ExternalName, which cannot be exported"),
            ));
        }
        if service.metadata.is_terminating() {
            return Err(Error::new(
                Reason::ServiceTerminating,
                format!("Service {key} is being deleted, so it cannot be exported"),
            ));
        }
        let mut object = Some(self.ensure_export(call, &service, None).await?);
        let name = export::dns_name(key, request.cluster_id.as_deref(), &self.settings.clusterset_domain);

        let mut ips = Vec::new();
        if !request.skip_dns {
            let mut dns_error = "the DNS server has not answered".to_owned();
            let end = (started + timeout).min(call.deadline);
            tokio::select! {
                biased;
                stopped = self.until_refused(call, key, &mut object) => stopped?,
                found = self.until_resolved(&name, &mut dns_error) => ips = found,
                () = sleep_until(end) => {}
                () = self.lifecycle.draining.cancelled() => return Err(shutting_down()),
            }
            if let Ok(fresh) =
                self.cluster.get_export(&call.until(call.deadline.min(Instant::now() + LAST_READ)), key).await
            {
                object = fresh;
            }
            if ips.is_empty() && object.as_ref().and_then(ServiceExport::refusal).is_none() {
                let conditions =
                    object.map_or("the ServiceExport has been deleted".into(), |object| object.describe_conditions());
                let message =
                    format!("{name} does not resolve after {:.1}s: {dns_error}", started.elapsed().as_secs_f64());
                return Err(Error::new(Reason::ExportPending, message).note(conditions));
            }
        }

        if let Some(refusal) = object.as_ref().and_then(ServiceExport::refusal) {
            return Err(Error::new(
                Reason::ExportInvalid,
                format!("the export of Service {key} was refused: {refusal}"),
            ));
        }
        let conflict = object.as_ref().and_then(ServiceExport::conflict);
        let mut warnings: Vec<_> =
            conflict.map(|c| format!("another cluster exports this Service differently: {c}")).into_iter().collect();
        if !request.skip_dns && object.as_ref().is_none_or(|object| object.state() != ExportState::Exported) {
            let conditions =
                object.as_ref().map_or("the ServiceExport has been deleted".into(), ServiceExport::describe_conditions);
            warnings.push(format!("{name} resolves, but another cluster may be the one answering: {conditions}"));
        }
        Ok(Exported { export: Export::new(object, name, ips), warnings })
    }

    pub async fn get_export(&self, call: &Call, key: &ServiceKey) -> Result<Export> {
        self.serves(key.namespace())?;
        let name = export::dns_name(key, None, &self.settings.clusterset_domain);
        Ok(Export::new(self.cluster.get_export(call, key).await?, name, Vec::new()))
    }

    pub async fn unexport(&self, call: &Call, key: &ServiceKey) -> Result<Outcome> {
        self.serves(key.namespace())?;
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

    /// Makes sure that `service` has an export that will last. A new one takes over the settings of `earlier`.
    pub(super) async fn ensure_export(
        &self,
        call: &Call,
        service: &Service,
        earlier: Option<&ServiceExport>,
    ) -> Result<ServiceExport> {
        let (key, started, mut backoff) = (service.key(), Instant::now(), Backoff::default());
        loop {
            let attempt = match self.cluster.get_export(call, &key).await? {
                None => self.cluster.create_export(call, &ServiceExport::owned_by(service, earlier)).await,
                Some(export) if export.metadata.is_terminating() => {
                    if started.elapsed() > Duration::from_secs(5) {
                        let finalizers = export.metadata.finalizers.join(", ");
                        let message = format!(
                            "an earlier export of {key} is being deleted, and is held by the finalizers {finalizers}"
                        );
                        return Err(Error::new(Reason::ExportPending, message).note("export again once it has gone"));
                    }
                    Err(Fault::Conflict)
                }
                Some(export) if export.is_left_over(service) => {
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

    /// Keeps `object` up to date, through outages, until its controller refuses it.
    async fn until_refused(&self, call: &Call, key: &ServiceKey, object: &mut Option<ServiceExport>) -> Result<()> {
        let started = Instant::now();
        while object.as_ref().and_then(ServiceExport::refusal).is_none() {
            sleep((started.elapsed() / 10).clamp(DNS_INTERVAL, SLOWEST_POLL)).await;
            match self.cluster.get_export(call, key).await {
                Ok(fresh) => *object = fresh,
                Err(Fault::Failed(error))
                    if matches!(error.reason, Reason::ClusterUnreachable | Reason::ClusterSlow) => {}
                Err(fault) => return Err(fault.into()),
            }
        }
        Ok(())
    }

    /// Queries overlap, so that one that is lost does not delay the news.
    async fn until_resolved(&self, name: &str, last_error: &mut String) -> Vec<IpAddr> {
        let (mut ticks, mut queries) = (interval(DNS_INTERVAL), FuturesUnordered::new());
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            tokio::select! {
                _ = ticks.tick() => queries.push(self.resolver.resolve(name)),
                Some(answer) = queries.next() => match answer {
                    Ok(ips) => return ips,
                    Err(error) => *last_error = error,
                },
            }
        }
    }
}
