//! The errors for a manifest that cannot be used.

use crate::model::{
    ensure::definition::Origin,
    error::{Error, Reason, Violation},
};

pub fn refuse_whole(problem: String) -> Error {
    Error { reason: Reason::InvalidManifest, ..Error::invalid("manifest", problem) }
}

pub fn refuse(place: &str, field: &str, problem: impl Into<String>) -> Error {
    Origin::Manifest(place.into()).blame(vec![Violation::new(field, problem)])
}
