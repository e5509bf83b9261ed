//! When a wait looks up Pods and Events. Look-ups cost requests, and most blockers pass by themselves, so a wait explains
//! only its timeout, and a stream also the blockers that last.

use std::time::Duration;

use crate::model::readiness::{BlockerReason, Readiness};

/// On a stream, a blocker is explained once it has lasted this long.
const EXPLAIN_AFTER: Duration = Duration::from_secs(2);
/// A Pod's reason can change with no change to the slices, so a stream looks again.
const EXPLAIN_AGAIN: Duration = Duration::from_secs(10);

/// Times are counted from the start of the wait.
#[derive(Debug)]
pub struct Schedule {
    is_stream: bool,
    timeout: Duration,
    phase: Phase,
    subject: Option<Subject>,
}

#[derive(Clone, Copy, Debug)]
enum Phase {
    /// The look-up for the timeout begins at `last`. A stream may have one before it, at `next`.
    Waiting { next: Option<Duration>, last: Duration },
    /// The look-up for the timeout has begun.
    Ending,
}

/// What an explanation is about. When this changes, what was found out may no longer be true.
#[derive(Debug, PartialEq)]
struct Subject {
    reasons: Vec<BlockerReason>,
    ready_endpoints: u64,
    total_endpoints: usize,
    service_version: u64,
}

/// What the wait should do now.
#[derive(Debug, Default, PartialEq)]
pub struct Advice {
    /// Drop what was found out, and any look-up that is under way.
    pub forget: bool,
    pub look_up: bool,
}

impl Schedule {
    /// The look-up for the timeout begins at `last_look_up`: at the timeout, or earlier if the caller's deadline is near.
    pub fn new(is_stream: bool, timeout: Duration, last_look_up: Duration) -> Self {
        Self { is_stream, timeout, phase: Phase::Waiting { next: None, last: last_look_up }, subject: None }
    }

    pub fn observe(&mut self, readiness: &Readiness, now: Duration) -> Advice {
        let forget = self.change_subject(Subject::of(readiness), now);
        let (phase, look_up) = match self.phase {
            Phase::Waiting { last, .. } if last <= now => (Phase::Ending, true),
            Phase::Waiting { next: Some(next), last } if next <= now => {
                (Phase::Waiting { next: Some(now + EXPLAIN_AGAIN), last }, true)
            }
            phase => (phase, false),
        };
        self.phase = phase;
        Advice { forget, look_up }
    }

    /// When `observe` will next advise a look-up, if nothing changes.
    pub fn next_look_up(&self) -> Option<Duration> {
        match self.phase {
            Phase::Waiting { next, last } => Some(next.map_or(last, |next| next.min(last))),
            Phase::Ending => None,
        }
    }

    /// Returns whether what was found out must be forgotten.
    fn change_subject(&mut self, subject: Subject, now: Duration) -> bool {
        if self.subject.as_ref() == Some(&subject) {
            return false;
        }
        let same_reasons = self.subject.as_ref().is_some_and(|before| before.reasons == subject.reasons);
        self.subject = Some(subject);
        match &mut self.phase {
            // Endpoints that keep changing must not put the look-up off for ever.
            Phase::Waiting { next, .. } if self.is_stream => {
                let soon = now + EXPLAIN_AFTER;
                *next = Some(if same_reasons { next.map_or(soon, |next| next.min(soon)) } else { soon });
            }
            Phase::Waiting { .. } => {}
            // There is no time for another explanation, so this one is kept while the reasons hold.
            Phase::Ending if same_reasons => return false,
            Phase::Ending if now < self.timeout => self.phase = Phase::Waiting { next: None, last: now },
            Phase::Ending => {}
        }
        true
    }
}

impl Subject {
    fn of(readiness: &Readiness) -> Self {
        Self {
            reasons: readiness.blockers.iter().map(|blocker| blocker.reason).collect(),
            ready_endpoints: readiness.fingerprint,
            total_endpoints: readiness.total,
            service_version: readiness.service.as_ref().map_or(0, |service| service.metadata.version()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The seconds at which look-ups begin in a wait of 30 s, given the verdict at each second.
    fn look_ups(is_stream: bool, verdict: impl Fn(u64) -> (BlockerReason, usize)) -> Vec<u64> {
        let mut schedule = Schedule::new(is_stream, Duration::from_secs(30), Duration::from_secs(28));
        let looks_up = |&second: &u64| {
            let (reason, total) = verdict(second);
            let readiness = Readiness { blockers: vec![reason.because("")], total, ..Readiness::unknown() };
            schedule.observe(&readiness, Duration::from_secs(second)).look_up
        };
        (0..=30).filter(looks_up).collect()
    }

    #[test]
    fn a_wait_looks_once_and_a_stream_every_ten_seconds() {
        assert_eq!(look_ups(false, |_| (BlockerReason::NoEndpoints, 0)), [28]);
        assert_eq!(look_ups(true, |_| (BlockerReason::NoEndpoints, 0)), [2, 12, 22, 28]);
    }

    #[test]
    fn endpoints_that_keep_changing_do_not_put_the_look_up_off() {
        assert_eq!(look_ups(true, |second| (BlockerReason::PodsNotReady, second.min(3) as usize)), [2, 5, 15, 25, 28]);
    }

    #[test]
    fn only_a_new_reason_repeats_the_last_look_up() {
        let late = |second| if second < 29 { BlockerReason::NoEndpoints } else { BlockerReason::PodsNotReady };
        assert_eq!(look_ups(false, |second| (late(second), 0)), [28, 29]);
        assert_eq!(look_ups(false, |second| (BlockerReason::PodsNotReady, second as usize)), [28]);
    }
}
