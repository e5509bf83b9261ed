//! Sends a request again where that is safe and quick. kube's own retries go on for minutes, and repeat writes.

use std::time::Duration;

use futures::future::{BoxFuture, FutureExt};
use http::{HeaderMap, Response, StatusCode, header::RETRY_AFTER};
use tokio::time::{Instant, sleep_until};
use tower::retry::Policy;

use super::{Failure, Outcome, Request, duplicate, purpose};
use crate::cluster::kube::request::Verb;

/// How long a call's request goes on asking a server that answers 429.
pub const THROTTLED: Duration = Duration::from_secs(4);
const SHORTEST_PAUSE: Duration = Duration::from_millis(100);

/// tower clones this for each request. When it gives up, the last outcome stands.
#[derive(Clone)]
pub struct Retries {
    may_repeat: bool,
    /// How long to go on after a 429, within the deadline.
    patience: Option<Duration>,
    throttled_since: Option<Instant>,
}

impl Retries {
    pub const FOR_CALLS: Self = Self { may_repeat: true, patience: Some(THROTTLED), throttled_since: None };
    /// A watch whose connection broke has to report that at once.
    pub const FOR_WATCHES: Self = Self { may_repeat: false, patience: None, throttled_since: None };
}

impl<B> Policy<Request, Response<B>, Failure> for Retries {
    type Future = BoxFuture<'static, ()>;

    fn retry(&mut self, request: &mut Request, outcome: &mut Outcome<B>) -> Option<Self::Future> {
        let purpose = purpose(request).ok()?;
        match outcome {
            Err(failure) if self.may_repeat && is_worth_repeating(failure, purpose.verb) => {
                self.may_repeat = false;
                Some(std::future::ready(()).boxed())
            }
            Ok(response) if response.status() == StatusCode::TOO_MANY_REQUESTS => {
                let now = Instant::now();
                let since = *self.throttled_since.get_or_insert(now);
                let again = now + pause(response.headers(), now - since);
                let has_time = again < purpose.call.deadline && self.patience.is_none_or(|time| again < since + time);
                has_time.then(|| sleep_until(again).boxed())
            }
            _ => None,
        }
    }

    fn clone_request(&mut self, request: &Request) -> Option<Request> {
        duplicate(request)
    }
}

fn is_worth_repeating(failure: &Failure, verb: Verb) -> bool {
    match failure {
        // The server may have closed an idle connection just as it was taken from the pool.
        Failure::Broken(_) => verb.is_read(),
        // Nothing was sent, so this is safe for a write too.
        other => other.is_quick_failure_to_connect(),
    }
}

/// As the server asks, and longer the longer it has been refusing.
fn pause(headers: &HeaderMap, refused_for: Duration) -> Duration {
    let seconds = headers.get(RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse().ok());
    Duration::from_secs(seconds.unwrap_or(0))
        .max(refused_for / 4)
        .clamp(SHORTEST_PAUSE, THROTTLED)
        .mul_f64(1.0 + fastrand::f64() / 4.0)
}
