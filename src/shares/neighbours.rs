//! Keeps a busy tenant from slowing a quiet one at the API server.
//!
//! A free slot is not enough for the quiet one: its request would still stand behind all that the busy one has sent. So
//! while a quiet tenant is about, each busy one gets a [`Ceiling`], and its other requests queue in svcops instead.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::time::Instant;

use super::{
    ceiling::{Ceiling, Sample},
    ledger::{Lease, Shares},
    shed::Shed,
    tenant::Tenant,
};

/// A tenant with more requests than this, in flight or queued, is busy, and counts as such for `BUSY_FOR` afterwards.
const FEW: usize = 4;
const BUSY_FOR: Duration = Duration::from_secs(2);
/// How long after its last request a quiet tenant is still expected back.
const ABOUT_FOR: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct Neighbours(Mutex<Neighbourhood>);

#[derive(Default)]
struct Neighbourhood {
    /// The tenants that have a request open or are busy, and some that were busy.
    tenants: BTreeMap<Tenant, TenantActivity>,
    /// The two quiet tenants that were last answered. For anyone who asks, one of two is someone else.
    last_quiet: [Option<(Tenant, Instant)>; 2],
}

#[derive(Default)]
struct TenantActivity {
    open: usize,
    last_busy: Option<Instant>,
    /// Only while it is busy and a quiet tenant is about.
    ceilings: Option<Ceilings>,
}

#[derive(Default)]
struct Ceilings {
    reads: Ceiling,
    writes: Ceiling,
}

/// One request, from its arrival until it is dropped.
pub struct Visit<'a> {
    neighbours: &'a Neighbours,
    tenant: &'a Tenant,
    is_write: bool,
}

/// A request that may go to the API server now.
pub struct Turn<'a> {
    visit: Visit<'a>,
    sample: Sample,
    _slot: Lease,
}

impl Neighbours {
    pub fn arrive<'a>(&'a self, tenant: &'a Tenant, is_write: bool) -> Visit<'a> {
        let mut neighbourhood = self.0.lock();
        let has_quiet_neighbour = neighbourhood.has_quiet_neighbour(tenant);
        if !neighbourhood.tenants.contains_key(tenant) {
            neighbourhood.tenants.retain(|_, activity| !activity.is_over());
        }
        let activity = neighbourhood.tenants.entry(tenant.clone()).or_default();
        activity.open += 1;
        if activity.open > FEW {
            activity.last_busy = Some(Instant::now());
        }
        if has_quiet_neighbour && activity.is_busy() {
            activity.ceilings.get_or_insert_default();
        } else {
            activity.ceilings = None;
        }
        Visit { neighbours: self, tenant, is_write }
    }
}

impl<'a> Visit<'a> {
    /// As [`Shares::take`], within the tenant's ceiling.
    pub async fn take_turn(self, slots: &Arc<Shares>, latest_start: Option<Instant>) -> Result<Turn<'a>, Shed> {
        let (neighbourhood, tenant) = (&self.neighbours.0, self.tenant);
        let ceiling = neighbourhood.lock().ceilings(tenant).and_then(|ceilings| ceilings.of(self.is_write).most());
        slots.set_ceiling(tenant, ceiling);
        let slot = slots.take(tenant, latest_start).await?;
        let sample = Sample { started: Instant::now(), at_once: slots.held_by(tenant) };
        Ok(Turn { visit: self, sample, _slot: slot })
    }
}

impl Neighbourhood {
    fn ceilings(&mut self, tenant: &Tenant) -> Option<&mut Ceilings> {
        self.tenants.get_mut(tenant)?.ceilings.as_mut()
    }

    fn has_quiet_neighbour(&self, tenant: &Tenant) -> bool {
        self.last_quiet.iter().flatten().any(|(quiet, seen)| quiet != tenant && seen.elapsed() < ABOUT_FOR)
    }

    fn note_quiet(&mut self, tenant: &Tenant) {
        if self.last_quiet[0].as_ref().is_some_and(|(latest, _)| latest != tenant) {
            self.last_quiet.swap(0, 1);
        }
        self.last_quiet[0] = Some((tenant.clone(), Instant::now()));
    }
}

impl TenantActivity {
    fn is_busy(&self) -> bool {
        self.open > FEW || self.last_busy.is_some_and(|at| at.elapsed() < BUSY_FOR)
    }

    fn is_over(&self) -> bool {
        self.open == 0 && !self.is_busy()
    }
}

impl Ceilings {
    fn of(&mut self, is_write: bool) -> &mut Ceiling {
        if is_write { &mut self.writes } else { &mut self.reads }
    }
}

impl Turn<'_> {
    pub fn answered(self) {
        let Visit { neighbours, tenant, is_write } = self.visit;
        let mut neighbourhood = neighbours.0.lock();
        if let Some(busy) = neighbourhood.tenants.get_mut(tenant).filter(|activity| activity.is_busy()) {
            if let Some(ceilings) = &mut busy.ceilings {
                ceilings.of(is_write).learn(&self.sample);
            }
            return;
        }
        neighbourhood.note_quiet(tenant);
    }
}

impl Drop for Visit<'_> {
    fn drop(&mut self) {
        if let Some(activity) = self.neighbours.0.lock().tenants.get_mut(self.tenant) {
            activity.open -= 1;
        }
    }
}
