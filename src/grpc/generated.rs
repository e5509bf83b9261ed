//! What `build.rs` makes of the protos for the server: the service's trait and router, and the descriptors.

#![allow(clippy::all)]

include!(concat!(env!("OUT_DIR"), "/server/svcops.v1.rs"));

pub const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"));
