//! The server as a process: its protocols, limits, telemetry and chart.

pub mod chart;
mod connections;
mod framing;
pub mod grpcurl;
mod json;
mod large;
mod limits;
mod observability;
mod shutdown;
mod traces;
