//! Exports a re-created Service again.
//!
//! The old export goes with the old Service, but its controller's finalizer may hold it for longer than the call lasts,
//! and until then no new one can be made. So the work is a task of its own, which the call waits for as long as it can.

use std::{collections::HashMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until, timeout};
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use super::{
    objects::{ensure_export, held},
    polls::{Polls, Window},
};
use crate::{
    call::Call,
    cluster::{Fault, Fence},
    model::{
        error::{Error, Reason, Result},
        export::ServiceExport,
        names::ServiceKey,
        service::Service,
    },
    ops::base::{Base, Missing, Recreation, persistently},
};

/// The longest that the call waits.
const CALL_WAITS: Duration = Duration::from_secs(20);
/// How long a shutdown leaves the old export's controller to let go of it.
const SHUTDOWN_WAITS: Duration = Duration::from_secs(10);
/// How often the task checks that the Service is still there.
const ROUND: Duration = Duration::from_secs(60);
/// For each request of the task, however little time the caller has left.
const STEP_TIME: Duration = Duration::from_secs(15);

/// The exports that this replica has yet to make again.
pub struct Restorations {
    base: Arc<Base>,
    polls: Arc<Polls>,
    pending: Mutex<HashMap<ServiceKey, Arc<Restoration>>>,
}

struct Restoration {
    service: Service,
    /// The export of the Service that it replaced.
    earlier: ServiceExport,
    /// The export is no longer wanted, or a later re-creation has taken the job over.
    called_off: CancellationToken,
}

impl Restorations {
    pub(super) fn new(base: Arc<Base>, polls: Arc<Polls>) -> Self {
        Self { base, polls, pending: Mutex::default() }
    }

    fn get(&self, key: &ServiceKey) -> Option<Arc<Restoration>> {
        self.pending.lock().get(key).cloned()
    }

    fn begin(&self, restoration: &Arc<Restoration>) {
        if let Some(replaced) = self.pending.lock().insert(restoration.service.key(), restoration.clone()) {
            replaced.called_off.cancel();
        }
    }

    fn end(&self, restoration: &Arc<Restoration>) {
        let key = restoration.service.key();
        let mut all = self.pending.lock();
        if all.get(&key).is_some_and(|current| Arc::ptr_eq(current, restoration)) {
            all.remove(&key);
        }
    }

    /// The export that a replacement of `live` should get: the one that it has, or the one that it is still waiting for.
    pub async fn export_to_restore(&self, call: &Call, live: &Service) -> Result<Option<ServiceExport>> {
        let key = live.key();
        // Looked up before the read, so that an export that is made in between is seen in one of the two.
        let awaited = self.get(&key).filter(|restoration| {
            restoration.service.metadata.uid == live.metadata.uid && !restoration.called_off.is_cancelled()
        });
        let export = persistently(call, || self.base.cluster.get_export(call, &key)).await?;
        let lasting = export.filter(|export| !export.metadata.is_terminating() && !export.is_left_over(live));
        Ok(lasting.or(awaited.map(|restoration| restoration.earlier.clone())))
    }

    /// Gives `service` an export like `earlier`. Returns a warning unless that was done in time for the call's answer.
    pub async fn restore_export(
        self: &Arc<Self>,
        call: &Call,
        service: Service,
        earlier: ServiceExport,
        recreation: Recreation,
    ) -> Option<String> {
        let restoration = Arc::new(Restoration { service, earlier, called_off: CancellationToken::new() });
        self.begin(&restoration);
        let task = self.clone().run_restoration(call.clone(), restoration.clone(), recreation);
        let task = self.base.lifecycle.work.spawn(task.in_current_span());
        // The rest of the call's time is for its answer and, in a batch, for the other Services.
        match timeout(CALL_WAITS.min(call.remaining() * 3 / 4), task).await {
            Ok(Ok(Ok(()))) => None,
            Ok(Ok(Err(error))) => Some(format!("its export could not be made again: {error}")),
            Ok(Err(panic)) => Some(format!("its export could not be made again, as svcops has a bug: {panic}")),
            Err(_) => {
                let cause = match restoration.earlier.metadata.finalizers.as_slice() {
                    [] => String::new(),
                    finalizers => format!(", as the old one is held by the finalizers {}", finalizers.join(", ")),
                };
                Some(format!(
                    "its export has not been made again yet{cause}; this replica keeps trying for as long as it runs, so \
                     call ExportService to be sure"
                ))
            }
        }
    }

    /// Stops the export of `key` from being made again, if the caller may delete it.
    pub(super) async fn call_off(&self, call: &Call, key: &ServiceKey) -> Result<()> {
        let Some(restoration) = self.get(key) else { return Ok(()) };
        // The earlier export is gone or going, so this changes nothing. But the cluster checks the caller's rights first.
        if let Err(Fault::Failed(error)) =
            self.base.cluster.delete_export(call, Fence(&restoration.earlier.metadata)).await
        {
            return Err(error);
        }
        restoration.called_off.cancel();
        Ok(())
    }

    async fn run_restoration(
        self: Arc<Self>,
        call: Call,
        restoration: Arc<Restoration>,
        recreation: Recreation,
    ) -> Result<()> {
        let result = self.restore(&call, &restoration).await;
        self.end(&restoration);
        if result.as_ref().err().is_none_or(|error| error.reason == Reason::ServiceNotFound) {
            recreation.now_lacks(Missing::Nothing);
        }
        if let Err(error) = &result {
            // The caller may have been answered long ago.
            tracing::warn!(service = %restoration.service.key(), %error, "a re-created Service was not exported again");
        }
        result
    }

    async fn restore(&self, call: &Call, Restoration { service, earlier, called_off }: &Restoration) -> Result<()> {
        let key = service.key();
        let start = Instant::now();
        loop {
            let obstacle = match ensure_export(&self.base, &call.renewed(STEP_TIME), service, Some(earlier)).await {
                Ok(export) if export.metadata.is_terminating() => held(&export),
                Ok(_) => return Ok(()),
                Err(error) if error.is_transient() => error,
                Err(error) => return Err(error),
            };
            let window = Window { start, end: Instant::now() + ROUND };
            let shutdown = async {
                self.base.lifecycle.stop_writing.cancelled().await;
                sleep_until(start + SHUTDOWN_WAITS).await;
            };
            tokio::select! {
                biased;
                () = called_off.cancelled() => return Ok(()),
                () = shutdown => {
                    return Err(obstacle.note("this replica is shutting down, so call ExportService"));
                }
                () = sleep_until(window.end) => {}
                released = self.polls.until_released(call, &key, window) => released?,
            }
            // If this read fails, the worst is an export whose owner is gone, which the garbage collector takes.
            if let Ok(current) = self.base.cluster.get(&call.renewed(STEP_TIME), &key).await
                && current.is_none_or(|current| current.metadata.uid != service.metadata.uid)
            {
                return Err(Error::new(Reason::ServiceNotFound, format!("Service {key} has been deleted since")));
            }
        }
    }
}
