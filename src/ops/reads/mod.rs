//! Reads what the judge asks for, with the caller's rights: the Pods, workloads, routes, events and logs behind a verdict.
//!
//! A `need` is either a list or a single read. Calls with the same credentials share a `list`, and the watch that keeps its
//! `contents` current. All that is read is charged to its tenant's `room`.

mod contents;
mod elsewhere;
mod list;
mod logs;
mod queries;
mod registry;
mod room;

pub use self::{
    list::{ListState, Listener},
    registry::Reads,
};
