//! Who holds how much of one scarce thing, and whose turn is next.
//!
//! A tenant may hold up to `greed` times what is left free. With a greed of 8, one tenant alone can have 8/9 of the whole,
//! two can have 8/17 each, and so on. Whatever the others do, something is left for a newcomer, and nobody needs to know in
//! advance how many tenants there will be.

#[cfg(test)]
mod tests;

use std::{collections::BTreeMap, fmt, sync::Arc};

use parking_lot::Mutex;
use tokio::{sync::oneshot, time::Instant};

use super::{
    queue::{Queue, Waiter},
    shed::Shed,
    tenant::Tenant,
};

pub struct Shares {
    capacity: usize,
    greed: usize,
    ledger: Mutex<Ledger>,
}

#[derive(Default)]
struct Ledger {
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
    queue: Queue<Lease>,
}

/// An amount that a tenant holds. Dropping it gives that back.
pub struct Lease {
    shares: Arc<Shares>,
    tenant: Tenant,
    amount: usize,
    since: Instant,
}

impl Shares {
    pub fn new(capacity: usize, greed: usize) -> Arc<Self> {
        Arc::new(Self { capacity, greed, ledger: Mutex::default() })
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
        self.ledger.lock().add(tenant, amount);
        self.lease(tenant, amount)
    }

    /// Takes one unit, in the tenant's own queue if need be. Work that is of no use unless it starts by `latest_start` is
    /// shed as soon as it is clear that it would not. Work that has none has begun already, and goes first.
    pub async fn take(self: &Arc<Self>, tenant: &Tenant, latest_start: Option<Instant>) -> Result<Lease, Shed> {
        let turn = {
            let mut ledger = self.ledger.lock();
            let account = ledger.accounts.get(tenant);
            let is_next = account.is_none_or(|account| account.queue.is_empty() && account.is_below_ceiling());
            if is_next && self.has_room(&ledger, tenant, 1) {
                ledger.add(tenant, 1);
                return Ok(self.lease(tenant, 1));
            }
            let (sender, turn) = oneshot::channel();
            let account = ledger.accounts.entry(tenant.clone()).or_default();
            account.queue.push(Waiter { sender, latest_start }, account.held)?;
            ledger.waiting += 1;
            turn
        };
        turn.await.unwrap_or(Err(Shed::FOR_NOW))
    }

    /// Once the tenant holds that many, its further work queues. A tenant with no work keeps no ceiling, and needs none.
    pub(super) fn set_ceiling(&self, tenant: &Tenant, ceiling: Option<usize>) {
        if let Some(account) = self.ledger.lock().accounts.get_mut(tenant) {
            account.ceiling = ceiling;
        }
    }

    pub fn held_by(&self, tenant: &Tenant) -> usize {
        self.ledger.lock().held_by(tenant)
    }

    fn lease(self: &Arc<Self>, tenant: &Tenant, amount: usize) -> Lease {
        Lease { shares: self.clone(), tenant: tenant.clone(), amount, since: Instant::now() }
    }

    fn has_room(&self, ledger: &Ledger, tenant: &Tenant, more: usize) -> bool {
        let held = ledger.held_by(tenant);
        let Some(free) = self.capacity.checked_sub(ledger.used + more) else { return false };
        held + more <= self.greed * free || (held == 0 && more == 1)
    }

    fn give_back(self: &Arc<Self>, lease: &Lease) {
        let mut granted = Vec::new();
        let mut ledger = self.ledger.lock();
        ledger.used -= lease.amount;
        if let Some(account) = ledger.accounts.get_mut(&lease.tenant) {
            account.held -= lease.amount;
            let shed = account.queue.learn(lease.since.elapsed(), account.held + lease.amount);
            ledger.waiting -= shed;
        }
        // The tenant that holds least goes first, and of two such the one that has waited longer for a turn.
        while ledger.waiting > 0 {
            let waiting =
                ledger.accounts.iter().filter(|(_, account)| !account.queue.is_empty() && account.is_below_ceiling());
            let Some((tenant, _)) = waiting.min_by_key(|(_, account)| (account.held, account.queue.last_turn())) else {
                break;
            };
            let tenant = tenant.clone();
            if !self.has_room(&ledger, &tenant, 1) {
                break;
            }
            ledger.waiting -= 1;
            if let Some(sender) = ledger.accounts.get_mut(&tenant).and_then(|account| account.queue.pop()) {
                ledger.add(&tenant, 1);
                granted.push((sender, self.lease(&tenant, 1)));
            }
            ledger.close_if_idle(&tenant);
        }
        ledger.close_if_idle(&lease.tenant);
        // A waiter that has just left drops its lease, which takes the lock.
        drop(ledger);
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

impl Ledger {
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
            let mut ledger = self.shares.ledger.lock();
            if !self.shares.has_room(&ledger, &self.tenant, more) {
                return Err(Shed::FOR_NOW);
            }
            ledger.add(&self.tenant, more);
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
