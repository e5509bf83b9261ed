//! Exporting a Service to its cluster set.

mod apis;
mod basics;
mod controllers;
mod dns_cache;
