//! The refusal of work for which there is no room.

use std::time::Duration;

use crate::model::error::{Error, Reason};

/// How long a caller is told to wait, if nothing better is known.
const RETRY_AFTER: Duration = Duration::from_secs(1);
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(30);

/// There is no room now.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Shed {
    pub retry_after: Duration,
}

impl Shed {
    pub(super) const FOR_NOW: Self = Self { retry_after: RETRY_AFTER };

    /// For work that would have had to `wait` that long.
    pub(super) fn after(wait: Duration) -> Self {
        Self { retry_after: wait.clamp(RETRY_AFTER, LONGEST_RETRY_AFTER) }
    }

    /// `what` is scarce: "too many {what}".
    pub fn into_error(self, what: &str) -> Error {
        let message = format!("svcops is overloaded: this caller's share of {what} is used up; try again shortly");
        Error { retry_after: Some(self.retry_after), ..Error::new(Reason::Overloaded, message) }
    }
}
