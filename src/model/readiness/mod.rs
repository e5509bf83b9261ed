//! Whether a Service is ready: `verdict` judges one moment from the Service and its slices, and `settling` a stretch of
//! time.

mod report;
pub mod settling;
pub mod slice;
mod verdict;

pub use self::{
    report::{Blocker, BlockerReason, MemberKey, Policy, Readiness, RouteUrl},
    verdict::{Tally, as_in_a_slice, shortfall, verdict},
};
