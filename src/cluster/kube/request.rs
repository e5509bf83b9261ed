//! One request to the API server. Whatever is put into its URL is escaped here.

use std::fmt::Write;

use bytes::Bytes;
use http::{HeaderValue, Method, header};
use http_body_util::Full;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;

use crate::{
    cluster::{Call, Paging},
    model::names::Namespace,
};

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-');
const USER_AGENT: &str = concat!("svcops/", env!("CARGO_PKG_VERSION"));

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verb {
    Get,
    List,
    Watch,
    Create,
    Patch,
    Delete,
}

impl Verb {
    pub fn name(self) -> &'static str {
        match self {
            Self::Get => "get",
            Self::List => "list",
            Self::Watch => "watch",
            Self::Create => "create",
            Self::Patch => "patch",
            Self::Delete => "delete",
        }
    }

    pub fn is_read(self) -> bool {
        matches!(self, Self::Get | Self::List | Self::Watch)
    }
}

#[derive(Clone, Debug)]
pub struct Request {
    pub verb: Verb,
    pub resource: &'static str,
    url: String,
    accept: &'static str,
    body: Bytes,
}

impl Request {
    /// A request for a collection. `api` is a path such as `/api/v1`.
    pub fn new(verb: Verb, api: &str, namespace: Option<&Namespace>, resource: &'static str) -> Self {
        let url = match namespace {
            Some(namespace) => {
                format!("{api}/namespaces/{}/{resource}", utf8_percent_encode(namespace.as_str(), ESCAPED))
            }
            None => format!("{api}/{resource}"),
        };
        Self { verb, resource, url, accept: "application/json", body: Bytes::new() }
    }

    /// Asks which resources `api` serves.
    pub fn discovery(api: &str) -> Self {
        Self { url: api.into(), ..Self::new(Verb::Get, "", None, "discovery") }
    }

    pub fn named(mut self, name: &str) -> Self {
        let _ = write!(self.url, "/{}", utf8_percent_encode(name, ESCAPED));
        self
    }

    /// An empty value is left out.
    pub fn query(mut self, key: &str, value: &str) -> Self {
        if !value.is_empty() {
            let separator = if self.url.contains('?') { '&' } else { '?' };
            let _ = write!(self.url, "{separator}{key}={}", utf8_percent_encode(value, ESCAPED));
        }
        self
    }

    pub fn page(self, paging: Paging<'_>) -> Self {
        self.query("limit", &paging.limit.map(|limit| limit.to_string()).unwrap_or_default())
            .query("continue", paging.token)
    }

    pub fn strict(self) -> Self {
        self.query("fieldValidation", "Strict").query("fieldManager", "svcops")
    }

    pub fn dry_run(self, dry_run: bool) -> Self {
        self.query("dryRun", if dry_run { "All" } else { "" })
    }

    pub fn has_effect(&self) -> bool {
        !self.verb.is_read() && !self.url.contains("dryRun=")
    }

    pub fn metadata_only(self) -> Self {
        Self { accept: "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1", ..self }
    }

    pub fn body(self, json: &Value) -> Self {
        Self { body: serde_json::to_vec(json).unwrap_or_default().into(), ..self }
    }

    pub fn to_http(&self, call: &Call) -> Result<http::Request<Full<Bytes>>, http::Error> {
        let (method, content_type) = match self.verb {
            Verb::Get | Verb::List | Verb::Watch => (Method::GET, None),
            Verb::Create => (Method::POST, Some("application/json")),
            Verb::Patch => (Method::PATCH, Some("application/merge-patch+json")),
            Verb::Delete => (Method::DELETE, Some("application/json")),
        };
        let mut request = http::Request::builder()
            .method(method)
            .uri(&self.url)
            .header(header::ACCEPT, HeaderValue::from_static(self.accept))
            .header(header::USER_AGENT, HeaderValue::from_static(USER_AGENT));
        if let Some(content_type) = content_type {
            request = request.header(header::CONTENT_TYPE, HeaderValue::from_static(content_type));
        }
        if let Some(token) = &call.token {
            let mut value = HeaderValue::try_from(format!("Bearer {}", token.expose()))?;
            value.set_sensitive(true);
            request = request.header(header::AUTHORIZATION, value);
        }
        if let Some(traceparent) = &call.traceparent {
            request = request.header("traceparent", &**traceparent);
        }
        request.body(Full::new(self.body.clone()))
    }
}
