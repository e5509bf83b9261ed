//! Reads the API server's answers.

use bytes::Bytes;
use http::{Response, StatusCode, header};
use http_body::Body;
use http_body_util::BodyExt;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Status;
use serde::{Deserialize, de::DeserializeOwned};
use tower::BoxError;

use super::{failure::Failure, refusal};
use crate::{
    cluster::{Fault, Reply},
    model::{
        error::{Error, Reason},
        phrases::clip,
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
    pub remaining_item_count: Option<usize>,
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
    pub async fn read(response: Response<impl Body<Error: Into<BoxError>>>, as_caller: bool) -> Result<Self, Failure> {
        let (head, body) = response.into_parts();
        let warnings = head.headers.get_all(header::WARNING).iter();
        let warnings = warnings.map(|value| warning(&String::from_utf8_lossy(value.as_bytes()))).collect();
        let body = body.collect().await.map_err(|error| Failure::Broken(error.into()))?.to_bytes();
        Ok(Self { status: head.status, warnings, body, as_caller })
    }

    pub fn json<T: DeserializeOwned>(&self) -> Reply<T> {
        if self.status.is_success() { Ok(parse(&self.body)?) } else { Err(self.fault()) }
    }

    pub fn text(&self) -> Reply<String> {
        if self.status.is_success() { Ok(String::from_utf8_lossy(&self.body).into()) } else { Err(self.fault()) }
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
        let mut status = self.api_status().unwrap_or_default();
        status.message.get_or_insert_with(|| clip(String::from_utf8_lossy(&self.body).trim(), 300));
        refusal::fault(self.status.as_u16(), status, self.as_caller)
    }
}

/// The text of `299 - "text"`.
fn warning(header: &str) -> String {
    let quoted = header.find('"').map(|start| &header[start..]);
    quoted.and_then(|quoted| serde_json::from_str(quoted).ok()).unwrap_or_else(|| header.to_owned())
}
