//! Finds how many requests a tenant can have in flight before more of them only wait in line at the API server.
//!
//! No figure says that beforehand: it is two on a small control plane and hundreds on a large one, and it depends on the
//! requests. So this tries. It halves or doubles the ceiling for a round, and keeps the change if it was worth it: half as
//! many at once must still get 70% as much done, and twice as many 40% more. Where the server has room, halving halves the
//! work done, and is undone.

use std::time::Duration;

use tokio::time::Instant;

/// No ceiling is lower.
const LOWEST: usize = 2;
/// A round times this many requests, and as many again as are in flight, or the quick ones would count for too much.
const SAMPLES: usize = 64;
/// A tenant who cannot fill a round in this time is no flood, and needs all its slots.
const LONGEST_ROUND: Duration = Duration::from_secs(2);
/// In rounds. A trial that fails costs someone time, so each is followed by a longer rest than the last.
const LONGEST_REST: u32 = 16;

/// One request that has been answered.
pub struct Sample {
    pub started: Instant,
    /// How many the tenant had in flight as it started, itself included.
    pub at_once: usize,
}

pub struct Ceiling {
    /// `None`: the tenant's whole share.
    most: Option<usize>,
    round: Round,
    phase: SearchPhase,
    tries_lower: bool,
    next_rest: u32,
}

enum SearchPhase {
    Resting { rounds_left: u32 },
    Trying { instead_of: Option<usize>, worth_to_beat: f64 },
}

struct Round {
    started: Instant,
    samples: usize,
    total_time: Duration,
    total_at_once: usize,
}

impl Round {
    fn new() -> Self {
        Self { started: Instant::now(), samples: 0, total_time: Duration::ZERO, total_at_once: 0 }
    }

    fn at_once(&self) -> f64 {
        self.total_at_once as f64 / self.samples as f64
    }

    /// Requests a second, divided by the time that each takes: Kleinrock's "power". It peaks where a queue begins to form.
    fn worth(&self) -> f64 {
        let time = self.total_time.as_secs_f64() / self.samples as f64;
        self.at_once() / time / time
    }
}

impl Default for Ceiling {
    fn default() -> Self {
        let phase = SearchPhase::Resting { rounds_left: 0 };
        Self { most: None, round: Round::new(), phase, tries_lower: true, next_rest: 1 }
    }
}

impl Ceiling {
    pub fn most(&mut self) -> Option<usize> {
        if self.round.started.elapsed() > LONGEST_ROUND {
            self.round = Round::new();
            if self.most.is_some() {
                self.rest_at(None);
            }
        }
        self.most
    }

    pub fn learn(&mut self, sample: &Sample) {
        // It ran under another ceiling.
        if sample.started < self.round.started {
            return;
        }
        self.round.samples += 1;
        self.round.total_time += sample.started.elapsed();
        self.round.total_at_once += sample.at_once;
        if self.round.samples >= SAMPLES + sample.at_once {
            let round = std::mem::replace(&mut self.round, Round::new());
            self.judge(&round);
        }
    }

    fn judge(&mut self, round: &Round) {
        match &mut self.phase {
            SearchPhase::Resting { rounds_left: 0 } => self.try_another(round),
            SearchPhase::Resting { rounds_left } => *rounds_left -= 1,
            SearchPhase::Trying { worth_to_beat, .. } if round.worth() > *worth_to_beat => {
                self.next_rest = 1;
                self.try_another(round);
            }
            SearchPhase::Trying { instead_of, .. } => {
                let before = *instead_of;
                self.tries_lower = !self.tries_lower;
                self.rest_at(before);
            }
        }
    }

    fn try_another(&mut self, round: &Round) {
        let at_once = round.at_once().round() as usize;
        let lower = (at_once > LOWEST).then_some((at_once / 2).max(LOWEST));
        // Raising a ceiling that the tenant does not reach would change nothing.
        let higher = self.most.filter(|&most| at_once * 2 > most).map(|most| most * 2);
        let Some(next) = (if self.tries_lower { lower.or(higher) } else { higher.or(lower) }) else {
            return self.rest_at(None);
        };
        self.tries_lower = Some(next) == lower;
        self.phase = SearchPhase::Trying { instead_of: self.most, worth_to_beat: round.worth() };
        self.most = Some(next);
    }

    fn rest_at(&mut self, most: Option<usize>) {
        self.most = most;
        self.phase = SearchPhase::Resting { rounds_left: self.next_rest };
        self.next_rest = (self.next_rest * 2).min(LONGEST_REST);
    }
}
