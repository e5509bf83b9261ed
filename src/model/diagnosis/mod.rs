//! Why a Service is not ready, and what READY would hide.
//!
//! `diagnose` traces a verdict through `facts`, which are the Pods, workloads, events and so on that have been read. It
//! reads nothing itself. Where it lacks a fact it notes the need, and whoever called it reads that and calls again. So the
//! rules alone decide what is read, and a healthy Service costs little.
//!
//! `causes`, `warnings` and `routes` have the rules. `tracker`, `clocks`, `reaching` and `schedule` are the state of a wait:
//! what is known of each Service, how long its faults have lasted, whether its address answers, and when to look again.

mod causes;
mod clocks;
mod diagnose;
pub mod facts;
pub mod log;
mod near_miss;
mod objects;
pub mod reaching;
mod routes;
pub mod schedule;
mod signs;
#[cfg(test)]
mod tests;
pub mod tracker;
mod warnings;

pub use self::{
    clocks::Others,
    diagnose::{Case, Diagnosis, Question, Subject, diagnose, is_worthwhile, rolled_out},
    objects::{MemberKind, Search},
    warnings::add_free as add_free_warnings,
};
