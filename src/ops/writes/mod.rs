//! Ensures and deletes Services. Every definition is written through `ensure`, whichever call brought it.

mod batch;
mod cutover;
mod delete;
mod ensure;
mod from_index;
mod load_balancer;
mod members;
mod own_slices;
mod prune;
mod recreate;
mod rehearsal;
mod replacement;
mod revert;
mod risks;
mod single;
mod state;

pub use self::{
    batch::EnsureAppRequest,
    cutover::{CutoverRequest, Ensured},
    delete::{DeleteAppRequest, DeleteRequest, Deletion, Force},
    load_balancer::LoadBalancerRequest,
    members::MembersRequest,
    single::EnsureRequest,
    state::Writes,
};
