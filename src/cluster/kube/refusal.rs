//! What the API server means when it refuses a request.
//!
//! Its messages quote the user's names and values, so the status, the reason and the causes decide. Where only words
//! tell two refusals apart, they count only in a place that the server itself writes: before or after any quotation.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Status, StatusCause};

use crate::{
    cluster::Fault,
    model::{
        error::{Error, Reason, Violation},
        phrases::clip,
    },
};

const STRICT_DECODING: &str = "strict decoding error: ";

pub fn fault(code: u16, status: Status, as_caller: bool) -> Fault {
    let message = status.message.unwrap_or_default();
    let details = status.details.unwrap_or_default();
    let causes = details.causes.unwrap_or_default();
    let has_cause = |reason: &str| causes.iter().any(|cause| cause.reason.as_deref() == Some(reason));
    let is_about = |field: &str| causes.iter().any(|cause| cause.field.as_deref() == Some(field));
    let complaint = without_preamble(&message);
    let begins = |words: &str| complaint.starts_with(words);

    let reason = match code {
        // A webhook or a policy chooses its own status and reason.
        _ if is_a_webhooks_denial(complaint) || begins("ValidatingAdmissionPolicy") => Reason::AdmissionDenied,
        400 if begins(STRICT_DECODING) => return unknown_fields(&complaint[STRICT_DECODING.len()..]).into(),
        400 if begins("Client sent an HTTP request to an HTTPS server") => {
            let message = "the API server wants TLS; put https:// before the kubeconfig's server";
            return Error::new(Reason::ClusterUnreachable, message).into();
        }
        400 => Reason::InvalidField,
        401 => {
            let whose = if as_caller { "the call's bearer token" } else { "svcops' own credentials" };
            return Error::new(Reason::BadCredentials, format!("the API server did not accept {whose}")).into();
        }
        403 if has_cause("NamespaceTerminating") => Reason::NamespaceTerminating,
        403 if begins("exceeded quota") => Reason::QuotaExceeded,
        403 if begins("status unknown for quota") => Reason::ClusterUnreachable,
        403 => Reason::Forbidden,
        404 if details.kind.as_deref() == Some("namespaces") => Reason::NamespaceNotFound,
        404 if details.name.is_some() => return Fault::Gone,
        409 if status.reason.as_deref() == Some("AlreadyExists") => return Fault::AlreadyExists,
        409 => return Fault::Conflict,
        413 => Reason::LimitExceeded,
        422 if is_about("metadata.uid") => return Fault::Conflict,
        // The message quotes the whole patched object first.
        422 if is_about("patch") && message.contains(STRICT_DECODING) => {
            return unknown_fields(message.rsplit(STRICT_DECODING).next().unwrap_or_default()).into();
        }
        422 if causes.iter().any(is_taken) => Reason::AlreadyAllocated,
        422 if !causes.is_empty() => return invalid_fields(causes).into(),
        422 => Reason::InvalidField,
        // The rest of this one is the webhook's text. The allocators' and etcd's errors have only their words.
        500 if begins("failed calling webhook") => Reason::ClusterUnreachable,
        500 if complaint.contains("already allocated") => Reason::AlreadyAllocated,
        500 if complaint.contains("range is full") || complaint.contains("too large") => Reason::LimitExceeded,
        429 | 500.. => Reason::ClusterUnreachable,
        _ => Reason::Unexpected,
    };
    // A gateway says one of these when it has lost the request or the reply.
    let is_lost_reply = reason == Reason::ClusterUnreachable && matches!(code, 502..=504);
    let error = Error { is_lost_reply, ..Error::new(reason, clip(&message, 1000)) };
    match reason {
        Reason::ClusterUnreachable | Reason::Unexpected => {
            error.context(format_args!("the API server answered {code}"))
        }
        _ => error,
    }
    .into()
}

/// What follows an opening such as `services "web" is forbidden: `.
fn without_preamble(message: &str) -> &str {
    let is_preamble = |opening: &str| {
        opening.ends_with(" is forbidden")
            || opening.contains(" cannot be handled as a ")
            || opening == "Internal error occurred"
    };
    message.split_once(": ").filter(|(opening, _)| is_preamble(opening)).map_or(message, |(_, rest)| rest)
}

fn is_a_webhooks_denial(complaint: &str) -> bool {
    let after_name = complaint.strip_prefix("admission webhook \"").and_then(|rest| rest.split_once('"'));
    after_name.is_some_and(|(_, rest)| rest.starts_with(" denied the request"))
}

/// Whether another Service has the IP or the node port. A cause's message has the value first, and the server's words last.
fn is_taken(cause: &StatusCause) -> bool {
    cause.reason.as_deref() == Some("FieldValueInvalid")
        && cause.message.as_ref().is_some_and(|message| message.ends_with(" is already allocated"))
}

fn invalid_fields(causes: Vec<StatusCause>) -> Error {
    let violation =
        |cause: StatusCause| Violation::new(cause.field.unwrap_or_default(), cause.message.unwrap_or_default());
    Error::from_violations(Reason::InvalidField, causes.into_iter().map(violation).collect())
}

fn unknown_fields(complaint: &str) -> Error {
    let paths = complaint.split("unknown field \"").skip(1).filter_map(|rest| rest.split('"').next());
    let violations: Vec<_> = paths.map(Violation::unknown_field).collect();
    if violations.is_empty() {
        return Error::new(Reason::InvalidField, clip(complaint, 1000));
    }
    Error::from_violations(Reason::InvalidField, violations)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn words_that_a_refusal_only_quotes_decide_nothing() {
        for words in ["admission webhook \"x\" denied the request", "exceeded quota", "already allocated", "too large"]
        {
            for (code, message, expected) in [
                (403, format!("services \"web\" is forbidden: User {words:?} cannot get"), Reason::Forbidden),
                (403, format!("admission webhook \"x\" denied the request: {words}"), Reason::AdmissionDenied),
                (
                    500,
                    format!("Internal error occurred: failed calling webhook \"x\": {words}"),
                    Reason::ClusterUnreachable,
                ),
                (400, format!("unable to parse requirement: {words}"), Reason::InvalidField),
            ] {
                let status = Status { message: Some(message.clone()), ..Status::default() };
                assert_eq!(Error::from(fault(code, status, false)).reason, expected, "{message}");
            }
        }
    }
}
