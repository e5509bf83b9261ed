//! The memory backend's own features.

mod intercept;
mod simulator;
