//! A Service's EndpointSlices, and what they come to.

pub mod slice;
mod tally;

pub use self::tally::{Tally, as_in_a_slice};
