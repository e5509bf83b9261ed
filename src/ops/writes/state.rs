//! What the drivers of writes have in common. Each adds its own methods, in its own file.

use std::sync::Arc;

use crate::ops::{base::Base, callers::Grants, exports::Restorations};

pub struct Writes {
    pub(super) base: Arc<Base>,
    pub(super) grants: Arc<Grants>,
    pub(super) restorations: Arc<Restorations>,
}

impl Writes {
    pub fn new(base: Arc<Base>, grants: Arc<Grants>, restorations: Arc<Restorations>) -> Self {
        Self { base, grants, restorations }
    }
}
