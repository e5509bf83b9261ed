//! What the rest of the question means for one Service.

use crate::model::verdict::snapshot::BackendPort;

pub struct Role<'a> {
    pub is_in_a_set: bool,
    /// Its spec has yet to be written.
    pub is_proposed: bool,
    /// The ports that the set's routes name, or that carry traffic before a proposed change.
    pub ports_in_use: Vec<&'a BackendPort>,
}
