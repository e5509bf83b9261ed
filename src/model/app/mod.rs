//! Apps, whose a Service is, and what svcops records on one to remember that.

mod group;
pub mod ownership;
pub mod record;
pub mod tools;

pub use self::{
    group::Group,
    ownership::{App, Scheme},
};
