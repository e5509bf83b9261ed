//! Writing and deleting one Service.

mod admission;
mod basics;
mod delete;
mod from_index;
mod lost_replies;
mod manifest_scalars;
pub mod manifests;
pub mod own_endpoints;
mod property;
mod races;
mod recreate;
mod stored_format;
mod validation;
