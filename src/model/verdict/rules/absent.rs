//! The verdict on a member that does not exist, or cannot be read.

use super::{
    assessment::{Assessment, Phase},
    causes::jobs::{self, Ended},
};
use crate::model::{
    error::Result,
    finding::Warning,
    verdict::{
        report::{BlockerReason, Readiness},
        snapshot::{Gap, ObjectName, Reader},
    },
};

fn not_found(kind: &'static str, name: &str, message: String) -> Assessment {
    let reason = if kind.is_empty() { BlockerReason::ServiceNotFound } else { BlockerReason::ObjectNotFound };
    Assessment { phase: Phase::Leaving, ..Assessment::new(Readiness::blocked(kind, name, reason.because(message))) }
}

/// For a member that must exist.
pub fn of_missing(kind: &'static str, name: &str, reader: &Reader) -> Assessment {
    let namespace = reader.namespace();
    let message = lack_of_the_namespace(reader).unwrap_or_else(|| match kind {
        "" => format!("Service {namespace}/{name} does not exist"),
        _ => format!("{kind}/{name} does not exist in the namespace {namespace}"),
    });
    not_found(kind, name, message)
}

/// The one verdict of a set that has no member.
pub fn of_empty_set(message: String, reader: &Reader) -> Assessment {
    let blocker = BlockerReason::ServiceNotFound.because(lack_of_the_namespace(reader).unwrap_or(message));
    Assessment::new(Readiness::blocked("", "", blocker))
}

fn lack_of_the_namespace(reader: &Reader) -> Option<String> {
    (reader.explains() && reader.aside().has_namespace() == Some(false))
        .then(|| format!("the namespace {} does not exist", reader.namespace()))
}

/// For a member that was deleted while it blocked. A Job may have ended unseen, and then its events tell how.
pub fn of_deleted(kind: &'static str, name: &str, uid: &str, reader: &Reader) -> Assessment {
    let mut finished = Assessment { phase: Phase::Finished, ..Assessment::new(Readiness::of_object(kind, name)) };
    let job = (kind == "Job").then(|| jobs::of_deleted(&ObjectName::new(kind, name), uid, &mut reader.aside()));
    match job.flatten() {
        Some(Ended::Complete) => finished,
        Some(Ended::Failed(trace)) => {
            let mut blocker = BlockerReason::JobIncomplete.because("");
            finished.signs = trace.apply_to(&mut blocker, &[]);
            finished.readiness.blockers.push(blocker);
            finished
        }
        None => {
            let object = finished.readiness.object();
            let mut deleted = not_found(kind, name, format!("{object} was deleted before it became ready"));
            deleted.signs.add_failing(object, None);
            deleted
        }
    }
}

/// `None` if no gap hides `what` the verdict is about. Fails if the caller may not read that.
pub fn of_unread(kind: &'static str, name: &str, what: &str, gaps: &[Gap]) -> Result<Option<Assessment>> {
    if let Some(refusal) = Gap::refusal(gaps) {
        return Err(refusal.context(format_args!("cannot check {what}")));
    }
    let blocker = Gap::describe(gaps).map(|gaps| BlockerReason::Warning(Warning::InspectionIncomplete).because(gaps));
    Ok(blocker.map(|blocker| Assessment::partial(Readiness::blocked(kind, name, blocker))))
}
