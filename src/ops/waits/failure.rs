//! The error of a wait that ends unready. It names the laggards alone, each with its cause.

use std::{collections::HashSet, time::Duration};

use crate::{
    model::{
        error::{Error, Reason},
        finding::Named,
        phrases::some_of,
        verdict::{BlockerReason, Question, Readiness},
    },
    ops::base::{Addressed, CallError, Detail},
};

/// How a wait has ended unready.
pub struct Failure {
    /// `NotReady` or `Stuck`.
    pub reason: Reason,
    /// How many members were waited for.
    pub members: usize,
    pub after: Duration,
}

impl Failure {
    pub fn of_one(&self, mut laggards: Vec<Addressed<Readiness>>) -> CallError {
        let Some(one) = laggards.pop() else { return Error::new(self.reason, self.state()).into() };
        let Readiness { namespace, name, .. } = &one.value;
        let message = format!("Service {namespace}/{name} is {}. {}", self.state(), one.value.summary());
        CallError::with_detail(Error::new(self.reason, message), Detail::Readiness(Box::new(one)))
    }

    pub fn of_set(&self, question: &Question, mut laggards: Vec<Addressed<Readiness>>) -> CallError {
        // Only the first few fit in an error, so those that need a person come first.
        laggards.sort_by_key(|laggard| !laggard.value.causes().any(|cause| cause.reason.needs_a_person()));
        let message = match laggards.as_slice() {
            [none] if none.value.is_of_empty_set() => {
                format!("nothing is ready after {:.1}s. {}", self.after.as_secs_f64(), none.value.summary())
            }
            all => self.describe(question, Vec::from_iter(all.iter().map(|laggard| &laggard.value))),
        };
        CallError::with_detail(Error::new(self.reason, message), Detail::Unready(laggards))
    }

    fn state(&self) -> String {
        let state = if self.reason == Reason::Stuck { "stuck" } else { "not ready" };
        format!("{state} after {:.1}s", self.after.as_secs_f64())
    }

    fn describe(&self, question: &Question, laggards: Vec<&Readiness>) -> String {
        let label = |verdict: &Readiness| match question.sets.len() {
            1 => verdict.label(),
            _ => format!("{}/{}", verdict.namespace, verdict.label()),
        };
        let names = some_of(laggards.iter().map(|verdict| format!("{} ({})", label(verdict), headline(verdict))), 12);
        let mut told = HashSet::new();
        let details = laggards.iter().take(5).map(|verdict| match verdict.causes().next() {
            Some(cause)
                if !told.insert((&verdict.namespace, cause.reason, &cause.object)) && !cause.object.is_empty() =>
            {
                format!("{}: {} in {}, as above", label(verdict), cause.reason, cause.object)
            }
            _ => format!("{}: {}", label(verdict), verdict.summary()),
        });
        let members = if question.sets.iter().any(|(_, set)| !set.objects.is_empty()) { "members" } else { "Services" };
        let cures = some_of(laggards.iter().flat_map(|verdict| skippable(verdict)), 3);
        let cures = if cures.is_empty() { cures } else { format!("If that is meant, put {cures} in skip. ") };
        format!(
            "{} of {} {members} in {} {} {}: {names}. {cures}{}",
            laggards.len(),
            self.members,
            some_of(question.sets.iter().map(|(namespace, _)| namespace), 3),
            if laggards.len() == 1 { "is" } else { "are" },
            self.state(),
            Vec::from_iter(details).join(". ")
        )
    }
}

/// What `skip` would have to name, for the blockers that a healthy release may have.
fn skippable(verdict: &Readiness) -> impl Iterator<Item = String> {
    verdict.blockers().iter().filter_map(|blocker| match (blocker.reason, &blocker.port) {
        (BlockerReason::NoMatchingPods, _) if blocker.causes.is_empty() => Some(format!("{:?}", verdict.name)),
        (BlockerReason::TargetPortUnresolved, Some(port)) if !port.is_empty() => {
            Some(format!("\"{}:{port}\"", verdict.name))
        }
        _ => None,
    })
}

/// The first cause, or else the first blocker.
fn headline(verdict: &Readiness) -> &'static str {
    let cause = verdict.causes().next().map(|cause| cause.reason.name());
    cause.or(verdict.blockers().first().map(|blocker| blocker.reason.name())).unwrap_or_default()
}
