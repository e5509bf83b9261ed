//! What every handler does around its operation: trace and count.

use std::sync::Arc;

use futures::{StreamExt, stream::BoxStream};
use prost::Message;
use tokio::time::Instant;
use tokio_util::task::task_tracker::TaskTrackerToken;
use tonic::{Code, Request, Response, Status};
use tracing::{Instrument, Span};

use super::{call, gate, outcomes::Writes, progress, status};
use crate::{
    cluster::Call,
    metrics::Metrics,
    ops::{Answer, Ops, Progress, Wait},
};

pub struct Handlers {
    pub ops: Arc<Ops>,
    pub metrics: Arc<Metrics>,
}

/// One call in progress.
pub struct Context {
    pub ops: Arc<Ops>,
    pub call: Call,
}

/// Counts the call when dropped: as CANCELLED, unless it was finished.
struct Record {
    rpc: &'static str,
    started: Instant,
    code: Code,
    metrics: Arc<Metrics>,
    span: Span,
    _in_progress: TaskTrackerToken,
}

impl Handlers {
    fn begin<R: Message>(&self, rpc: &'static str, mut request: Request<R>) -> (Record, Result<(Context, R), Status>) {
        let (span, traceparent) = call::span(rpc, request.metadata());
        let _in_progress = self.ops.lifecycle.work.token();
        let record = Record {
            rpc,
            started: Instant::now(),
            code: Code::Cancelled,
            metrics: self.metrics.clone(),
            span,
            _in_progress,
        };
        let call = gate::admitted(&mut request).map(|call| Call { traceparent, ..call });
        let context = call.map(|call| Context { ops: self.ops.clone(), call });
        (record, context.map(|context| (context, request.into_inner())).map_err(Status::from))
    }

    pub(super) fn unary<R: Message, T, F: Future<Output = Answer<T>>>(
        &self,
        rpc: &'static str,
        request: Request<R>,
        handle: impl FnOnce(Context, R) -> F,
    ) -> impl Future<Output = Result<Response<T>, Status>> {
        let (mut record, begun) = self.begin(rpc, request);
        // Boxed, so that the handler's future is not held twice: once as a capture and once while it is awaited.
        let handling =
            begun.map(|(context, request)| Box::pin(handle(context, request).instrument(record.span.clone())));
        async move {
            let result = async { Ok(handling?.await?) }.await;
            record.finish(result.as_ref().err());
            result.map(Response::new)
        }
    }

    /// As `unary`, and counts the outcomes.
    pub(super) async fn writing<R: Message + Writes<T>, T, F: Future<Output = Answer<T>>>(
        &self,
        rpc: &'static str,
        request: Request<R>,
        handle: impl FnOnce(Context, R) -> F,
    ) -> Result<Response<T>, Status> {
        let is_dry_run = request.get_ref().is_dry_run();
        let response = self.unary(rpc, request, handle).await?;
        if !is_dry_run {
            for result in R::results(response.get_ref()) {
                self.metrics.outcome(rpc, result.outcome().as_str_name().trim_start_matches("OUTCOME_"));
            }
        }
        Ok(response)
    }

    /// Starts a wait, and gives its verdicts. The call is counted when the stream ends.
    pub(super) async fn streaming<R: Message, F: Future<Output = Answer<Wait>>>(
        &self,
        rpc: &'static str,
        request: Request<R>,
        start: impl FnOnce(Context, R) -> F,
    ) -> Result<BoxStream<'static, progress::Message>, Status> {
        let (mut record, begun) = self.begin(rpc, request);
        let start = async {
            let (context, request) = begun?;
            Ok(start(context, request).await?)
        };
        let mut wait = start.instrument(record.span.clone()).await.inspect_err(|error| record.finish(Some(error)))?;
        let span = record.span.clone();
        let verdicts = progress::stream(move |mailbox| {
            let follow = async move {
                let last = loop {
                    match wait.next().await {
                        Ok(Progress { verdicts, is_last: false }) => mailbox.post(verdicts),
                        Ok(Progress { verdicts, is_last: true }) => break Ok(verdicts),
                        Err(error) => break Err(Status::from(error)),
                    }
                };
                record.finish(last.as_ref().err());
                drop((record, wait));
                mailbox.close(last);
            };
            follow.instrument(span)
        });
        Ok(verdicts.boxed())
    }
}

impl Record {
    fn finish(&mut self, error: Option<&Status>) {
        self.code = error.map_or(Code::Ok, Status::code);
        if let Some(error) = error.filter(|error| error.code() == Code::Internal) {
            tracing::error!(parent: &self.span, error = error.message(), "a call failed unexpectedly");
        }
    }
}

impl Drop for Record {
    fn drop(&mut self) {
        let (code, took) = (status::code_name(self.code), self.started.elapsed());
        self.metrics.call(self.rpc, code, took);
        tracing::debug!(parent: &self.span, code, seconds = took.as_secs_f64(), "finished");
    }
}
