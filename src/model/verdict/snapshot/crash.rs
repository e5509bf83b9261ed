//! A container's last failed run, and what it takes to believe that the next one is different.

use k8s_openapi::jiff::{SignedDuration, Timestamp};

use super::Container;

/// A failure is worth a warning for this long.
pub const RECENT: SignedDuration = SignedDuration::from_mins(10);
/// A failure after a longer run is no crash loop: one OOM kill a day must not hold up a deploy.
pub const LONGEST_SHORT_RUN: SignedDuration = SignedDuration::from_mins(2);
/// By how much a run must outlive the failed one.
pub const PROOF: SignedDuration = SignedDuration::from_secs(10);
/// The kubelet gives times in whole seconds, and reports an exit a second or two late.
const BLUR: SignedDuration = SignedDuration::from_secs(3);

#[derive(Clone, Debug)]
pub struct Crash {
    pub container: Container,
    /// Such as "CrashLoopBackOff: exited with code 137, OOMKilled".
    pub exit: String,
    pub code: i32,
    pub restarts: i32,
    /// Its termination message, or what its hook printed. This may hold secrets, so it is never part of a message.
    pub output: String,
    /// Its postStart hook, if it has one.
    pub hook: Option<String>,
    /// How that failed. The status says so only for a moment.
    pub hook_error: Option<String>,
    pub started: Option<Timestamp>,
    pub ended: Option<Timestamp>,
    pub afterwards: Afterwards,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Afterwards {
    /// The kubelet has yet to act on the exit.
    Exited,
    /// The Pod's containers are never restarted.
    StaysDown,
    BackingOff,
    Running {
        since: Option<Timestamp>,
    },
}

impl Crash {
    /// Whether it ended as a container does that the kubelet has stopped: it obeys, or dies of SIGKILL or SIGTERM.
    pub fn may_have_been_stopped(&self) -> bool {
        [0, 137, 143].contains(&self.code) && !self.exit.ends_with("OOMKilled")
    }

    pub fn is_running(&self) -> bool {
        matches!(self.afterwards, Afterwards::Running { .. })
    }

    pub fn runs(&self) -> i64 {
        i64::from(self.restarts) + 1
    }

    pub fn failed_runs(&self) -> i64 {
        self.runs() - i64::from(self.is_running())
    }

    /// How long the failed run took.
    pub fn lasted(&self) -> SignedDuration {
        self.ended.zip(self.started).map_or(SignedDuration::ZERO, |(ended, started)| ended.duration_since(started))
    }

    fn running_for(&self, now: Timestamp) -> Option<SignedDuration> {
        let Afterwards::Running { since } = self.afterwards else { return None };
        Some(now.duration_since(since?))
    }

    pub fn is_recent(&self, now: Timestamp) -> bool {
        self.ended.is_some_and(|ended| now.duration_since(ended) < RECENT)
    }

    pub fn has_run_longer(&self, now: Timestamp) -> bool {
        self.running_for(now).is_some_and(|time| time > self.lasted().min(LONGEST_SHORT_RUN) + BLUR)
    }

    pub fn is_outlived(&self, now: Timestamp) -> bool {
        self.running_for(now).is_some_and(|time| time > self.lasted().min(LONGEST_SHORT_RUN) + PROOF)
    }

    /// Whether the container may well be between two crashes, however ready it looks.
    pub fn may_repeat(&self, now: Timestamp) -> bool {
        self.is_recent(now) && self.lasted() <= LONGEST_SHORT_RUN && !self.is_outlived(now)
    }
}
