//! Pure decisions over data. Nothing here is async, reads a clock, or knows tonic or kube.
//!
//! Each topic imports only from those above it in this list, and `tests/e2e/project/layout.rs` holds them to that.

// What every topic is written with.
pub mod phrases;

pub mod finding;

pub mod error;

pub mod names;

pub mod limits;

// A Service: its typed spec, defaults, validation and addresses.
pub mod service;

// Whose a Service is, and what svcops records on it.
pub mod app;

// From a definition and a live Service to a write, and from the reply to an outcome.
pub mod ensure;

// Two more ways to arrive at definitions.
pub mod manifest;

pub mod recipes;

// A Service's export to other clusters.
pub mod export;

// Which address to try, and where a server may connect.
pub mod reach;

// A Service's EndpointSlices.
pub mod endpoints;

// Whether Services and the other members of a set are ready, and why not.
pub mod verdict;

// Moving a Service's traffic: what the judge's verdicts say of the risks, and how to go back.
pub mod cutover;
