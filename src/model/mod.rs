//! Pure decisions over data. Nothing here is async or knows tonic or kube.

pub mod addresses;
pub mod batch;
pub mod defaults;
pub mod definition;
pub mod diff;
pub mod error;
pub mod explain;
pub mod export;
pub mod kept;
pub mod limits;
pub mod load_balancer;
pub mod managed;
pub mod manifest;
pub mod members;
pub mod names;
pub mod near_miss;
pub mod outcome;
pub mod ownership;
pub mod phrases;
pub mod plan;
pub mod readiness;
pub mod schema;
pub mod service;
pub mod slice;
pub mod validate;
