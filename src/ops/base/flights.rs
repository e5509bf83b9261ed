//! Lets calls that want the same thing at the same time share the work.

use std::{
    collections::HashMap,
    hash::Hash,
    sync::{Arc, OnceLock},
    time::Duration,
};

use futures::{
    FutureExt,
    future::{BoxFuture, Shared, WeakShared},
};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

/// How long `join_since` keeps a result for calls that come just after it.
const LINGER: Duration = Duration::from_millis(500);

/// The work in progress, by key. It is dropped as soon as nobody waits for it.
///
/// A key must hold all that the result depends on. For a request to the cluster, that includes the `CallerId`.
pub struct Flights<K, T>(Mutex<HashMap<K, Entry<T>>>);

type Flight<T> = Shared<BoxFuture<'static, T>>;

struct Entry<T> {
    flight: WeakShared<BoxFuture<'static, T>>,
    /// Not set while the work waits for its turn.
    began: Arc<OnceLock<Instant>>,
}

impl<K, T> Default for Flights<K, T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<K: Eq + Hash, T: Clone + Send + Sync + 'static> Flights<K, T> {
    /// The result of the flight in progress that has this key. `work` runs only if there is none.
    pub async fn join(&self, key: K, work: impl Future<Output = T> + Send + 'static) -> T {
        self.board(key, |flight, _| flight.peek().is_none(), |_| work.boxed()).0.await
    }

    /// As `join`, where the result must be no older than `since`. It may be that of a flight that has just ended. `work`
    /// begins once `turn` has given it a permit, so all who come while it waits for one share it.
    pub async fn join_since<P: Send>(
        &self,
        key: K,
        since: Instant,
        turn: impl Future<Output = P> + Send + 'static,
        work: impl Future<Output = T> + Send + 'static,
    ) -> T {
        let start = |began: Arc<OnceLock<Instant>>| {
            async move {
                let _permit = turn.await;
                began.get_or_init(Instant::now);
                work.await
            }
            .boxed()
        };
        let (flight, is_new) = self.board(key, |_, began| began.is_none_or(|began| began >= since), start);
        let result = flight.clone().await;
        if is_new {
            tokio::spawn(async move {
                let _kept = flight;
                sleep(LINGER).await;
            });
        }
        result
    }

    /// The flight with this key if it `will_do`, else a new one, and whether it is new.
    fn board(
        &self,
        key: K,
        will_do: impl FnOnce(&Flight<T>, Option<Instant>) -> bool,
        start: impl FnOnce(Arc<OnceLock<Instant>>) -> BoxFuture<'static, T>,
    ) -> (Flight<T>, bool) {
        let mut flights = self.0.lock();
        if let Some(entry) = flights.get(&key)
            && let Some(flight) = entry.flight.upgrade()
            && will_do(&flight, entry.began.get().copied())
        {
            return (flight, false);
        }
        // Sweeping only when the map is full, and leaving it half empty, keeps the cost per flight constant.
        if flights.len() == flights.capacity() {
            flights.retain(|_, entry| entry.flight.upgrade().is_some());
            let in_progress = flights.len();
            flights.reserve(in_progress);
        }
        let began = Arc::default();
        let flight = start(Arc::clone(&began)).shared();
        flights.extend(flight.downgrade().map(|flight| (key, Entry { flight, began })));
        (flight, true)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    async fn slowly(result: u32) -> u32 {
        tokio::task::yield_now().await;
        result
    }

    #[tokio::test]
    async fn only_work_in_progress_with_the_same_key_is_shared() {
        let flights = Flights::default();
        let results =
            tokio::join!(flights.join("a", slowly(1)), flights.join("a", slowly(2)), flights.join("b", slowly(3)));
        assert_eq!(results, (1, 1, 3));
        assert_eq!(flights.join("a", slowly(4)).await, 4);
    }

    #[tokio::test(start_paused = true)]
    async fn a_recent_result_is_shared_only_with_those_for_whom_it_is_new_enough() {
        let flights = Flights::default();
        let start = Instant::now();
        assert_eq!(flights.join_since("a", start, async {}, slowly(1)).await, 1);
        sleep(LINGER / 2).await;
        assert_eq!(flights.join_since("a", start, async {}, slowly(2)).await, 1);
        assert_eq!(flights.join_since("a", Instant::now(), async {}, slowly(3)).await, 3);
        sleep(LINGER * 2).await;
        assert_eq!(flights.join_since("a", start, async {}, slowly(4)).await, 4);
    }

    #[tokio::test]
    async fn a_flight_outlives_the_call_that_began_it() {
        let flights = Flights::default();
        let mut first = Box::pin(flights.join("a", std::future::pending()));
        assert!(futures::poll!(&mut first).is_pending());
        let mut second = Box::pin(flights.join("a", slowly(2)));
        assert!(futures::poll!(&mut second).is_pending());
        drop(first);
        assert!(futures::poll!(&mut second).is_pending(), "its own work ran");
        drop(second);
        assert_eq!(flights.join("a", slowly(3)).await, 3);
    }
}
