//! Changing a Service that is in use, or is partly someone else's.

mod adoption;
mod co_owners;
pub mod cutover;
mod cutover_races;
mod load_balancer_risks;
mod ownership;
pub mod risks;
mod traffic_risks;
