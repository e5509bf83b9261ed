//! Keeps a wait within its caller's rights. The index is filled with svcops' own, and a wait can outlast the caller's.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::{
    call::Call,
    cluster::{Paging, Right},
    model::{
        error::Result,
        names::{Namespace, ServiceKey},
    },
    ops::{
        base::{Base, persistently},
        callers::{Grants, RIGHTS_LAST},
    },
};

/// When the caller was last seen to have the right that their wait began with.
pub struct Clearance {
    base: Arc<Base>,
    grants: Arc<Grants>,
    namespace: Namespace,
    /// `None` for a set, which takes the right to list.
    service: Option<ServiceKey>,
    has_services: bool,
    /// `None`: the right must be confirmed anew.
    confirmed: Mutex<Option<Instant>>,
}

impl Clearance {
    /// To be made just before the wait's first read, which is the first confirmation.
    pub fn new(
        base: Arc<Base>,
        grants: Arc<Grants>,
        namespace: Namespace,
        service: Option<ServiceKey>,
        has_services: bool,
    ) -> Arc<Self> {
        Arc::new(Self { base, grants, namespace, service, has_services, confirmed: Mutex::new(Some(Instant::now())) })
    }

    /// A Service that is new to the wait may be a new tenant's, in a namespace of the old name.
    pub fn note_new_service(&self) {
        self.confirmed.lock().take();
    }

    pub fn is_fresh(&self, call: &Call) -> bool {
        call.token.is_none() || !self.has_services || self.confirmed.lock().is_some_and(|at| at.elapsed() < RIGHTS_LAST)
    }

    /// Fails if the caller has lost the right. It asks the API server only if the last confirmation is too old.
    pub async fn confirm(&self, call: &Call) -> Result<()> {
        if self.is_fresh(call) {
            return Ok(());
        }
        let (cluster, now) = (&*self.base.cluster, Instant::now());
        let right = if self.service.is_some() { Right::Get } else { Right::List };
        let not_before = self.confirmed.lock().is_none().then_some(now);
        let granted = self.grants.granted_at(cluster, call, right, Some(&self.namespace), not_before).await?;
        // The right may be on one Service alone, and some clusters do not let everyone ask. Then a read decides.
        match (granted, &self.service) {
            (Some(_), _) => {}
            (None, Some(key)) => drop(self.base.get_persistently(call, key).await?),
            (None, None) => {
                let (labels, one) = (Default::default(), Paging { limit: Some(1), token: "" });
                persistently(call, || cluster.list(call, &self.namespace, &labels, one)).await?;
            }
        }
        *self.confirmed.lock() = granted.or(Some(now));
        Ok(())
    }
}
