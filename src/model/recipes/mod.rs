//! Recipes: requests that describe a common arrangement, and expand into the definitions of its Services.

pub mod load_balancer;
pub mod members;
