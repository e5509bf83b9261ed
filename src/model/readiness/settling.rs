//! Settling: a ready Service counts only once its set of ready endpoints has stayed the same for a while.

use std::time::Duration;

/// Times are counted from the start of the wait.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Settling {
    #[default]
    NotReady,
    /// Ready with the same endpoints, told by their fingerprint, ever `since`.
    Steady { endpoints: u64, since: Duration },
}

impl Settling {
    /// Takes in a verdict: the fingerprint of its ready endpoints, or `None` if it is not ready.
    pub fn observe(&mut self, ready_with: Option<u64>, now: Duration) {
        *self = match (*self, ready_with) {
            (_, None) => Self::NotReady,
            (Self::Steady { endpoints, .. }, Some(new)) if endpoints == new => return,
            (_, Some(endpoints)) => Self::Steady { endpoints, since: now },
        };
    }

    /// When the endpoints will have been steady for `settle`, if nothing changes.
    pub fn settled_at(self, settle: Duration) -> Option<Duration> {
        match self {
            Self::NotReady => None,
            Self::Steady { since, .. } => Some(since + settle),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_clock_starts_over_when_the_endpoints_change_or_readiness_is_lost() {
        let mut settling = Settling::default();
        for (now, ready_with, settled_at) in [
            (0, None, None),
            (1, Some(7), Some(11)),
            (2, Some(7), Some(11)),
            (3, Some(8), Some(13)),
            (4, None, None),
            (5, Some(8), Some(15)),
        ] {
            settling.observe(ready_with, Duration::from_secs(now));
            assert_eq!(settling.settled_at(Duration::from_secs(10)), settled_at.map(Duration::from_secs), "at {now} s");
        }
    }
}
