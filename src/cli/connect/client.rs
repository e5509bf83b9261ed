//! Makes calls with a deadline and the caller's token, and repeats those that the retry policy allows.

use std::time::Duration;

use tokio::time::{Instant, sleep, timeout_at};
use tokio_util::sync::CancellationToken;
use tonic::{
    Code, Request, Response, Status, body::Body, metadata::AsciiMetadataValue, service::Routes, transport::Channel,
};
use tonic_health::pb::{HealthCheckRequest, health_client::HealthClient};
use tower::{BoxError, ServiceExt, util::BoxCloneService};

use super::{retry::RetryPolicy, token_file::TokenFile, version};
use crate::{
    cli::failure::{Failure, Result},
    pb::{self, service_ops_client::ServiceOpsClient},
};

/// What a call gets besides the time that it asks to wait. An admission webhook may take 30 s.
pub const ANSWER_TIME: Duration = Duration::from_secs(60);
/// tonic's own limit, 4 MiB, is less than a few thousand Services.
const RESPONSE_BYTES: usize = 256 << 20;

type Transport = BoxCloneService<http::Request<Body>, http::Response<Body>, BoxError>;
type Stub = ServiceOpsClient<Transport>;

pub struct Client {
    stub: Stub,
    token_file: Option<TokenFile>,
    policy: RetryPolicy,
    /// svcops in this process is closing. Another try would only replace an error that says what was written.
    closing: CancellationToken,
}

impl Client {
    pub(super) fn in_process(routes: Routes, closing: CancellationToken) -> Result<Self> {
        let transport = ServiceExt::<http::Request<Body>>::map_err(routes, BoxError::from);
        let client = Self::new(Transport::new(transport), None)?;
        // There is no other replica to reach, and svcops has already repeated the requests that were worth it.
        Ok(Self { policy: client.policy.without_unavailable(), closing, ..client })
    }

    /// It begins with a health check, so that a server that is too old is found out before it has written anything.
    pub(super) async fn remote(channel: Channel, token_file: Option<TokenFile>) -> Result<Self> {
        let transport = Transport::new(channel.map_result(|response| version::check(response?)));
        let client = Self::new(transport.clone(), token_file)?;
        let check = async |_, request| HealthClient::new(transport.clone()).check(request).await;
        client.call(ANSWER_TIME, HealthCheckRequest::default, check).await?;
        Ok(client)
    }

    fn new(transport: Transport, token_file: Option<TokenFile>) -> Result<Self> {
        let stub = Stub::new(transport).max_decoding_message_size(RESPONSE_BYTES);
        let policy = RetryPolicy::published().map_err(Failure::new)?;
        Ok(Self { stub, token_file, policy, closing: CancellationToken::new() })
    }

    fn authorization(&self) -> Option<AsciiMetadataValue> {
        self.token_file.as_ref().map(TokenFile::header)
    }

    /// How long to pause before another try, if one is worth it. `sent` is the failed try's authorization.
    fn pause(&self, status: &Status, failures: u32, sent: Option<AsciiMetadataValue>) -> Option<Duration> {
        let has_new_token = status.code() == Code::Unauthenticated && self.authorization() != sent;
        if has_new_token { Some(Duration::ZERO) } else { self.policy.pause(status, failures) }
    }

    /// `message` is made anew for each attempt, and `time` is for all of them.
    pub async fn call<M, T>(
        &self,
        time: Duration,
        message: impl Fn() -> M,
        send: impl AsyncFn(Stub, Request<M>) -> std::result::Result<Response<T>, Status>,
    ) -> Result<T> {
        let deadline = Instant::now() + time;
        let mut failures = 0;
        let mut last_with_writes = None;
        loop {
            let authorization = self.authorization();
            let attempt = send(self.stub.clone(), request(message(), deadline, authorization.clone()));
            let status = match timeout_at(deadline, attempt).await.map_err(|_| no_answer())? {
                Ok(response) => return Ok(response.into_inner()),
                Err(status) => status,
            };
            failures += 1;
            let pause = self.pause(&status, failures, authorization);
            let pause = pause.filter(|&pause| failures < self.policy.max_attempts && Instant::now() + pause < deadline);
            let failure = Failure::from(status);
            let is_to_repeat = match pause {
                Some(pause) => self.closing.run_until_cancelled(sleep(pause)).await.is_some(),
                None => false,
            };
            match (is_to_repeat, failure.tells_of_writes()) {
                (true, true) => last_with_writes = Some(failure),
                (true, false) => {}
                // This try was stopped before it wrote, so the earlier one has all there is to tell.
                (false, false) if self.closing.is_cancelled() => return Err(last_with_writes.unwrap_or(failure)),
                (false, _) => return Err(failure),
            }
        }
    }

    /// Follows a wait until `end`. `receive` gets each message, and whether it is a stream's first, which has every verdict.
    ///
    /// A wait that has begun outlasts its server: it is made again, with the time that is left, for as long as there is any.
    pub async fn watch(
        &self,
        message: pb::WatchAllReadinessRequest,
        end: Instant,
        receive: impl Fn(Vec<pb::Readiness>, bool),
    ) -> Result<()> {
        let deadline = end + ANSWER_TIME;
        let mut has_begun = false;
        let mut failures = 0;
        loop {
            let authorization = self.authorization();
            let message = pb::WatchAllReadinessRequest { timeout: time_left(end), ..message.clone() };
            let request = request(message, deadline, authorization.clone());
            let mut is_first = true;
            let attempt = async {
                let mut stream = self.stub.clone().watch_all_readiness(request).await?.into_inner();
                while let Some(response) = stream.message().await? {
                    receive(response.services, std::mem::take(&mut is_first));
                }
                Ok::<(), Status>(())
            };
            let Err(status) = timeout_at(deadline, attempt).await.map_err(|_| no_answer())? else { return Ok(()) };
            has_begun |= !is_first;
            failures = if is_first { failures + 1 } else { 1 };
            match self.pause(&status, failures, authorization) {
                Some(pause) if (has_begun || failures < self.policy.max_attempts) && Instant::now() + pause < end => {
                    sleep(pause).await;
                }
                _ => return Err(status.into()),
            }
        }
    }
}

fn request<M>(message: M, deadline: Instant, authorization: Option<AsciiMetadataValue>) -> Request<M> {
    let mut request = Request::new(message);
    request.set_timeout(deadline.saturating_duration_since(Instant::now()));
    if let Some(authorization) = authorization {
        request.metadata_mut().insert("authorization", authorization);
    }
    request
}

/// What is left of a wait's time. It is never zero, which to the API means its default.
pub fn time_left(end: Instant) -> Option<prost_types::Duration> {
    end.saturating_duration_since(Instant::now()).max(Duration::from_millis(1)).try_into().ok()
}

fn no_answer() -> Failure {
    Failure::new("the server did not answer in time")
}
