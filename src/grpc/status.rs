//! The one place where errors become gRPC statuses.

use std::collections::HashSet;

use prost::{Message, Name};
use prost_types::Any;
use tonic::{Code, Status, metadata::MetadataMap};
use tonic_types::pb as rpc;

use super::encode;
use crate::{
    model::{
        ensure::outcome::{Outcome, ServiceResult},
        error::{Error, Reason},
        finding::{Finding, Named, Risk},
        phrases::clip,
        verdict::Readiness,
    },
    ops::base::{Addressed, CallError, Detail},
    pb,
};

// A status travels in HTTP/2 trailers, which many clients cap at 8 KiB. Beyond that they lose the whole error. The
// message is sent twice, once percent-encoded and once in the details, and the details are sent in base64.
const ENCODED_MESSAGE_BYTES: usize = 2_000;
const DETAILS_BYTES: usize = 4_200;
/// gRPC's own retries read this, and not the details.
pub const PUSHBACK_HEADER: &str = "grpc-retry-pushback-ms";

pub fn code(reason: Reason) -> Code {
    use Reason::*;
    match reason {
        InvalidField | InvalidManifest | ReservedName => Code::InvalidArgument,
        ServiceNotFound | NamespaceNotFound => Code::NotFound,
        NotOwned | ImmutableField | ServiceTerminating | NamespaceTerminating | AlreadyAllocated | UidMismatch
        | VersionMismatch | DisruptiveChange | Stuck | Reverted | AmbiguousApp | AdmissionDenied | McsNotInstalled
        | ExportInvalid => Code::FailedPrecondition,
        NotReady | ExportPending | ClusterSlow | UploadTimeout => Code::DeadlineExceeded,
        BadCredentials => Code::Unauthenticated,
        Forbidden | NamespaceNotServed | ReachRefused => Code::PermissionDenied,
        QuotaExceeded | LimitExceeded => Code::ResourceExhausted,
        ClusterUnreachable | Overloaded | ShuttingDown => Code::Unavailable,
        Unsupported => Code::Unimplemented,
        Contended => Code::Aborted,
        Unexpected => Code::Internal,
    }
}

/// The code as gRPC's documentation spells it.
pub fn code_name(code: Code) -> &'static str {
    match code {
        Code::Ok => "OK",
        Code::Cancelled => "CANCELLED",
        Code::InvalidArgument => "INVALID_ARGUMENT",
        Code::NotFound => "NOT_FOUND",
        Code::FailedPrecondition => "FAILED_PRECONDITION",
        Code::DeadlineExceeded => "DEADLINE_EXCEEDED",
        Code::Unauthenticated => "UNAUTHENTICATED",
        Code::PermissionDenied => "PERMISSION_DENIED",
        Code::ResourceExhausted => "RESOURCE_EXHAUSTED",
        Code::Unavailable => "UNAVAILABLE",
        Code::Aborted => "ABORTED",
        Code::Unimplemented => "UNIMPLEMENTED",
        Code::Internal => "INTERNAL",
        _ => "UNKNOWN",
    }
}

impl From<Error> for Status {
    fn from(error: Error) -> Self {
        status(error, None, Vec::new())
    }
}

impl From<CallError> for Status {
    fn from(CallError { error, detail, results }: CallError) -> Self {
        status(error, detail.map(|detail| *detail), results.into())
    }
}

fn status(error: Error, detail: Option<Detail>, results: Vec<ServiceResult>) -> Status {
    let (code, message) = (code(error.reason), fit(&error.message));
    let info = rpc::ErrorInfo { reason: error.reason.name().into(), domain: "svcops".into(), ..Default::default() };
    let mut status =
        rpc::Status { code: code as i32, message: message.clone(), details: vec![google("ErrorInfo", &info)] };
    let room = |status: &rpc::Status| DETAILS_BYTES.saturating_sub(status.encoded_len() + 64);

    let mut metadata = MetadataMap::new();
    if let Some(delay) = error.retry_after {
        metadata.insert(PUSHBACK_HEADER, i32::try_from(delay.as_millis()).unwrap_or(i32::MAX).into());
        status.details.push(google("RetryInfo", &rpc::RetryInfo { retry_delay: delay.try_into().ok() }));
    }
    if !error.violations.is_empty() {
        let mut field_violations: Vec<_> = (error.violations.iter())
            .map(|v| rpc::bad_request::FieldViolation {
                field: clip(&v.field, 200),
                description: clip(&v.problem, 300),
                ..Default::default()
            })
            .collect();
        let share = if detail.is_some() || !results.is_empty() { room(&status) / 3 } else { room(&status) };
        field_violations.truncate(fitting(&field_violations, share).max(1));
        status.details.push(google("BadRequest", &rpc::BadRequest { field_violations }));
    }
    if !error.risks.is_empty() {
        status.details.push(own(&risks(error.risks, room(&status))));
    }
    if !results.is_empty() {
        let share = if detail.is_some() { room(&status) / 3 } else { room(&status) };
        status.details.push(own(&partial(results, share)));
    }
    match detail {
        Some(Detail::Readiness(verdict)) => status.details.push(own(&readiness(*verdict, room(&status)))),
        Some(Detail::Unready(laggards)) => status.details.push(own(&unready(laggards, room(&status)))),
        None => {}
    }
    Status::with_details_and_metadata(code, message, status.encode_to_vec().into(), metadata)
}

fn google(name: &str, message: &impl Message) -> Any {
    Any { type_url: format!("type.googleapis.com/google.rpc.{name}"), value: message.encode_to_vec() }
}

fn own<M: Name>(message: &M) -> Any {
    Any { type_url: M::type_url(), value: message.encode_to_vec() }
}

/// `message`, cut so that it fits once it is percent-encoded.
fn fit(message: &str) -> String {
    let mut encoded = 0;
    let kept = message.bytes().take_while(|byte| {
        encoded += if byte.is_ascii_alphanumeric() { 1 } else { 3 };
        encoded <= ENCODED_MESSAGE_BYTES
    });
    clip(message, kept.count())
}

/// How many of the first `messages` fit in `room` bytes.
fn fitting<'a, M: Message + 'a>(messages: impl IntoIterator<Item = &'a M>, room: usize) -> usize {
    let mut used = 0;
    let fits = |message: &&M| {
        used += message.encoded_len() + 3;
        used <= room
    };
    messages.into_iter().take_while(fits).count()
}

fn readiness(verdict: Addressed<Readiness>, room: usize) -> pb::Readiness {
    shrink(encode::readiness(verdict, 0), room)
}

/// Leaves things out until the verdict fits, the least useful first. The reasons of its blockers and first cause stay.
fn shrink(mut readiness: pb::Readiness, room: usize) -> pb::Readiness {
    let cuts: [fn(&mut pb::Readiness); 6] = [
        |readiness| readiness.service.iter_mut().for_each(|service| service.annotations.clear()),
        |readiness| {
            readiness.service = None;
            readiness.routes.clear();
        },
        |readiness| {
            // Several findings may have one log, and the first is the likeliest cause.
            let mut seen = HashSet::new();
            findings(readiness)
                .filter(|f| !seen.insert((f.pod.clone(), f.container.clone())))
                .for_each(|f| f.log.clear());
        },
        |readiness| readiness.warnings.iter_mut().for_each(|warning| warning.message = clip(&warning.message, 100)),
        |readiness| findings(readiness).for_each(|finding| keep_end(&mut finding.log, 1_500)),
        |readiness| {
            readiness.blockers.truncate(10);
            readiness.blockers.iter_mut().for_each(|blocker| blocker.causes.truncate(1));
            readiness.warnings.clear();
        },
    ];
    for cut in cuts {
        if readiness.encoded_len() > room {
            cut(&mut readiness);
        }
    }
    for bytes in [600, 300, 150, 75, 0] {
        if readiness.encoded_len() > room {
            let shorten = |text: &mut String| *text = if bytes == 0 { String::new() } else { clip(text, bytes) };
            for blocker in &mut readiness.blockers {
                shorten(&mut blocker.message);
                for cause in &mut blocker.causes {
                    shorten(&mut cause.message);
                    keep_end(&mut cause.log, bytes);
                }
            }
        }
    }
    readiness
}

fn findings(readiness: &mut pb::Readiness) -> impl Iterator<Item = &mut pb::Finding> {
    readiness.blockers.iter_mut().flat_map(|blocker| &mut blocker.causes).chain(&mut readiness.warnings)
}

/// Keeps as many of a log's last lines as fit in `bytes`.
fn keep_end(log: &mut Vec<String>, bytes: usize) {
    let mut used = 0;
    let fit = log.iter().rev().take_while(|line| {
        used += line.len() + 2;
        used <= bytes
    });
    log.drain(..log.len() - fit.count());
}

fn unready(laggards: Vec<Addressed<Readiness>>, room: usize) -> pb::UnreadyServices {
    // Enough for a reason and a short message. More laggards than fit at that size are counted, not named.
    const LEAST: usize = 260;
    let total = laggards.len();
    let each = (room / total.max(1)).saturating_sub(4).max(LEAST);
    let mut services: Vec<_> = laggards.into_iter().take(room / 40).map(|laggard| readiness(laggard, each)).collect();
    services.truncate(fitting(&services, room));
    services.sort_by(|a, b| (&a.kind, &a.name).cmp(&(&b.kind, &b.name)));
    pb::UnreadyServices { omitted: encode::int(total - services.len()), services }
}

fn risks(mut risks: Vec<Finding<Risk>>, room: usize) -> pb::Risks {
    // One of each kind comes first, so that what to allow can be told even if the rest do not fit.
    let mut seen = HashSet::new();
    risks.sort_by_cached_key(|risk| !seen.insert(risk.reason));
    let mut risks = encode::findings(risks);
    if fitting(&risks, room) < risks.len() {
        risks.iter_mut().for_each(|risk| risk.message = clip(&risk.message, 160));
    }
    risks.truncate(fitting(&risks, room));
    pb::Risks { risks }
}

fn partial(results: Vec<ServiceResult>, room: usize) -> pb::PartialResults {
    let total = results.len();
    let mut first_failure = true;
    let mut brief = |(i, result): (usize, ServiceResult)| {
        let (rank, words) = match result.outcome {
            Outcome::Failed if std::mem::take(&mut first_failure) => (0, 300),
            Outcome::Created => (1, 120),
            Outcome::Updated | Outcome::Recreated | Outcome::Terminating | Outcome::Deleted => (2, 120),
            Outcome::Failed => (3, 120),
            Outcome::Unchanged | Outcome::Absent | Outcome::Skipped => (4, 120),
        };
        // With the UID, a caller can delete just the object that this call has made.
        let made = result.service.filter(|_| matches!(result.outcome, Outcome::Created | Outcome::Recreated));
        let service = made.map(|made| pb::Service { uid: made.metadata.uid, ..Default::default() });
        let warnings = result.warnings.last().map(|warning| clip(warning, words)).into_iter().collect();
        let error = result
            .error
            .map(|error| pb::Failure { reason: error.reason.name().into(), message: clip(&error.message, words) });
        (
            rank,
            i,
            pb::ServiceResult {
                name: result.key.name().into(),
                namespace: result.key.namespace().to_string(),
                outcome: encode::outcome(result.outcome).into(),
                service,
                warnings,
                error,
                ..Default::default()
            },
        )
    };
    let mut ranked: Vec<_> = results.into_iter().enumerate().map(&mut brief).collect();
    ranked.sort_by_key(|(rank, i, _)| (*rank, *i));
    ranked.truncate(fitting(ranked.iter().map(|(.., result)| result), room));
    ranked.sort_by_key(|(_, i, _)| *i);
    pb::PartialResults {
        omitted: encode::int(total - ranked.len()),
        results: ranked.into_iter().map(|(.., result)| result).collect(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{error::Violation, names::ServiceKey};

    #[test]
    fn the_largest_error_fits_in_8_kib_of_metadata_and_keeps_its_failure() {
        let text = "é \"%\n".repeat(5_000);
        let mut results: Vec<_> = (0..5_000)
            .map(|i| ServiceResult::new(ServiceKey::stored("shop", &format!("{i:063}")), Outcome::Deleted).warn(&text))
            .collect();
        results
            .push(ServiceResult::failed(ServiceKey::stored("shop", "last"), Error::new(Reason::QuotaExceeded, &text)));
        for message in [text.clone(), "x".repeat(9_000)] {
            let error = Error {
                message,
                ..Error::from_violations(Reason::InvalidField, vec![Violation::new(&text, &text); 20])
            };
            let status = Status::from(CallError::from(error).after_writes(results.clone()));

            let details = rpc::Status::decode(status.details()).unwrap().details;
            let partial = pb::PartialResults::decode(&*details[2].value).unwrap();
            assert_eq!(partial.results.last().unwrap().name, "last");
            assert_eq!(partial.results.len() + partial.omitted as usize, 5_001);
            let response = status.into_http::<()>();
            let size: usize =
                response.headers().iter().map(|(name, value)| name.as_str().len() + value.len() + 32).sum();
            assert!(size < 8_100, "{size}");
        }
    }

    #[test]
    fn every_reason_is_documented_with_its_code() {
        let page = std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/docs/errors.md")).unwrap();
        for &reason in Reason::ALL {
            let row = format!("| `{}` | {} |", reason.name(), code_name(code(reason)));
            assert!(page.contains(&row), "docs/errors.md lacks the row {row}");
        }
    }
}
