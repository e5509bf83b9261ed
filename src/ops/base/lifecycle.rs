//! Work that outlives its caller, the count of open waits, and what a shutdown does to both.

use std::{sync::Arc, time::Duration};

use prometheus_client::metrics::gauge::Gauge;
use tokio::time::{timeout, timeout_at};
use tokio_util::{sync::CancellationToken, task::TaskTracker};
use tracing::Instrument;

use super::recreations::{Recreation, Recreations};
use crate::{
    call::Call,
    model::{
        error::{Error, Reason, Result},
        limits,
        names::ServiceKey,
    },
    shares::{Lease, Shares, Shed},
};

/// One tenant alone gets 7/8 of the waits.
const GREED: usize = 7;
// A shutdown ends within 10 s: batches stop writing after the first of these, and whatever is still at
// work after the second is cut off. Only a re-creation is waited for however long it takes.
const HURRY_AFTER: Duration = Duration::from_secs(4);
const WORK_TIME: Duration = Duration::from_secs(8);
/// For the call of a re-creation that has just ended, or of a batch that was cut off.
const ANSWER_TIME: Duration = Duration::from_millis(500);

#[derive(Clone)]
pub struct Lifecycle {
    /// A shutdown has begun: waits end, and new calls are refused.
    pub draining: CancellationToken,
    /// The shutdown's time is running out, or its user has interrupted a command: no more writes or deletions start.
    pub stop_writing: CancellationToken,
    /// It has run out: a batch reports what it knows, without the writes that are still unanswered.
    pub cutting_off: CancellationToken,
    /// Calls in progress and detached work. A shutdown waits for them.
    pub work: TaskTracker,
    pub recreations: Arc<Recreations>,
    open_waits: Gauge,
    waits: Arc<Shares>,
    most_waits: usize,
}

/// A place among the open waits.
pub struct WaitSlot {
    _counted: Counted,
    lease: Lease,
    most_waits: usize,
}

/// Counts in a gauge until it is dropped.
struct Counted(Gauge);

pub fn shutting_down() -> Error {
    Error::new(Reason::ShuttingDown, "this svcops replica is shutting down; call again")
}

impl Lifecycle {
    pub fn new(open_waits: Gauge, most_waits: usize) -> Self {
        Self {
            draining: CancellationToken::new(),
            stop_writing: CancellationToken::new(),
            cutting_off: CancellationToken::new(),
            work: TaskTracker::new(),
            recreations: Arc::default(),
            open_waits,
            waits: Shares::new(most_waits, GREED),
            most_waits,
        }
    }

    pub fn check(&self) -> Result<()> {
        if self.draining.is_cancelled() { Err(shutting_down()) } else { Ok(()) }
    }

    pub fn may_write(&self) -> Result<()> {
        if self.stop_writing.is_cancelled() { Err(shutting_down()) } else { Ok(()) }
    }

    pub fn with_recreations(self, recreations: Recreations) -> Self {
        Self { recreations: Arc::new(recreations), ..self }
    }

    /// It is counted before the check, so a shutdown either refuses it or waits for it.
    pub fn begin_recreation(&self, key: ServiceKey) -> Result<Recreation> {
        let recreation = self.recreations.begin(key);
        self.check().map(|()| recreation)
    }

    /// Ends waits, refuses new calls, and lets writes in flight finish.
    pub async fn drain(&self) {
        self.draining.cancel();
        self.work.close();
        if timeout(HURRY_AFTER, self.work.wait()).await.is_ok() {
            return;
        }
        self.stop_writing.cancel();
        let _ = timeout(WORK_TIME - HURRY_AFTER, self.work.wait()).await;
        self.recreations.until_none().await;
        self.cutting_off.cancel();
        if timeout(ANSWER_TIME, self.work.wait()).await.is_err() {
            tracing::warn!(calls = self.work.len(), "cutting off calls that have not finished");
        }
    }

    /// From here on the call is counted among the waits, and no longer as memory for requests.
    pub fn open_wait(&self, call: &Call) -> Result<WaitSlot> {
        let lease = self.waits.try_take(&call.tenant, 1).map_err(|shed| too_many_waits(shed, self.most_waits))?;
        call.ticket.release_memory();
        self.open_waits.inc();
        Ok(WaitSlot { _counted: Counted(self.open_waits.clone()), lease, most_waits: self.most_waits })
    }

    /// Runs `work` to its end even if the caller hangs up or runs out of time.
    pub async fn detach<T: Send + 'static, E: From<Error> + Send + 'static>(
        &self,
        call: &Call,
        work: impl Future<Output = Result<T, E>> + Send + 'static,
    ) -> Result<T, E> {
        match timeout_at(call.deadline, self.work.spawn(work.in_current_span())).await {
            Ok(Ok(result)) => result,
            Ok(Err(panic)) => Err(Error::new(Reason::Unexpected, format!("svcops has a bug: {panic}")).into()),
            Err(_) => Err(Error::new(Reason::ClusterSlow, "the call's deadline came before its writes were done")
                .note("those that had begun will still be finished; call again")
                .into()),
        }
    }
}

fn too_many_waits(shed: Shed, most: usize) -> Error {
    let error = limits::exceeded(format_args!(
        "a replica holds at most {most} open waits, and this caller's share is used up; try again later"
    ));
    Error { retry_after: Some(shed.retry_after), ..error }
}

impl WaitSlot {
    /// A set takes about half the memory of as many single waits.
    pub fn hold_services(&mut self, services: usize) -> Result<()> {
        self.lease.grow_to(services.div_ceil(2)).map_err(|shed| too_many_waits(shed, self.most_waits))
    }

    /// For a wait that has ended, and whose answer takes as much memory until its caller has read it.
    pub fn into_lease(self) -> Lease {
        self.lease
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        self.0.dec();
    }
}
