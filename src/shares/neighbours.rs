//! Keeps a busy tenant from slowing a quiet one at the API server.
//!
//! A free slot is not enough for the quiet one: its request would still stand behind all that the busy one has sent. So
//! while a quiet tenant is about, each busy one gets a [`Ceiling`], and its other requests queue in svcops instead.

use std::{collections::HashMap, time::Duration};

use parking_lot::Mutex;
use tokio::time::Instant;

use super::{
    Tenant,
    ceiling::{Ceiling, Sample},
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
    tenants: HashMap<Tenant, Activity>,
    /// The two quiet tenants that were last answered. For anyone who asks, one of two is someone else.
    last_quiet: [Option<(Tenant, Instant)>; 2],
}

#[derive(Default)]
struct Activity {
    open: usize,
    last_busy: Option<Instant>,
    reads: Ceiling,
    writes: Ceiling,
}

/// One request, from its arrival until it is dropped.
pub struct Visit<'a> {
    neighbours: &'a Neighbours,
    tenant: &'a Tenant,
    is_write: bool,
    /// The most requests of its kind that the tenant may have in flight.
    pub ceiling: Option<usize>,
}

impl Neighbours {
    pub fn arrive<'a>(&'a self, tenant: &'a Tenant, is_write: bool) -> Visit<'a> {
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
        let must_make_room = has_quiet_neighbour && activity.is_busy();
        let ceiling = activity.ceiling(is_write);
        if !must_make_room {
            *ceiling = Ceiling::default();
        }
        Visit { neighbours: self, tenant, is_write, ceiling: ceiling.most() }
    }
}

impl State {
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

    fn ceiling(&mut self, is_write: bool) -> &mut Ceiling {
        if is_write { &mut self.writes } else { &mut self.reads }
    }
}

impl Visit<'_> {
    pub fn answered(self, sample: &Sample) {
        let mut state = self.neighbours.0.lock();
        match state.tenants.get_mut(self.tenant).filter(|activity| activity.is_busy()) {
            Some(activity) => activity.ceiling(self.is_write).learn(sample),
            None => state.note_quiet(self.tenant),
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
