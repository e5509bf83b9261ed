//! Asking one port of a Pod whether anything listens there.

use crate::model::service::Scheme;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Probe {
    pub pod: String,
    pub port: i32,
    pub scheme: Scheme,
    /// The server is expected to take the connection and say nothing.
    pub silence_is_an_answer: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Probed {
    /// With a status below 500, or in any other protocol.
    Answered,
    ServerError(u16),
    Refused,

    // The rest say nothing about the app.
    /// Nothing came back in time.
    TimedOut,
    /// The API server did not get through.
    NoRoute,
    /// The caller may not use the Pod proxy.
    Forbidden,
    /// Something before the API server gave this status, or it is a 429, which anything on the way may have given.
    Intercepted(u16),
    /// A tunnel from the API server to the Nodes did not get through. It says the same for a refusal and a missing route.
    TunnelFailed,
    /// A mesh's proxy answered in the app's place.
    ByAProxy,
}

impl Probed {
    pub fn is_a_failure(self) -> bool {
        matches!(self, Self::Refused | Self::ServerError(_))
    }
}
