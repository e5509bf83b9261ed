//! The name of an object of any kind.

use std::fmt;

use crate::model::phrases::words;

/// An object as kubectl spells it: `Deployment/web`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ObjectName {
    pub kind: String,
    pub name: String,
}

impl ObjectName {
    pub fn new(kind: &str, name: &str) -> Self {
        Self { kind: kind.into(), name: name.into() }
    }
}

impl fmt::Display for ObjectName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // An owner reference is whatever its writer put there.
        write!(f, "{}/{}", words(&self.kind, 63), words(&self.name, 253))
    }
}
