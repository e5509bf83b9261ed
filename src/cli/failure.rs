//! How a command fails: with which exit status, and what it says.

use std::{collections::BTreeSet, error::Error, fmt::Display};

use prost::{Message, Name};
use serde_json::json;
use tonic::{Code, Status};
use tonic_types::StatusExt;

use super::{
    exit::Exit,
    render::{
        line::{Line, Tone},
        output::Output,
        results,
    },
};
use crate::{
    model::{cutover::risks::OF_PODS, error::Reason, finding::Named},
    pb,
};

pub type Result<T> = std::result::Result<T, Failure>;

#[derive(Debug)]
pub struct Failure {
    exit: Exit,
    message: String,
    /// What to try next.
    hint: Option<String>,
    status: Option<Box<Status>>,
}

impl Failure {
    pub fn new(message: impl Display) -> Self {
        Self { exit: Exit::CannotTell, message: message.to_string(), hint: None, status: None }
    }

    pub fn with_exit(self, exit: Exit) -> Self {
        Self { exit, ..self }
    }

    pub fn with_message(self, message: String) -> Self {
        Self { message, ..self }
    }

    /// For the failure of a call that a signal has cut short. What it says of work that was done stays.
    pub fn interrupted(self) -> Self {
        let code = self.status.as_ref().map(|status| status.code());
        let may_pass = matches!(code, Some(Code::Unavailable | Code::DeadlineExceeded | Code::Aborted));
        match self.tells_of_writes() {
            true if may_pass => Self {
                message: "interrupted; what was written stays".into(),
                hint: Some("run it again to finish".into()),
                ..self
            },
            // The cluster refused a write meanwhile, and the message says which.
            true => Self { message: format!("interrupted; {}", self.message), ..self },
            false => Self::new("interrupted"),
        }
        .with_exit(Exit::Interrupted)
    }

    /// Puts the API's way out of a refusal to judge into a flag.
    pub fn with_the_way_out(self) -> Self {
        match self.message.contains("inspect: false") {
            true => self.with_hint("with --no-rollout, Pods and workloads need not be readable"),
            false => self,
        }
    }

    pub fn tells_of_writes(&self) -> bool {
        self.detail::<pb::PartialResults>().is_some()
    }

    pub fn laggards(&self) -> Option<Vec<pb::Readiness>> {
        Some(self.detail::<pb::UnreadyServices>()?.services)
    }

    /// Cuts the message of a set's wait short at its first full stop, after which it tells each verdict in full.
    pub fn without_the_verdicts(self) -> Self {
        let message = self.message.split(". ").next().unwrap_or_default().into();
        self.with_message(message)
    }

    pub fn with_hint(self, hint: impl Into<String>) -> Self {
        Self { hint: Some(hint.into()), ..self }
    }

    /// Gives the hint if the server failed the call for this reason.
    pub fn hint_for(self, reason: Reason, hint: impl Into<String>) -> Self {
        if self.reason() == Some(reason) { self.with_hint(hint) } else { self }
    }

    /// Why the connection to the server failed, if it did.
    pub fn transport_error(&self) -> Option<&(dyn Error + 'static)> {
        self.status.as_ref()?.source()
    }

    pub fn reason(&self) -> Option<Reason> {
        Reason::named(&self.reason_name()?)
    }

    fn reason_name(&self) -> Option<String> {
        Some(self.status.as_ref()?.get_details_error_info()?.reason)
    }

    fn detail<M: Message + Name + Default>(&self) -> Option<M> {
        let details = tonic_types::Status::decode(self.status.as_ref()?.details()).ok()?.details;
        details.iter().find_map(|any| any.to_msg().ok())
    }

    pub fn report(mut self, output: &Output) -> Exit {
        if let Some(partial) = self.detail::<pb::PartialResults>() {
            let mut lines = results::outcomes(&partial.results, false);
            // The message says which were put back, and "updated" would only contradict it.
            lines.retain(|_| self.reason() != Some(Reason::Reverted));
            if partial.omitted > 0 {
                // Those that were left alone are the first to be left out.
                let is_untouched = |result: &pb::ServiceResult| {
                    matches!(result.outcome(), pb::Outcome::Unchanged | pb::Outcome::Skipped)
                };
                let state = if partial.results.iter().any(is_untouched) {
                    "left alone"
                } else {
                    "some of which may have changed too"
                };
                lines.push(Line::of(Tone::Dim, format!("and {} more, {state}", partial.omitted)));
            }
            output.result(&partial, lines);
        }
        if let Some(refused) = self.detail::<pb::Risks>() {
            output.result(&refused, refused.risks.iter().map(results::risk).collect());
            let names: BTreeSet<&str> = refused.risks.iter().map(|risk| risk.reason.as_str()).collect();
            self.message = "nothing was written, as the change may break clients".into();
            let may_pass = names.iter().all(|name| OF_PODS.iter().any(|risk| risk.name() == *name));
            let other_way = if may_pass { "--wait waits for the new Pods first; " } else { "" };
            self.hint = Some(format!("{other_way}to go ahead, add --allow {}", Vec::from_iter(names).join(",")));
        }

        if self.exit == Exit::Interrupted && console::user_attended_stderr() {
            // The terminal has echoed ^C.
            output.note(Line::default());
        }
        let reason = self.reason_name();
        output.field("error", json!({"reason": reason, "message": self.message}));
        let tag = reason.map(|reason| format!(" ({reason})")).unwrap_or_default();
        output.note(Line::of(Tone::Bad, "svcops: ").plain(&self.message).add(Tone::Dim, tag));
        output.hint(self.hint);
        self.exit
    }
}

impl From<Status> for Failure {
    fn from(status: Status) -> Self {
        let code = status.code();
        let message = if status.message().is_empty() { code.description() } else { status.message() }.to_owned();
        let failure = Self { status: Some(Box::new(status)), ..Self::new(message) };
        let is_no = match failure.reason() {
            Some(Reason::NotReady | Reason::ExportPending | Reason::QuotaExceeded) => true,
            _ => matches!(code, Code::NotFound | Code::FailedPrecondition),
        };
        if is_no { failure.with_exit(Exit::No) } else { failure }
    }
}
