//! Waits for an export to work: for its controller to take it, and for its name to resolve.

use std::{net::IpAddr, time::Duration};

use futures::{StreamExt, stream::FuturesUnordered};
use tokio::time::{Instant, sleep, sleep_until};

use super::polls::{Pace, Polls, Window};
use crate::{
    call::Call,
    model::{
        error::{Error, Reason, Result},
        export::{self, Export, Import, Proof, ServiceExport},
        names::ServiceKey,
    },
    ops::base::{Base, shutting_down},
};

/// For the read that makes the answer's conditions as fresh as its addresses.
const LAST_READ: Duration = Duration::from_secs(1);
/// The DNS server learns of an import from a watch of its own.
const DNS_LAG: Duration = Duration::from_millis(250);
const TIME_FOR_AN_IP: Duration = Duration::from_secs(2);
/// Between queries for a name that has no import.
const BLIND_PAUSE: Duration = Duration::from_secs(20);

pub struct ExportRequest {
    pub key: ServiceKey,
    pub cluster_id: Option<String>,
    /// `None`: the default.
    pub timeout: Option<Duration>,
    pub skip_dns: bool,
    pub proof: Proof,
}

#[derive(Debug)]
pub struct Exported {
    pub export: Export,
    pub warnings: Vec<String>,
}

pub struct ExportWait<'a> {
    base: &'a Base,
    polls: &'a Polls,
    call: &'a Call,
    request: &'a ExportRequest,
    window: Window,
    dns_name: String,
}

/// What a wait has seen. It is kept apart from the wait, so that it is still there after a timeout.
struct Seen {
    /// `None`: it has been deleted.
    object: Option<ServiceExport>,
    ips: Vec<IpAddr>,
    dns_error: String,
}

impl<'a> ExportWait<'a> {
    pub fn new(base: &'a Base, polls: &'a Polls, call: &'a Call, request: &'a ExportRequest, window: Window) -> Self {
        let dns_name = export::dns_name(&request.key, request.cluster_id.as_deref(), &base.settings.clusterset_domain);
        Self { base, polls, call, request, window, dns_name }
    }

    pub async fn run(self, object: ServiceExport) -> Result<Exported> {
        let dns_error = "the DNS server has not answered".to_owned();
        let mut seen = Seen { object: Some(object), ips: Vec::new(), dns_error };
        tokio::select! {
            biased;
            followed = self.follow(&mut seen) => followed?,
            () = sleep_until(self.window.end) => self.refresh(&mut seen).await,
            () = self.base.lifecycle.draining.cancelled() => return Err(shutting_down()),
        }
        self.answer(seen)
    }

    /// Returns once the export works or is refused.
    async fn follow(&self, seen: &mut Seen) -> Result<()> {
        loop {
            // DNS comes second, as an answer from before the confirmation may hold only other clusters' addresses.
            while self.lacks_confirmation(&seen.object) && !is_refused(&seen.object) {
                seen.object = self.poll(Pace::AWAITED).await?;
            }
            if self.request.skip_dns {
                return Ok(());
            }
            tokio::select! {
                biased;
                refused = self.until_refused(&mut seen.object) => return refused,
                ips = self.until_imported_and_resolved(&mut seen.dns_error) => seen.ips = ips,
            }
            self.refresh(seen).await;
            if !self.lacks_confirmation(&seen.object) {
                return Ok(());
            }
            seen.ips.clear();
        }
    }

    fn lacks_confirmation(&self, object: &Option<ServiceExport>) -> bool {
        self.request.proof != Proof::None && !has(object, self.request.proof)
    }

    async fn poll(&self, pace: Pace) -> Result<Option<ServiceExport>> {
        self.polls.poll_export(self.call, &self.request.key, self.window, pace).await
    }

    /// Reads the object once more, if that can be done quickly.
    async fn refresh(&self, seen: &mut Seen) {
        let call = self.call.until(self.call.deadline.min(Instant::now() + LAST_READ));
        if let Ok(fresh) = self.base.cluster.get_export(&call, &self.request.key).await {
            seen.object = fresh;
        }
    }

    async fn until_refused(&self, object: &mut Option<ServiceExport>) -> Result<()> {
        while !is_refused(object) {
            *object = self.poll(Pace::BACKGROUND).await?;
        }
        Ok(())
    }

    /// A DNS server may remember a denial for 30 s, so a query that comes before the import only delays the answer.
    async fn until_imported_and_resolved(&self, last_error: &mut String) -> Vec<IpAddr> {
        tokio::select! {
            () = self.until_imported() => self.until_resolved(last_error).await,
            ips = self.until_resolved_without_an_import(last_error) => ips,
        }
    }

    /// Returns at once if imports cannot be read.
    async fn until_imported(&self) {
        let (key, mut seen_at) = (&self.request.key, None);
        let mut import = self.base.cluster.get_import(self.call, key).await.map_err(Error::from);
        loop {
            match import {
                Ok(Import::Missing) => {}
                Ok(Import::WithoutIp) if seen_at.get_or_insert_with(Instant::now).elapsed() < TIME_FOR_AN_IP => {}
                Ok(Import::WithoutIp | Import::Complete) => return sleep(DNS_LAG).await,
                Err(error) if error.is_transient() => {}
                Ok(Import::Unknown) | Err(_) => return,
            }
            import = self.polls.poll_import(self.call, key, self.window).await;
        }
    }

    /// Some implementations make no imports.
    async fn until_resolved_without_an_import(&self, last_error: &mut String) -> Vec<IpAddr> {
        let last_chance = self.window.end - LAST_READ.min((self.window.end - self.window.start) / 4);
        while Instant::now() < last_chance {
            match self.polls.poll_dns(&self.dns_name, last_chance.min(Instant::now() + BLIND_PAUSE)).await {
                Ok(ips) => return ips,
                Err(error) => *last_error = format!("{error}, and the cluster has no ServiceImport of that name"),
            }
        }
        std::future::pending().await
    }

    /// Queries overlap, so that one that is lost does not delay the news.
    async fn until_resolved(&self, last_error: &mut String) -> Vec<IpAddr> {
        let next_slot = || self.polls.next_slot(&self.dns_name, self.window, Pace::AWAITED);
        let mut slot = next_slot();
        let mut queries: FuturesUnordered<_> =
            [Instant::now(), slot].into_iter().map(|slot| self.polls.poll_dns(&self.dns_name, slot)).collect();
        loop {
            tokio::select! {
                biased;
                Some(answer) = queries.next() => match answer {
                    Ok(ips) => return ips,
                    Err(error) => *last_error = error,
                },
                () = sleep_until(slot) => {
                    slot = next_slot();
                    queries.push(self.polls.poll_dns(&self.dns_name, slot));
                }
            }
        }
    }

    fn answer(self, Seen { object, ips, dns_error }: Seen) -> Result<Exported> {
        let ExportRequest { key, skip_dns, .. } = self.request;
        if let Some(refusal) = object.as_ref().and_then(ServiceExport::refusal) {
            let message = format!("the export of Service {key} was refused: {refusal}");
            return Err(Error::new(Reason::ExportInvalid, message));
        }
        let conditions = object.as_ref().map_or("the ServiceExport has been deleted".into(), ServiceExport::describe);
        let conflict = object.as_ref().and_then(ServiceExport::conflict);
        let pending = |message: String| {
            let error = Error::new(Reason::ExportPending, message).note(&conditions);
            if conflict.is_some() { error.note("it is in conflict with another cluster's export") } else { error }
        };
        let waited = self.window.start.elapsed().as_secs_f64();
        if self.lacks_confirmation(&object) {
            let error = pending(format!("this cluster's export of Service {key} is not confirmed after {waited:.1}s"));
            if has(&object, Proof::AnySign) {
                return Err(error.note("AWS Cloud Map never writes conditions, so with it leave out require_confirmed"));
            }
            return Err(error);
        }
        if !skip_dns && ips.is_empty() {
            return Err(pending(format!("{} does not resolve after {waited:.1}s: {dns_error}", self.dns_name)));
        }

        let mut warnings = Vec::new();
        if let Some(conflict) = conflict {
            warnings.push(format!("another cluster exports this Service differently, which is a conflict: {conflict}"));
        }
        if !skip_dns && !has(&object, Proof::AnySign) {
            let name = &self.dns_name;
            warnings.push(format!("{name} resolves, but another cluster may be the one answering: {conditions}"));
        }
        Ok(Exported { export: Export::new(object, self.dns_name, ips), warnings })
    }
}

fn has(object: &Option<ServiceExport>, proof: Proof) -> bool {
    object.as_ref().is_some_and(|object| object.has(proof))
}

fn is_refused(object: &Option<ServiceExport>) -> bool {
    object.as_ref().and_then(ServiceExport::refusal).is_some()
}
