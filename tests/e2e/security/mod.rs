//! Who may call svcops, and what each caller gets to see.

pub mod access;
mod few_rights;
#[cfg(target_os = "linux")]
mod own_user;
pub mod revoked;
mod tenants;
mod tls;
