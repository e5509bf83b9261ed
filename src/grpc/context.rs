//! What every handler does around its operation: authenticate, trace, count, and work out addresses.

use std::{sync::Arc, time::Duration};

use futures::{StreamExt, stream::BoxStream};
use tokio::time::Instant;
use tokio_util::task::task_tracker::TaskTrackerToken;
use tonic::{Code, Request, Response, Status};
use tracing::{Instrument, Span};

use super::{Auth, call, encode, progress, status};
use crate::{
    cluster::Call,
    metrics::Metrics,
    model::{error::Error, limits, outcome::ServiceResult, readiness::Readiness, service::Service},
    ops::{Ops, Step, Wait, WaitOptions},
    pb,
};

pub struct Handlers {
    pub ops: Arc<Ops>,
    pub metrics: Arc<Metrics>,
    pub auth: Auth,
}

/// One call in progress.
pub struct Context {
    pub ops: Arc<Ops>,
    pub call: Call,
    rpc: &'static str,
    metrics: Arc<Metrics>,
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
    /// `waits` is how long the request asks to wait, at most.
    fn begin<R>(
        &self,
        rpc: &'static str,
        request: Request<R>,
        waits: Duration,
    ) -> (Record, Result<(Context, R), Status>) {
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
        let call =
            self.ops.lifecycle.check().and_then(|()| call::read(request.metadata(), self.auth, waits, traceparent));
        let context = call.map(|call| Context { ops: self.ops.clone(), call, rpc, metrics: self.metrics.clone() });
        (record, context.map(|context| (context, request.into_inner())).map_err(Status::from))
    }

    pub(super) fn unary<R, T, F: Future<Output = Result<T, Status>>>(
        &self,
        rpc: &'static str,
        request: Request<R>,
        waits: Duration,
        handle: impl FnOnce(Context, R) -> F,
    ) -> impl Future<Output = Result<Response<T>, Status>> {
        let (mut record, begun) = self.begin(rpc, request, waits);
        // Boxed, so that the handler's future is not held twice: once as a capture and once while it is awaited.
        let handling =
            begun.map(|(context, request)| Box::pin(handle(context, request).instrument(record.span.clone())));
        async move {
            let result = async { handling?.await }.await;
            record.finish(result.as_ref().err());
            result.map(Response::new)
        }
    }

    /// Starts a wait, and gives its verdicts. The call is counted when the stream ends.
    pub(super) async fn streaming<R>(
        &self,
        rpc: &'static str,
        request: Request<R>,
        options: impl FnOnce(R) -> Result<WaitOptions, Error>,
    ) -> Result<BoxStream<'static, Result<Option<pb::Readiness>, Status>>, Status> {
        let (mut record, begun) = self.begin(rpc, request, limits::TIMEOUT);
        let start = async {
            let (context, request) = begun?;
            let wait = context.ops.wait(&context.call, options(request)?).await?;
            Ok((context, wait))
        };
        let (context, mut wait) =
            start.instrument(record.span.clone()).await.inspect_err(|error| record.finish(Some(error)))?;
        let span = record.span.clone();
        let verdicts = progress::stream(move |mailbox| {
            let follow = async move {
                loop {
                    let step = context.step(&mut wait).await;
                    if let Ok((readiness, false)) = step {
                        mailbox.post(Ok(readiness), false);
                    } else {
                        record.finish(step.as_ref().err());
                        drop((record, wait));
                        return mailbox.post(step.map(|(readiness, _)| readiness), true);
                    }
                }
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

impl Context {
    pub async fn services(&self, services: Vec<Service>) -> Vec<pb::Service> {
        let site = self.ops.site(&self.call, &services).await;
        services.into_iter().map(|service| encode::service(service, &site)).collect()
    }

    pub async fn service(&self, service: Service) -> Option<pb::Service> {
        let site = self.ops.site(&self.call, [&service]).await;
        Some(encode::service(service, &site))
    }

    pub async fn results(&self, results: Vec<ServiceResult>, dry_run: bool) -> Vec<pb::ServiceResult> {
        let services: Vec<&Service> = results.iter().filter_map(|result| result.service.as_ref()).collect();
        let site = self.ops.site(&self.call, services).await;
        for result in results.iter().filter(|_| !dry_run) {
            self.metrics
                .outcome(self.rpc, encode::outcome(result.outcome).as_str_name().trim_start_matches("OUTCOME_"));
        }
        results.into_iter().map(|result| encode::result(result, &site)).collect()
    }

    pub async fn result(&self, result: ServiceResult, dry_run: bool) -> Option<pb::ServiceResult> {
        self.results(vec![result], dry_run).await.pop()
    }

    pub async fn readiness(&self, readiness: &Readiness) -> Option<pb::Readiness> {
        Some(encode::readiness(readiness, Some(&self.ops.site(&self.call, readiness.service.as_deref()).await)))
    }

    /// The wait's next verdict, and whether it is the last. A timeout is an error.
    pub async fn step(&self, wait: &mut Wait) -> Result<(Option<pb::Readiness>, bool), Status> {
        match wait.next().await? {
            Step::Progress(readiness) => Ok((self.readiness(&readiness).await, false)),
            Step::Ready(readiness) => Ok((self.readiness(&readiness).await, true)),
            Step::TimedOut(readiness) => {
                let site = self.ops.site(&self.call, readiness.service.as_deref()).await;
                Err(status::status(wait.timed_out(readiness), Some(&site)))
            }
        }
    }
}
