//! Sends requests: a bounded number at once, with short retries, and never waiting long on a server that has hung.

use std::{sync::Arc, time::Duration};

use http::StatusCode;
use http_body_util::BodyExt;
use hyper::body::Incoming;
use parking_lot::Mutex;
use tokio::{
    sync::Semaphore,
    time::{Instant, sleep, sleep_until, timeout},
};
use tower::BoxError;

use super::{
    connect::{ConnectError, Pool, Protocol, without_credentials},
    replies::Answer,
    request::Request,
};
use crate::{
    cluster::Call,
    metrics::Metrics,
    model::error::{Error, Reason, Result},
};

const IN_FLIGHT: usize = 64;
/// A server that says nothing for this long has hung. An admission webhook may take 10 s by default.
const SILENCE: Duration = Duration::from_secs(12);
/// How long a request goes on asking a server that answers 429.
const THROTTLED: Duration = Duration::from_secs(4);

pub struct Transport {
    own: Pool,
    /// Shared by all callers. It holds no credentials, so a request has only the token that it brings.
    callers: Pool,
    watches: Pool,
    slots: Semaphore,
    last_answer: Mutex<Instant>,
    metrics: Arc<Metrics>,
}

pub fn unreachable(cause: impl std::fmt::Display) -> Error {
    Error::new(Reason::ClusterUnreachable, format!("cannot reach the API server: {cause}"))
}

pub fn broken(error: impl Into<BoxError>) -> Error {
    let error = error.into();
    let first: &(dyn std::error::Error + 'static) = &*error;
    unreachable(std::iter::successors(Some(first), |error| error.source()).last().unwrap_or(first))
}

fn hung() -> Error {
    unreachable(format_args!("it has not answered for {} s", SILENCE.as_secs()))
}

impl Transport {
    pub fn new(config: &kube::Config, metrics: Arc<Metrics>) -> Result<Self, ConnectError> {
        Ok(Self {
            own: Pool::new(config, Protocol::Http1)?,
            callers: Pool::new(&without_credentials(config), Protocol::Http1)?,
            watches: Pool::new(config, Protocol::Http2)?,
            slots: Semaphore::new(IN_FLIGHT),
            last_answer: Mutex::new(Instant::now()),
            metrics,
        })
    }

    /// Any status but 429 is an `Answer`.
    pub async fn send(&self, call: &Call, request: &Request) -> Result<Answer> {
        let slow = || {
            let message = "the API server did not answer within the call's deadline";
            let error = Error::new(Reason::ClusterSlow, message);
            if request.has_effect() { error.note("the write may still take effect") } else { error }
        };
        if call.remaining().is_zero() {
            return Err(slow());
        }
        // A long queue is no outage while it moves, so silence is counted from the last answer to anyone.
        let started = Instant::now();
        let patience = || started.max(*self.last_answer.lock()) + SILENCE;
        let mut sending = std::pin::pin!(self.send_patiently(call, request));
        loop {
            tokio::select! {
                biased;
                answer = &mut sending => return answer,
                () = sleep_until(patience().min(call.deadline)) => {}
            }
            if call.remaining().is_zero() {
                return Err(slow());
            }
            if patience() <= Instant::now() {
                self.reset();
                return Err(hung());
            }
        }
    }

    async fn send_patiently(&self, call: &Call, request: &Request) -> Result<Answer> {
        // The slot is held while backing off, which slows everyone down as the server asks.
        let _slot = self.slots.acquire().await.map_err(broken)?;
        let give_up = (Instant::now() + THROTTLED).min(call.deadline);
        let mut may_repeat = request.verb.is_read();
        loop {
            // Boxed, so that the thousands of requests that may be queued above stay small.
            let answer = match timeout(SILENCE, Box::pin(self.exchange(call, request))).await {
                Ok(Ok(answer)) => answer,
                // The server may have closed an idle connection just as it was taken from the pool.
                Ok(Err(_)) if may_repeat && Instant::now() < give_up => {
                    may_repeat = false;
                    continue;
                }
                Ok(Err(error)) => return Err(error),
                Err(_) => {
                    self.reset();
                    return Err(hung());
                }
            };
            if answer.status != StatusCode::TOO_MANY_REQUESTS {
                *self.last_answer.lock() = Instant::now();
                return Ok(answer);
            }
            let pause = throttle_pause(&answer);
            if Instant::now() + pause >= give_up {
                return Err(Error::new(
                    Reason::ClusterUnreachable,
                    "the API server is throttling requests (429); try again later",
                ));
            }
            sleep(pause).await;
        }
    }

    async fn exchange(&self, call: &Call, request: &Request) -> Result<Answer> {
        let pool = if call.token.is_some() { &self.callers } else { &self.own };
        read(self.start(pool, call, request).await?, call).await
    }

    async fn start(&self, pool: &Pool, call: &Call, request: &Request) -> Result<http::Response<Incoming>> {
        let http = request
            .to_http(call)
            .map_err(|error| Error::new(Reason::Unexpected, format!("cannot build a request: {error}")))?;
        let response = pool.send(http).await;
        let status = response.as_ref().map_or("error", |response| status_label(response.status()));
        self.metrics.api_request(request.verb.name(), request.resource, status);
        response.map_err(broken)
    }

    /// Starts a watch, or its list, with svcops' own rights. These do not queue behind calls. A watch that is `resuming`
    /// waits out a little throttling, as failing would cost the server a whole list.
    pub async fn open(&self, request: &Request, resuming: bool) -> Result<http::Response<Incoming>> {
        let call = Call::own(THROTTLED);
        loop {
            let response = timeout(SILENCE * 5, self.start(&self.watches, &call, request)).await;
            let response = response.map_err(|_| unreachable("it has not answered for a minute"))??;
            if response.status().is_success() {
                return Ok(response);
            }
            let answer = timeout(SILENCE, read(response, &call)).await.map_err(|_| hung())??;
            let pause = throttle_pause(&answer);
            if !resuming || answer.status != StatusCode::TOO_MANY_REQUESTS || pause >= call.remaining() {
                return Err(answer.fault().into());
            }
            sleep(pause).await;
        }
    }

    /// After one connection has died silently, its idle siblings probably have too.
    pub fn reset(&self) {
        [&self.own, &self.callers, &self.watches].into_iter().for_each(Pool::reset);
    }
}

fn throttle_pause(answer: &Answer) -> Duration {
    answer
        .retry_after
        .unwrap_or_default()
        .clamp(Duration::from_millis(100), THROTTLED)
        .mul_f64(1.0 + fastrand::f64() / 4.0)
}

async fn read(response: http::Response<Incoming>, call: &Call) -> Result<Answer> {
    let (head, body) = response.into_parts();
    Ok(Answer::new(&head, body.collect().await.map_err(broken)?.to_bytes(), call.token.is_some()))
}

fn status_label(status: StatusCode) -> &'static str {
    match status.as_u16() {
        200..=299 => "2xx",
        401 => "401",
        403 => "403",
        404 => "404",
        409 => "409",
        429 => "429",
        500.. => "5xx",
        _ => "4xx",
    }
}
