//! Undoes a batch's creations after the cluster has refused one of its writes.

use std::time::Duration;

use super::{delete::Deletion, state::Writes};
use crate::{
    call::Call,
    model::{
        app::record::{self, PRUNED_AT_ANNOTATION},
        ensure::{
            batch::Batch,
            outcome::{Outcome, ServiceResult},
        },
        error::Error,
        phrases::some_of,
        service::Service,
    },
};

const ROLLBACK_TIME: Duration = Duration::from_secs(120);

impl Writes {
    /// Deletes what the call created, and rewrites those results and `error` to say what became of them.
    pub(super) async fn roll_back(
        &self,
        call: &Call,
        batch: &Batch,
        results: &mut [ServiceResult],
        error: Error,
    ) -> Error {
        let call = call.renewed(ROLLBACK_TIME);
        let mut created: Vec<&mut ServiceResult> =
            results.iter_mut().filter(|result| result.outcome == Outcome::Created).collect();
        let services = created.iter().filter_map(|result| result.service.clone()).collect();
        let as_created = |live: &Service| {
            batch.app.owns(&live.metadata)
                && record::generation(&live.metadata) == 1
                && !live.metadata.annotations.contains_key(PRUNED_AT_ANNOTATION)
        };
        let undone = self.delete_each(&call, services, Deletion::default(), &as_created).await;
        for (result, undo) in created.iter_mut().zip(undone) {
            match (undo.outcome, &undo.error) {
                (_, Some(error)) => result.warnings.push(format!("could not be rolled back: {error}")),
                (Outcome::Skipped, _) => result.warnings.push("not rolled back: another call has written it".into()),
                (Outcome::Terminating, _) => **result = undo.warn("created, then rolled back"),
                _ => **result = ServiceResult::new(undo.key, Outcome::Deleted).warn("created, then rolled back"),
            }
        }
        let note = match (created.len(), created.iter().filter(|result| result.outcome == Outcome::Created).count()) {
            (0, _) => "the call created no Service".into(),
            (all, 0) => format!("the call's creations ({all}) were rolled back"),
            (all, left) => format!("{left} of the call's {all} creations could not be rolled back"),
        };
        let changed = results.iter().filter(|result| matches!(result.outcome, Outcome::Updated | Outcome::Recreated));
        match some_of(changed.map(|result| result.key.name()), 5) {
            none if none.is_empty() => error.note(note),
            names => error.note(format_args!("{note}, but its changes to {names} stay")),
        }
    }
}
