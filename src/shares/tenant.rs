//! Who a share is for.

use std::{fmt, sync::Arc};

/// A user's name, a client certificate's subject, or a peer's address.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Tenant(
    /// `None` is svcops itself, so that no user's name can stand for it.
    Option<Arc<str>>,
);

impl Tenant {
    pub fn new(name: impl Into<Arc<str>>) -> Self {
        Self(Some(name.into()))
    }

    /// For requests that svcops makes for itself, and calls from inside the process.
    pub fn own() -> Self {
        Self(None)
    }
}

impl fmt::Display for Tenant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0.as_deref().unwrap_or("svcops"))
    }
}
