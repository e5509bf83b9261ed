//! The Pods, workloads, events and logs that explain a verdict.

mod diagnose;
mod facts;
mod logs;

pub use self::{
    diagnose::{Inquiry, LONGEST_LOOK_UP, LookUps},
    logs::Logs,
};
