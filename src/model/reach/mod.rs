//! Trying a Service's address: `target` picks it, `permit` says where svcops may connect, and `pace` how often.

mod pace;
mod permit;
mod target;

pub use self::{
    pace::{ANSWERS_IN_A_ROW, AttemptPace},
    permit::{PROXY_LAG, Permit},
    target::{HttpPath, Reach, Targets},
};
