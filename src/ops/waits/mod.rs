//! Waits for a Service, or a set of them, to be ready, or checks them once.

mod calls;
mod failure;
mod looking;
mod members;
mod set;
mod source;
#[cfg(test)]
mod tests;
mod wait;

pub use self::{
    calls::Waits,
    set::{ServiceSet, Set, Wanted},
    source::Scope,
    wait::{Progress, Wait, WaitRequest},
};
