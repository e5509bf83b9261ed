//! Shares the places for gRPC connections between peers, and holds the connections that wait for one.

use std::{collections::VecDeque, sync::Arc};

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::shares::{Lease, Shares, Tenant};

/// One peer alone gets 7/8 of the places.
const GREED: usize = 7;

pub struct Places<C> {
    free: Arc<Semaphore>,
    shares: Arc<Shares>,
    /// The oldest first. They have been accepted, as in the kernel's backlog one peer's would stand before everyone's.
    waiting: VecDeque<(Tenant, C)>,
    most_waiting: usize,
}

/// Dropping it frees the place.
pub struct Place {
    _place: OwnedSemaphorePermit,
    _share: Lease,
}

impl<C> Places<C> {
    pub fn new(places: usize, most_waiting: usize) -> Self {
        Self {
            free: Arc::new(Semaphore::new(places)),
            // Shares always keep one back for a newcomer, which a limit of a few connections cannot spare.
            shares: Shares::new(places + 1, GREED),
            waiting: VecDeque::new(),
            most_waiting,
        }
    }

    /// Gives the connection back with its place, or else keeps it waiting.
    pub fn enter(&mut self, peer: Tenant, connection: C) -> Option<(C, Place)> {
        if let Some(place) = self.take(&peer) {
            return Some((connection, place));
        }
        self.waiting.push_back((peer, connection));
        if self.waiting.len() > self.most_waiting {
            self.drop_oldest_of_the_greediest();
        }
        None
    }

    /// The waiting connections for which there is a place now.
    pub fn let_in(&mut self) -> Vec<(C, Place)> {
        let waiting = std::mem::take(&mut self.waiting);
        waiting.into_iter().filter_map(|(peer, connection)| self.enter(peer, connection)).collect()
    }

    pub fn is_crowded(&self) -> bool {
        !self.waiting.is_empty()
    }

    fn take(&self, peer: &Tenant) -> Option<Place> {
        Some(Place { _place: self.free.clone().try_acquire_owned().ok()?, _share: self.shares.try_take(peer, 1).ok()? })
    }

    fn drop_oldest_of_the_greediest(&mut self) {
        let count = |peer: &Tenant| self.waiting.iter().filter(|(other, _)| other == peer).count();
        // Of several that tie, this gives the last.
        let greediest = self.waiting.iter().enumerate().rev().max_by_key(|(_, (peer, _))| count(peer));
        if let Some((oldest, _)) = greediest {
            self.waiting.remove(oldest);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_takes_neither_the_last_places_nor_the_turn_of_another_that_waits() {
        let mut places = Places::new(16, 4);
        let mut enter = |peer: &str, numbers: std::ops::Range<u32>| -> Vec<_> {
            numbers.filter_map(|number| places.enter(Tenant::new(peer), number)).collect()
        };
        let mut flood = enter("flood", 0..100);
        let others = [enter("a", 100..101), enter("b", 101..102), enter("c", 102..103), enter("flood", 200..300)];
        assert_eq!((flood.len(), others.each_ref().map(Vec::len)), (14, [1, 1, 0, 0]));
        flood.clear();
        let let_in: Vec<u32> = places.let_in().into_iter().map(|(number, _)| number).collect();
        assert_eq!(let_in, [102, 297, 298, 299]);
    }
}
