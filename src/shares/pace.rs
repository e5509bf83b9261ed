//! Finds how far apart a busy tenant's writing calls must be for a quiet tenant's reads to stay quick.
//!
//! A write costs the control plane several times what a read does, and sets controllers to work after it is answered. On a
//! small one, even one write at a time is too much for a neighbour, so no [`Ceiling`](super::ceiling::Ceiling) is enough.
//! This compares the quiet tenants' reads with what they take when left alone. A slow one widens the gap between writes,
//! and a quick one narrows it. Where the server has room, the gap stays shut.

use std::{collections::VecDeque, time::Duration};

use tokio::time::Instant;

/// A read is slow if it takes this many times as long as usual.
const SLOW: f64 = 1.5;
/// What a read does to the gap. A slow one undoes two quick ones, so the gap settles where one read in three is slow.
const IF_SLOW: f64 = 2.0;
const IF_QUICK: f64 = std::f64::consts::FRAC_1_SQRT_2;
/// However slow a neighbour is, or pretends to be, a tenant may start 40 writing calls a second.
const WIDEST: Duration = Duration::from_millis(25);
/// A narrower gap is not kept to.
const NARROWEST: Duration = Duration::from_millis(1);
/// Where the gap rests: so far below `NARROWEST` that a few slow reads by chance hold nobody back.
const SHUT: Duration = Duration::from_micros(100);
/// The gap is kept for this long after a quiet read. For rarer reads it would cost much, and gain little.
const KEPT_FOR: Duration = Duration::from_secs(2);
/// Controllers may be at work for this long after a flood has ended or been slowed.
const AFTERMATH: Duration = Duration::from_secs(2);
/// The usual time is the median of this many undisturbed reads.
const REMEMBERED: usize = 15;

#[derive(Default)]
pub struct Pace {
    gap: Duration,
    last_read: Option<Instant>,
    last_disturbed: Option<Instant>,
    undisturbed_reads: VecDeque<Duration>,
}

impl Pace {
    /// `None`: writes need not wait.
    pub fn gap(&self) -> Option<Duration> {
        (self.gap >= NARROWEST && is_within(self.last_read, KEPT_FOR)).then_some(self.gap)
    }

    /// A busy tenant's write starts, having got in line for a slot when the gap was `gap`. At the widest it counts as no
    /// disturbance: if reads are slow even then, the gap cannot help them, and that speed becomes the usual one.
    pub fn note_write(&mut self, gap: Option<Duration>) {
        if gap != Some(WIDEST) {
            self.last_disturbed = Some(Instant::now());
        }
    }

    /// A quiet tenant's read of one object has been answered.
    pub fn note_read(&mut self, took: Duration) {
        let is_disturbed = is_within(self.last_disturbed, AFTERMATH);
        if !is_disturbed {
            self.undisturbed_reads.truncate(REMEMBERED - 1);
            self.undisturbed_reads.push_front(took);
        }
        // With nothing to compare with, the gap opens until there is.
        let is_slow = self.usual_read().is_none_or(|usual| took > usual.mul_f64(SLOW));
        let gap = if is_within(self.last_read, KEPT_FOR) { self.gap } else { SHUT };
        self.gap = gap.mul_f64(if is_slow { IF_SLOW } else { IF_QUICK }).clamp(SHUT, WIDEST);
        self.last_read = Some(Instant::now());
    }

    fn usual_read(&self) -> Option<Duration> {
        let mut times = Vec::from_iter(&self.undisturbed_reads);
        times.sort_unstable();
        times.get(times.len() / 2).copied().copied()
    }
}

fn is_within(when: Option<Instant>, time: Duration) -> bool {
    when.is_some_and(|when| when.elapsed() < time)
}
