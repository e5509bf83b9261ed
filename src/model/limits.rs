//! How much one call may ask for.

use std::time::Duration;

use super::error::{Error, Reason};

pub const REQUEST_BYTES: usize = 16 << 20;
pub const SERVICES_PER_CALL: usize = 5_000;
/// Strings and messages in one request. Two bytes on the wire can decode to hundreds in memory.
pub const REQUEST_VALUES: usize = 250_000;
pub const TIMEOUT: Duration = Duration::from_secs(3600);
pub const OPEN_WAITS: usize = 20_000;
pub const PORT_NAMES: usize = 1_000;

/// A refusal that names the limit.
pub fn exceeded(what: impl std::fmt::Display) -> Error {
    Error::new(Reason::LimitExceeded, format!("limit exceeded: {what}"))
}

pub fn too_many_services() -> Error {
    exceeded(format_args!("a call may hold at most {SERVICES_PER_CALL} Services; split it into several calls"))
}
