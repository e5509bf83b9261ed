//! When something is read again.
//!
//! Watches are not in step: one may be behind another, or behind a change that the caller has just made. So a wait ends as
//! ready or stuck only on what has been read, or confirmed by a read, since that ending came in sight, and it times out
//! only after one last look. While a wait goes on, nothing is read again but what has failed, and what blocks a member and cannot be watched.

use std::{collections::HashSet, time::Duration};

use super::{
    history::History,
    policy::Goal,
    report::BlockerReason,
    rules::Assessment,
    snapshot::{Fact, Need, Probed, Reached, Read, Reliance, Round},
};
use crate::model::{error::Reason, finding::Warning, names::Namespace, reach::AttemptPace};

const PAUSE_AFTER_AN_ANSWER: Duration = Duration::from_secs(2);
const SHORTEST_PAUSE: Duration = Duration::from_millis(250);
/// Before what blocks a member is read again, and before a read that has failed is.
const LONGEST_PAUSE: Duration = Duration::from_secs(5);
const LONGEST_PAUSE_AFTER_AN_ERROR: Duration = Duration::from_secs(30);

/// Something that the rules have asked for. Times are counted from the start of the wait.
#[derive(Debug)]
pub struct ReadRequest {
    pub namespace: Namespace,
    pub need: Need,
    /// A read is wanted that begins at this time or later. `None`: the last one will do.
    pub not_before: Option<Duration>,
    /// Which of a list's objects must be that fresh.
    pub reliance: Reliance,
    /// For how long it has failed, if it is only tried again for that. The wait can end without the result.
    pub failing_for: Option<Duration>,
}

impl ReadRequest {
    pub fn is_awaited(&self) -> bool {
        self.not_before.is_some() && self.failing_for.is_none()
    }
}

pub struct Freshness {
    /// Since when the wait looks ready or stuck, and since when it prepares for its timeout.
    ending_since: Option<Duration>,
    last_look: Option<Duration>,
    /// Each is a member's kind and one of its blockers.
    blockers: HashSet<(&'static str, BlockerReason)>,
    goal: Goal,
    now: Duration,
    requests: Vec<ReadRequest>,
    next_repeat: Option<Duration>,
}

impl Freshness {
    pub fn new(
        ending_since: Option<Duration>,
        last_look: Option<Duration>,
        members: &[Assessment],
        goal: Goal,
        now: Duration,
    ) -> Self {
        let verdicts = members.iter().map(|member| &member.readiness);
        let blockers =
            verdicts.flat_map(|verdict| verdict.blockers.iter().map(|one| (verdict.kind, one.reason))).collect();
        Self { ending_since, last_look, blockers, goal, now, requests: Vec::new(), next_repeat: None }
    }

    pub fn consider(&mut self, round: Round, history: &mut History) {
        let (namespace, view) = (round.namespace, round.view);
        for (need, reliance) in round.into_needs() {
            let (mut not_before, mut failing_for) = (Some(Duration::ZERO), None);
            if let Some(read) = view.reads.get(&need) {
                not_before = self.must_be_as_of(&need, read).filter(|&wanted| read.as_of < Some(wanted));
                if not_before.is_none() && self.is_to_repeat(&need, read) {
                    let time = history.failing_for(namespace, &need, self.now);
                    let due = read.as_of.unwrap_or_default() + pause(&need, read, time);
                    (not_before, failing_for) = ((due <= self.now).then_some(due), Some(time));
                    self.next_repeat = self.next_repeat.into_iter().chain((due > self.now).then_some(due)).min();
                }
            }
            self.requests.push(ReadRequest { namespace: namespace.clone(), need, not_before, reliance, failing_for });
        }
    }

    /// The requests, and when the next repeat falls due.
    pub fn finish(self) -> (Vec<ReadRequest>, Option<Duration>) {
        (self.requests, self.next_repeat)
    }

    /// How fresh the read must be for the wait to end on it.
    fn must_be_as_of(&self, need: &Need, read: &Read) -> Option<Duration> {
        match (need, read.result.as_deref()) {
            (_, Err(error)) if error.reason == Reason::Forbidden => None,
            (_, Ok(Fact::Probed(probed))) if *probed != Probed::Answered && self.blocks_on_a_probe() => {
                self.ending_since
            }
            // These hold for as long as the container runs, or the Service stays as it is.
            (Need::Reach { .. }, _) | (_, Ok(Fact::Probed(_) | Fact::Log(Some(_)))) => None,
            // Events only explain.
            (Need::Events, _) if read.is_watched => None,
            _ => self.ending_since.max(self.last_look),
        }
    }

    fn blocks_on_a_probe(&self) -> bool {
        let warnings = [Warning::NotListening, Warning::ServerError, Warning::NotProbed];
        warnings.into_iter().any(|warning| self.blockers.contains(&("", BlockerReason::Warning(warning))))
    }

    fn is_to_repeat(&self, need: &Need, read: &Read) -> bool {
        let blocks = |warning| self.blockers.contains(&("", BlockerReason::Warning(warning)));
        let is_missing = |kind| self.blockers.contains(&(kind, BlockerReason::ObjectNotFound));
        match (need, read.result.as_deref()) {
            _ if read.is_watched => false,
            (_, Err(error)) => error.reason != Reason::Forbidden,
            // No watch tells of a server that stops answering while its container goes on.
            (_, Ok(Fact::Reached(Reached::Answered) | Fact::Probed(Probed::Answered))) => self.goal == Goal::NoFailure,
            (_, Ok(Fact::Reached(reached))) => matches!(reached, Reached::Failed(_)),
            (_, Ok(Fact::Probed(probed))) => {
                *probed != Probed::Forbidden && (self.blocks_on_a_probe() || self.goal == Goal::NoFailure)
            }
            (Need::NetworkPolicies, _) => blocks(Warning::NetworkPolicyDenies),
            (Need::Nodes, _) => blocks(Warning::LocalTrafficPolicy),
            (Need::ServicesWithExternalIps, _) => blocks(Warning::ExternalIpShared),
            // A kind cannot be watched before its CRD is installed.
            (Need::Workloads(kind), _) => is_missing(kind.name()),
            (Need::Routes(kind), _) => is_missing(kind.name()),
            _ => false,
        }
    }
}

fn pause(need: &Need, read: &Read, failing_for: Duration) -> Duration {
    let longest = if read.result.is_err() { LONGEST_PAUSE_AFTER_AN_ERROR } else { LONGEST_PAUSE };
    match (need, read.result.as_deref()) {
        (_, Ok(Fact::Reached(Reached::Answered) | Fact::Probed(Probed::Answered))) => PAUSE_AFTER_AN_ANSWER,
        (Need::Reach { .. }, _) => AttemptPace::after(failing_for).pause,
        _ => (failing_for / 4).clamp(SHORTEST_PAUSE, longest),
    }
}
