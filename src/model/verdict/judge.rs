//! The one function that decides whether a wait is over, and how.

use std::time::Duration;

use k8s_openapi::jiff::Timestamp;

use super::{
    freshness::{Freshness, ReadRequest},
    history::History,
    members,
    policy::Goal,
    question::Question,
    report::Readiness,
    rules::{Assessment, add_reach},
    snapshot::{Reader, Round, Snapshot},
};
use crate::model::error::Result;

/// Many rules compare a Pod's times with the present, so a verdict that they had a part in is made anew this often.
const TICK: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug)]
pub struct Now {
    /// Since the start of the wait.
    pub elapsed: Duration,
    /// By the cluster's clock.
    pub cluster: Timestamp,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Ready,
    Waiting,
    /// Waiting longer will not help.
    Stuck,
    /// Nothing is known against any member, but not enough can be seen.
    Unknown,
}

pub struct Judgement {
    pub outcome: Outcome,
    /// The wait is over. Until then, `Ready` and `Stuck` are still to be confirmed by `reads`.
    pub is_final: bool,
    /// By namespace, kind and name.
    pub verdicts: Vec<Readiness>,
    /// All that the rules have asked for, and what to do about each.
    pub reads: Vec<ReadRequest>,
    /// When to judge again if nothing changes.
    pub again_at: Option<Duration>,
    /// For the next judgement.
    pub history: History,
}

/// Fails if the caller may not read a member, or what decides its verdict.
pub fn judge(question: &Question, snapshot: &Snapshot, mut history: History, now: Now) -> Result<Judgement> {
    let (timing, elapsed) = (question.timing, now.elapsed);
    let (mut members, mut rounds) = (Vec::new(), Vec::new());
    for ((namespace, set), view) in question.sets.iter().zip(snapshot) {
        let (explains, failed_probes) = (elapsed >= timing.explain_from, history.failed_probes(namespace, view));
        let round = Round::new(namespace, view, now.cluster, explains, failed_probes);
        members.extend(members::assess(set, &question.policy, &round, &mut history)?);
        rounds.push(round);
    }

    history.observe(&mut members, &question.policy, elapsed);
    let settles_at = hold_and_reach(question, &rounds, &mut members, &mut history, now)?;
    history.conclude(&members);
    let is_complete = members.iter().all(|member| !member.readiness.is_pending);
    let fails_at = history.note_failures(&mut members, question.policy.goal, elapsed);
    let is_ready = match question.policy.goal {
        Goal::NoFailure => elapsed >= timing.timeout && fails_at.is_none(),
        Goal::Ready | Goal::ReadyUnlessItFails => members.iter().all(|member| member.readiness.is_ready()),
    };
    let is_stuck = fails_at.is_some_and(|at| at <= elapsed)
        || history.is_stuck(&question.policy, now.cluster.checked_sub(elapsed).unwrap_or(now.cluster));
    let ending_since = history.note_ending(is_ready || is_stuck, is_complete, elapsed);

    let last_look = (elapsed >= timing.last_look).then_some(timing.last_look);
    let mut freshness = Freshness::new(ending_since, last_look, &members, question.policy.goal, elapsed);
    let looks_at_the_time = rounds.iter().any(Round::has_used_the_time) || history.has_running_clocks();
    rounds.into_iter().for_each(|round| freshness.consider(round, &mut history));
    let (reads, repeat_at) = freshness.finish();

    let verdicts: Vec<Readiness> = members.into_iter().map(Assessment::into_verdict).collect();
    let outcome = match () {
        () if is_stuck => Outcome::Stuck,
        () if is_ready && is_complete => Outcome::Ready,
        () if verdicts.iter().all(|verdict| verdict.is_ready() || verdict.is_unknown()) => Outcome::Unknown,
        () => Outcome::Waiting,
    };
    let may_end = matches!(outcome, Outcome::Ready | Outcome::Stuck) || elapsed >= timing.timeout;
    let tick = looks_at_the_time.then(|| elapsed + TICK.min(question.policy.fail_fast.unwrap_or(TICK)));
    let times = [timing.explain_from, timing.last_look, timing.timeout]
        .into_iter()
        .chain(settles_at)
        .chain(repeat_at)
        .chain(fails_at);
    Ok(Judgement {
        outcome,
        is_final: may_end && is_complete && reads.iter().all(|read| !read.is_awaited()),
        verdicts,
        reads,
        again_at: times.chain(tick).filter(|&at| at > elapsed).min(),
        history,
    })
}

/// The last two steps, for the members that the rules have passed: each gets its time to settle, and then a Service's address is
/// tried. Returns when the next will have settled.
fn hold_and_reach(
    question: &Question,
    rounds: &[Round],
    members: &mut [Assessment],
    history: &mut History,
    now: Now,
) -> Result<Option<Duration>> {
    let mut next = None::<Duration>;
    for (round, (_, set)) in rounds.iter().zip(&question.sets) {
        let reader = Reader::new(round, &question.policy, &set.idle);
        for member in members.iter_mut().filter(|member| member.readiness.namespace == round.namespace.as_str()) {
            let seen = round.view.services.get(&member.readiness.name).filter(|_| member.readiness.service.is_some());
            // The cluster cuts its times to whole seconds, so the write may have been that much later.
            let written_ago = seen.and_then(|seen| seen.tally.written_at).map(|at| {
                Duration::try_from(now.cluster.duration_since(at))
                    .unwrap_or_default()
                    .saturating_sub(Duration::from_secs(1))
            });
            next = next.into_iter().chain(history.hold(member, written_ago, question, now.elapsed)).min();
            if let Some(seen) = seen.filter(|_| member.readiness.is_ready() && !member.readiness.is_pending) {
                add_reach(seen, &mut member.readiness, &reader)?;
            }
        }
    }
    Ok(next)
}
