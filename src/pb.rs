//! The messages and the client of `svcops.v1`.
//!
//! Later releases add fields and enum values. So build messages with `..Default::default()`, and give a `match` on an
//! enum a wildcard arm.

#![allow(clippy::all)]

tonic::include_proto!("svcops.v1");
