//! A Service's EndpointSlices, and what they come to.

mod listing;
pub mod own;
pub mod slice;
mod tally;

pub use self::{
    listing::{Listed, Listing},
    tally::{Tally, as_in_a_slice},
};
