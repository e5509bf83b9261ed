//! The error of a wait that ends unready. It names the laggards alone, each with its cause.

use std::time::Duration;

use super::source::Source;
use crate::{
    model::{
        error::{Error, Reason},
        finding::Named,
        phrases::some_of,
        readiness::{BlockerReason, Readiness},
    },
    ops::base::{Addressed, CallError, Detail},
};

/// `reason` is `NotReady` or `Stuck`, and `services` is how many were waited for.
pub fn failure(
    reason: Reason,
    source: &Source,
    mut laggards: Vec<Addressed<Readiness>>,
    services: usize,
    after: Duration,
) -> CallError {
    // Only the first few fit in an error, so those that need a person come first.
    laggards.sort_by_key(|laggard| !laggard.value.causes().any(|cause| cause.reason.needs_a_person()));
    let state = if reason == Reason::Stuck { "stuck" } else { "not ready" };
    let after = format!("after {:.1}s", after.as_secs_f64());
    let message = match (source, laggards.as_slice()) {
        (Source::One(key, _), [one]) => format!("Service {key} is {state} {after}. {}", one.value.summary()),
        (_, [none]) if none.value.label().is_empty() => format!("nothing is ready {after}. {}", none.value.summary()),
        _ => {
            let verdicts = || laggards.iter().map(|laggard| &laggard.value);
            let names = some_of(verdicts().map(|verdict| format!("{} ({})", verdict.label(), headline(verdict))), 12);
            let details: Vec<String> =
                verdicts().take(5).map(|verdict| format!("{}: {}", verdict.label(), verdict.summary())).collect();
            let has_objects =
                matches!(source, Source::Set(_, set, _) | Source::NoServices(_, set) if !set.objects.is_empty());
            let members = if has_objects { "members" } else { "Services" };
            let cures = some_of(verdicts().flat_map(skippable), 3);
            let cures = if cures.is_empty() { cures } else { format!("If that is meant, put {cures} in skip. ") };
            let verb = if laggards.len() == 1 { "is" } else { "are" };
            format!(
                "{} of {services} {members} in {} {verb} {state} {after}: {names}. {cures}{}",
                laggards.len(),
                source.namespace(),
                details.join(". ")
            )
        }
    };
    let detail = match source {
        Source::One(..) if !laggards.is_empty() => Detail::Readiness(laggards.remove(0)),
        _ => Detail::Unready(laggards),
    };
    CallError::with_detail(Error::new(reason, message), detail)
}

/// What `skip` would have to name, for the blockers that a healthy release may have.
fn skippable(verdict: &Readiness) -> impl Iterator<Item = String> {
    verdict.blockers.iter().filter_map(|blocker| match (blocker.reason, &blocker.port) {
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
    cause.or(verdict.blockers.first().map(|blocker| blocker.reason.name())).unwrap_or_default()
}
