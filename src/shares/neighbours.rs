//! Keeps a busy tenant from slowing a quiet one at the API server.
//!
//! A free slot is not enough for the quiet one: its request would still stand behind all that the busy one has sent. So
//! while a quiet tenant is about, each busy one gets a [`Ceiling`], and its other requests queue in svcops instead. If the
//! quiet one's reads are slow even so, the busy one's writing calls keep to a [`Pace`].

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use prometheus_client::metrics::counter::Counter;
use tokio::time::Instant;

use super::{
    Lease, Shares, Shed, Tenant,
    ceiling::{Ceiling, Sample},
    line::Line,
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
    /// Only while it is busy and a quiet tenant is about.
    restraints: Option<Restraints>,
}

#[derive(Default)]
struct Restraints {
    reads: Ceiling,
    writes: Ceiling,
    line: Line,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    /// A read of one object. Only these are enough alike for their times to be compared.
    Get,
    OtherRead,
    Write,
}

/// One request, from its arrival until it is dropped.
pub struct Visit<'a> {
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
    pub fn arrive<'a>(&'a self, tenant: &'a Tenant, kind: Kind) -> Visit<'a> {
        let mut state = self.0.lock();
        let has_quiet_neighbour = state.has_quiet_neighbour(tenant);
        if !state.tenants.contains_key(tenant) {
            state.tenants.retain(|_, activity| !activity.is_over());
        }
        let activity = state.tenants.entry(tenant.clone()).or_default();
        activity.open += 1;
        if activity.open > FEW {
            activity.last_busy = Some(Instant::now());
        }
        if has_quiet_neighbour && activity.is_busy() {
            activity.restraints.get_or_insert_default();
        } else {
            activity.restraints = None;
        }
        Visit { neighbours: self, tenant, kind }
    }
}

impl<'a> Visit<'a> {
    /// Waits until the tenant may start another writing call. If it has to keep a gap, that is counted in `paced`.
    pub async fn keep_pace(&self, latest_start: Instant, paced: &Counter) -> Result<(), Shed> {
        let state = &self.neighbours.0;
        let line = state.lock().restraints(self.tenant).map(|restraints| restraints.line.clone());
        let gap = || state.lock().pace.gap();
        let (Some(line), Some(_)) = (line, gap()) else { return Ok(()) };
        paced.inc();
        line.wait(gap, latest_start).await
    }

    /// As [`Shares::take`], within the tenant's ceiling.
    pub async fn take_turn(self, slots: &Arc<Shares>, latest_start: Option<Instant>) -> Result<Turn<'a>, Shed> {
        let (state, tenant) = (&self.neighbours.0, self.tenant);
        let ceiling = state.lock().restraints(tenant).and_then(|restraints| restraints.ceiling(self.kind).most());
        slots.set_ceiling(tenant, ceiling);
        let gap = state.lock().pace.gap();
        let slot = slots.take(tenant, latest_start).await?;
        if self.kind == Kind::Write {
            state.lock().note_write(tenant, gap);
        }
        let sample = Sample { started: Instant::now(), at_once: slots.held_by(tenant) };
        Ok(Turn { visit: self, sample, _slot: slot })
    }
}

impl State {
    fn restraints(&mut self, tenant: &Tenant) -> Option<&mut Restraints> {
        self.tenants.get_mut(tenant)?.restraints.as_mut()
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
