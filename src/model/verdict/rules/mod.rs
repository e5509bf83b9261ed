//! The rules for one member at one moment. They know nothing of earlier moments, and say in `signs` whether waiting can help.
//!
//! `service` and `workloads` put a member's verdict together. `endpoints` has what the EndpointSlices alone show, `causes`
//! trace a blocker to its roots, and `warnings` and `routes` find what READY would hide.

mod absent;
mod applied;
mod assessment;
mod causes;
mod endpoints;
pub mod log;
mod near_miss;
mod proposed;
mod reach;
mod role;
mod routes;
mod service;
mod settling;
pub mod signs;
mod warnings;
mod workloads;

pub use self::{
    absent::{of_deleted, of_empty_set, of_missing, of_unread},
    assessment::{Assessment, Phase},
    reach::add_reach,
    role::Role,
    service::of_service,
    workloads::{Object, of_object},
};
