//! Shares something scarce, such as request slots, waits or memory, between tenants.
//!
//! A tenant may hold up to `greed` times what is left free. With a greed of 8, one tenant alone can have 8/9 of the whole,
//! two can have 8/17 each, and so on. Whatever the others do, something is left for a newcomer, and nobody needs to know in
//! advance how many tenants there will be.

mod ceiling;
mod line;
mod neighbours;
mod pace;
mod queue;
#[cfg(test)]
mod tests;

use std::{collections::BTreeMap, fmt, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::{sync::oneshot, time::Instant};

pub use self::neighbours::{Kind, Neighbours};
use self::queue::{Queue, Waiter};
use crate::model::error::{Error, Reason};

/// How long a caller is told to wait, if nothing better is known.
const RETRY_AFTER: Duration = Duration::from_secs(1);
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(30);

/// Who a share is for: a user's name, a client certificate's subject, or a peer's address.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Tenant(
    /// `None` is svcops itself, so that no user's name can stand for it.
    Option<Arc<str>>,
);

pub struct Shares {
    capacity: usize,
    greed: usize,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    used: usize,
    /// Only the tenants that hold something or wait for it.
    accounts: BTreeMap<Tenant, Account>,
    waiting: usize,
}

#[derive(Default)]
struct Account {
    held: usize,
    /// A bound below the tenant's share, on what it gets from `take`.
    ceiling: Option<usize>,
    queue: Queue,
}

/// An amount that a tenant holds. Dropping it gives that back.
pub struct Lease {
    shares: Arc<Shares>,
    tenant: Tenant,
    amount: usize,
    since: Instant,
}

/// There is no room now.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Shed {
    pub retry_after: Duration,
}

impl Tenant {
    pub fn new(name: impl Into<Arc<str>>) -> Self {
        Self(Some(name.into()))
    }

    /// For requests that svcops makes for itself, and calls from inside the process.
    pub fn own() -> Self {
        Self(None)
    }
}

impl fmt::Display for Tenant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0.as_deref().unwrap_or("svcops"))
    }
}

impl Shed {
    /// For work that would have had to `wait` that long.
    fn after(wait: Duration) -> Self {
        Self { retry_after: wait.clamp(RETRY_AFTER, LONGEST_RETRY_AFTER) }
    }

    /// `what` is scarce: "too many {what}".
    pub fn into_error(self, what: &str) -> Error {
        let message = format!("svcops is overloaded: this caller's share of {what} is used up; try again shortly");
        Error { retry_after: Some(self.retry_after), ..Error::new(Reason::Overloaded, message) }
    }
}

impl Shares {
    pub fn new(capacity: usize, greed: usize) -> Arc<Self> {
        Arc::new(Self { capacity, greed, state: Mutex::default() })
    }

    /// The most that one tenant can hold.
    pub fn largest_share(&self) -> usize {
        (self.capacity * self.greed / (self.greed + 1)).max(1)
    }

    /// Takes `amount` now or not at all.
    pub fn try_take(self: &Arc<Self>, tenant: &Tenant, amount: usize) -> Result<Lease, Shed> {
        let mut lease = self.lease(tenant, 0);
        lease.grow_to(amount)?;
        Ok(lease)
    }

    /// Takes `amount` even beyond the tenant's share, for what exists already. What comes after it is refused sooner.
    pub fn force(self: &Arc<Self>, tenant: &Tenant, amount: usize) -> Lease {
        self.state.lock().add(tenant, amount);
        self.lease(tenant, amount)
    }

    /// Takes one unit, in the tenant's own queue if need be. Work that is of no use unless it starts by `latest_start` is
    /// shed as soon as it is clear that it would not. Work that has none has begun already, and goes first.
    pub async fn take(self: &Arc<Self>, tenant: &Tenant, latest_start: Option<Instant>) -> Result<Lease, Shed> {
        let turn = {
            let mut state = self.state.lock();
            let account = state.accounts.get(tenant);
            let is_next = account.is_none_or(|account| account.queue.is_empty() && account.is_below_ceiling());
            if is_next && self.has_room(&state, tenant, 1) {
                state.add(tenant, 1);
                return Ok(self.lease(tenant, 1));
            }
            let (sender, turn) = oneshot::channel();
            let account = state.accounts.entry(tenant.clone()).or_default();
            account.queue.push(Waiter { sender, latest_start }, account.held)?;
            state.waiting += 1;
            turn
        };
        turn.await.unwrap_or(Err(Shed { retry_after: RETRY_AFTER }))
    }

    /// Once the tenant holds that many, its further work queues. A tenant with no work keeps no ceiling, and needs none.
    fn set_ceiling(&self, tenant: &Tenant, ceiling: Option<usize>) {
        if let Some(account) = self.state.lock().accounts.get_mut(tenant) {
            account.ceiling = ceiling;
        }
    }

    pub fn held_by(&self, tenant: &Tenant) -> usize {
        self.state.lock().held_by(tenant)
    }

    fn lease(self: &Arc<Self>, tenant: &Tenant, amount: usize) -> Lease {
        Lease { shares: self.clone(), tenant: tenant.clone(), amount, since: Instant::now() }
    }

    fn has_room(&self, state: &State, tenant: &Tenant, more: usize) -> bool {
        let held = state.held_by(tenant);
        let Some(free) = self.capacity.checked_sub(state.used + more) else { return false };
        held + more <= self.greed * free || (held == 0 && more == 1)
    }

    fn give_back(self: &Arc<Self>, lease: &Lease) {
        let mut granted = Vec::new();
        let mut state = self.state.lock();
        state.used -= lease.amount;
        if let Some(account) = state.accounts.get_mut(&lease.tenant) {
            account.held -= lease.amount;
            let shed = account.queue.learn(lease.since.elapsed(), account.held + lease.amount);
            state.waiting -= shed;
        }
        // The tenant that holds least goes first, and of two such the one that has waited longer for a turn.
        while state.waiting > 0 {
            let waiting =
                state.accounts.iter().filter(|(_, account)| !account.queue.is_empty() && account.is_below_ceiling());
            let Some((tenant, _)) = waiting.min_by_key(|(_, account)| (account.held, account.queue.last_turn())) else {
                break;
            };
            let tenant = tenant.clone();
            if !self.has_room(&state, &tenant, 1) {
                break;
            }
            state.waiting -= 1;
            if let Some(sender) = state.accounts.get_mut(&tenant).and_then(|account| account.queue.pop()) {
                state.add(&tenant, 1);
                granted.push((sender, self.lease(&tenant, 1)));
            }
            state.close_if_idle(&tenant);
        }
        state.close_if_idle(&lease.tenant);
        // A waiter that has just left drops its lease, which takes the lock.
        drop(state);
        for (sender, lease) in granted {
            let _ = sender.send(Ok(lease));
        }
    }
}

impl Account {
    fn is_below_ceiling(&self) -> bool {
        self.ceiling.is_none_or(|ceiling| self.held < ceiling)
    }
}

impl State {
    fn held_by(&self, tenant: &Tenant) -> usize {
        self.accounts.get(tenant).map_or(0, |account| account.held)
    }

    fn add(&mut self, tenant: &Tenant, amount: usize) {
        self.used += amount;
        self.accounts.entry(tenant.clone()).or_default().held += amount;
    }

    fn close_if_idle(&mut self, tenant: &Tenant) {
        if self.accounts.get(tenant).is_some_and(|account| account.held == 0 && account.queue.is_empty()) {
            self.accounts.remove(tenant);
        }
    }
}

impl Lease {
    /// Makes the lease at least this large, now or not at all.
    pub fn grow_to(&mut self, amount: usize) -> Result<(), Shed> {
        let more = amount.saturating_sub(self.amount);
        if more > 0 {
            let mut state = self.shares.state.lock();
            if !self.shares.has_room(&state, &self.tenant, more) {
                return Err(Shed { retry_after: RETRY_AFTER });
            }
            state.add(&self.tenant, more);
            self.amount = amount;
        }
        Ok(())
    }

    pub fn shares(&self) -> &Arc<Shares> {
        &self.shares
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        if self.amount > 0 {
            self.shares.clone().give_back(self);
        }
    }
}

impl fmt::Debug for Lease {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Lease({} for {})", self.amount, self.tenant)
    }
}
