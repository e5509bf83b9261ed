//! WatchServices: all Services that match, and then their changes, from the index.
//!
//! A page is made only when the reader asks for one, from the Services' latest state. So a slow reader has no backlog.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use k8s_openapi::api::core::v1 as core;
use tokio::time::Instant;

use super::{
    base::{Addressed, Base, WaitSlot, shutting_down},
    callers::{Grants, RIGHTS_LAST},
};
use crate::{
    call::Call,
    cluster::{Paging, Query, Right},
    index::{CatalogueSubscription, Changes},
    model::{
        error::{Error, Reason, Result},
        names::{Labels, Namespace, ServiceKey, selects},
        service::Service,
    },
};

const PAGE: usize = 100;
/// The time for the requests that one page may need.
const PAGE_TIME: Duration = Duration::from_secs(30);
/// What a stream remembers of this many Services takes as much memory as one Service of a wait.
const KEYS_PER_SERVICE: usize = 64;

pub struct CatalogueRequest {
    /// `None`: all that the server serves.
    pub namespace: Option<Namespace>,
    pub labels: Labels,
}

pub struct CataloguePage {
    /// Each with how many ready endpoints it has.
    pub present: Vec<(Addressed<Service>, usize)>,
    pub gone: Vec<ServiceKey>,
    pub completes_the_listing: bool,
}

pub struct Catalogues {
    base: Arc<Base>,
    grants: Arc<Grants>,
}

/// One caller's stream. Dropping it frees all that it held.
pub struct Catalogue {
    base: Arc<Base>,
    grants: Arc<Grants>,
    call: Call,
    request: CatalogueRequest,
    subscription: CatalogueSubscription,
    /// The version of each Service that the reader has, and its count of ready endpoints.
    sent: BTreeMap<ServiceKey, (u64, usize)>,
    /// Those to look at again.
    due: BTreeSet<ServiceKey>,
    /// Set while it goes through all Services, to the last that it has looked at.
    scan: Option<Option<ServiceKey>>,
    has_listed: bool,
    confirmed_at: Option<Instant>,
    slot: WaitSlot,
}

impl Catalogues {
    pub fn new(base: Arc<Base>, grants: Arc<Grants>) -> Self {
        Self { base, grants }
    }

    pub async fn open(&self, call: &Call, request: CatalogueRequest) -> Result<Catalogue> {
        let mut catalogue = Catalogue {
            subscription: self.base.index.subscribe_to_catalogue(request.namespace.as_ref())?,
            slot: self.base.lifecycle.open_wait(call)?,
            base: self.base.clone(),
            grants: self.grants.clone(),
            call: call.clone(),
            request,
            sent: BTreeMap::new(),
            due: BTreeSet::new(),
            scan: Some(None),
            has_listed: false,
            confirmed_at: None,
        };
        catalogue.confirm_rights().await?;
        Ok(catalogue)
    }
}

impl Catalogue {
    /// Returns once there is something to send. Not to be called again after an error.
    pub async fn next(&mut self) -> Result<CataloguePage> {
        let draining = self.base.lifecycle.draining.clone();
        draining.run_until_cancelled(self.until_there_is_a_page()).await.ok_or_else(shutting_down)?
    }

    async fn until_there_is_a_page(&mut self) -> Result<CataloguePage> {
        loop {
            let keys = self.next_keys()?;
            let was_idle = keys.is_empty() && self.scan.is_none() && self.due.is_empty();
            let completes_the_listing = self.scan.is_none() && !std::mem::replace(&mut self.has_listed, true);
            let (mut present, mut counts, mut gone) = (Vec::new(), Vec::new(), Vec::new());
            for key in keys {
                let snapshot = self.subscription.snapshot(&key).ok_or_else(watches_are_down)?;
                match snapshot.service.filter(|service| selects(&self.request.labels, &service.metadata.labels)) {
                    None => gone.extend(self.sent.remove_entry(&key).map(|(key, _)| key)),
                    Some(service) => {
                        let state = (service.metadata.version(), snapshot.tally.ready);
                        if self.sent.insert(key, state) != Some(state) {
                            present.push(Arc::unwrap_or_clone(service));
                            counts.push(snapshot.tally.ready);
                        }
                    }
                }
            }
            self.slot.hold_services(self.sent.len() / KEYS_PER_SERVICE)?;
            if completes_the_listing || !present.is_empty() || !gone.is_empty() {
                let addressed = self.base.address_services(&self.call.renewed(PAGE_TIME), present).await;
                self.confirm_rights().await?;
                return Ok(CataloguePage {
                    present: addressed.into_iter().zip(counts).collect(),
                    gone,
                    completes_the_listing,
                });
            }
            if was_idle {
                self.subscription.changed().await;
            } else {
                tokio::task::yield_now().await;
            }
        }
    }

    /// The Services to look at for the next page.
    fn next_keys(&mut self) -> Result<Vec<ServiceKey>> {
        // Until then the index keeps the changes, and bounds their number.
        if self.scan.is_none() && self.due.is_empty() {
            let Changes { keys, has_overflowed } = self.subscription.take();
            self.due = if has_overflowed { self.sent.keys().cloned().collect() } else { keys };
            self.scan = has_overflowed.then_some(None);
        }
        if self.subscription.was_lost() {
            return Err(watches_are_down());
        }
        let Some(last) = self.scan.take() else {
            return Ok(std::iter::from_fn(|| self.due.pop_first()).take(PAGE).collect());
        };
        let keys = self.subscription.keys_after(last.as_ref(), PAGE);
        self.scan = (keys.len() == PAGE).then(|| keys.last().cloned());
        Ok(keys)
    }

    /// The index is filled with svcops' own rights, and a stream can outlast its caller's.
    async fn confirm_rights(&mut self) -> Result<()> {
        if self.call.token.is_none() || self.confirmed_at.is_some_and(|at| at.elapsed() < RIGHTS_LAST) {
            return Ok(());
        }
        let namespaces = self.request.namespace.clone().map(|one| vec![one]).or_else(|| self.base.index.namespaces());
        let scopes = namespaces.map_or(vec![None], |all| all.into_iter().map(Some).collect());
        let (cluster, call, mut oldest) = (&*self.base.cluster, &self.call.renewed(PAGE_TIME), Instant::now());
        for namespace in scopes.iter().map(Option::as_ref) {
            let granted = |right| self.grants.granted_at(cluster, call, right, namespace, None);
            if let (Some(list), Some(watch)) = tokio::try_join!(granted(Right::List), granted(Right::Watch))? {
                oldest = oldest.min(list).min(watch);
                continue;
            }
            // Some clusters do not let everyone ask, and the API server's own refusal says best what is missing.
            let query = Query::all::<core::Service>(namespace).metadata_only();
            let version = cluster.look_up(call, &query, Paging { limit: Some(1), token: "" }).await?.version;
            drop(cluster.follow(call, &query, version).await?);
        }
        self.confirmed_at = Some(oldest);
        Ok(())
    }
}

fn watches_are_down() -> Error {
    Error::new(
        Reason::ClusterUnreachable,
        "svcops cannot watch the cluster right now; call again, and start the catalogue anew",
    )
}
