//! What a wait remembers from one judgement to the next. Times are counted from the start of the wait.
//!
//! `past` has what is kept of each member, and `clocks` how long its faults have lasted.

mod clocks;
mod failures;
mod past;
mod record;
mod spells;

pub use self::{past::Past, record::History};
