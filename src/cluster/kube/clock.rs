//! The cluster's time, from the `Date` header of its answers. A Pod's times mean nothing by a clock that is off.

use std::sync::Arc;

use http::header::DATE;
use k8s_openapi::jiff::{SignedDuration, Timestamp, fmt::rfc2822::DateTimeParser};
use parking_lot::Mutex;

use super::layers::{Next, Outcome, Request};

#[derive(Default)]
pub struct Clock {
    /// How far the cluster is ahead of this machine.
    offset: Mutex<SignedDuration>,
}

impl Clock {
    pub fn now(&self) -> Timestamp {
        let own = Timestamp::now();
        own.checked_add(*self.offset.lock()).unwrap_or(own)
    }

    /// The header is in whole seconds, and was written at some time between the request and its answer. So it only bounds
    /// the offset, which moves no further than it must.
    fn observe(&self, sent: Timestamp, date: Timestamp, received: Timestamp) {
        let (least, most) = (date.duration_since(received), date.duration_since(sent) + SignedDuration::from_secs(1));
        let mut offset = self.offset.lock();
        *offset = (*offset).max(least).min(most);
    }
}

/// A layer that sets the clock.
pub async fn follow<B: 'static>(clock: Arc<Clock>, request: Request, next: Next<B>) -> Outcome<B> {
    let sent = Timestamp::now();
    let response = next.run(request).await?;
    if let Some(Ok(date)) = response.headers().get(DATE).map(|date| DateTimeParser::new().parse_timestamp(date)) {
        clock.observe(sent, date, Timestamp::now());
    }
    Ok(response)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_offset_comes_within_a_second_and_stays_at_zero_for_a_clock_that_is_right() {
        for ahead in [0, 20_000, -60_000] {
            let clock = Clock::default();
            for sent in [1_000_700, 1_003_100, 1_004_950] {
                let at = |millis| Timestamp::from_millisecond(millis).unwrap();
                clock.observe(at(sent), at((sent + 5 + ahead) / 1000 * 1000), at(sent + 10));
                let error = clock.offset.lock().as_millis() - i128::from(ahead);
                assert!(error.abs() < if ahead == 0 { 1 } else { 1000 }, "{ahead}: {error}");
            }
        }
    }
}
