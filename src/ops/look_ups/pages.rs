//! Reads a list page by page, within its tenant's share of slots and of memory.
//!
//! How large objects are is not known until they come. So a list begins with a small page, whose answer is cut off if it
//! outgrows its room. Later pages are sized by the objects that have been seen, and only a few of those are read at a time.

use std::sync::Arc;

use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;

use crate::{
    call::Call,
    cluster::{Cluster, Fault, Page, Paging, Query},
    model::{
        diagnosis::{
            facts::{List, Need, Probe, Probed, Weight},
            schedule::Cost,
        },
        error::{Error, Reason, Result},
        names::Namespace,
    },
    ops::base::persistently,
    shares::{Lease, Shares, Shed},
};

const SMALL_PAGE_BYTES: usize = 512 << 10;
pub const SMALL_PAGE: usize = 50;
/// The largest object that a cluster stores fits in this.
const LARGE_PAGE_BYTES: usize = 4 << 20;
const LARGEST_PAGE: usize = 2_000;
const KEPT_BYTES: usize = 80 << 20;

/// What all look-ups of a replica share. Explaining must not crowd out the calls that do the work, nor one tenant another.
pub struct Room {
    lists: Arc<Shares>,
    /// Apart from the lists, as one that gets no answer holds its place for seconds.
    probes: Arc<Shares>,
    large_pages: Arc<Shares>,
    kept_bytes: Arc<Shares>,
}

/// Reads the lists of one fact.
pub struct Pages<'a> {
    cluster: &'a dyn Cluster,
    room: &'a Room,
    spent: Mutex<Spent>,
}

/// It must be kept for as long as the fact is.
pub struct Spent {
    pub cost: Cost,
    kept: usize,
    memory: Lease,
}

impl Default for Room {
    fn default() -> Self {
        Self {
            lists: Shares::new(16, 1),
            probes: Shares::new(128, 3),
            large_pages: Shares::new(4, 1),
            kept_bytes: Shares::new(KEPT_BYTES, 7),
        }
    }
}

impl Room {
    pub fn places_for(&self, need: &Need) -> &Arc<Shares> {
        if matches!(need, Need::Probe(_)) { &self.probes } else { &self.lists }
    }
}

fn no_room(shed: Shed) -> Error {
    shed.into_error("room for look-ups")
}

impl<'a> Pages<'a> {
    pub fn new(cluster: &'a dyn Cluster, room: &'a Room, call: &Call) -> Self {
        let memory = room.kept_bytes.force(&call.tenant, 0);
        Self { cluster, room, spent: Mutex::new(Spent { cost: Cost::default(), kept: 0, memory }) }
    }

    pub fn finish(self) -> Spent {
        self.spent.into_inner()
    }

    /// Reads about `most` objects of the kind `K`, and keeps only what `reduce` makes of each.
    pub async fn list<K: DeserializeOwned, T: Weight>(
        &self,
        call: &Call,
        query: &Query,
        most: usize,
        reduce: fn(K) -> T,
    ) -> Result<List<T>> {
        let (mut items, mut token) = (Vec::new(), String::new());
        let (mut limit, mut large_page) = (SMALL_PAGE.min(most), None);
        loop {
            let room = if large_page.is_some() { LARGE_PAGE_BYTES } else { SMALL_PAGE_BYTES };
            match self.page(call, query, Paging { limit: Some(limit), token: &token }, room).await? {
                Some(page) => {
                    self.keep(query, &page.items, reduce, &mut items).await?;
                    if page.next.is_empty() || items.len() >= most {
                        return Ok(List { items, truncated: !page.next.is_empty() });
                    }
                    let each = bytes_of(&page) / page.items.len().max(1);
                    limit = (LARGE_PAGE_BYTES / 4 * 3 / each.max(1)).clamp(1, LARGEST_PAGE.min(most - items.len()));
                    token = page.next;
                }
                None if large_page.is_some() && limit == 1 => {
                    return Err(Error::new(Reason::LimitExceeded, "one of them is too large to read"));
                }
                None => limit = limit.div_ceil(5),
            }
            // Given back first, so that a long list takes turns with others.
            drop(large_page.take());
            large_page = Some(self.room.large_pages.take(&call.tenant, None).await.map_err(no_room)?);
        }
    }

    /// All of a list from the API server's cache, which knows no pages. `None` if it does not fit in a small one.
    pub async fn cached<K: DeserializeOwned, T: Weight>(
        &self,
        call: &Call,
        query: &Query,
        reduce: fn(K) -> T,
    ) -> Result<Option<Vec<T>>> {
        let query = query.clone().allowing_stale();
        let Some(page) = self.page(call, &query, Paging::default(), SMALL_PAGE_BYTES).await? else { return Ok(None) };
        let mut items = Vec::new();
        self.keep(&query, &page.items, reduce, &mut items).await?;
        Ok(Some(items))
    }

    pub async fn probe(&self, call: &Call, namespace: &Namespace, probe: &Probe) -> Result<Probed> {
        self.spent.lock().cost += Cost { requests: 1, bytes: 0 };
        Ok(self.cluster.probe(call, namespace, probe).await?)
    }

    /// `None` if the answer is larger than `room`.
    async fn page(
        &self,
        call: &Call,
        query: &Query,
        paging: Paging<'_>,
        room: usize,
    ) -> Result<Option<Page<Box<RawValue>>>> {
        let query = query.clone().within(room);
        let (page, bytes) = match persistently(call, || self.cluster.look_up(call, &query, paging)).await {
            Ok(page) => {
                let bytes = bytes_of(&page);
                (Ok(Some(page)), bytes)
            }
            Err(Fault::Failed(error)) if error.reason == Reason::LimitExceeded => (Ok(None), room),
            Err(fault) => (Err(fault.into()), 0),
        };
        self.spent.lock().cost += Cost { requests: 1, bytes };
        page
    }

    async fn keep<K: DeserializeOwned, T: Weight>(
        &self,
        query: &Query,
        objects: &[Box<RawValue>],
        reduce: fn(K) -> T,
        items: &mut Vec<T>,
    ) -> Result<()> {
        let mut bytes = 0;
        for json in objects {
            let item = reduce(query.parse(json)?);
            bytes += item.bytes();
            items.push(item);
            // A page takes milliseconds to parse, and calls are waiting for this thread.
            tokio::task::consume_budget().await;
        }
        let spent = &mut *self.spent.lock();
        spent.kept += bytes;
        spent.memory.grow_to(spent.kept).map_err(no_room)
    }
}

fn bytes_of(page: &Page<Box<RawValue>>) -> usize {
    page.items.iter().map(|json| json.get().len()).sum()
}
