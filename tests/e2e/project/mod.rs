//! Checks on the source and the benchmark, which need no server.

mod benchmark;
mod layout;
