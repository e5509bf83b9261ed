//! From what a caller asks for to what happened:
//!
//! 1. `definition` validates the Service that is asked for, and `batch` several against each other.
//! 2. `plan` compares it with the live Service, `carry_over` keeping what was left out but must stay.
//! 3. `diff` turns the plan into a patch.
//! 4. `outcome` judges the cluster's reply.

pub mod batch;
pub mod carry_over;
pub mod definition;
pub mod diff;
pub mod outcome;
pub mod plan;
