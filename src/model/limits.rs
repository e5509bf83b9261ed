//! How much one call may ask for.

use std::time::Duration;

use super::{
    error::{Error, Reason, Result},
    names::Labels,
};

pub const VERSION: &str = env!("CARGO_PKG_VERSION");
/// The header in which a server gives its version.
pub const VERSION_HEADER: &str = "svcops-version";

pub const REQUEST_BYTES: usize = 16 << 20;
/// What one call may send that nothing has read yet. A request that is being read is not held back by this.
pub const UNREAD_BYTES: u32 = 256 << 10;
pub const NAMESPACES_PER_SET: usize = 100;
pub const SERVICES_PER_CALL: usize = 5_000;
/// Strings and messages in one request. Two bytes on the wire can decode to hundreds in memory.
pub const REQUEST_VALUES: usize = 250_000;
pub const MANIFEST_DEPTH: usize = 128;
/// Keys, scalars, lists and maps in one manifest, counting each use of an alias.
pub const MANIFEST_NODES: usize = 500_000;
/// The YAML reader recurses. At the deepest nesting, a debug build needs more than a thread's usual stack.
pub const MANIFEST_STACK: usize = 16 << 20;
pub const TIMEOUT: Duration = Duration::from_secs(3600);
/// The defaults of `--max-waits`, `--max-api-requests` and `--max-request-memory`. They suit the chart's memory limit.
pub const OPEN_WAITS: u32 = 20_000;
pub const API_REQUESTS: u32 = 72;
pub const REQUEST_MEMORY_MIB: u32 = 128;
/// Ports times hosts can come to millions.
pub const ADDRESSES_OF_ONE_SERVICE: usize = 10_000;
pub const ADDRESSES_IN_ONE_ANSWER: usize = 100_000;
/// More annotations than this are not kept in the index, nor by a wait.
pub const KEPT_ANNOTATION_BYTES: usize = 8 << 10;
pub const OWNERS: usize = 100;
pub const KEPT_PATHS: usize = 100;
pub const SELECTOR_LABELS: usize = 100;
pub const HTTP_PATH_BYTES: usize = 2_000;
pub const ROUTES_OF_ONE_VERDICT: usize = 100;
pub const ENDPOINTS_OF_A_DEFINITION: usize = 100;
pub const ENDPOINTS_OF_ONE_VERDICT: usize = 100;
pub const ENDPOINTS_IN_ONE_ANSWER: usize = 20_000;
pub const LOG_LINES: usize = 50;
pub const PORT_NAMES: usize = 1_000;
/// Bad fields in one error: enough to act on. More would only cost time and memory.
pub const VIOLATIONS: usize = 20;

/// A refusal that names the limit.
pub fn exceeded(what: impl std::fmt::Display) -> Error {
    Error::new(Reason::LimitExceeded, format!("limit exceeded: {what}"))
}

pub fn too_large() -> Error {
    exceeded(format_args!("a request may be at most {} MiB", REQUEST_BYTES >> 20))
}

pub fn too_many_values() -> Error {
    exceeded(format_args!("a request may hold at most {REQUEST_VALUES} values"))
}

pub fn too_many_services() -> Error {
    exceeded(format_args!("a call may hold at most {SERVICES_PER_CALL} Services; split it into several calls"))
}

pub fn bytes_of(map: &Labels) -> usize {
    map.iter().map(|(key, value)| key.len() + value.len()).sum()
}

/// What a request gives once for many Services counts once for each, or a small request could fill the memory.
#[derive(Default)]
pub struct Budget {
    values: usize,
    bytes: usize,
}

impl Budget {
    pub fn spend(&mut self, copies: usize, values: usize, bytes: usize) -> Result<()> {
        self.values = self.values.saturating_add(copies.saturating_mul(values));
        self.bytes = self.bytes.saturating_add(copies.saturating_mul(bytes));
        if self.values > REQUEST_VALUES || self.bytes > REQUEST_BYTES {
            let most = format!("{REQUEST_VALUES} values and {} MiB", REQUEST_BYTES >> 20);
            return Err(exceeded(format_args!(
                "what Services share may come to at most {most}, counted once for each Service"
            )));
        }
        Ok(())
    }
}
