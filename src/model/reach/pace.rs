//! How eagerly an address is tried. kube-proxy catches up within a second or two, and what takes longer is in no hurry.

use std::time::Duration;

/// One answer may come from the only backend that works, or the only proxy that has caught up.
pub const ANSWERS_IN_A_ROW: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct AttemptPace {
    /// Before the attempt.
    pub pause: Duration,
    /// How long a connection may take. A packet that was sent too early is lost, and TCP repeats it only after a second.
    pub patience: Duration,
}

impl AttemptPace {
    /// For a check, which has no second chance.
    pub const ONLY_ONCE: Self = Self { pause: Duration::ZERO, patience: Duration::from_secs(2) };

    /// `failing_for` is `None` before the first failure.
    pub fn after(failing_for: Option<Duration>) -> Self {
        let pause = |time: Duration| (time / 20).clamp(Duration::from_millis(50), Duration::from_secs(2));
        Self {
            pause: failing_for.map_or(Duration::ZERO, pause),
            patience: (failing_for.unwrap_or_default() / 5).clamp(Duration::from_millis(250), Self::ONLY_ONCE.patience),
        }
    }
}
