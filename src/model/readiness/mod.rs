//! Whether a Service is ready: `verdict` judges one moment from the Service and its slices, and `settling` a stretch of
//! time.

pub mod settling;
pub mod slice;
mod verdict;

pub use self::verdict::{Blocker, BlockerReason, Policy, Readiness, shortfall, verdict};
