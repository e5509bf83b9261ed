//! Keeps a busy tenant from slowing a quiet one at the API server.
//!
//! A free slot is not enough for the quiet one: its request would still stand behind all that the busy one has sent. So
//! while a quiet tenant is about, each busy one gets a [`Ceiling`], and its other requests queue in svcops instead. If the
//! quiet one's reads are slow even so, the busy one's new writes keep to a [`Pace`].

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until, timeout_at};

use super::{
    Lease, RETRY_AFTER, Shares, Shed, Tenant,
    ceiling::{Ceiling, Sample},
    pace::Pace,
};

/// A tenant with more requests than this, in flight or queued, is busy, and counts as such for `BUSY_FOR` afterwards.
const FEW: usize = 4;
const BUSY_FOR: Duration = Duration::from_secs(2);
/// How long after its last request a quiet tenant is still expected back.
const ABOUT_FOR: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct Neighbours(Mutex<State>);

#[derive(Default)]
struct State {
    /// The tenants that have a request open or are busy, and some that were busy.
    tenants: BTreeMap<Tenant, Activity>,
    /// The two quiet tenants that were last answered. For anyone who asks, one of two is someone else.
    last_quiet: [Option<(Tenant, Instant)>; 2],
    pace: Pace,
}

#[derive(Default)]
struct Activity {
    open: usize,
    last_busy: Option<Instant>,
    /// Only while it has to make room.
    restraints: Option<Restraints>,
}

#[derive(Default)]
struct Restraints {
    reads: Ceiling,
    writes: Ceiling,
    /// When the tenant's last paced write started. The next ones line up for the lock.
    last_write: Arc<tokio::sync::Mutex<Option<Instant>>>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    /// A read of one object. Only these are enough alike for their times to be compared.
    Get,
    OtherRead,
    Write,
}

/// One request, from its arrival until it is dropped.
struct Visit<'a> {
    neighbours: &'a Neighbours,
    tenant: &'a Tenant,
    kind: Kind,
}

/// A request that may go to the API server now.
pub struct Turn<'a> {
    visit: Visit<'a>,
    sample: Sample,
    _slot: Lease,
}

impl Neighbours {
    /// As [`Shares::take`], for a request to the API server.
    pub async fn take_turn<'a>(
        &'a self,
        slots: &Arc<Shares>,
        tenant: &'a Tenant,
        kind: Kind,
        latest_start: Option<Instant>,
    ) -> Result<Turn<'a>, Shed> {
        let ceiling = self.0.lock().arrive(tenant, kind);
        let visit = Visit { neighbours: self, tenant, kind };
        slots.set_ceiling(tenant, ceiling);
        let slot = slots.take(tenant, latest_start).await?;
        if kind == Kind::Write {
            // A call that has begun is not paced, so that a batch does not run out of time half way.
            let gap = match latest_start {
                Some(latest_start) => Box::pin(timeout_at(latest_start, self.keep_pace(tenant))).await,
                None => Ok(None),
            };
            self.0.lock().note_write(tenant, gap.map_err(|_| Shed { retry_after: RETRY_AFTER })?);
        }
        Ok(Turn { visit, sample: Sample { started: Instant::now(), at_once: slots.held_by(tenant) }, _slot: slot })
    }

    /// Waits until the tenant's next write may start. Returns the gap that it kept.
    async fn keep_pace(&self, tenant: &Tenant) -> Option<Duration> {
        let line = self.0.lock().tenants.get(tenant)?.restraints.as_ref()?.last_write.clone();
        let mut last_write = line.lock().await;
        let gap = self.0.lock().pace.gap()?;
        if let Some(last_write) = *last_write {
            sleep_until(last_write + gap).await;
        }
        *last_write = Some(Instant::now());
        Some(gap)
    }
}

impl State {
    /// Returns the most requests of this kind that the tenant may have in flight.
    fn arrive(&mut self, tenant: &Tenant, kind: Kind) -> Option<usize> {
        let has_quiet_neighbour = self.has_quiet_neighbour(tenant);
        if !self.tenants.contains_key(tenant) {
            self.tenants.retain(|_, activity| !activity.is_over());
        }
        let activity = self.tenants.entry(tenant.clone()).or_default();
        activity.open += 1;
        if activity.open > FEW {
            activity.last_busy = Some(Instant::now());
        }
        if has_quiet_neighbour && activity.is_busy() {
            activity.restraints.get_or_insert_default().ceiling(kind).most()
        } else {
            activity.restraints = None;
            None
        }
    }

    fn note_write(&mut self, tenant: &Tenant, gap: Option<Duration>) {
        if self.tenants.get(tenant).is_some_and(Activity::is_busy) {
            self.pace.note_write(gap);
        }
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

impl Activity {
    fn is_busy(&self) -> bool {
        self.open > FEW || self.last_busy.is_some_and(|at| at.elapsed() < BUSY_FOR)
    }

    fn is_over(&self) -> bool {
        self.open == 0 && !self.is_busy()
    }
}

impl Restraints {
    fn ceiling(&mut self, kind: Kind) -> &mut Ceiling {
        if kind == Kind::Write { &mut self.writes } else { &mut self.reads }
    }
}

impl Turn<'_> {
    pub fn answered(self) {
        let Visit { neighbours, tenant, kind } = self.visit;
        let mut state = neighbours.0.lock();
        if let Some(busy) = state.tenants.get_mut(tenant).filter(|activity| activity.is_busy()) {
            if let Some(restraints) = &mut busy.restraints {
                restraints.ceiling(kind).learn(&self.sample);
            }
            return;
        }
        state.note_quiet(tenant);
        if kind == Kind::Get {
            state.pace.note_read(self.sample.started.elapsed());
        }
    }
}

impl Drop for Visit<'_> {
    fn drop(&mut self) {
        if let Some(activity) = self.neighbours.0.lock().tenants.get_mut(self.tenant) {
            activity.open -= 1;
        }
    }
}
