//! Lists a resource, then follows its changes, and starts over whenever that fails.
//!
//! It always lists first: streaming lists, and watches with no resourceVersion, fail on old etcd. And it lists again
//! after every failure, because a resumed watch never says when it has caught up.

use std::time::Duration;

use futures::TryStreamExt;
use http::{Response, StatusCode};
use http_body::Body;
use http_body_util::{BodyExt, LengthLimitError, Limited};
use hyper::body::Incoming;
use k8s_openapi::api::{core::v1 as core, discovery::v1::EndpointSlice};
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tower::BoxError;

use super::{
    clients::Clients,
    events::{self, Break, LONGEST_SILENCE},
    failure::Failure,
    layers::{hang::SILENCE, retry::THROTTLED},
    replies::{Answer, List, parse},
    request::{Collection, Request, page},
    stale::Readyz,
};
use crate::{
    cluster::{Change, EventKind, Paging, Sink, WatchEvent, Watched},
    metrics::Metrics,
    model::{endpoints::slice::Slice, error::Error, names::Namespace, service::Service},
};

const PAGE: usize = 500;
/// A page is in memory three times while it is read. One that turns out larger than this is asked for again, smaller.
const PAGE_BYTES: usize = 8 << 20;
/// No object is over 1.5 MiB.
const SMALLEST_PAGE: usize = 4;
/// An API server answers a watch with 429 until its cache is warm. The list before it is kept for this long, as another
/// would go to etcd, when the server can least afford that.
const WARMING: Duration = Duration::from_secs(30);
const LOG_INTERVAL: Duration = Duration::from_secs(30);

/// Why a watch has to start over.
#[derive(Debug, thiserror::Error)]
enum Interruption {
    #[error(transparent)]
    NoAnswer(#[from] Failure),
    #[error("{source}")]
    Refused { status: StatusCode, source: Error },
    #[error(transparent)]
    Ended(Break),
    #[error("the API server's /readyz keeps failing, so its watches may be out of date")]
    Stale,
    #[error("the resourceVersions have gone backwards")]
    Backwards,
    #[error(transparent)]
    Unreadable(#[from] Error),
}

impl From<Break> for Interruption {
    fn from(cause: Break) -> Self {
        if let Break::Connection(failure) = cause { Self::NoAnswer(failure) } else { Self::Ended(cause) }
    }
}

type Result<T> = std::result::Result<T, Interruption>;

struct Feed<'a> {
    clients: &'a Clients,
    what: Watched,
    namespace: Option<&'a Namespace>,
    sink: Sink<'a>,
    /// Since when it has been in sync.
    synced: Option<Instant>,
}

pub async fn run(
    clients: &Clients,
    readyz: &Readyz,
    metrics: &Metrics,
    what: Watched,
    namespace: Option<&Namespace>,
    sink: Sink<'_>,
) {
    let mut feed = Feed { clients, what, namespace, sink, synced: None };
    let restarts = metrics.watch_restarts(what.resource());
    let (mut refused_since, mut logged) = (None, None::<Instant>);
    loop {
        let error = tokio::select! {
            Err(error) = feed.follow() => error,
            () = readyz.until_failing(clients) => Interruption::Stale,
        };
        if matches!(&error, Interruption::Refused { status, .. } if status.is_server_error()) {
            // Another API server behind the same address may do better.
            clients.reset_watches();
        }
        sink(Change::Lost);
        if let Some(since) = feed.synced.take() {
            restarts.inc();
            // A watch that breaks at once, again and again, must not cause a list each time.
            if since.elapsed() > Duration::from_secs(1) {
                (refused_since, logged) = (None, None);
            }
        }
        if logged.is_none_or(|at| at.elapsed() > LOG_INTERVAL) {
            let namespace = namespace.map(Namespace::as_str);
            tracing::warn!(resource = what.resource(), namespace, error = error.to_string(), "cannot watch; retrying");
            logged = Some(Instant::now());
        }

        // Knocking on a closed port costs nobody anything. A server that refuses is asked less and less often.
        let pause = if matches!(&error, Interruption::NoAnswer(failure) if failure.is_outage()) {
            clients.reset_connections();
            refused_since = None;
            Duration::ZERO
        } else {
            refused_since.get_or_insert_with(Instant::now).elapsed() / 4
        };
        sleep(pause.clamp(Duration::from_millis(200), longest_pause(&error)).mul_f64(0.75 + fastrand::f64() / 2.0))
            .await;
    }
}

/// A 502 or 503 is a proxy's word for a dead server, whose return must be noticed within 2 s.
fn longest_pause(interruption: &Interruption) -> Duration {
    match interruption {
        Interruption::Refused { status: StatusCode::BAD_GATEWAY | StatusCode::SERVICE_UNAVAILABLE, .. } => {
            Duration::from_secs(1)
        }
        _ => Duration::from_secs(10),
    }
}

async fn unless_silent<T>(longest: Duration, reading: impl Future<Output = T>) -> Result<T> {
    timeout(longest, reading).await.map_err(|_| Failure::Hung(longest).into())
}

/// A success, whose body is still to be read.
async fn accepted<B: Body<Error: Into<BoxError>>>(response: Response<B>) -> Result<Response<B>> {
    if response.status().is_success() {
        return Ok(response);
    }
    let answer = unless_silent(SILENCE, Answer::read(response, false)).await??;
    Err(Interruption::Refused { status: answer.status, source: answer.fault().into() })
}

impl Feed<'_> {
    fn collection(&self) -> Collection {
        match self.what {
            Watched::Services => Collection::of::<core::Service>(self.namespace),
            Watched::Slices => Collection::of::<EndpointSlice>(self.namespace),
        }
    }

    async fn open(&self, request: Request, patience: Duration) -> Result<Response<Incoming>> {
        accepted(self.clients.open(request, patience).await?).await
    }

    async fn follow(&mut self) -> Result<std::convert::Infallible> {
        (self.sink)(Change::Listing);
        let mut version = match self.what {
            Watched::Services => self.list(|service| Change::Service(Box::new(service))).await?,
            Watched::Slices => self.list(Change::Slice).await?,
        };
        loop {
            let started = Instant::now();
            self.watch(&mut version).await?;
            sleep_until(started + Duration::from_millis(200)).await;
        }
    }

    async fn list<T: serde::de::DeserializeOwned>(&self, change: fn(T) -> Change) -> Result<String> {
        let mut token = String::new();
        let mut limit = PAGE;
        loop {
            let request = self.collection().list(&page(Paging { limit: Some(limit), token: &token }));
            let body = self.open(request, Duration::ZERO).await?;
            let body = Limited::new(body, if limit > SMALLEST_PAGE { PAGE_BYTES } else { usize::MAX });
            let bytes = match unless_silent(LONGEST_SILENCE, body.collect()).await? {
                Ok(body) => body.to_bytes(),
                Err(error) if error.is::<LengthLimitError>() => {
                    limit = (limit / 20).max(SMALLEST_PAGE);
                    continue;
                }
                Err(error) => return Err(Failure::Broken(error).into()),
            };
            if bytes.len() < PAGE_BYTES / 3 {
                limit = (limit * 2).min(PAGE);
            }
            let page: List<T> = parse(&bytes)?;
            page.items.into_iter().map(change).for_each(self.sink);
            if page.metadata.next.is_empty() {
                return Ok(page.metadata.resource_version);
            }
            token = page.metadata.next;
        }
    }

    /// Returns when the server ends the watch in good order.
    async fn watch(&mut self, version: &mut String) -> Result<()> {
        // An index that counts as in sync must not fall far behind unnoticed.
        let patience = if self.synced.is_some() { THROTTLED } else { WARMING };
        let response = self.open(self.collection().watch(&events::params(), version), patience).await?;
        if self.synced.is_none() {
            self.synced = Some(Instant::now());
            (self.sink)(Change::Synced { version: version.parse().unwrap_or(0) });
        }
        let mut events = std::pin::pin!(events::of(response));
        while let Some(event) = events.try_next().await? {
            let next = self.report(&event)?;
            if matches!((next.parse::<u64>(), version.parse::<u64>()), (Ok(next), Ok(last)) if next < last) {
                return Err(Interruption::Backwards);
            }
            *version = next;
        }
        Ok(())
    }

    /// Passes one event on, and returns its resourceVersion.
    fn report(&self, event: &WatchEvent) -> Result<String> {
        let object = event.object.get().as_bytes();
        // Any object's metadata reads as a Service's.
        let service: Service = parse(object)?;
        let version = service.metadata.resource_version.clone();
        match (event.kind, self.what) {
            (EventKind::Bookmark, _) => {}
            (EventKind::Deleted, Watched::Services) => {
                (self.sink)(Change::ServiceGone { key: service.key(), version: service.metadata.version() })
            }
            (_, Watched::Services) => (self.sink)(Change::Service(Box::new(service))),
            (EventKind::Deleted, Watched::Slices) => (self.sink)(Change::SliceGone(parse::<Slice>(object)?)),
            (_, Watched::Slices) => (self.sink)(Change::Slice(parse(object)?)),
        }
        Ok(version)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_dead_server_behind_a_proxy_is_asked_more_often_than_one_that_refuses() {
        for (code, seconds) in [(502, 1), (503, 1), (403, 10), (429, 10), (500, 10)] {
            let response = Response::builder().status(code).body("no".to_owned()).unwrap();
            assert_eq!(longest_pause(&accepted(response).await.unwrap_err()).as_secs(), seconds, "{code}");
        }
    }
}
