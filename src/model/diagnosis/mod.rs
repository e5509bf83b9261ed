//! Why a Service is not ready. `schedule` says when a wait looks up Pods and Events, and `explain` turns what was found
//! into words, with the help of `pods` and `near_miss`.

pub mod explain;
pub mod near_miss;
pub mod pods;
pub mod schedule;
#[cfg(test)]
mod tests;
