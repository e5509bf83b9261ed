//! Ensures and deletes Services. Every definition is written through `ensure`, whichever call brought it.

mod batch;
mod delete;
mod ensure;
mod from_index;
mod load_balancer;
mod members;
mod prune;
mod recreate;
mod replacement;
mod risks;
mod state;

pub use self::{
    batch::EnsureAppRequest,
    delete::{DeleteAppRequest, DeleteRequest, Deletion, Force},
    ensure::EnsureRequest,
    load_balancer::LoadBalancerRequest,
    members::MembersRequest,
    state::Writes,
};
