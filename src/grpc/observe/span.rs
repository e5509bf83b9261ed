//! A call's span, and its place in the caller's W3C trace.

use std::sync::Arc;

use http::HeaderMap;
use opentelemetry::{
    Context,
    trace::{self, SpanContext, SpanId, TraceContextExt, TraceFlags, TraceId, TraceState},
};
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
    /// Names `span` as the parent. `None` if the call is in no trace.
    pub traceparent: Option<Arc<str>>,
}

pub fn start(rpc: &'static str, headers: &HeaderMap) -> CallSpan {
    let parent = headers.get("traceparent").and_then(|header| traceparent(header.to_str().ok()?));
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
    let Some(own) = own else { return CallSpan { span, traceparent: None } };
    tracing::record_all!(
        span,
        trace_id = own.trace_id().to_string(),
        parent_id = parent.map(|parent| parent.span_id().to_string()),
        span_id = own.span_id().to_string(),
    );
    let traceparent = format!("00-{}-{}-{:02x}", own.trace_id(), own.span_id(), own.trace_flags().to_u8());
    CallSpan { span, traceparent: Some(traceparent.into()) }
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
    SpanContext::new(parent.trace_id(), id, parent.trace_flags(), false, TraceState::NONE)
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

fn traceparent(header: &str) -> Option<SpanContext> {
    let mut parts = header.split('-');
    let mut hex = |length| {
        parts.next().filter(|part| part.len() == length && part.bytes().all(|b| matches!(b, b'0'..=b'9' | b'a'..=b'f')))
    };
    let version = hex(2)?;
    let trace_id = TraceId::from_hex(hex(32)?).ok()?;
    let span_id = SpanId::from_hex(hex(16)?).ok()?;
    let flags = TraceFlags::new(u8::from_str_radix(hex(2)?, 16).ok()?);
    let parent = SpanContext::new(trace_id, span_id, flags, true, TraceState::NONE);
    (version != "ff" && parent.is_valid()).then_some(parent)
}

#[cfg(test)]
mod tests {
    use super::*;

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
