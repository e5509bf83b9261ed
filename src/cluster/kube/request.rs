//! Requests to the API server. kube's builders write and escape them, and this adds what the layers need to know.

use std::sync::Arc;

use http::{HeaderMap, HeaderValue, header};
use kube::{
    api::{
        DeleteParams, GetParams, ListParams, LogParams, Patch, PatchParams, PostParams, Preconditions,
        PropagationPolicy, ValidationDirective, WatchParams,
    },
    client::Body,
};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Serialize;
use serde_json::Value;
use tower::BoxError;

use super::failure::Failure;
use crate::{
    call::Call,
    cluster::{Fence, LogQuery, Paging, Propagation},
    model::{names::Namespace, verdict::snapshot::Probe},
    transport::USER_AGENT,
};

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-');
const FIELD_MANAGER: &str = "svcops";
/// kube panics if a URL outgrows 64 KiB when the server's path is put before it.
const LONGEST_URL: usize = 60 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verb {
    Get,
    List,
    Watch,
    Create,
    Patch,
    Delete,
    /// A question about the caller. It is sent as a creation, and stores nothing.
    Review,
    /// A check of the server's health.
    Probe,
}

impl Verb {
    pub fn name(self) -> &'static str {
        match self {
            Self::Get | Self::Probe => "get",
            Self::List => "list",
            Self::Watch => "watch",
            Self::Create | Self::Review => "create",
            Self::Patch => "patch",
            Self::Delete => "delete",
        }
    }

    pub fn is_read(self) -> bool {
        !matches!(self, Self::Create | Self::Patch | Self::Delete)
    }
}

/// What the layers know about a request. It travels among the request's extensions.
pub struct Purpose {
    pub call: Call,
    pub verb: Verb,
    pub resource: &'static str,
    /// It is a write, and not a dry run.
    pub has_effect: bool,
    /// A bound on the answer, below the usual one.
    pub most_bytes: Option<usize>,
}

/// The objects of one kind, in one namespace or in all.
pub struct Collection {
    builder: kube::core::Request,
    resource: &'static str,
}

pub struct Request {
    /// An error in building it comes out when it is sent.
    built: Result<Box<http::Request<Vec<u8>>>, BoxError>,
    verb: Verb,
    resource: &'static str,
    dry_run: bool,
    most_bytes: Option<usize>,
}

impl Collection {
    pub fn of<K: k8s_openapi::Resource>(namespace: Option<&Namespace>) -> Self {
        Self::new(K::API_VERSION, namespace, K::URL_PATH_SEGMENT)
    }

    pub fn new(api_version: &str, namespace: Option<&Namespace>, resource: &'static str) -> Self {
        let root = if api_version.contains('/') { "apis" } else { "api" };
        let path = match namespace.map(|namespace| utf8_percent_encode(namespace.as_str(), ESCAPED)) {
            Some(namespace) => format!("/{root}/{api_version}/namespaces/{namespace}/{resource}"),
            None => format!("/{root}/{api_version}/{resource}"),
        };
        Self { builder: kube::core::Request::new(path), resource }
    }

    pub fn get(&self, name: &str) -> Request {
        self.request(Verb::Get, self.builder.get(name, &GetParams::default()))
    }

    pub fn list(&self, params: &ListParams) -> Request {
        self.request(Verb::List, self.builder.list(params))
    }

    pub fn list_metadata(&self, params: &ListParams) -> Request {
        self.request(Verb::List, self.builder.list_metadata(params))
    }

    pub fn watch(&self, params: &WatchParams, version: &str) -> Request {
        self.request(Verb::Watch, self.builder.watch(params, version))
    }

    pub fn create(&self, object: &impl Serialize, dry_run: bool) -> Request {
        let params = PostParams { dry_run, field_manager: Some(FIELD_MANAGER.into()) };
        let body = serde_json::to_vec(object).map_err(kube::core::request::Error::SerializeBody);
        let request = self.request(Verb::Create, body.and_then(|body| self.builder.create(&params, body)));
        // `PostParams` has no field for this.
        Request { dry_run, ..request.with_parameter("fieldValidation=Strict") }
    }

    pub fn review(&self, question: &impl Serialize) -> Request {
        Request { verb: Verb::Review, ..self.create(question, false) }
    }

    pub fn merge_patch(&self, name: &str, patch: &Value, dry_run: bool) -> Request {
        let params = PatchParams {
            dry_run,
            field_manager: Some(FIELD_MANAGER.into()),
            field_validation: Some(ValidationDirective::Strict),
            ..PatchParams::default()
        };
        Request { dry_run, ..self.request(Verb::Patch, self.builder.patch(name, &params, &Patch::Merge(patch))) }
    }

    pub fn delete(&self, Fence(object): Fence<'_>, propagation: Propagation, dry_run: bool) -> Request {
        let params = DeleteParams {
            dry_run,
            preconditions: Some(Preconditions {
                uid: Some(object.uid.clone()),
                resource_version: Some(object.resource_version.clone()),
            }),
            propagation_policy: Some(match propagation {
                Propagation::Background => PropagationPolicy::Background,
                Propagation::Foreground => PropagationPolicy::Foreground,
                Propagation::Orphan => PropagationPolicy::Orphan,
            }),
            ..DeleteParams::default()
        };
        let request =
            Request { dry_run, ..self.request(Verb::Delete, self.builder.delete(object.key().name(), &params)) };
        // The API server goes by the body. But its audit log has only the URL, and should not show a real deletion.
        if dry_run { request.with_parameter("dryRun=All") } else { request }
    }

    fn request(&self, verb: Verb, built: Result<http::Request<Vec<u8>>, kube::core::request::Error>) -> Request {
        Request {
            built: built.map(Box::new).map_err(BoxError::from),
            verb,
            resource: self.resource,
            dry_run: false,
            most_bytes: None,
        }
    }
}

/// The parameters for one page of a list.
pub fn page(paging: Paging<'_>) -> ListParams {
    ListParams {
        limit: paging.limit.map(|limit| u32::try_from(limit).unwrap_or(u32::MAX)),
        continue_token: Some(paging.token.into()),
        ..ListParams::default()
    }
}

impl Request {
    /// Asks which resources a group's version serves.
    pub fn discovery(api_version: &str) -> Self {
        let group =
            Collection { builder: kube::core::Request::new(format!("/apis/{api_version}")), resource: "discovery" };
        Self { verb: Verb::Get, ..group.list(&ListParams::default()) }
    }

    pub fn log(query: &LogQuery) -> Self {
        let params = LogParams {
            container: Some(query.container.clone()),
            previous: query.is_previous,
            tail_lines: query.lines.try_into().ok(),
            limit_bytes: query.bytes.try_into().ok(),
            ..LogParams::default()
        };
        let pods = Collection::new("v1", Some(&query.namespace), "pods");
        Self { resource: "pods/log", ..pods.request(Verb::Get, pods.builder.logs(&query.pod, &params)) }
    }

    /// Without the last slash, the API server would answer with a redirect of its own.
    pub fn through_pod_proxy(namespace: &Namespace, Probe { pod, port, scheme, .. }: &Probe) -> Self {
        let pods = Collection::new("v1", Some(namespace), "pods");
        let path =
            format!("{}/{}:{}:{port}/proxy/", pods.builder.url_path, scheme.name(), utf8_percent_encode(pod, ESCAPED));
        let built = http::Request::get(path).body(Vec::new()).map_err(kube::core::request::Error::BuildRequest);
        Self { resource: "pods/proxy", ..pods.request(Verb::Get, built) }
    }

    /// Asks one of the server's health endpoints, such as `/readyz`.
    pub fn probe(path: &'static str) -> Self {
        let built = http::Request::get(path).body(Vec::new()).map(Box::new).map_err(BoxError::from);
        Self { built, verb: Verb::Probe, resource: "health", dry_run: false, most_bytes: None }
    }

    pub fn within(self, most_bytes: Option<usize>) -> Self {
        Self { most_bytes, ..self }
    }

    /// For a URL that has a `?` already, as kube gives every write.
    fn with_parameter(self, parameter: &'static str) -> Self {
        let built = self.built.and_then(|mut request| {
            *request.uri_mut() = format!("{}&{parameter}", request.uri()).try_into()?;
            Ok(request)
        });
        Self { built, ..self }
    }

    pub fn on_behalf_of(self, call: &Call) -> Result<http::Request<Body>, Failure> {
        let mut request = self.built.and_then(|request| finish(*request, call)).map_err(Failure::Build)?;
        let has_effect = !self.verb.is_read() && !self.dry_run;
        let purpose = Purpose {
            call: call.clone(),
            verb: self.verb,
            resource: self.resource,
            has_effect,
            most_bytes: self.most_bytes,
        };
        request.extensions_mut().insert(Arc::new(purpose));
        Ok(request)
    }
}

fn finish(mut request: http::Request<Vec<u8>>, call: &Call) -> Result<http::Request<Body>, BoxError> {
    if let Some(query) = request.uri().query() {
        if query.len() > LONGEST_URL {
            return Err("its URL is too long".into());
        }
        // kube writes "?&limit=1", and a bare "?" for no parameters. Audit logs and proxies would show those.
        let url = format!("{}?{}", request.uri().path(), query.trim_start_matches('&'));
        *request.uri_mut() = url.trim_end_matches('?').parse()?;
    }
    let headers = request.headers_mut();
    headers.entry(header::ACCEPT).or_insert(HeaderValue::from_static("application/json"));
    headers.insert(header::USER_AGENT, HeaderValue::from_static(USER_AGENT));
    if let Some(token) = &call.token {
        let mut value = HeaderValue::try_from(format!("Bearer {}", token.expose()))?;
        value.set_sensitive(true);
        headers.insert(header::AUTHORIZATION, value);
    }
    if let Some(trace) = &call.trace_headers {
        headers.extend(HeaderMap::clone(trace));
    }
    Ok(request.map(Body::from))
}
