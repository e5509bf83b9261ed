//! One log line for each write, whichever backend makes it.

use super::{Fault, Reply};
use crate::{
    call::Call,
    model::{error::Reason, finding::Named, phrases::words, service::Metadata},
};

/// Logs when it is dropped, so that a write whose caller hung up is logged too.
struct Line<'a> {
    call: &'a Call,
    verb: &'static str,
    kind: &'static str,
    object: &'a Metadata,
    /// `None`: there is nothing to log.
    outcome: Option<&'static str>,
}

/// The namespace and name of an object that is held as JSON.
pub fn subject(object: &serde_json::Value) -> Metadata {
    let text = |field: &str| object["metadata"][field].as_str().unwrap_or_default().into();
    Metadata { namespace: text("namespace"), name: text("name"), ..Metadata::default() }
}

/// Awaits `write`, and logs it unless it is a dry run or is shed.
pub async fn write<T>(
    call: &Call,
    verb: &'static str,
    kind: &'static str,
    object: &Metadata,
    dry_run: bool,
    write: impl Future<Output = Reply<T>>,
) -> Reply<T> {
    if dry_run {
        return write.await;
    }
    let mut line = Line { call, verb, kind, object, outcome: Some("ABANDONED") };
    let reply = write.await;
    line.outcome = match &reply {
        Ok(_) => Some("OK"),
        Err(Fault::AlreadyExists) => Some("ALREADY_EXISTS"),
        Err(Fault::Conflict) => Some("CONFLICT"),
        Err(Fault::Gone) => Some("GONE"),
        // It never reached the cluster, and there may be thousands a second. The log of failed calls has a limit for those.
        Err(Fault::Failed(error)) if error.reason == Reason::Overloaded => None,
        Err(Fault::Failed(error)) => Some(error.reason.name()),
    };
    reply
}

impl Drop for Line<'_> {
    fn drop(&mut self) {
        let Self { call, verb, kind, object, outcome: Some(outcome) } = *self else { return };
        let effects = call.effects.as_deref();
        tracing::info!(
            target: "svcops::write",
            verb,
            kind,
            namespace = object.namespace,
            name = object.name,
            outcome,
            caller = words(&call.tenant.to_string(), 300),
            changes = effects.map_or("", |effects| &effects.changes),
            risks = effects.map_or("", |effects| &effects.risks),
            reason = effects.and_then(|effects| effects.reason).map(Reason::name),
            "write"
        );
    }
}
