//! What is known about one call, and how its end reaches the metrics, the log and its span.

use std::{
    fmt::Display,
    net::IpAddr,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicBool, Ordering},
    },
};

use tokio::time::Instant;
use tonic::{
    Code, Status,
    transport::server::{TcpConnectInfo, TlsConnectInfo},
};
use tonic_types::StatusExt;
use tracing::Span;

use super::{
    failure_log::{Failure, FailureLog},
    span::{self, CallSpan},
    subject::Subject,
};
use crate::{
    grpc::status::code_name,
    metrics::Metrics,
    model::{error::Reason, finding::Named, phrases::words},
};

/// A record that is dropped unfinished is of a call whose caller left.
pub struct Record {
    rpc: &'static str,
    pub span: Span,
    /// For requests to the API server. They name `span` as their parent.
    pub trace_headers: Option<Arc<http::HeaderMap>>,
    started: Instant,
    peer: Option<IpAddr>,
    caller: OnceLock<String>,
    subject: OnceLock<Subject>,
    is_finished: AtomicBool,
    metrics: Arc<Metrics>,
    failures: Arc<FailureLog>,
}

impl Record {
    pub(super) fn open<B>(
        rpc: &'static str,
        request: &http::Request<B>,
        metrics: Arc<Metrics>,
        failures: Arc<FailureLog>,
    ) -> Self {
        let CallSpan { span, trace_headers } = span::start(rpc, request.headers());
        Self {
            rpc,
            span,
            trace_headers,
            started: Instant::now(),
            peer: peer(request.extensions()),
            caller: OnceLock::new(),
            subject: OnceLock::new(),
            is_finished: AtomicBool::new(false),
            metrics,
            failures,
        }
    }

    /// Until this is called, the log names the caller by their IP.
    pub fn set_caller(&self, caller: &impl Display) {
        self.caller.get_or_init(|| words(&caller.to_string(), 300));
    }

    pub fn set_subject(&self, subject: Subject) {
        self.subject.get_or_init(|| subject);
    }

    /// Only the first end counts.
    pub fn finish(&self, status: &Status) {
        if self.is_finished.load(Ordering::Relaxed) {
            return;
        }
        if status.code() == Code::Ok {
            return self.end(Code::Ok, None, "");
        }
        let reason = status.get_details_error_info().and_then(|info| Reason::named(&info.reason));
        // What the API server throttles has a RetryInfo too, but svcops has not shed it.
        if status.get_details_retry_info().is_some() && reason != Some(Reason::ClusterUnreachable) {
            self.metrics.shed_calls.inc();
        }
        self.end(status.code(), Some(reason.unwrap_or(Reason::Unexpected)), status.message());
    }

    pub(super) fn abandon(&self) {
        self.end(Code::Cancelled, None, "the caller left before the answer");
    }

    fn end(&self, code: Code, reason: Option<Reason>, message: &str) {
        if self.is_finished.swap(true, Ordering::Relaxed) {
            return;
        }
        let took = self.started.elapsed();
        if let Some(reason) = reason {
            self.metrics.error(self.rpc, reason.name());
        }
        self.metrics.call(self.rpc, code_name(code), took);

        let caller = self.caller.get_or_init(|| self.peer.map(|ip| ip.to_string()).unwrap_or_default());
        let subject = self.subject.get_or_init(Subject::default);
        span::describe(&self.span, caller, subject, code, reason);
        if code == Code::Ok {
            tracing::debug!(parent: &self.span, code = code_name(code), seconds = took.as_secs_f64(), "finished");
        } else {
            let failure = Failure { rpc: self.rpc, caller, subject, code, reason, message, took };
            self.failures.write(&self.span, &failure);
        }
    }
}

impl Drop for Record {
    fn drop(&mut self) {
        self.abandon();
    }
}

fn peer(extensions: &http::Extensions) -> Option<IpAddr> {
    let under_tls = || extensions.get::<TlsConnectInfo<TcpConnectInfo>>().map(TlsConnectInfo::get_ref);
    let address = extensions.get::<TcpConnectInfo>().or_else(under_tls)?.remote_addr()?;
    Some(address.ip().to_canonical())
}
