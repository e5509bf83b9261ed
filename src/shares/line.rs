//! Lets one tenant's writing calls start one at a time, a [gap](super::pace) apart.

use std::{sync::Arc, time::Duration};

use tokio::{
    sync::Mutex,
    time::{Instant, sleep_until, timeout_at},
};

use super::{Shed, queue::MARGIN};

/// It holds the time at which the last call started. Each call that waits has a clone, and queues for the lock.
#[derive(Clone, Default)]
pub struct Line(Arc<Mutex<Option<Instant>>>);

impl Line {
    /// `gap` is asked again when the call's turn comes, as it may have changed by then.
    pub async fn wait(self, gap: impl Fn() -> Option<Duration>, latest_start: Instant) -> Result<(), Shed> {
        // One clone is the tenant's own.
        let place = Arc::strong_count(&self.0) - 1;
        let expected = gap().unwrap_or_default().mul_f64(place as f64 * MARGIN);
        if Instant::now() + expected > latest_start {
            return Err(Shed::after(expected));
        }
        let turn = async {
            let mut last_start = self.0.lock().await;
            if let (Some(last_start), Some(gap)) = (*last_start, gap()) {
                sleep_until(last_start + gap).await;
            }
            *last_start = Some(Instant::now());
        };
        timeout_at(latest_start, turn).await.map_err(|_| Shed::after(expected))
    }
}
