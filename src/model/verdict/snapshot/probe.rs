//! Asking one port of a Pod whether anything listens there.

use crate::model::service::Scheme;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Probe {
    pub pod: String,
    pub port: i32,
    pub scheme: Scheme,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Probed {
    /// With any status, or in any other protocol.
    Answered,
    Refused,
    /// The API server did not get through.
    Silent,
    /// The caller may not use the Pod proxy.
    Forbidden,
}
