//! The ways to send a request, and the layers that each is made of.

use std::{sync::Arc, time::Duration};

use futures::TryFutureExt;
use http::{Response, StatusCode};
use hyper::body::Incoming;
use kube::{
    Config,
    client::{Body, ConfigExt},
};
use tower::{Layer, ServiceBuilder, retry::RetryLayer};

use super::{
    clock::{self, Clock},
    connect::{ConnectError, Dialer, Pool, Protocol},
    credentials::{Credentials, Source, auth_layer},
    failure::Failure,
    layers::{
        Next, credentials, deadline, from_fn,
        hang::{self, Liveness},
        metrics, read_body,
        retry::Retries,
        slots::{self, SlotLimits, Slots},
    },
    replies::Answer,
    request::Request,
};
use crate::{call::Call, metrics::Metrics};

pub struct Clients {
    own: Next<Body>,
    /// Shared by all callers. It holds no credentials, so a request has only the token that it brings.
    callers: Next<Body>,
    /// These two are for watches, which do not queue behind calls.
    own_watches: Next<Incoming>,
    callers_watches: Next<Incoming>,
    /// What comes back on these two is an app's answer, which must not be taken for the API server's.
    own_to_pods: Next<Incoming>,
    callers_to_pods: Next<Incoming>,
    credentials: Arc<Credentials>,
    liveness: Arc<Liveness>,
    watches_pool: Arc<Pool>,
    pub clock: Arc<Clock>,
}

impl Clients {
    pub fn new(config: &Config, slots: SlotLimits, metrics: &Arc<Metrics>) -> Result<Self, ConnectError> {
        let dialer = Dialer::new(config)?;
        let own_pool = dialer.pool(Protocol::Http1);
        let callers_pool = dialer.pool(Protocol::Http1);
        let watches_pool = dialer.pool(Protocol::Http2);
        let callers_watches_pool = dialer.pool(Protocol::Http2);
        let clock = Arc::<Clock>::default();
        let (source, own_config) = Source::split(config);
        let credentials = Credentials::new(source, vec![own_pool.clone(), watches_pool.clone()]);
        let pools = vec![own_pool.clone(), callers_pool.clone(), watches_pool.clone(), callers_watches_pool.clone()];
        let anonymous = wire(&without_credentials(config), callers_pool)?;
        let (prober, own_wire) = (anonymous.clone(), wire(&own_config, own_pool)?);
        let counted = from_fn(metrics.clone(), metrics::count);
        let callers_to_pods = counted.layer(anonymous.clone());
        let own_to_pods = from_fn(credentials.clone(), credentials::attach_once).layer(counted.layer(own_wire.clone()));
        let liveness = Arc::new(Liveness::new(pools, Box::new(move || Box::pin(answers_at_all(prober.clone())))));

        // A request passes these from top to bottom. One that backs off holds no slot.
        let for_calls = ServiceBuilder::new()
            .layer(from_fn(liveness.clone(), hang::watch_queue))
            .layer_fn(Next::from_service)
            .layer(RetryLayer::new(Retries::FOR_CALLS))
            .layer(from_fn(Arc::new(Slots::new(slots, metrics.clone())), slots::hold))
            .layer(from_fn(liveness.clone(), hang::watch_exchange))
            .layer(from_fn((), read_body))
            .layer(from_fn(clock.clone(), clock::follow))
            .layer(from_fn(metrics.clone(), metrics::count));
        let own = ServiceBuilder::new()
            .layer(from_fn((), deadline::enforce))
            .layer(from_fn(credentials.clone(), credentials::attach))
            .service(for_calls.service(own_wire));
        let callers = ServiceBuilder::new().layer(from_fn((), deadline::enforce)).service(for_calls.service(anonymous));
        let for_watches = ServiceBuilder::new()
            .layer_fn(Next::from_service)
            .layer(RetryLayer::new(Retries::FOR_WATCHES))
            .layer(from_fn((), hang::watch_start))
            .layer(from_fn(metrics.clone(), metrics::count));
        let own_watches = from_fn(credentials.clone(), credentials::attach)
            .layer(for_watches.service(wire(&own_config, watches_pool.clone())?));
        let callers_watches = for_watches.service(wire(&without_credentials(config), callers_watches_pool)?);

        Ok(Self {
            own,
            callers,
            own_watches,
            callers_watches,
            own_to_pods,
            callers_to_pods,
            credentials,
            liveness,
            watches_pool,
            clock,
        })
    }

    pub async fn load_credentials(&self) -> Result<(), ConnectError> {
        self.credentials.get().await.map_err(|error| ConnectError::Credentials(error.into()))?;
        Ok(())
    }

    /// Any status but 429 is an `Answer`.
    pub async fn send(&self, call: &Call, request: Request) -> Result<Answer, Failure> {
        let as_caller = call.token.is_some();
        let client = if as_caller { &self.callers } else { &self.own };
        let sending = client.run(request.on_behalf_of(call)?);
        let response = sending.await?;
        if response.status() == StatusCode::TOO_MANY_REQUESTS {
            return Err(Failure::Throttled);
        }
        Answer::read(response, as_caller).await
    }

    /// Leaves the body to be read.
    pub async fn send_to_pod(&self, call: &Call, request: Request) -> Result<Response<Incoming>, Failure> {
        let client = if call.token.is_some() { &self.callers_to_pods } else { &self.own_to_pods };
        client.run(request.on_behalf_of(call)?).await
    }

    /// Starts a watch, or its list, and leaves the body to be read. After a 429 it asks again, for as long as `patience`.
    pub async fn open(&self, request: Request, patience: Duration) -> Result<Response<Incoming>, Failure> {
        self.open_as(&Call::own(patience), request).await
    }

    /// As `open`, with the call's rights, and until its deadline.
    pub async fn open_as(&self, call: &Call, request: Request) -> Result<Response<Incoming>, Failure> {
        let client = if call.token.is_some() { &self.callers_watches } else { &self.own_watches };
        client.run(request.on_behalf_of(call)?).await
    }

    pub fn reset_connections(&self) {
        self.liveness.reset_connections();
    }

    pub fn reset_watches(&self) {
        self.watches_pool.reset();
    }
}

/// Even a refusal shows that the server is alive, so this needs no credentials. The `probes` FlowSchema names the path, so
/// the request waits in no queue of a busy server, and the query keeps it from waiting for etcd.
async fn answers_at_all(wire: Next<Incoming>) -> bool {
    let Ok(request) = Request::probe("/livez?exclude=etcd").on_behalf_of(&Call::own(Duration::ZERO)) else {
        return false;
    };
    wire.run(request).await.is_ok()
}

/// The bottom of a stack: kube's layers for the address, fixed credentials and impersonation, and then the pool.
fn wire(config: &Config, pool: Arc<Pool>) -> Result<Next<Incoming>, ConnectError> {
    let impersonation = config.extra_headers_layer();
    Ok(ServiceBuilder::new()
        .layer_fn(Next::from_service)
        .layer(config.base_uri_layer())
        .option_layer(auth_layer(config)?)
        .layer(impersonation.map_err(|error| ConnectError::setting("the kubeconfig's impersonation", error))?)
        .service_fn(move |request| pool.send(request).map_err(tower::BoxError::from)))
}

fn without_credentials(config: &Config) -> Config {
    let mut config = config.clone();
    config.auth_info = Default::default();
    config.headers.clear();
    config
}
