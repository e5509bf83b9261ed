//! When a wait looks things up. Look-ups cost requests, and most blockers pass by themselves. So a plain wait explains only
//! its timeout, a stream also the blockers that last, and only `block_on` and `fail_fast` look all the time.

use std::time::Duration;

use super::tracker::Change;
use crate::model::readiness::Policy;

const SECOND: Duration = Duration::from_secs(1);

/// How eagerly a wait looks things up before its timeout.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Pace {
    /// How long after a verdict has changed.
    after_change: Duration,
    /// How long after the last look-up. A Pod or a workload can change with no change to the slices.
    again: Duration,
}

/// Times are counted from the start of the wait.
#[derive(Debug)]
pub struct Schedule {
    /// `None`: only at the timeout.
    pace: Option<Pace>,
    timeout: Duration,
    phase: Phase,
    /// When the latest look-up began.
    latest: Option<Duration>,
}

#[derive(Clone, Copy, Debug)]
enum Phase {
    /// The look-up for the timeout begins at `last`. There may be one before it, at `next`.
    Waiting { next: Option<Duration>, last: Duration },
    /// The look-up for the timeout has begun.
    Ending,
}

impl Pace {
    pub fn of(policy: &Policy, is_stream: bool) -> Option<Self> {
        if policy.blocks_on_look_ups() {
            return Some(Self { after_change: Duration::ZERO, again: SECOND });
        }
        let for_streams = is_stream.then_some(Self { after_change: 2 * SECOND, again: 10 * SECOND });
        let for_fail_fast = policy
            .fail_fast
            .map(|time| Self { after_change: Duration::ZERO, again: (time / 10).clamp(SECOND, 10 * SECOND) });
        for_fail_fast.or(for_streams)
    }
}

impl Schedule {
    /// The look-up for the timeout begins at `last_look_up`: at the timeout, or earlier if the caller's deadline is near.
    pub fn new(pace: Option<Pace>, timeout: Duration, last_look_up: Duration) -> Self {
        Self { pace, timeout, phase: Phase::Waiting { next: None, last: last_look_up }, latest: None }
    }

    /// Takes in how the verdicts have changed.
    pub fn observe(&mut self, change: Change, now: Duration) {
        match (&mut self.phase, self.pace) {
            _ if change == Change::None => {}
            (Phase::Waiting { next, .. }, Some(pace)) => {
                // However fast verdicts change, look-ups come at most once a second, and are not put off for ever.
                let soon = (now + pace.after_change).max(self.latest.map_or(now, |latest| latest + SECOND));
                let overdue = self.latest.unwrap_or_default() + pace.again;
                *next = Some(match *next {
                    // A blocker is explained once it has lasted, so a new one starts the clock anew.
                    Some(next) if change == Change::Reasons => soon.min(next.max(overdue)),
                    Some(next) => soon.min(next),
                    None => soon,
                });
            }
            // What was found out for the timeout is kept while the reasons hold, as there is no time for more.
            (Phase::Ending, _) if change == Change::Reasons && now < self.timeout => {
                self.phase = Phase::Waiting { next: None, last: now }
            }
            _ => {}
        }
    }

    /// Makes sure that a look-up begins no later than `at`.
    pub fn look_by(&mut self, at: Option<Duration>) {
        if let (Phase::Waiting { next: Some(next), .. }, Some(at)) = (&mut self.phase, at) {
            *next = at.max(self.latest.unwrap_or_default() + SECOND).min(*next);
        }
    }

    /// When the next look-up is due, if nothing changes.
    pub fn due(&self) -> Option<Duration> {
        match self.phase {
            Phase::Waiting { next, last } => Some(next.map_or(last, |next| next.min(last))),
            Phase::Ending => None,
        }
    }

    /// When the look-up for the timeout is due, unless it has begun.
    pub fn last(&self) -> Option<Duration> {
        if let Phase::Waiting { last, .. } = self.phase { Some(last) } else { None }
    }

    /// Notes that a look-up has begun.
    pub fn begin(&mut self, now: Duration) {
        self.latest = Some(now);
        if let Phase::Waiting { last, .. } = self.phase {
            self.phase = if last <= now {
                Phase::Ending
            } else {
                Phase::Waiting { next: self.pace.map(|pace| now + pace.again), last }
            };
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::finding::Warning;

    /// The seconds at which look-ups begin in a wait of 30 s, given how the verdict changes in each second after the first.
    fn look_ups(policy: &Policy, is_stream: bool, change: impl Fn(u64) -> Change) -> Vec<u64> {
        let mut schedule = Schedule::new(Pace::of(policy, is_stream), 30 * SECOND, 28 * SECOND);
        let looks_up = |&second: &u64| {
            let now = Duration::from_secs(second);
            schedule.observe(if second == 0 { Change::Reasons } else { change(second) }, now);
            let is_due = schedule.due().is_some_and(|due| due <= now);
            if is_due {
                schedule.begin(now);
            }
            is_due
        };
        (0..=30).filter(looks_up).collect()
    }

    #[test]
    fn each_kind_of_wait_has_its_pace() {
        let plain = Policy::default();
        let failing_fast = Policy { fail_fast: Some(60 * SECOND), ..Policy::default() };
        let blocking = Policy { block_on: [Warning::RolloutIncomplete].into(), ..Policy::default() };
        assert_eq!(look_ups(&plain, false, |_| Change::None), [28]);
        assert_eq!(look_ups(&plain, true, |_| Change::None), [2, 12, 22, 28]);
        assert_eq!(look_ups(&failing_fast, false, |_| Change::None), [0, 6, 12, 18, 24, 28]);
        assert_eq!(look_ups(&blocking, false, |_| Change::None), (0..=28).collect::<Vec<_>>());
    }

    #[test]
    fn endpoints_that_keep_changing_do_not_put_the_look_up_off() {
        let change = |second| if second <= 3 { Change::Details } else { Change::None };
        assert_eq!(look_ups(&Policy::default(), true, change), [2, 5, 15, 25, 28]);
    }

    #[test]
    fn only_a_new_reason_repeats_the_last_look_up() {
        let late = |second| if second == 29 { Change::Reasons } else { Change::None };
        assert_eq!(look_ups(&Policy::default(), false, late), [28, 29]);
        assert_eq!(look_ups(&Policy::default(), false, |_| Change::Details), [28]);
    }
}
