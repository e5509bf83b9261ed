//! When an ensure may be spared its read, by planning from the index's copy.
//!
//! That is safe for a write because it is fenced: if the index was behind, the API server refuses it. Whatever else the
//! index suggests, be it an error, a risk, a re-creation or that nothing differs, is left to a live read. The one
//! exception is the caller's to ask for: with `known_version`, a copy that is at least that new may answer
//! `UNCHANGED`.

use crate::{
    index::Index,
    model::{
        ensure::{
            definition::Definition,
            plan::{self, Action, Intent, Plan},
        },
        service::Service,
    },
};

/// The index's copy, or `Some(None)` if it has no such Service. `None` if a plan takes more than the index keeps.
pub fn copy(index: &Index, definition: &Definition, intent: &Intent) -> Option<Option<Service>> {
    if intent.dry_run || definition.unverified.is_some() {
        return None;
    }
    let is_enough = |copy: &Service| !copy.metadata.lacks_annotations && !plan::needs_field_managers(copy);
    index.latest(&definition.key).filter(|copy| copy.as_ref().is_none_or(is_enough))
}

/// Whether a plan that was made from `copy` may be carried out with no live read.
pub fn may_carry_out(plan: &Plan, copy: Option<&Service>, intent: &Intent) -> bool {
    match (&plan.action, copy) {
        (Action::Create(_), _) | (Action::Patch(_), Some(_)) => true,
        (Action::Nothing, Some(copy)) => {
            intent.expected_version.is_none()
                && intent.known_version.is_some_and(|known| copy.metadata.version() >= known)
        }
        _ => false,
    }
}
