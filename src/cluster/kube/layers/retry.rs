//! Sends a request again where that is safe and quick. kube's own retries go on for minutes, and repeat writes.

use std::time::Duration;

use futures::future::{BoxFuture, FutureExt};
use http::{HeaderMap, Response, StatusCode, header::RETRY_AFTER};
use tokio::time::{Instant, sleep_until};
use tower::retry::Policy;

use super::{Failure, Outcome, Request, duplicate, purpose};

/// How long a request goes on asking a server that answers 429.
pub const THROTTLED: Duration = Duration::from_secs(4);
const SHORTEST_PAUSE: Duration = Duration::from_millis(100);

/// tower clones this for each request. When it gives up, the last outcome stands.
#[derive(Clone)]
pub struct Retries {
    may_repeat_read: bool,
    throttled_since: Option<Instant>,
}

impl Retries {
    pub const FOR_CALLS: Self = Self { may_repeat_read: true, throttled_since: None };
    /// A watch whose connection broke has to report that at once.
    pub const FOR_WATCHES: Self = Self { may_repeat_read: false, throttled_since: None };
}

impl<B> Policy<Request, Response<B>, Failure> for Retries {
    type Future = BoxFuture<'static, ()>;

    fn retry(&mut self, request: &mut Request, outcome: &mut Outcome<B>) -> Option<Self::Future> {
        let purpose = purpose(request).ok()?;
        match outcome {
            // The server may have closed an idle connection just as it was taken from the pool.
            Err(Failure::Broken(_)) if self.may_repeat_read && purpose.verb.is_read() => {
                self.may_repeat_read = false;
                Some(std::future::ready(()).boxed())
            }
            Ok(response) if response.status() == StatusCode::TOO_MANY_REQUESTS => {
                let now = Instant::now();
                let give_up = (*self.throttled_since.get_or_insert(now) + THROTTLED).min(purpose.call.deadline);
                let again = now + pause(response.headers());
                (again < give_up).then(|| sleep_until(again).boxed())
            }
            _ => None,
        }
    }

    fn clone_request(&mut self, request: &Request) -> Option<Request> {
        duplicate(request)
    }
}

fn pause(headers: &HeaderMap) -> Duration {
    let seconds = headers.get(RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse().ok());
    Duration::from_secs(seconds.unwrap_or(0)).clamp(SHORTEST_PAUSE, THROTTLED).mul_f64(1.0 + fastrand::f64() / 4.0)
}
