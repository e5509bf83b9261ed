//! What every handler does around its operation: it runs in the call's span, and a shutdown waits for it.

use std::sync::Arc;

use futures::{
    StreamExt,
    stream::{self, BoxStream},
};
use prost::Message;
use tonic::{Request, Response, Status};
use tracing::Instrument;

use super::{
    gate,
    observe::{HasSubject, Record},
    outcomes::Writes,
    progress,
};
use crate::{
    call::Call,
    metrics::Metrics,
    model::error::{Error, Reason, Result},
    ops::{
        Ops,
        base::Answer,
        catalogue::{Catalogue, CataloguePage},
        waits::{Progress, Wait},
    },
};

/// Most clients accept gzip unasked, and for a smaller answer it costs more time than it saves.
const WORTH_COMPRESSING: usize = 4 << 10;

pub struct Handlers {
    pub ops: Arc<Ops>,
    pub metrics: Arc<Metrics>,
}

/// One call in progress.
pub struct Context {
    pub ops: Arc<Ops>,
    pub call: Call,
}

impl Handlers {
    fn begin<R: Message + HasSubject>(&self, mut request: Request<R>) -> Result<(Arc<Record>, Context, R)> {
        let record = request.extensions_mut().remove::<Arc<Record>>();
        let record = record.ok_or_else(|| Error::new(Reason::Unexpected, "svcops has a bug: a call has no record"))?;
        record.set_subject(request.get_ref().subject());
        let call = Call { trace_headers: record.trace_headers.clone(), ..gate::admitted(&mut request)? };
        Ok((record, Context { ops: self.ops.clone(), call }, request.into_inner()))
    }

    pub(super) fn unary<R: Message + HasSubject, T: Message, F: Future<Output = Answer<T>>>(
        &self,
        request: Request<R>,
        handle: impl FnOnce(Context, R) -> F,
    ) -> impl Future<Output = Result<Response<T>, Status>> {
        let in_progress = self.ops.lifecycle.work.token();
        // Boxed, so that the handler's future is not held twice: once as a capture and once while it is awaited.
        let handling = self
            .begin(request)
            .map(|(record, context, request)| Box::pin(handle(context, request)).instrument(record.span.clone()))
            .map_err(Status::from);
        async move {
            let _in_progress = in_progress;
            let mut response = Response::new(handling?.await?);
            if response.get_ref().encoded_len() < WORTH_COMPRESSING {
                response.disable_compression();
            }
            Ok(response)
        }
    }

    /// As `unary`, and counts the outcomes.
    pub(super) async fn writing<R: Message + HasSubject + Writes<T>, T: Message, F: Future<Output = Answer<T>>>(
        &self,
        rpc: &'static str,
        request: Request<R>,
        handle: impl FnOnce(Context, R) -> F,
    ) -> Result<Response<T>, Status> {
        let is_dry_run = request.get_ref().is_dry_run();
        let response = self.unary(request, handle).await?;
        if !is_dry_run {
            for result in R::results(response.get_ref()) {
                self.metrics.outcome(rpc, result.outcome().as_str_name().trim_start_matches("OUTCOME_"));
            }
        }
        Ok(response)
    }

    /// Opens a catalogue, and gives its pages as they are read. A shutdown does not wait for them.
    pub(super) async fn paging<R: Message + HasSubject, F: Future<Output = Answer<Catalogue>>>(
        &self,
        request: Request<R>,
        open: impl FnOnce(Context, R) -> F,
    ) -> Result<BoxStream<'static, Result<CataloguePage, Status>>, Status> {
        let (record, context, request) = self.begin(request)?;
        let span = record.span.clone();
        let catalogue = open(context, request).instrument(span.clone()).await?;
        let pages = stream::try_unfold((catalogue, span), async |(mut catalogue, span)| {
            let page = catalogue.next().instrument(span.clone()).await?;
            Ok::<_, Status>(Some((page, (catalogue, span))))
        });
        Ok(pages.boxed())
    }

    /// Starts a wait, and gives its verdicts.
    pub(super) async fn streaming<R: Message + HasSubject, F: Future<Output = Answer<Wait>>>(
        &self,
        request: Request<R>,
        start: impl FnOnce(Context, R) -> F,
    ) -> Result<BoxStream<'static, progress::Message>, Status> {
        let in_progress = self.ops.lifecycle.work.token();
        let (record, context, request) = self.begin(request)?;
        let span = record.span.clone();
        let mut wait = start(context, request).instrument(span.clone()).await?;
        let verdicts = progress::stream(move |mailbox| {
            let follow = async move {
                let last = loop {
                    match wait.next().await {
                        Ok(Progress { verdicts, is_last: false }) => mailbox.post(verdicts),
                        Ok(Progress { verdicts, is_last: true }) => break Ok(verdicts),
                        Err(error) => break Err(Status::from(error)),
                    }
                };
                // Now, as a caller that has stopped reading may never be sent the status.
                if let Err(status) = &last {
                    record.finish(status);
                }
                drop((record, in_progress));
                mailbox.close(last, wait.into_lease());
            };
            follow.instrument(span)
        });
        Ok(verdicts.boxed())
    }
}
