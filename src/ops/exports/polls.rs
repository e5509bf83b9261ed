//! When an export's object and its DNS name are polled, and how waits share those polls.
//!
//! A poll happens at a slot: a multiple of the wait's period, which grows with its age. Each period divides the longer
//! ones, so the slots of an old wait are among those of a young one, and all waits for one thing together cost no more
//! than the youngest. A wait joins a poll before its slot, so a shared answer is never older than the question.

use std::{
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash},
    net::IpAddr,
    sync::Arc,
    time::Duration,
};

use tokio::time::{Instant, sleep_until};

use crate::{
    call::{Call, CallerId},
    cluster::Cluster,
    dns::Resolver,
    model::{
        error::Result,
        export::{Import, ServiceExport},
        names::ServiceKey,
    },
    ops::base::Flights,
};

const SHORTEST_PERIOD: Duration = Duration::from_millis(250);
/// A shared read cannot have one caller's deadline. It ends after this, or as soon as nobody waits for it.
const READ_TIME: Duration = Duration::from_secs(30);

/// From which age of a wait, in seconds, its period is how many of the shortest. Each factor is a power of two.
#[derive(Clone, Copy)]
pub struct Pace(&'static [(u64, u32)]);

impl Pace {
    /// For what ends the wait. In the first 30 s, news takes less than a second even if one poll is lost.
    pub const AWAITED: Self = Self(&[(0, 1), (5, 2), (30, 8), (60, 16)]);
    /// For an import, which the DNS query waits for.
    const IMPORT: Self = Self(&[(0, 1), (5, 2)]);
    /// For a refusal, which is rare and usually comes at once.
    pub const BACKGROUND: Self = Self(&[(0, 1), (2, 4), (5, 8), (15, 16), (30, 32)]);

    fn period(self, age: Duration) -> Duration {
        let step = self.0.iter().rfind(|(from, _)| age.as_secs() >= *from);
        SHORTEST_PERIOD * step.map_or(1, |(_, factor)| *factor)
    }
}

/// The time that a wait has.
#[derive(Clone, Copy)]
pub struct Window {
    pub start: Instant,
    pub end: Instant,
}

/// An answer from DNS: the addresses, or why there are none.
pub type Resolved = Result<Vec<IpAddr>, String>;

pub struct Polls {
    cluster: Arc<dyn Cluster>,
    resolver: Arc<dyn Resolver>,
    /// What slots are counted from.
    epoch: Instant,
    reads: Flights<(CallerId, ServiceKey, Instant), Result<Option<ServiceExport>>>,
    imports: Flights<(CallerId, ServiceKey, Instant), Result<Import>>,
    /// DNS is asked with nobody's credentials, so its answers are the same for all callers.
    queries: Flights<(String, Instant), Resolved>,
}

impl Polls {
    pub fn new(cluster: Arc<dyn Cluster>, resolver: Arc<dyn Resolver>) -> Self {
        Self {
            cluster,
            resolver,
            epoch: Instant::now(),
            reads: Flights::default(),
            imports: Flights::default(),
            queries: Flights::default(),
        }
    }

    /// The first slot after now for polling `subject`.
    pub fn next_slot(&self, subject: &impl Hash, window: Window, pace: Pace) -> Instant {
        // Each subject's slots are shifted, or all the polls of a replica would come in bursts.
        let shift = u128::from(BuildHasherDefault::<DefaultHasher>::default().hash_one(subject));
        let slot_after = |moment: Instant, period: Duration| {
            let into_period = ((moment - self.epoch).as_millis() + shift) % period.as_millis();
            let whole_millis = Duration::from_millis((moment - self.epoch).as_millis() as u64);
            self.epoch + whole_millis + period - Duration::from_millis(into_period as u64)
        };
        let now = Instant::now();
        let regular = slot_after(now, pace.period(now - window.start));
        // However slow the pace, there is a poll shortly before the end.
        let closing = window.end.checked_sub(2 * SHORTEST_PERIOD).map_or(now, |closing| closing.max(now));
        regular.min(slot_after(closing, SHORTEST_PERIOD))
    }

    /// Returns once no terminating export is in the way of a new one.
    pub async fn until_released(&self, call: &Call, key: &ServiceKey, window: Window) -> Result<()> {
        let is_held = |export: ServiceExport| export.metadata.is_terminating();
        while self.poll_export(call, key, window, Pace::AWAITED).await?.is_some_and(is_held) {}
        Ok(())
    }

    /// The export, as it is at the next slot at which the cluster answers.
    pub async fn poll_export(
        &self,
        call: &Call,
        key: &ServiceKey,
        window: Window,
        pace: Pace,
    ) -> Result<Option<ServiceExport>> {
        loop {
            let slot = self.next_slot(key, window, pace);
            let cluster = self.cluster.clone();
            let shared_call = call.until(slot + READ_TIME);
            let subject = key.clone();
            let read = async move {
                sleep_until(slot).await;
                Ok(cluster.get_export(&shared_call, &subject).await?)
            };
            match self.reads.join((call.caller(), key.clone(), slot), read).await {
                Err(error) if error.is_transient() => {}
                answer => return answer,
            }
        }
    }

    /// The import, as it is at the next slot.
    pub async fn poll_import(&self, call: &Call, key: &ServiceKey, window: Window) -> Result<Import> {
        let slot = self.next_slot(key, window, Pace::IMPORT);
        let (cluster, shared_call, subject) = (self.cluster.clone(), call.until(slot + READ_TIME), key.clone());
        let read = async move {
            sleep_until(slot).await;
            Ok(cluster.get_import(&shared_call, &subject).await?)
        };
        self.imports.join((call.caller(), key.clone(), slot), read).await
    }

    /// What DNS says of `name` at `slot`.
    pub async fn poll_dns(&self, name: &str, slot: Instant) -> Resolved {
        let resolver = self.resolver.clone();
        let subject = name.to_owned();
        let query = async move {
            sleep_until(slot).await;
            resolver.resolve(&subject).await
        };
        self.queries.join((name.to_owned(), slot), query).await
    }
}
