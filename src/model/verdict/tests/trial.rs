//! Plays a wait for the judge: each read that it asks for is answered at once.

use std::{sync::Arc, time::Duration};

use k8s_openapi::jiff::Timestamp;
use serde_json::Value;

use crate::model::{
    error::Result,
    names::Namespace,
    verdict::{
        History, Judgement, Now, Policy, Question, Set, Timing, judge,
        snapshot::{Fact, Need, Objects, Read, SeenService, Snapshot},
    },
};

/// What one namespace holds at one moment.
pub trait Moment {
    fn services(&self) -> Vec<SeenService>;
    fn read(&self, need: &Need) -> Result<Fact>;
}

pub struct Trial {
    pub question: Question,
    pub snapshot: Snapshot,
    pub history: History,
}

pub fn time(second: i64) -> Timestamp {
    Timestamp::from_second(1_800_000_000 + second).unwrap()
}

/// The list of these objects, as the API would spell them.
pub fn listed(need: &Need, objects: impl IntoIterator<Item = Value>) -> Fact {
    let kept = objects.into_iter().filter_map(|json| {
        Some((json["metadata"]["name"].as_str().unwrap_or_default().into(), need.reduce(&json.to_string()).unwrap()?))
    });
    Fact::Objects(Objects::new(kept))
}

impl Trial {
    /// The sets are in the namespaces "shop" and "store".
    pub fn new(sets: impl IntoIterator<Item = Set>, policy: Policy) -> Self {
        let sets: Box<[_]> =
            ["shop", "store"].map(|name| Namespace::new(name).unwrap()).into_iter().zip(sets).collect();
        let snapshot = sets.iter().map(|_| Default::default()).collect();
        let timeout = Duration::from_secs(600);
        let timing = Timing { explain_from: Duration::ZERO, last_look: timeout, timeout };
        Self { question: Question { sets, policy: Arc::new(policy), timing }, snapshot, history: History::default() }
    }

    /// Judges at `second` by the cluster's clock, `elapsed` seconds into the wait, until nothing is left to read.
    pub fn look(&mut self, moments: &[&dyn Moment], second: i64, elapsed: i64) -> Result<Judgement> {
        let now = Now { elapsed: Duration::from_secs(elapsed.unsigned_abs()), cluster: time(second) };
        let read = |moment: &dyn Moment, need: &Need| Read {
            result: moment.read(need).map(Arc::new),
            as_of: Some(now.elapsed),
            is_watched: need.is_watchable(),
        };
        for (view, &moment) in self.snapshot.iter_mut().zip(moments) {
            view.services =
                moment.services().into_iter().map(|seen| (seen.service.metadata.name.clone(), seen)).collect();
            view.reads.iter_mut().for_each(|(need, old)| *old = read(moment, need));
        }
        loop {
            let mut judgement = judge(&self.question, &self.snapshot, std::mem::take(&mut self.history), now)?;
            self.history = std::mem::take(&mut judgement.history);
            if !judgement.reads.iter().any(|request| request.is_awaited()) {
                return Ok(judgement);
            }
            for (((namespace, _), view), &moment) in self.question.sets.iter().zip(&mut self.snapshot).zip(moments) {
                let own = judgement.reads.iter().filter(|request| request.namespace == *namespace);
                view.reads.extend(own.map(|request| (request.need.clone(), read(moment, &request.need))));
            }
        }
    }
}
