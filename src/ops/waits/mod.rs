//! Waits for a Service, or a set of them, to be ready, or checks them once.

mod attempts;
mod calls;
mod clearance;
mod failure;
mod looking;
mod members;
mod reach;
mod set;
mod source;
#[cfg(test)]
mod tests;
mod wait;

pub use self::{
    calls::Waits,
    reach::Reacher,
    set::{ServiceSet, Set, Wanted},
    source::Scope,
    wait::{Progress, Wait, WaitRequest},
};
