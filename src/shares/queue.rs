//! One tenant's queue. It learns how long the tenant holds a unit, and so can tell at once whether new work would start
//! in time. Work that starts too late fails after it has been paid for, and under overload that would be all of it.

use std::{collections::VecDeque, time::Duration};

use tokio::{sync::oneshot::Sender, time::Instant};

use super::shed::Shed;

/// Each new sample counts for one part in this many, so that one slow request sheds nothing.
const SMOOTHING: u32 = 16;
/// Turns come in runs of one kind, so their mix is judged over more of them.
const LONG_SMOOTHING: f64 = 128.0;
/// New work is assumed to get at least this part of the turns.
const LEAST_FOR_NEW: f64 = 0.25;
/// Work is let in only if it would start in time with this many times as much before it. Estimates move, and what was let
/// in by a hair would be shed after waiting, not at once.
const MARGIN: f64 = 1.5;

/// `T` is what it is handed when its turn comes.
pub struct Waiter<T> {
    pub sender: Sender<Result<T, Shed>>,
    pub latest_start: Option<Instant>,
}

pub struct Queue<T> {
    begun: VecDeque<Waiter<T>>,
    new: VecDeque<Waiter<T>>,
    usual_hold: Option<Duration>,
    /// The part of recent turns that went to work that had begun. Those pass the new work that is waiting.
    part_for_begun: f64,
    last_turn: Option<Instant>,
}

impl<T> Default for Queue<T> {
    fn default() -> Self {
        Self { begun: VecDeque::new(), new: VecDeque::new(), usual_hold: None, part_for_begun: 0.0, last_turn: None }
    }
}

impl<T> Queue<T> {
    pub fn is_empty(&self) -> bool {
        self.begun.is_empty() && self.new.is_empty()
    }

    pub fn last_turn(&self) -> Option<Instant> {
        self.last_turn
    }

    /// `held` is how many units the tenant has at work.
    pub fn push(&mut self, waiter: Waiter<T>, held: usize) -> Result<(), Shed> {
        let place = (self.begun.len() + self.new.len() + 1) as f64;
        if let Some(shed) = self.too_late(&waiter, (place * MARGIN) as usize, held) {
            return Err(shed);
        }
        if waiter.latest_start.is_some() { &mut self.new } else { &mut self.begun }.push_back(waiter);
        Ok(())
    }

    /// Takes the next waiter out. Returns it unless it has left, or its turn has come too late.
    pub fn pop(&mut self) -> Option<Sender<Result<T, Shed>>> {
        let waiter = self.begun.pop_front().or_else(|| self.new.pop_front())?;
        if let Some(shed) = self.too_late(&waiter, 0, 1) {
            let _ = waiter.sender.send(Err(shed));
            return None;
        }
        self.last_turn = Some(Instant::now());
        self.part_for_begun += (f64::from(waiter.latest_start.is_none()) - self.part_for_begun) / LONG_SMOOTHING;
        Some(waiter.sender).filter(|sender| !sender.is_closed())
    }

    /// Takes in how long a unit was held, and sheds those at the back for whom that is bad news. Returns how many.
    pub fn learn(&mut self, hold: Duration, held: usize) -> usize {
        self.usual_hold = Some(self.usual_hold.map_or(hold, |usual| (usual * (SMOOTHING - 1) + hold) / SMOOTHING));
        let before = self.new.len();
        while let Some(shed) =
            self.new.back().and_then(|last| self.too_late(last, self.begun.len() + self.new.len(), held))
        {
            let _ = self.new.pop_back().map(|last| last.sender.send(Err(shed)));
        }
        before - self.new.len()
    }

    /// `place` counts from 1 at the front.
    fn too_late(&self, waiter: &Waiter<T>, place: usize, held: usize) -> Option<Shed> {
        let units_for_new = held.max(1) as f64 * (1.0 - self.part_for_begun).max(LEAST_FOR_NEW);
        let wait = self.usual_hold.unwrap_or_default().mul_f64(place as f64 / units_for_new);
        (Instant::now() + wait > waiter.latest_start?).then(|| Shed::after(wait))
    }
}
