//! Verdicts, their explanations, and the addresses that come with them.

pub mod addresses;
mod causes;
pub mod costs;
mod diagnosis;
mod manifest_sets;
mod node_addresses;
mod probes;
pub mod readiness;
mod releases;
pub mod sets;
mod streams;
pub mod warnings;
mod watches;
