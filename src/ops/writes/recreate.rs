//! Replaces a Service whose immutable fields must change. A bad definition never costs the live Service.
//!
//! From the deletion on, an outage only delays each step: the Service may exist nowhere but in this process.

use std::{collections::HashSet, sync::Arc};

use super::{replacement, state::Writes};
use crate::{
    call::{Call, Effects},
    cluster::{Fault, Fence, LONGEST_REQUEST, Propagation, Reply},
    model::{
        ensure::{
            carry_over, diff,
            outcome::{ServiceResult, Written},
        },
        error::{Error, Reason},
        export::ServiceExport,
        names::ServiceKey,
        service::Service,
    },
    ops::base::{Backoff, Missing, Recreation, persistently, through_outages},
};

const PERHAPS_DELETED: &str = "the old Service may or may not have been deleted, so call again";
const LOSES_ENDPOINTS: &str = "the Service has no selector, and its Endpoints object and the EndpointSlices that it owns go with it; write them again";

impl Writes {
    pub(in crate::ops) async fn recreate(
        self: &Arc<Self>,
        call: &Call,
        live: Service,
        target: Service,
        dry_run: bool,
    ) -> Reply<ServiceResult> {
        self.rehearse(call, &live, &target).await?;
        let loses_endpoints =
            (!live.spec.selects_pods() && !target.spec.selects_pods() && !target.metadata.may_have_own_slices())
                .then(|| LOSES_ENDPOINTS.to_owned());
        if dry_run {
            self.base.cluster.delete(call, Fence(&live.metadata), Propagation::Background, true).await?;
            let written = Written { service: target.clone(), warnings: loses_endpoints.into_iter().collect() };
            return Ok(ServiceResult::judge(Some(&live), &target, written, true));
        }
        let (export, warning) = match self.restorations.export_to_restore(call, &live).await {
            Ok(export) => (export, None),
            Err(error) if error.reason == Reason::Forbidden => (
                None,
                Some("ServiceExports may not be read, so if the Service was exported, export it again".to_owned()),
            ),
            Err(error) => return Err(error.into()),
        };
        let recreation = self.base.lifecycle.begin_recreation(live.key())?;
        let (writes, own_call) = (self.clone(), call.clone());
        let replace = async move { writes.replace(&own_call, live, target, export, recreation).await };
        let mut result = self.base.lifecycle.detach(call, replace).await?;
        result.warnings.extend(warning.into_iter().chain(loses_endpoints));
        Ok(result)
    }

    /// A dry run of the creation. `AlreadyExists` comes only after validation and admission, so it is a pass.
    async fn rehearse(&self, call: &Call, live: &Service, target: &Service) -> Reply<()> {
        let ips: HashSet<&str> = live.spec.ips().collect();
        let ports: HashSet<i32> = live.spec.node_ports().collect();
        let mut rehearsal = target.clone();
        carry_over::remove_allocations(&mut rehearsal.spec, |ip| ips.contains(ip), |port| ports.contains(&port));
        match persistently(call, || self.base.cluster.create(call, &rehearsal, true)).await {
            Ok(_) | Err(Fault::AlreadyExists) => Ok(()),
            Err(Fault::Failed(error)) if error.reason == Reason::QuotaExceeded => {
                Err(error.note("recreate needs room for one more Service, so the old one was left as it is").into())
            }
            Err(fault) => Err(fault),
        }
    }

    async fn replace(
        self: &Arc<Self>,
        call: &Call,
        live: Service,
        target: Service,
        export: Option<ServiceExport>,
        recreation: Recreation,
    ) -> Reply<ServiceResult> {
        // If svcops is killed before the creation, this is all that is left of the Service.
        let replacement = replacement::manifest(&target, export.as_ref());
        tracing::warn!(service = %live.key(), old_spec = %serde_json::json!(live.spec), %replacement, "re-creating");
        recreation.keep(&replacement);
        self.delete_insistently(call, &live, &recreation).await?;
        recreation.now_lacks(Missing::Service);
        self.base.index.note_gone(&live.metadata);
        let (mut created, restored) = match self.create_insistently(call, &target).await {
            Err(Fault::Failed(error)) => {
                let (fault, restored) = self.put_back(call, &live, error).await;
                (Err(fault), restored)
            }
            other => (other, None),
        };

        // What follows only puts things back.
        let call = &call.with_effects(Effects::default());
        // Whichever Service has taken the old one's place, even one whose creation went unanswered, gets the export.
        let successor = match &created {
            Ok(written) => Some(written.service.clone()),
            Err(_) if restored.is_some() => restored,
            Err(_) => self.get_insistently(call, &live.key()).await,
        };
        let is_target = |found: &&Service| diff::overridden(&target, found).is_empty();
        if let (Err(Fault::AlreadyExists), Some(found)) = (&created, successor.as_ref().filter(is_target)) {
            created = Ok(Written { service: found.clone(), warnings: Vec::new() });
        }
        if successor.is_some() {
            recreation.now_lacks(if export.is_some() { Missing::Export } else { Missing::Nothing });
        }
        let mut warning = None;
        if let (Some(successor), Some(export)) = (successor, export) {
            warning = self.restorations.restore_export(call, successor, export, recreation).await;
        }
        match (created, warning) {
            (Ok(mut written), warning) => {
                written.warnings.extend(warning);
                Ok(ServiceResult::judge(Some(&live), &target, written, false))
            }
            (Err(fault), Some(warning)) => Err(Error::from(fault).note(warning).into()),
            (Err(fault), None) => Err(fault),
        }
    }

    /// Restores `old` after its replacement was refused with `error`, and says how that went. Returns the restored Service too.
    async fn put_back(&self, call: &Call, old: &Service, error: Error) -> (Fault, Option<Service>) {
        let copy = Service::new(old.metadata.portable(), old.spec.clone());
        let restored = match self.create_insistently(&call.with_effects(Effects::default()), &copy).await {
            Ok(written) => Ok(written.service),
            // That may be this very copy, if its creation went unanswered.
            Err(Fault::AlreadyExists) => match self.get_insistently(call, &old.key()).await {
                Some(found) if diff::overridden(&copy, &found).is_empty() => Ok(found),
                _ => return (Fault::AlreadyExists, None),
            },
            Err(fault) => Err(fault),
        };
        let note = match &restored {
            Ok(_) if old.spec.selects_pods() => "the old Service was put back, with a new UID".into(),
            Ok(_) => format!("the old Service was put back, with a new UID; {LOSES_ENDPOINTS}"),
            Err(fault) => {
                tracing::error!(service = %old.key(), "a Service was lost in a failed re-creation");
                format!("the old Service was deleted and could not be put back: {fault}")
            }
        };
        // Without its fields, the error is not reworded on its way up, which would lose the note.
        let error = Error { violations: Vec::new(), ..error.context("the replacement was refused").note(note) };
        (error.into(), restored.ok())
    }

    /// A deletion that got no answer may have happened or may yet happen, so it is repeated until that is known.
    async fn delete_insistently(&self, call: &Call, live: &Service, recreation: &Recreation) -> Reply<()> {
        recreation.now_lacks(Missing::PerhapsService);
        let mut tries = 0_u32;
        let delete = |call| {
            tries += 1;
            async move { self.base.cluster.delete(&call, Fence(&live.metadata), Propagation::Background, false).await }
        };
        match through_outages(call, delete).await {
            Ok(_) => Ok(()),
            Err(Fault::Gone) if tries > 1 => Ok(()),
            // A refusal of this try says nothing of an earlier one.
            Err(Fault::Failed(error)) if tries > 1 => Err(error.note(PERHAPS_DELETED).into()),
            Err(fault) => {
                recreation.now_lacks(Missing::Nothing);
                Err(fault)
            }
        }
    }

    /// Also tries again while the old Service's IPs, ports or share of a quota may not have been released yet.
    async fn create_insistently(&self, call: &Call, service: &Service) -> Reply<Written> {
        let (key, mut backoff) = (service.key(), Backoff::default());
        loop {
            let create = |call| async move { self.base.cluster.create(&call, service, false).await };
            let error = match through_outages(call, create).await {
                Err(Fault::Failed(error)) => error,
                other => return other,
            };
            // What is in the way may be this very Service, if its creation went unanswered.
            if self.get_insistently(call, &key).await.is_some() {
                return Err(Fault::AlreadyExists);
            }
            let patience = match error.reason {
                Reason::AlreadyAllocated => 3,
                // An API server that has just started refuses requests until it has read its RBAC rules.
                Reason::QuotaExceeded | Reason::Forbidden => 12,
                _ => 0,
            };
            if backoff.tries() >= patience || backoff.pause(&call.renewed(LONGEST_REQUEST), &key).await.is_err() {
                return Err(error.into());
            }
        }
    }

    /// `None` also if the read is refused.
    async fn get_insistently(&self, call: &Call, key: &ServiceKey) -> Option<Service> {
        through_outages(call, |call| async move { self.base.cluster.get(&call, key).await }).await.ok().flatten()
    }
}
