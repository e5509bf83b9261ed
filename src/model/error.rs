//! The one error that every operation returns: a stable reason and a message to act on.

use std::time::Duration;

use super::finding::{Finding, Risk, named};

pub type Result<T, E = Error> = std::result::Result<T, E>;

named! {
    /// Why a call failed. `grpc::status` gives each its code.
    Reason {
        InvalidField = "INVALID_FIELD",
        InvalidManifest = "INVALID_MANIFEST",
        ReservedName = "RESERVED_NAME",
        ServiceNotFound = "SERVICE_NOT_FOUND",
        NamespaceNotFound = "NAMESPACE_NOT_FOUND",
        NotOwned = "NOT_OWNED",
        ImmutableField = "IMMUTABLE_FIELD",
        ServiceTerminating = "SERVICE_TERMINATING",
        NamespaceTerminating = "NAMESPACE_TERMINATING",
        AlreadyAllocated = "ALREADY_ALLOCATED",
        UidMismatch = "UID_MISMATCH",
        VersionMismatch = "VERSION_MISMATCH",
        DisruptiveChange = "DISRUPTIVE_CHANGE",
        Stuck = "STUCK",
        Reverted = "REVERTED",
        AmbiguousApp = "AMBIGUOUS_APP",
        AdmissionDenied = "ADMISSION_DENIED",
        McsNotInstalled = "MCS_NOT_INSTALLED",
        ExportInvalid = "EXPORT_INVALID",
        NotReady = "NOT_READY",
        ExportPending = "EXPORT_PENDING",
        ClusterSlow = "CLUSTER_SLOW",
        BadCredentials = "BAD_CREDENTIALS",
        Forbidden = "FORBIDDEN",
        NamespaceNotServed = "NAMESPACE_NOT_SERVED",
        ReachRefused = "REACH_REFUSED",
        QuotaExceeded = "QUOTA_EXCEEDED",
        LimitExceeded = "LIMIT_EXCEEDED",
        ClusterUnreachable = "CLUSTER_UNREACHABLE",
        Overloaded = "OVERLOADED",
        UploadTimeout = "UPLOAD_TIMEOUT",
        ShuttingDown = "SHUTTING_DOWN",
        Contended = "CONTENDED",
        Unsupported = "UNSUPPORTED",
        Unexpected = "UNEXPECTED",
    }
}

#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    pub reason: Reason,
    pub message: String,
    pub violations: Vec<Violation>,
    /// The request or its reply went missing on the way, so the cluster may well answer another at once.
    pub is_lost_reply: bool,
    /// A write was sent and got no answer. The message says so.
    pub may_have_taken_effect: bool,
    /// Set if svcops has refused the call only for now.
    pub retry_after: Option<Duration>,
    /// What `protect` refused.
    pub risks: Vec<Finding<Risk>>,
}

/// One bad field.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Violation {
    pub field: String,
    pub problem: String,
    /// The field itself is what is wrong, not its value.
    pub is_unknown_field: bool,
}

impl Violation {
    pub fn new(field: impl Into<String>, problem: impl Into<String>) -> Self {
        Self { field: field.into(), problem: problem.into(), is_unknown_field: false }
    }

    pub fn unknown_field(field: impl Into<String>) -> Self {
        Self { is_unknown_field: true, ..Self::new(field, "unknown field") }
    }
}

impl Error {
    pub fn new(reason: Reason, message: impl Into<String>) -> Self {
        Self {
            reason,
            message: message.into(),
            violations: Vec::new(),
            is_lost_reply: false,
            may_have_taken_effect: false,
            retry_after: None,
            risks: Vec::new(),
        }
    }

    pub fn invalid(field: impl Into<String>, problem: impl Into<String>) -> Self {
        Self::from_violations(Reason::InvalidField, vec![Violation::new(field, problem)])
    }

    pub fn from_violations(reason: Reason, violations: Vec<Violation>) -> Self {
        let parts: Vec<String> = violations.iter().map(|v| format!("{}: {}", v.field, v.problem)).collect();
        Self { violations, ..Self::new(reason, parts.join("; ")) }
    }

    /// Whether the cluster gave no verdict, so that the same request may yet succeed.
    pub fn is_transient(&self) -> bool {
        matches!(self.reason, Reason::ClusterUnreachable | Reason::ClusterSlow | Reason::Overloaded)
    }

    pub fn lost_reply(self) -> Self {
        Self { is_lost_reply: true, ..self }
    }

    pub fn unanswered_write(self) -> Self {
        Self { may_have_taken_effect: true, ..self.note("a write got no answer, and may have taken effect") }
    }

    /// Puts `context` before the message.
    pub fn context(self, context: impl std::fmt::Display) -> Self {
        Self { message: format!("{context}: {}", self.message), ..self }
    }

    /// Puts `note` after the message.
    pub fn note(self, note: impl std::fmt::Display) -> Self {
        Self { message: format!("{}; {note}", self.message), ..self }
    }
}
