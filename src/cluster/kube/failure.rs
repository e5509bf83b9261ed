//! Why a request got no answer. What an answer means, a refusal included, is for `replies`.

use std::{error::Error as StdError, sync::Arc, time::Duration};

use tower::BoxError;

use super::{
    connect::{ConnectTimeout, ProxyFailure, advice},
    credentials::CredentialsError,
};
use crate::{
    cluster::Fault,
    model::error::{Error, Reason},
    shares::Shed,
    transport::{causes, innermost},
};

/// An answer is in memory three times while it is read.
pub const LARGEST_ANSWER: usize = 64 << 20;

#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error("cannot build a request: {0}")]
    Build(#[source] BoxError),
    /// No connection could be opened, so nothing was sent.
    #[error("cannot reach the API server: {}", root_cause(&**.0))]
    Connect(#[source] BoxError),
    /// The connection broke. The request may have arrived.
    #[error("cannot reach the API server: {}", root_cause(&**.0))]
    Broken(#[source] BoxError),
    #[error("cannot reach the API server: it has not answered for {} s", .0.as_secs())]
    Hung(Duration),
    #[error("the API server did not answer within the call's deadline")]
    Deadline { may_take_effect: bool },
    /// A write's connection broke, or its server hung.
    #[error(transparent)]
    UnansweredWrite(Box<Failure>),
    #[error("the API server is throttling requests (429); try again later")]
    Throttled,
    #[error("no request slot is free")]
    Shed(Shed),
    #[error("limit exceeded: the API server's answer is larger than {} MiB; ask for fewer Services", LARGEST_ANSWER >> 20)]
    TooLarge,
    /// Callers see this message, so it leaves out the cause.
    #[error("cannot reach the API server: svcops cannot renew its own credentials, and its log says why")]
    Credentials(#[source] Arc<CredentialsError>),
    #[error("cannot reach the API server: svcops is still waiting for its own credentials")]
    CredentialsPending,
}

impl Failure {
    /// Whether the server, or the way to it, seems to be dead.
    pub fn is_outage(&self) -> bool {
        matches!(self, Self::Connect(_) | Self::Broken(_) | Self::Hung(_))
    }

    /// Whether a connection was refused or cut off at once, as by one dead server among several.
    pub fn is_quick_failure_to_connect(&self) -> bool {
        matches!(self, Self::Connect(error) if !causes(&**error).any(|cause| cause.is::<ConnectTimeout>()))
    }

    /// Recovers the type of an error that has been through a library's layer.
    pub fn from_boxed(error: BoxError) -> Self {
        let error = match error.downcast::<Self>() {
            Ok(failure) => return *failure,
            Err(other) => other,
        };
        match error.downcast_ref::<hyper_util::client::legacy::Error>() {
            Some(hypers) if hypers.is_connect() => Self::Connect(error),
            _ => Self::Broken(error),
        }
    }
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        let reason = match failure {
            Failure::Shed(shed) => return shed.into_error("requests to the API server"),
            Failure::UnansweredWrite(cause) => return Self::from(*cause).unanswered_write(),
            Failure::TooLarge => Reason::LimitExceeded,
            Failure::Build(_) => Reason::Unexpected,
            Failure::Deadline { .. } => Reason::ClusterSlow,
            _ => Reason::ClusterUnreachable,
        };
        let error = Error::new(reason, failure.to_string());
        match failure {
            Failure::Deadline { may_take_effect: true } => error.note("the write may still take effect"),
            Failure::Throttled => Error { retry_after: Some(Duration::from_secs(1)), ..error },
            Failure::Broken(_) => error.lost_reply(),
            _ => error,
        }
    }
}

impl From<Failure> for Fault {
    fn from(failure: Failure) -> Self {
        Self::Failed(failure.into())
    }
}

/// The innermost error or the advice for it, with the proxy that it came through.
fn root_cause(error: &(dyn StdError + 'static)) -> String {
    let root = innermost(error);
    let cause = root.downcast_ref().and_then(advice).unwrap_or_else(|| root.to_string());
    match causes(error).find_map(|error| error.downcast_ref::<ProxyFailure>()) {
        Some(proxy) => format!("{proxy}: {cause}"),
        None => cause,
    }
}
