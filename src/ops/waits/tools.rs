//! What all waits of a replica share. `calls` has the methods.

use std::sync::Arc;

use super::reach::Reacher;
use crate::{
    ops::{base::Base, callers::Grants, reads::Reads},
    shares::Shares,
};

pub struct Waits {
    pub(super) base: Arc<Base>,
    pub(super) grants: Arc<Grants>,
    pub(super) reads: Reads,
    pub(super) reacher: Reacher,
    /// The threads on which large snapshots are judged.
    pub(super) judges: Arc<Shares>,
}

impl Waits {
    pub fn new(base: Arc<Base>, grants: Arc<Grants>, reacher: Reacher) -> Self {
        Self { reads: Reads::new(base.clone()), base, grants, reacher, judges: Shares::new(3, 1) }
    }
}
