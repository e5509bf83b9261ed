//! Calls for several Services: apps, recipes and the catalogue.

mod batch;
mod catalogue;
mod finding;
mod load_balancer;
mod members;
mod namespaces;
mod pruning;
