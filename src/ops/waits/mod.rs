//! Waits for a Service, or a set of them, to be ready, or checks them once.
//!
//! `wait` has the loop. It decides nothing: it shows the judge what its `source` has of the Services, and what its `reading`
//! has of the rest, and it reads what the judge asks for.

mod calls;
mod clearance;
mod failure;
mod news;
mod place;
mod reach;
mod reading;
mod request;
mod set;
mod source;
mod subjects;
#[cfg(test)]
mod tests;
mod tools;
mod wait;

pub use self::{
    reach::Reacher,
    request::{DEFAULT_TIMEOUT, Scope, Subject, WaitRequest},
    tools::Waits,
    wait::{Progress, Wait},
};
