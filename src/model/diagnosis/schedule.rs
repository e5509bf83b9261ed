//! When a wait looks things up. Look-ups cost requests, and most blockers pass by themselves. So a plain wait explains only
//! its timeout, a stream also the blockers that last, and only `block_on` and `fail_fast` look all the time.
//!
//! While nothing changes, the pause after a look-up is as long as it takes to earn its cost. In between, a glance at the
//! workloads alone notices the end of a rollout.

use std::{ops::AddAssign, time::Duration};

use super::tracker::Change;
use crate::model::readiness::Policy;

const SECOND: Duration = Duration::from_secs(1);
/// What each blocked member earns: 67 requests a minute, and bytes for look-ups and for glances that come to 0.9 MB. The
/// watches' checks of the API server's health add 15 requests.
const PER_REQUEST: Duration = Duration::from_millis(900);
const LOOK_UP_BYTES_PER_SECOND: f64 = 11_000.0;
const GLANCE_BYTES_PER_SECOND: f64 = 4_000.0;
const LONGEST_PAUSE: Duration = Duration::from_secs(180);
/// How far a burst of changes can put the next look-up off.
const MOST_OWED: Duration = Duration::from_secs(5);
/// A workload's status follows a change to its Pods within moments, so the pauses begin short after one.
const GLANCE_PAUSES: [Duration; 5] = [
    Duration::from_millis(80),
    Duration::from_millis(170),
    Duration::from_millis(500),
    Duration::from_millis(1_250),
    Duration::from_millis(2_500),
];

/// How eagerly a wait looks things up before its timeout.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct LookUpPace {
    /// How long after a verdict has changed.
    after_change: Duration,
    /// How long after the last look-up, at least. A Pod or a workload can change with no change to the slices.
    again: Duration,
}

/// Why a look-up begins.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Occasion {
    /// A verdict has changed, or a time has come at which one may.
    Change,
    Routine,
    Timeout,
}

/// What was read.
#[derive(Clone, Copy, Debug, Default)]
pub struct Cost {
    pub requests: u32,
    pub bytes: usize,
}

/// Times are counted from the start of the wait.
#[derive(Debug)]
pub struct Schedule {
    /// `None`: only at the timeout.
    pace: Option<LookUpPace>,
    timeout: Duration,
    /// When the look-up for the timeout is due. `None` once it has begun.
    last: Option<Duration>,
    for_change: Option<Duration>,
    /// When the latest look-up began.
    latest: Option<Duration>,
    /// When the requests so far, and the bytes of the latest routine look-up, will have been earned.
    requests_earned: Duration,
    bytes_earned: Duration,
    next_glance: Duration,
    /// Since the last change.
    glances: usize,
}

impl AddAssign for Cost {
    fn add_assign(&mut self, other: Self) {
        self.requests += other.requests;
        self.bytes += other.bytes;
    }
}

impl Cost {
    fn time_for_bytes(self, per_second: f64, members: u32) -> Duration {
        (Duration::from_secs_f64(self.bytes as f64 / per_second) / members).min(LONGEST_PAUSE)
    }
}

impl LookUpPace {
    pub fn of(policy: &Policy, is_stream: bool, has_objects: bool) -> Option<Self> {
        if policy.blocks_on_look_ups() || has_objects || !policy.allow_idle.is_empty() {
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
    pub fn new(pace: Option<LookUpPace>, timeout: Duration, last_look_up: Duration) -> Self {
        Self {
            pace,
            timeout,
            last: Some(last_look_up),
            for_change: None,
            latest: None,
            requests_earned: Duration::ZERO,
            bytes_earned: Duration::ZERO,
            next_glance: Duration::ZERO,
            glances: 0,
        }
    }

    /// Takes in how the verdicts have changed.
    pub fn observe(&mut self, change: Change, now: Duration) {
        match (self.last, self.pace) {
            _ if change == Change::None => {}
            (Some(_), Some(pace)) => {
                // However fast verdicts change, look-ups come at most once a second, and are not put off for ever.
                let soon = (now + pace.after_change).max(self.latest.map_or(now, |latest| latest + SECOND));
                let overdue = self.latest.unwrap_or_default() + pace.again;
                self.for_change = Some(match self.for_change {
                    // A blocker is explained once it has lasted, so a new one starts the clock anew.
                    Some(next) if change == Change::Reasons => soon.min(next.max(overdue)),
                    Some(next) => soon.min(next),
                    None => soon,
                });
                self.bytes_earned = Duration::ZERO;
                self.next_glance = self.next_glance.clamp(now + GLANCE_PAUSES[0] / 4, now + GLANCE_PAUSES[0]);
                self.glances = 0;
            }
            // What was found out for the timeout is kept while the reasons hold, as there is no time for more.
            (None, _) if change == Change::Reasons && now < self.timeout => self.last = Some(now),
            _ => {}
        }
    }

    /// Makes sure that a look-up begins no later than `at`, whatever it costs.
    pub fn look_by(&mut self, at: Duration) {
        let at = at.max(self.latest.unwrap_or_default() + SECOND / 4);
        self.for_change = Some(self.for_change.map_or(at, |next| next.min(at)));
    }

    fn routine(&self) -> Option<Duration> {
        Some((self.latest? + self.pace?.again).max(self.requests_earned).max(self.bytes_earned))
    }

    /// The look-up that is due now, if any.
    pub fn due(&self, now: Duration) -> Option<Occasion> {
        let times = [
            (self.last?.into(), Occasion::Timeout),
            (self.for_change, Occasion::Change),
            (self.routine(), Occasion::Routine),
        ];
        times.into_iter().find(|(at, _)| at.is_some_and(|at| at <= now)).map(|(_, occasion)| occasion)
    }

    /// When a glance is due, for a wait that has something to glance at.
    pub fn glance(&self) -> Option<Duration> {
        self.last.and(Some(self.next_glance))
    }

    /// The times at which a look-up falls due, if nothing changes.
    pub fn timers(&self) -> [Option<Duration>; 3] {
        [self.last, self.for_change, self.routine()]
    }

    /// Notes that a look-up has begun.
    pub fn begin(&mut self, occasion: Occasion, now: Duration) {
        self.latest = Some(now);
        self.for_change = None;
        self.next_glance = self.next_glance.max(now + GLANCE_PAUSES[self.glances]);
        if occasion == Occasion::Timeout {
            self.last = None;
        }
    }

    /// Notes what a look-up has cost, and how many members are blocked after it.
    pub fn looked(&mut self, occasion: Occasion, cost: Cost, blocked: u32) {
        let began = self.latest.unwrap_or_default();
        let owed = self.requests_earned.max(began) + PER_REQUEST * cost.requests / blocked.max(1);
        // Any other look-up may have read members that turned out to be ready, and that the next will leave alone.
        if occasion == Occasion::Routine {
            self.requests_earned = owed.min(began + LONGEST_PAUSE);
            self.bytes_earned = began + cost.time_for_bytes(LOOK_UP_BYTES_PER_SECOND, blocked.max(1));
        } else {
            self.requests_earned = owed.min(began + MOST_OWED);
        }
    }

    pub fn glanced(&mut self, cost: Cost, blocked: u32, now: Duration) {
        self.glances = (self.glances + 1).min(GLANCE_PAUSES.len() - 1);
        let is_quiet = self.glances == GLANCE_PAUSES.len() - 1;
        let price = PER_REQUEST * cost.requests / blocked.max(1);
        let owed = self.requests_earned.max(now) + price;
        if is_quiet {
            // Glances take at most half of the requests.
            let earned = cost.time_for_bytes(GLANCE_BYTES_PER_SECOND, blocked.max(1)).max(2 * price);
            self.next_glance = now + GLANCE_PAUSES[self.glances].max(earned);
            self.requests_earned = owed;
        } else {
            self.next_glance = now + GLANCE_PAUSES[self.glances];
            self.requests_earned = owed.min(self.requests_earned.max(self.latest.unwrap_or_default() + MOST_OWED));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::finding::Warning;

    /// The seconds at which look-ups begin in a wait of 30 s, given how the verdict changes in each second after the first.
    fn costly_look_ups(policy: &Policy, is_stream: bool, cost: Cost, change: impl Fn(u64) -> Change) -> Vec<u64> {
        let mut schedule = Schedule::new(LookUpPace::of(policy, is_stream, false), 30 * SECOND, 28 * SECOND);
        let looks_up = |&second: &u64| {
            let now = Duration::from_secs(second);
            schedule.observe(if second == 0 { Change::Reasons } else { change(second) }, now);
            let Some(occasion) = schedule.due(now) else { return false };
            schedule.begin(occasion, now);
            schedule.looked(occasion, cost, 1);
            true
        };
        (0..=30).filter(looks_up).collect()
    }

    fn look_ups(policy: &Policy, is_stream: bool, change: impl Fn(u64) -> Change) -> Vec<u64> {
        costly_look_ups(policy, is_stream, Cost::default(), change)
    }

    fn blocking() -> Policy {
        Policy { block_on: [Warning::RolloutIncomplete].into(), ..Policy::default() }
    }

    #[test]
    fn each_kind_of_wait_has_its_pace() {
        let plain = Policy::default();
        let failing_fast = Policy { fail_fast: Some(60 * SECOND), ..Policy::default() };
        assert_eq!(look_ups(&plain, false, |_| Change::None), [28]);
        assert_eq!(look_ups(&plain, true, |_| Change::None), [2, 12, 22, 28]);
        assert_eq!(look_ups(&failing_fast, false, |_| Change::None), [0, 6, 12, 18, 24, 28]);
        assert_eq!(look_ups(&blocking(), false, |_| Change::None), (0..=28).collect::<Vec<_>>());
    }

    #[test]
    fn a_costly_look_up_is_repeated_less_often_unless_something_changes() {
        let change = |second| if second == 20 { Change::Details } else { Change::None };
        assert_eq!(
            costly_look_ups(&blocking(), false, Cost { requests: 10, bytes: 0 }, |_| Change::None),
            [0, 5, 14, 23, 28]
        );
        assert_eq!(
            costly_look_ups(&blocking(), false, Cost { requests: 0, bytes: 1 << 20 }, change),
            [0, 1, 20, 21, 28]
        );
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
