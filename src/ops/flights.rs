//! Lets calls that want the same thing at the same time share the work.

use std::{collections::HashMap, hash::Hash};

use futures::{
    FutureExt,
    future::{BoxFuture, WeakShared},
};
use parking_lot::Mutex;

/// The work in progress, by key. Nothing is kept once it is done, and it is dropped as soon as nobody waits for it.
///
/// A key must hold all that the result depends on. For a request to the cluster, that includes the `CallerId`.
pub struct Flights<K, T>(Mutex<HashMap<K, WeakShared<BoxFuture<'static, T>>>>);

impl<K, T> Default for Flights<K, T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<K: Eq + Hash, T: Clone> Flights<K, T> {
    /// The result of the flight that has this key. `work` runs only if there is none.
    pub async fn join(&self, key: K, work: impl Future<Output = T> + Send + 'static) -> T {
        let flight = {
            let mut flights = self.0.lock();
            match flights.get(&key).and_then(WeakShared::upgrade).filter(|flight| flight.peek().is_none()) {
                Some(flight) => flight,
                None => {
                    // Sweeping only when the map is full, and leaving it half empty, keeps the cost per flight constant.
                    if flights.len() == flights.capacity() {
                        flights.retain(|_, flight| flight.upgrade().is_some());
                        let in_progress = flights.len();
                        flights.reserve(in_progress);
                    }
                    let flight = work.boxed().shared();
                    flights.extend(flight.downgrade().map(|weak| (key, weak)));
                    flight
                }
            }
        };
        flight.await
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
