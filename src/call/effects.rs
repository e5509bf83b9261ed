//! What the log says of a write.

use crate::model::{
    ensure::diff::{self, Path},
    error::Reason,
    finding::{Finding, Named, Risk},
    phrases::{some_of, words},
    service::Service,
};

/// What a write changes and what it may break. Only the planner knows, so it tells the log through the `Call`.
///
/// It has paths and never values, as an annotation may hold a secret.
#[derive(Debug, Default)]
pub struct Effects {
    pub changes: String,
    pub risks: String,
    /// Set for a write that svcops makes of its own accord.
    pub reason: Option<Reason>,
}

impl Effects {
    pub fn new(paths: impl IntoIterator<Item = Path>, risks: &[Finding<Risk>]) -> Self {
        let mut risks: Vec<_> = risks.iter().map(|risk| risk.reason.name()).collect();
        risks.sort_unstable();
        risks.dedup();
        Self { changes: words(&some_of(paths, 20), 2_000), risks: risks.join(", "), reason: None }
    }

    /// Leaves out svcops' own records, which change with every write.
    pub fn of_change(live: &Service, target: &Service, risks: &[Finding<Risk>]) -> Self {
        let changes = diff::changes(live, target).into_iter().filter(|change| !change.is_bookkeeping());
        Self::new(changes.map(|change| change.path), risks)
    }
}
