//! Lists a resource, then follows its changes, and starts over whenever that fails.
//!
//! It always lists first: streaming lists, and watches with no resourceVersion, fail on old etcd. And it lists again
//! after every failure, because a resumed watch never says when it has caught up.

use std::time::Duration;

use http_body_util::BodyExt;
use serde::Deserialize;
use serde_json::value::RawValue;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::{
    CORE,
    replies::{List, answered, parse},
    request::{Request, Verb},
    transport::{Transport, broken, unreachable},
};
use crate::{
    cluster::{Change, Paging, Sink, Watched},
    metrics::Metrics,
    model::{
        error::{Error, Reason, Result},
        names::Namespace,
        readiness::slice::Slice,
        service::Service,
    },
};

/// A page is in memory twice while it is read, so this bounds the peak.
const PAGE: usize = 500;
/// The server ends each watch after this long, and it is resumed.
const WATCH_SECONDS: u64 = 300;
/// Where a proxy speaks no HTTP/2 there are no pings, and only this ends a dead watch.
const LONGEST_SILENCE: Duration = Duration::from_secs(WATCH_SECONDS + 30);
const LOG_INTERVAL: Duration = Duration::from_secs(30);

struct Feed<'a> {
    transport: &'a Transport,
    what: Watched,
    namespace: Option<&'a Namespace>,
    sink: Sink<'a>,
    /// Since when it has been in sync.
    synced: Option<Instant>,
}

#[derive(Deserialize)]
struct WatchEvent<'a> {
    #[serde(rename = "type")]
    kind: &'a str,
    #[serde(borrow)]
    object: &'a RawValue,
}

pub async fn run(
    transport: &Transport,
    metrics: &Metrics,
    what: Watched,
    namespace: Option<&Namespace>,
    sink: Sink<'_>,
) {
    let mut feed = Feed { transport, what, namespace, sink, synced: None };
    let restarts = metrics.watch_restarts(what.resource());
    let (mut refused_since, mut logged) = (None, None::<Instant>);
    loop {
        let Err(error) = feed.follow().await;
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
            tracing::warn!(resource = what.resource(), namespace, error = error.message, "cannot watch; retrying");
            logged = Some(Instant::now());
        }

        // Knocking on a closed port costs nobody anything. A server that refuses is asked less and less often.
        let pause = if error.message.starts_with(&unreachable("").message) {
            transport.reset();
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
fn longest_pause(error: &Error) -> Duration {
    let is_proxys = [502, 503].into_iter().any(|code| error.message.starts_with(&answered(code)));
    Duration::from_secs(if is_proxys { 1 } else { 10 })
}

impl Feed<'_> {
    fn request(&self, verb: Verb) -> Request {
        let api = match self.what {
            Watched::Services => CORE,
            Watched::Slices => "/apis/discovery.k8s.io/v1",
        };
        Request::new(verb, api, self.namespace, self.what.resource())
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
        loop {
            let request = self.request(Verb::List).page(Paging { limit: Some(PAGE), token: &token });
            let body = self.transport.open(&request, false).await?.into_body().collect();
            let page: List<T> =
                parse(&timeout(LONGEST_SILENCE, body).await.map_err(broken)?.map_err(broken)?.to_bytes())?;
            page.items.into_iter().map(change).for_each(self.sink);
            if page.metadata.next.is_empty() {
                return Ok(page.metadata.resource_version);
            }
            token = page.metadata.next;
        }
    }

    /// Returns when the server ends the watch in good order.
    async fn watch(&mut self, version: &mut String) -> Result<()> {
        let request = (self.request(Verb::Watch).query("watch", "true").query("allowWatchBookmarks", "true"))
            .query("resourceVersion", version)
            .query("timeoutSeconds", &WATCH_SECONDS.to_string());
        let mut body = self.transport.open(&request, self.synced.is_some()).await?.into_body();
        if self.synced.is_none() {
            self.synced = Some(Instant::now());
            (self.sink)(Change::Synced { version: version.parse().unwrap_or(0) });
        }
        let mut pending = Vec::new();
        while let Some(frame) = timeout(LONGEST_SILENCE, body.frame()).await.map_err(broken)? {
            let Ok(data) = frame.map_err(broken)?.into_data() else { continue };
            for piece in data.split_inclusive(|&byte| byte == b'\n') {
                pending.extend_from_slice(piece);
                if piece.ends_with(b"\n") {
                    *version = self.report(&pending)?;
                    pending.clear();
                }
            }
        }
        Ok(())
    }

    /// Passes one event on, and returns its resourceVersion.
    fn report(&self, line: &[u8]) -> Result<String> {
        let event: WatchEvent = serde_json::from_slice(line)
            .map_err(|error| Error::new(Reason::Unexpected, format!("cannot read a watch event: {error}")))?;
        let object = event.object.get().as_bytes();
        if event.kind == "ERROR" {
            let status: serde_json::Value = parse(object)?;
            return Err(Error::new(
                Reason::ClusterUnreachable,
                format!("the watch ended with {}: {}", status["code"], status["message"]),
            ));
        }
        // Any object's metadata reads as a Service's.
        let service: Service = parse(object)?;
        let version = service.metadata.resource_version.clone();
        match (event.kind, self.what) {
            ("BOOKMARK", _) => {}
            ("DELETED", Watched::Services) => {
                (self.sink)(Change::ServiceGone { key: service.key(), version: service.metadata.version() })
            }
            (_, Watched::Services) => (self.sink)(Change::Service(Box::new(service))),
            ("DELETED", Watched::Slices) => (self.sink)(Change::SliceGone(parse::<Slice>(object)?)),
            (_, Watched::Slices) => (self.sink)(Change::Slice(parse(object)?)),
        }
        Ok(version)
    }
}

#[cfg(test)]
mod tests {
    use super::{super::replies::Answer, *};

    #[test]
    fn a_dead_server_behind_a_proxy_is_asked_more_often_than_one_that_refuses() {
        let pause = |code: u16| {
            let (head, ()) = http::Response::builder().status(code).body(()).unwrap().into_parts();
            longest_pause(&Answer::new(&head, "no".into(), false).fault().into()).as_secs()
        };
        assert_eq!([502, 503, 403, 429, 500].map(pause), [1, 1, 10, 10, 10]);
    }
}
