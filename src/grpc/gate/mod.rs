//! Stands before every handler. It settles who is calling from the headers alone, and only then reads the request, if the
//! caller's share of memory has room for it. A handler finds its `Call` among the request's extensions.

mod memory;
mod peer;
pub mod public;
mod transcode;

use std::{
    convert::Infallible,
    sync::Arc,
    task::{Context, Poll},
};

use futures::future::BoxFuture;
use http::{Request, Response};
use http_body_util::Full;
use tonic::{Status, body::Body, server::NamedService};
use tower::{Service, ServiceExt};

pub use self::peer::Unwelcome;
use self::{
    memory::{Upload, weight_of_request},
    transcode::Transcoder,
};
use super::{
    call::{self, Auth},
    codec,
    json::messages::JsonCall,
    observe::Record,
};
use crate::{
    call::{Call, Ticket},
    model::error::{Error, Reason, Result},
    ops::Ops,
    shares::{Shares, Tenant},
};

#[derive(Clone)]
pub struct Gate<S> {
    keeper: Arc<Keeper>,
    inner: S,
}

struct Keeper {
    ops: Arc<Ops>,
    auth: Auth,
    memory: Arc<Shares>,
    transcoder: Transcoder,
}

impl<S> Gate<S> {
    /// `memory` is how many bytes all requests and responses in flight may come to.
    pub fn new(inner: S, ops: Arc<Ops>, auth: Auth, memory: usize) -> Self {
        Self {
            keeper: Arc::new(Keeper {
                ops,
                auth,
                memory: Shares::new(memory, memory::GREED),
                transcoder: Transcoder::default(),
            }),
            inner,
        }
    }
}

/// The call that the gate has let in.
pub fn admitted<R: prost::Name + prost::Message>(request: &mut tonic::Request<R>) -> Result<Call> {
    let call = request.extensions_mut().remove::<Call>();
    let call =
        call.ok_or_else(|| Error::new(Reason::Unexpected, "svcops has a bug: a call has not come through the gate"))?;
    // The gate saw only a length, and that perhaps compressed.
    let message = request.get_ref();
    call.ticket.reserve_memory(weight_of_request(message.encoded_len(), codec::values_in(message)?))?;
    Ok(call)
}

impl Keeper {
    async fn admit(&self, request: Request<Body>) -> Result<(Request<Body>, Call)> {
        if let Some(Unwelcome(refusal)) = request.extensions().get() {
            return Err(refusal.clone());
        }
        self.ops.lifecycle.check()?;
        let (mut head, body) = request.into_parts();
        let mut upload = Upload::new(body);
        let mut call = call::read(&head.headers, self.auth, peer::tenant(&head.extensions))?;
        if call.token.is_some() {
            call.tenant = match self.ops.tenants.known(&call) {
                Some(known) => known?,
                None => Box::pin(self.identify(&call, &mut upload)).await?,
            };
        }
        if let Some(record) = head.extensions.get::<Arc<Record>>() {
            record.set_caller(&call.tenant);
        }
        call.ticket = Arc::new(self.ticket_for(&call)?);
        let message = match head.extensions.get::<JsonCall>() {
            None => upload.read(&call).await?,
            Some(json) => Box::pin(self.transcoder.request(json, &head.headers, upload, &call)).await?,
        };
        head.extensions.insert(call.clone());
        Ok((Request::from_parts(head, Body::new(Full::new(message))), call))
    }

    /// Until the token's user is known, what the call takes is charged to the peer.
    async fn identify(&self, call: &Call, upload: &mut Upload) -> Result<Tenant> {
        let call = Call { ticket: Arc::new(self.ticket_for(call)?), ..call.clone() };
        tokio::select! {
            tenant = self.ops.tenants.identify(&call) => tenant,
            Err(error) = upload.charge_unread(&call) => Err(error),
        }
    }

    fn ticket_for(&self, call: &Call) -> Result<Ticket, Error> {
        let lease = self.memory.try_take(&call.tenant, weight_of_request(0, 0));
        Ok(Ticket::new(lease.map_err(|shed| shed.into_error("memory for requests"))?))
    }
}

impl<S> Service<Request<Body>> for Gate<S>
where
    S: Service<Request<Body>, Response = Response<Body>, Error = Infallible, Future: Send> + Clone + Send + 'static,
{
    type Response = Response<Body>;
    type Error = Infallible;
    type Future = BoxFuture<'static, Result<Response<Body>, Infallible>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<Body>) -> Self::Future {
        let Self { keeper, inner } = self.clone();
        Box::pin(async move {
            // Boxed, so that a wait does not carry it for an hour.
            let (request, call) = match Box::pin(keeper.admit(request)).await {
                Ok(admitted) => admitted,
                Err(error) => return Ok(Status::from(error).into_http()),
            };
            let in_json = request.extensions().get::<JsonCall>().and_then(|json| Some(json.method()?.output()));
            let response = inner.oneshot(request).await?;
            let has_written = call.ticket.has_begun(true);
            let charged = |body| memory::charge_response(body, keeper.memory.clone(), call.tenant.clone(), has_written);
            Ok(response.map(|body| match in_json {
                None => charged(body),
                // A message may have to wait for its turn, and is larger afterwards.
                Some(kind) => charged(keeper.transcoder.clone().response(kind, charged(body), call.tenant.clone())),
            }))
        })
    }
}

impl<S: NamedService> NamedService for Gate<S> {
    const NAME: &'static str = S::NAME;
}
