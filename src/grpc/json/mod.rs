//! JSON over HTTP, in Connect's protocol.
//!
//! A request that passes the `guard` goes to the same routes as a gRPC call, with a mark that says it is in JSON. So its
//! identity, shares, metrics and logs are those of gRPC. Once it is admitted, the gate has `messages` convert what it holds,
//! and its answers. Those come back in gRPC's framing, which `answer` turns into Connect's.

mod answer;
pub mod compression;
mod fields;
mod guard;
pub mod messages;
mod serve;

pub use self::serve::{is_grpc, serve};
