//! Reads a list page by page, within its tenant's share of slots and of memory.
//!
//! How large objects are is not known until they come. So a list begins with a small page, whose answer is cut off if it
//! outgrows its room. Later pages are sized by the objects that have been seen, and only a few of those are read at a time.

use std::sync::Arc;

use serde_json::value::RawValue;

use crate::{
    call::Call,
    cluster::{Cluster, Fault, Paging, Query},
    model::error::{Error, Reason, Result},
    ops::base::persistently,
    shares::{Lease, Shares, Shed},
};

const SMALL_PAGE_BYTES: usize = 512 << 10;
/// As many as usually fit in those bytes.
const SMALL_PAGE_OF_SERVICES: usize = 200;
const SMALL_PAGE: usize = 50;
/// The largest object that a cluster stores fits in this.
const LARGE_PAGE_BYTES: usize = 4 << 20;
const LARGEST_PAGE: usize = 2_000;
const KEPT_BYTES: usize = 80 << 20;
const WATCHES: usize = 4_000;

/// What all reads of a replica share. They must not crowd out the calls that write, nor one tenant another.
pub struct Room {
    cluster: Arc<dyn Cluster>,
    pub(super) lists: Arc<Shares>,
    /// Apart from the lists, as one that gets no answer holds its place for seconds.
    pub(super) probes: Arc<Shares>,
    pub(super) watches: Arc<Shares>,
    large_pages: Arc<Shares>,
    kept_bytes: Arc<Shares>,
}

/// The memory that is charged to a tenant for what has been read.
pub struct Charge {
    bytes: usize,
    lease: Lease,
}

pub fn no_room(shed: Shed) -> Error {
    shed.into_error("room for what waits read")
}

impl Room {
    pub(super) fn new(cluster: Arc<dyn Cluster>) -> Self {
        Self {
            cluster,
            lists: Shares::new(16, 1),
            probes: Shares::new(128, 3),
            watches: Shares::new(WATCHES, 7),
            large_pages: Shares::new(4, 1),
            kept_bytes: Shares::new(KEPT_BYTES, 7),
        }
    }

    /// For what is in memory already, whether or not the tenant's share has room for it.
    pub fn charge(&self, call: &Call, bytes: usize) -> Charge {
        Charge { bytes, lease: self.kept_bytes.force(&call.tenant, bytes) }
    }

    /// Hands each of the query's objects to `take`, and returns the list's version.
    pub async fn list(&self, call: &Call, query: &Query, mut take: impl FnMut(&RawValue) -> Result<()>) -> Result<u64> {
        let mut limit = if query.resource == "services" { SMALL_PAGE_OF_SERVICES } else { SMALL_PAGE };
        let (mut token, mut large_page) = (String::new(), None);
        loop {
            let query = query.clone().within(if large_page.is_some() { LARGE_PAGE_BYTES } else { SMALL_PAGE_BYTES });
            let paging = Paging { limit: Some(limit), token: &token };
            match persistently(call, || self.cluster.look_up(call, &query, paging)).await {
                Ok(page) => {
                    for json in &page.items {
                        take(json)?;
                        // A page takes milliseconds to parse, and calls are waiting for this thread.
                        tokio::task::consume_budget().await;
                    }
                    if page.next.is_empty() {
                        return Ok(page.version);
                    }
                    let each = page.items.iter().map(|json| json.get().len()).sum::<usize>() / page.items.len().max(1);
                    limit = (LARGE_PAGE_BYTES / 4 * 3 / each.max(1)).clamp(1, LARGEST_PAGE);
                    token = page.next;
                }
                Err(Fault::Failed(error)) if error.reason == Reason::LimitExceeded => {
                    if large_page.is_some() && limit == 1 {
                        return Err(Error::new(Reason::LimitExceeded, "one of them is too large to read"));
                    }
                    limit = limit.div_ceil(5);
                }
                Err(fault) => return Err(fault.into()),
            }
            // Given back first, so that a long list takes turns with others.
            drop(large_page.take());
            large_page = Some(self.large_pages.take(&call.tenant, None).await.map_err(no_room)?);
        }
    }
}

impl Charge {
    /// Fails if the tenant's share has no room for that much more.
    pub fn add(&mut self, bytes: usize) -> Result<()> {
        self.lease.grow_to(self.bytes + bytes).map_err(no_room)?;
        self.bytes += bytes;
        Ok(())
    }

    /// The lease keeps its size, so this makes room only for what is added later.
    pub(super) fn remove(&mut self, bytes: usize) {
        self.bytes = self.bytes.saturating_sub(bytes);
    }
}
