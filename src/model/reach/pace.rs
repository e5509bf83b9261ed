//! How eagerly an address is tried. kube-proxy catches up within a second or two, and what takes longer is in no hurry.

use std::time::Duration;

/// One answer may come from the only backend that works, or the only proxy that has caught up.
pub const ANSWERS_IN_A_ROW: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct AttemptPace {
    /// From the start of one attempt to the start of the next.
    pub pause: Duration,
    /// How long a connection may take. A packet that was sent too early is lost, and TCP repeats it only after a second.
    pub patience: Duration,
}

impl AttemptPace {
    /// A check has this from the start, as it has no second chance.
    pub const LONGEST_PATIENCE: Duration = Duration::from_secs(2);

    pub fn after(failing_for: Duration) -> Self {
        Self {
            pause: (failing_for / 20).clamp(Duration::from_millis(50), Duration::from_secs(2)),
            patience: (failing_for / 5).clamp(Duration::from_millis(250), Self::LONGEST_PATIENCE),
        }
    }
}
