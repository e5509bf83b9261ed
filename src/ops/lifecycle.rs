//! Work that outlives its caller, the count of open waits, and what a shutdown does to both.

use prometheus_client::metrics::gauge::Gauge;
use tokio::time::timeout_at;
use tokio_util::{sync::CancellationToken, task::TaskTracker};
use tracing::Instrument;

use crate::{
    cluster::Call,
    model::{
        error::{Error, Reason, Result},
        limits,
    },
};

#[derive(Clone)]
pub struct Lifecycle {
    /// A shutdown has begun: waits end, and new calls are refused.
    pub draining: CancellationToken,
    /// The shutdown's time is running out: a batch starts no more writes.
    pub stop_writing: CancellationToken,
    /// Calls in progress and detached work. A shutdown waits for them.
    pub work: TaskTracker,
    open_waits: Gauge,
}

/// A place among the open waits.
pub struct WaitSlot(Gauge);

pub fn shutting_down() -> Error {
    Error::new(Reason::ShuttingDown, "this svcops replica is shutting down; call again")
}

impl Lifecycle {
    pub fn new(open_waits: Gauge) -> Self {
        Self {
            draining: CancellationToken::new(),
            stop_writing: CancellationToken::new(),
            work: TaskTracker::new(),
            open_waits,
        }
    }

    pub fn check(&self) -> Result<()> {
        if self.draining.is_cancelled() { Err(shutting_down()) } else { Ok(()) }
    }

    pub(super) fn open_wait(&self) -> Result<WaitSlot> {
        let others = self.open_waits.inc();
        let slot = WaitSlot(self.open_waits.clone());
        if others >= limits::OPEN_WAITS as i64 {
            return Err(limits::exceeded(format_args!(
                "a replica holds at most {} open waits; try again later",
                limits::OPEN_WAITS
            )));
        }
        Ok(slot)
    }

    /// Runs `work` to its end even if the caller hangs up or runs out of time.
    pub(super) async fn detach<T: Send + 'static, E: From<Error> + Send + 'static>(
        &self,
        call: &Call,
        work: impl Future<Output = Result<T, E>> + Send + 'static,
    ) -> Result<T, E> {
        match timeout_at(call.deadline, self.work.spawn(work.in_current_span())).await {
            Ok(Ok(result)) => result,
            Ok(Err(panic)) => Err(Error::new(Reason::Unexpected, format!("svcops has a bug: {panic}")).into()),
            Err(_) => Err(Error::new(Reason::ClusterSlow, "the call's deadline came before its writes were done")
                .note("those that had begun are seen through; call again")
                .into()),
        }
    }
}

impl Drop for WaitSlot {
    fn drop(&mut self) {
        self.0.dec();
    }
}
