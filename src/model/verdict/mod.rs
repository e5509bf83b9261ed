//! Whether Services, workloads, Jobs and routes are ready, and if not, why. Nothing outside this folder can make or remove a
//! blocker.
//!
//! `judge` is the one function that decides. It is given a `question`, a `snapshot` of what has been read, and the `history`
//! of the wait so far. It finds the `members`, applies the `rules` to each, and says what is still to be read, by the rules
//! of `freshness`. It reads nothing itself, so the rules alone decide what a wait costs.

mod freshness;
mod history;
mod judge;
mod members;
mod policy;
mod question;
mod release;
mod report;
mod rules;
pub mod snapshot;
#[cfg(test)]
mod tests;

pub use self::{
    freshness::ReadRequest,
    history::History,
    judge::{Judgement, Now, Outcome, judge},
    policy::{Goal, Policy},
    question::{MemberKind, Question, ServiceSet, Set, Skips, Timing, Wanted},
    release::sets_of_manifest,
    report::{Blocker, BlockerReason, Capacity, MemberKey, Readiness, RouteUrl},
    rules::log::last_lines,
};
