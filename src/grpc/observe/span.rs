//! A call's span, and its place in the caller's W3C trace.

use std::{collections::HashMap, sync::Arc};

use http::HeaderMap;
use opentelemetry::{
    Context,
    propagation::{Extractor, TextMapPropagator},
    trace::{self, SpanContext, SpanId, TraceContextExt},
};
use opentelemetry_http::{HeaderExtractor, HeaderInjector};
use opentelemetry_sdk::propagation::TraceContextPropagator;
use tonic::Code;
use tracing::{Span, field};
use tracing_opentelemetry::OpenTelemetrySpanExt;

use super::subject::Subject;
use crate::{
    grpc::{SERVICE_NAME, status::code_name},
    model::{error::Reason, finding::Named},
};

pub struct CallSpan {
    pub span: Span,
    /// They name `span` as the parent. `None` if the call is in no trace.
    pub trace_headers: Option<Arc<HeaderMap>>,
}

pub fn start(rpc: &'static str, headers: &HeaderMap) -> CallSpan {
    let parent = extract(headers);
    let span = tracing::info_span!(
        "call",
        rpc,
        trace_id = field::Empty,
        parent_id = field::Empty,
        span_id = field::Empty,
        otel.name = field::Empty,
        otel.kind = field::Empty,
    );
    let own = exported(&span, rpc, parent.as_ref()).or_else(|| parent.as_ref().map(unexported_child));
    let Some(own) = own else { return CallSpan { span, trace_headers: None } };
    tracing::record_all!(
        span,
        trace_id = own.trace_id().to_string(),
        parent_id = parent.map(|parent| parent.span_id().to_string()),
        span_id = own.span_id().to_string(),
    );
    CallSpan { span, trace_headers: Some(inject(own).into()) }
}

/// The IDs under which `span` is exported. `None` if spans are not exported.
fn exported(span: &Span, rpc: &'static str, parent: Option<&SpanContext>) -> Option<SpanContext> {
    let parent = parent.map_or_else(Context::new, |parent| Context::new().with_remote_span_context(parent.clone()));
    span.set_parent(parent).ok()?;
    // Asking for the context starts the span, and its kind cannot change after that.
    span.record("otel.name", format!("{SERVICE_NAME}/{rpc}"));
    span.record("otel.kind", "server");
    span.set_attribute("rpc.system", "grpc");
    span.set_attribute("rpc.service", SERVICE_NAME);
    span.set_attribute("rpc.method", rpc);
    Some(span.context().span().span_context().clone()).filter(SpanContext::is_valid)
}

/// With no exporter, the log and the API server's own spans still join the caller's trace.
fn unexported_child(parent: &SpanContext) -> SpanContext {
    let id = SpanId::from(fastrand::u64(1..));
    SpanContext::new(parent.trace_id(), id, parent.trace_flags(), false, parent.trace_state().clone())
}

/// Says in the exported span how the call ended. The log does not see these attributes.
pub fn describe(span: &Span, caller: &str, subject: &Subject, code: Code, reason: Option<Reason>) {
    if !span.context().span().is_recording() {
        return;
    }
    span.set_attribute("rpc.grpc.status_code", code as i64);
    let attributes = [
        ("svcops.caller", Some(caller)),
        ("svcops.namespace", subject.namespace.as_deref()),
        ("svcops.name", subject.name.as_deref()),
        ("svcops.app", subject.app.as_deref()),
        ("svcops.reason", reason.map(Reason::name)),
    ];
    for (key, value) in attributes {
        if let Some(value) = value {
            span.set_attribute(key, value.to_owned());
        }
    }
    // By OpenTelemetry's conventions, a refusal that is the caller's doing is no error of the server's span.
    if matches!(code, Code::DeadlineExceeded | Code::Unimplemented | Code::Internal | Code::Unavailable) {
        span.set_status(trace::Status::error(reason.map_or(code_name(code), Reason::name)));
    }
}

fn extract(headers: &HeaderMap) -> Option<SpanContext> {
    let propagator = TraceContextPropagator::new();
    // A `tracestate` may come in several headers, of which the library's own extractor gives only the first.
    let whole = |name: &str| Some((name.to_owned(), HeaderExtractor(headers).get_all(name)?.join(",")));
    let fields: HashMap<String, String> = propagator.fields().filter_map(whole).collect();
    Some(propagator.extract_with_context(&Context::new(), &fields).span().span_context().clone())
        .filter(SpanContext::is_valid)
}

fn inject(span: SpanContext) -> HeaderMap {
    let mut headers = HeaderMap::new();
    TraceContextPropagator::new()
        .inject_context(&Context::new().with_remote_span_context(span), &mut HeaderInjector(&mut headers));
    if headers.get("tracestate").is_some_and(|state| state.is_empty()) {
        headers.remove("tracestate");
    }
    headers
}

#[cfg(test)]
mod tests {
    use super::*;

    fn traceparent(header: &str) -> Option<SpanContext> {
        extract(&HeaderMap::from_iter([("traceparent".parse().unwrap(), header.parse().unwrap())]))
    }

    #[test]
    fn with_no_exporter_the_callers_state_is_passed_on_if_there_is_any() {
        let parent = format!("00-{}-{}-01", "a".repeat(32), "b".repeat(16));
        for (state, passed_on) in [("a=1, b=2", Some("a=1,b=2")), ("", None), ("not a state", None)] {
            let mut headers = HeaderMap::new();
            headers.insert("traceparent", parent.parse().unwrap());
            headers.insert("tracestate", state.parse().unwrap());
            let sent = start("GetService", &headers).trace_headers.unwrap();
            assert_eq!(sent.get("tracestate").map(|state| state.to_str().unwrap()), passed_on);
            assert_eq!(extract(&sent).unwrap().trace_id().to_string(), "a".repeat(32));
        }
    }

    #[test]
    fn a_malformed_traceparent_is_ignored() {
        let (trace, parent) = ("a".repeat(32), "b".repeat(16));
        let read = traceparent(&format!("00-{trace}-{parent}-01")).unwrap();
        assert_eq!([read.trace_id().to_string(), read.span_id().to_string()], [trace.as_str(), &parent]);
        assert!(read.is_sampled());
        for header in [
            format!("00-{}-{parent}-01", "0".repeat(32)),
            format!("00-{trace}-{}-01", "0".repeat(16)),
            format!("ff-{trace}-{parent}-01"),
            format!("00-{trace}-x\"y-01"),
        ] {
            assert_eq!(traceparent(&header), None, "{header}");
        }
    }
}
