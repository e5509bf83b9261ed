//! Shares something scarce, such as request slots, waits or memory, between tenants.
//!
//! [`Shares`] hands out [`Lease`]s, queues the work that must wait, and sheds what would start too late. For slots at the API
//! server, [`Neighbours`] also holds a busy tenant below its share while a quiet one is about.

mod ceiling;
mod ledger;
mod neighbours;
mod queue;
mod shed;
mod tenant;

pub use self::{
    ledger::{Lease, Shares},
    neighbours::Neighbours,
    shed::Shed,
    tenant::Tenant,
};
