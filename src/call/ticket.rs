//! What one call has been given of the replica: memory, and turns at the API server.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use parking_lot::Mutex;

use crate::{model::error::Result, shares::Lease};

/// All copies of a `Call` share one.
#[derive(Debug, Default)]
pub struct Ticket {
    memory: Mutex<Option<Lease>>,
    has_read: AtomicBool,
    has_written: AtomicBool,
}

impl Ticket {
    pub fn new(memory: Lease) -> Self {
        Self { memory: Mutex::new(Some(memory)), ..Self::default() }
    }

    /// Makes sure that the call has this much memory in all, or as much as one call can have.
    pub fn reserve_memory(&self, bytes: usize) -> Result<()> {
        let mut memory = self.memory.lock();
        let Some(lease) = memory.as_mut() else { return Ok(()) };
        // The rest of a tenant's share stays free for its small calls.
        let most = lease.shares().largest_share() / 8 * 7;
        lease.grow_to(bytes.min(most)).map_err(|shed| shed.into_error("memory for requests"))
    }

    /// For a call that has become a wait. Waits are small and long, and are counted apart.
    pub fn release_memory(&self) {
        self.memory.lock().take();
    }

    /// Whether the call is far enough along that it should be finished rather than shed. A read does not make a write
    /// begun: where only writes are slow, every call would get past its read.
    pub fn has_begun(&self, is_write: bool) -> bool {
        self.has_written.load(Relaxed) || (!is_write && self.has_read.load(Relaxed))
    }

    pub fn note_turn(&self, is_write: bool) {
        if is_write { &self.has_written } else { &self.has_read }.store(true, Relaxed);
    }
}
