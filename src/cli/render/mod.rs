//! Answers as text. Everything is built from `Line`s, which are safe for a terminal, and written by `Output`.

pub mod address;
pub mod board;
pub mod changes;
mod findings;
pub mod line;
pub mod output;
pub mod progress;
pub mod results;
pub mod routes;
