//! What the drivers of writes have in common. Each adds its own methods, in its own file.

use std::sync::Arc;

use crate::ops::{base::Base, callers::Grants, exports::Restorations, waits::Waits};

pub struct Writes {
    pub(super) base: Arc<Base>,
    pub(super) grants: Arc<Grants>,
    pub(super) waits: Arc<Waits>,
    pub(super) restorations: Arc<Restorations>,
}

impl Writes {
    pub fn new(base: Arc<Base>, grants: Arc<Grants>, waits: Arc<Waits>, restorations: Arc<Restorations>) -> Self {
        Self { base, grants, waits, restorations }
    }
}
