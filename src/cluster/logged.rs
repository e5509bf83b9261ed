//! One log line for each write, whichever backend makes it.

use super::{Fault, Reply};
use crate::model::{finding::Named, service::Metadata};

/// Logs when it is dropped, so that a write whose caller hung up is logged too.
struct Line<'a> {
    verb: &'static str,
    kind: &'static str,
    object: &'a Metadata,
    outcome: &'static str,
}

/// Awaits `write`, and logs it unless it is a dry run.
pub async fn write<T>(
    verb: &'static str,
    kind: &'static str,
    object: &Metadata,
    dry_run: bool,
    write: impl Future<Output = Reply<T>>,
) -> Reply<T> {
    if dry_run {
        return write.await;
    }
    let mut line = Line { verb, kind, object, outcome: "ABANDONED" };
    let reply = write.await;
    line.outcome = match &reply {
        Ok(_) => "OK",
        Err(Fault::AlreadyExists) => "ALREADY_EXISTS",
        Err(Fault::Conflict) => "CONFLICT",
        Err(Fault::Gone) => "GONE",
        Err(Fault::Failed(error)) => error.reason.name(),
    };
    reply
}

impl Drop for Line<'_> {
    fn drop(&mut self) {
        let Self { verb, kind, object, outcome } = *self;
        tracing::info!(target: "svcops::write", verb, kind, namespace = object.namespace, name = object.name, outcome, "write");
    }
}
