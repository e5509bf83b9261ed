//! Replaces a Service whose immutable fields must change. A bad definition never costs the live Service.

use std::{collections::HashSet, sync::Arc, time::Duration};

use super::{Ops, retry::Backoff};
use crate::{
    cluster::{Call, Fault, Fence, Propagation, Reply},
    model::{
        error::{Error, Reason},
        export::ServiceExport,
        kept,
        outcome::{ServiceResult, Written},
        service::{Service, cluster_ips, node_ports},
    },
};

/// For each step once the old Service is gone, however little time the caller has left.
const STEP_TIME: Duration = Duration::from_secs(15);

impl Ops {
    pub(super) async fn recreate(
        self: &Arc<Self>,
        call: &Call,
        live: Service,
        target: Service,
        dry_run: bool,
    ) -> Reply<ServiceResult> {
        self.rehearse(call, &live, &target).await?;
        if dry_run {
            self.cluster.delete(call, Fence(&live.metadata), Propagation::Background, true).await?;
            let written = Written { service: target.clone(), warnings: Vec::new() };
            return Ok(ServiceResult::judge(Some(&live), &target, written, true));
        }
        let (export, warning) = match self.cluster.get_export(call, &live.key()).await {
            Ok(export) => (export, None),
            Err(Fault::Failed(error)) if error.reason == Reason::Forbidden => (
                None,
                Some("ServiceExports may not be read, so if the Service was exported, export it again".to_owned()),
            ),
            Err(fault) => return Err(fault),
        };
        let (ops, own_call) = (self.clone(), call.clone());
        let replace = async move { Ok(ops.replace(&own_call, live, target, export).await) };
        let mut result = self.lifecycle.detach(call, replace).await??;
        result.warnings.extend(warning);
        Ok(result)
    }

    /// A dry run of the creation. `AlreadyExists` comes only after validation and admission, so it is a pass.
    async fn rehearse(&self, call: &Call, live: &Service, target: &Service) -> Reply<()> {
        let (ips, ports): (HashSet<_>, HashSet<_>) =
            (cluster_ips(&live.spec).collect(), node_ports(&live.spec).collect());
        let mut rehearsal = target.clone();
        kept::remove_allocations(&mut rehearsal.spec, |ip| ips.contains(ip), |port| ports.contains(&port));
        match self.cluster.create(call, &rehearsal, true).await {
            Ok(_) | Err(Fault::AlreadyExists) => Ok(()),
            Err(Fault::Failed(error)) if error.reason == Reason::QuotaExceeded => {
                Err(error.note("recreate needs room for one more Service, so the old one was left as it is").into())
            }
            Err(fault) => Err(fault),
        }
    }

    async fn replace(
        &self,
        call: &Call,
        live: Service,
        target: Service,
        export: Option<ServiceExport>,
    ) -> Reply<ServiceResult> {
        match self.cluster.delete(&call.renewed(STEP_TIME), Fence(&live.metadata), Propagation::Background, false).await
        {
            // With no answer, the deletion may have happened, and stopping here would lose the Service.
            Err(Fault::Failed(error)) if is_transient(&error) => {}
            other => drop(other?),
        }
        let error = match self.create_insistently(call, &target).await {
            Ok(written) => {
                let warning = self.export_again(call, &written.service, export).await;
                let mut result = ServiceResult::judge(Some(&live), &target, written, false);
                result.warnings.extend(warning);
                return Ok(result);
            }
            Err(Fault::Failed(error)) => error,
            Err(lost_race) => return Err(lost_race),
        };

        let old = Service { metadata: live.metadata.portable(), spec: live.spec, ..Service::default() };
        let note = match self.create_insistently(call, &old).await {
            Ok(written) => {
                let warning = self
                    .export_again(call, &written.service, export)
                    .await
                    .map(|w| format!("; {w}"))
                    .unwrap_or_default();
                format!("the old Service was put back, with a new UID{warning}")
            }
            Err(Fault::AlreadyExists) => return Err(Fault::AlreadyExists),
            Err(fault) => {
                tracing::error!(service = %old.key(), spec = %serde_json::json!(old.spec), "a Service was lost in a failed re-creation");
                format!("the old Service was deleted and could not be put back: {fault}")
            }
        };
        // Without its fields, the error is not reworded on its way up, which would lose the note.
        Err(Error { violations: Vec::new(), ..error.context("the replacement was refused").note(note) }.into())
    }

    /// Tries again while the old Service's IPs, ports or share of a quota may not have been released yet.
    async fn create_insistently(&self, call: &Call, service: &Service) -> Reply<Written> {
        let (call, mut backoff) = (call.renewed(STEP_TIME), Backoff::default());
        loop {
            let error = match self.cluster.create(&call, service, false).await {
                Err(Fault::Failed(error)) => error,
                other => return other,
            };
            if matches!(self.cluster.get(&call, &service.key()).await, Ok(Some(_))) {
                return Err(Fault::AlreadyExists);
            }
            let patience = match error.reason {
                Reason::AlreadyAllocated => 3,
                Reason::QuotaExceeded => 12,
                _ if is_transient(&error) => u32::MAX,
                _ => 0,
            };
            if backoff.tries() >= patience || backoff.pause(&call, &service.key()).await.is_err() {
                return Err(error.into());
            }
        }
    }

    /// Returns a warning if that failed.
    async fn export_again(&self, call: &Call, service: &Service, earlier: Option<ServiceExport>) -> Option<String> {
        let error = self.ensure_export(&call.renewed(STEP_TIME), service, Some(&earlier?)).await.err()?;
        Some(format!("its export could not be made again: {error}"))
    }
}

fn is_transient(error: &Error) -> bool {
    matches!(error.reason, Reason::ClusterUnreachable | Reason::ClusterSlow)
}
