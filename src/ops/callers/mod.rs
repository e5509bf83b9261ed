//! Who a caller is, and what they may be told from the index.

mod grants;
mod tenants;

pub use self::{
    grants::{Grants, RIGHTS_LAST},
    tenants::Tenants,
};
