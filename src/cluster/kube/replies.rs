//! Reads the API server's answers, and works out what its refusals mean.

use bytes::Bytes;
use http::{Response, StatusCode, header};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Status;
use kube::client::Body;
use serde::{Deserialize, de::DeserializeOwned};

use super::failure::Failure;
use crate::{
    cluster::{Fault, Reply},
    model::{
        error::{Error, Reason, Violation},
        phrases::clip,
        service::Metadata,
    },
};

pub struct Answer {
    pub status: StatusCode,
    pub warnings: Vec<String>,
    body: Bytes,
    /// The request carried a caller's token, not svcops' own credentials.
    as_caller: bool,
}

#[derive(Deserialize)]
#[serde(bound = "T: Deserialize<'de>")]
pub struct List<T> {
    #[serde(default)]
    pub metadata: ListMetadata,
    #[serde(default, deserialize_with = "null_as_empty")]
    pub items: Vec<T>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ListMetadata {
    pub resource_version: String,
    #[serde(rename = "continue")]
    pub next: String,
}

/// Of an object, only what tells one version from another.
#[derive(Deserialize)]
struct Versioned<'a> {
    #[serde(borrow)]
    metadata: Version<'a>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Version<'a> {
    uid: &'a str,
    resource_version: &'a str,
}

fn null_as_empty<'de, D: serde::Deserializer<'de>, T: Deserialize<'de>>(from: D) -> Result<Vec<T>, D::Error> {
    Ok(Option::deserialize(from)?.unwrap_or_default())
}

/// For a read, to which absence is an answer.
pub fn found<T>(reply: Reply<T>) -> Reply<Option<T>> {
    match reply {
        Err(Fault::Gone) => Ok(None),
        other => other.map(Some),
    }
}

pub fn parse<T: DeserializeOwned>(json: &[u8]) -> Result<T, Error> {
    // Checking the text once is faster than letting serde_json check each string.
    let parsed = std::str::from_utf8(json)
        .map_err(|e| e.to_string())
        .and_then(|text| serde_json::from_str(text).map_err(|e| e.to_string()));
    parsed.map_err(|error| Error::new(Reason::Unexpected, format!("cannot read the API server's answer: {error}")))
}

impl Answer {
    pub async fn read(response: Response<Body>, as_caller: bool) -> Result<Self, Failure> {
        let (head, body) = response.into_parts();
        let warnings = head.headers.get_all(header::WARNING).iter();
        let warnings = warnings.map(|value| warning(&String::from_utf8_lossy(value.as_bytes()))).collect();
        Ok(Self { status: head.status, warnings, body: body.collect_bytes().await?, as_caller })
    }

    pub fn json<T: DeserializeOwned>(&self) -> Reply<T> {
        if self.status.is_success() { Ok(parse(&self.body)?) } else { Err(self.fault()) }
    }

    pub fn text(&self) -> Reply<String> {
        if self.status.is_success() { Ok(String::from_utf8_lossy(&self.body).into()) } else { Err(self.fault()) }
    }

    /// Whether it holds this very version of the object. Finding that out costs much less than reading the object.
    pub fn is_same_version_as(&self, known: &Metadata) -> bool {
        self.status.is_success()
            && serde_json::from_slice(&self.body).is_ok_and(|Versioned { metadata }| {
                metadata.uid == known.uid && metadata.resource_version == known.resource_version
            })
    }

    fn api_status(&self) -> Option<Status> {
        serde_json::from_slice::<Status>(&self.body).ok().filter(|status| status.code.is_some())
    }

    /// Whether the path itself is unknown, rather than the object. That 404 is plain text, or names no object.
    pub fn is_unserved(&self) -> bool {
        self.status == StatusCode::NOT_FOUND && self.api_status().and_then(|status| status.details?.name).is_none()
    }

    /// Whether the request named a resourceVersion that the cluster has not reached. The watch cache says so with a
    /// cause, and etcd only in words.
    pub fn is_from_the_future(&self) -> bool {
        if !self.status.is_server_error() {
            return false;
        }
        let status = self.api_status().unwrap_or_default();
        let causes = status.details.and_then(|details| details.causes).unwrap_or_default();
        causes.iter().any(|cause| cause.reason.as_deref() == Some("ResourceVersionTooLarge"))
            || status.message.is_some_and(|message| message.contains("required revision is a future revision"))
    }

    pub fn fault(&self) -> Fault {
        let code = self.status.as_u16();
        let status = self.api_status().unwrap_or_default();
        let message = status.message.unwrap_or_else(|| clip(String::from_utf8_lossy(&self.body).trim(), 300));
        let details = status.details.unwrap_or_default();
        let causes = details.causes.unwrap_or_default();
        let says = |text: &str| message.contains(text);

        // A webhook or a policy chooses its own status code, so those are known by their words.
        let reason = match code {
            _ if says("denied the request") || says("ValidatingAdmissionPolicy") => Reason::AdmissionDenied,
            400 | 422 if says("strict decoding error") => return unknown_fields(&message).into(),
            400 if says("HTTP request to an HTTPS server") => {
                let message = "the API server wants TLS; put https:// before the kubeconfig's server";
                return Error::new(Reason::ClusterUnreachable, message).into();
            }
            401 => {
                let whose = if self.as_caller { "the call's bearer token" } else { "svcops' own credentials" };
                return Error::new(Reason::BadCredentials, format!("the API server did not accept {whose}")).into();
            }
            403 if causes.iter().any(|cause| cause.reason.as_deref() == Some("NamespaceTerminating")) => {
                Reason::NamespaceTerminating
            }
            403 if says("exceeded quota") => Reason::QuotaExceeded,
            403 if says("status unknown for quota") => Reason::ClusterUnreachable,
            403 => Reason::Forbidden,
            404 if details.kind.as_deref() == Some("namespaces") => Reason::NamespaceNotFound,
            404 if details.name.is_some() => return Fault::Gone,
            409 if status.reason.as_deref() == Some("AlreadyExists") => return Fault::AlreadyExists,
            409 => return Fault::Conflict,
            413 => Reason::LimitExceeded,
            422 if causes.iter().any(|cause| cause.field.as_deref() == Some("metadata.uid")) => return Fault::Conflict,
            422 | 500 if says("already allocated") => Reason::AlreadyAllocated,
            422 if !causes.is_empty() => {
                let violations = causes
                    .into_iter()
                    .map(|c| Violation::new(c.field.unwrap_or_default(), c.message.unwrap_or_default()));
                return Error::from_violations(Reason::InvalidField, violations.collect()).into();
            }
            400 | 422 => Reason::InvalidField,
            500 if says("range is full") || says("too large") => Reason::LimitExceeded,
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
}

/// For a patch the message quotes the whole object first, so only its end is read.
fn unknown_fields(message: &str) -> Error {
    let complaint = message.rsplit("strict decoding error: ").next().unwrap_or(message);
    let paths = complaint.split("unknown field \"").skip(1).filter_map(|rest| rest.split('"').next());
    let violations: Vec<_> = paths.map(Violation::unknown_field).collect();
    if violations.is_empty() {
        return Error::new(Reason::InvalidField, clip(complaint, 1000));
    }
    Error::from_violations(Reason::InvalidField, violations)
}

/// The text of `299 - "text"`.
fn warning(header: &str) -> String {
    let quoted = header.find('"').map(|start| &header[start..]);
    quoted.and_then(|quoted| serde_json::from_str(quoted).ok()).unwrap_or_else(|| header.to_owned())
}
