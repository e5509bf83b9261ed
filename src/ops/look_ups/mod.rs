//! The Pods, workloads, events and logs that explain a verdict.

mod diagnose;
mod facts;
mod logs;
mod pages;

pub use self::{
    diagnose::{Inquiry, LookUps, time_for},
    logs::Logs,
};
