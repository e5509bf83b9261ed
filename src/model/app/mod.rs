//! Apps, whose a Service is, and what svcops records on one to remember that.

pub mod ownership;
pub mod record;
pub mod tools;

pub use self::ownership::{App, Scheme};
