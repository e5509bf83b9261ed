//! The server's Prometheus metrics. Every label comes from a fixed set, never from a caller.

use std::time::Duration;

use prometheus_client::{
    metrics::{counter::Counter, family::Family, gauge::Gauge, histogram::Histogram},
    registry::Registry,
};

type By<const N: usize, M> = Family<[(&'static str, &'static str); N], M>;

const SECONDS: [f64; 14] = [0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1.0, 2.5, 10.0, 60.0, 600.0, 3600.0];

pub struct Metrics {
    registry: Registry,
    calls: By<2, Counter>,
    call_seconds: By<1, Histogram>,
    errors: By<2, Counter>,
    certificate_expiry: By<1, Gauge>,
    outcomes: By<2, Counter>,
    api_requests: By<3, Counter>,
    watch_restarts: By<1, Counter>,
    queue_seconds: By<1, Histogram>,
    pub shed_calls: Counter,
    pub open_waits: Gauge,
    pub watch_healthy: Gauge,
}

impl Default for Metrics {
    fn default() -> Self {
        fn add<M: prometheus_client::registry::Metric + Clone>(
            registry: &mut Registry,
            name: &str,
            help: &str,
            metric: M,
        ) -> M {
            registry.register(name, help, metric.clone());
            metric
        }
        let mut registry = Registry::with_prefix("svcops");
        let r = &mut registry;
        let build: By<1, Gauge> = add(r, "build_info", "Always 1, with the version as a label", By::default());
        build.get_or_create(&[("version", env!("CARGO_PKG_VERSION"))]).set(1);
        let histograms = || By::new_with_constructor(|| Histogram::new(SECONDS));
        Self {
            calls: add(r, "calls", "Finished calls, by RPC and gRPC code", By::default()),
            call_seconds: add(r, "call_duration_seconds", "How long calls took, by RPC", histograms()),
            errors: add(r, "errors", "Failed calls, by RPC and reason", By::default()),
            certificate_expiry: add(
                r,
                "certificate_expiry_timestamp_seconds",
                "When the serving certificate expires",
                By::default(),
            ),
            outcomes: add(r, "outcomes", "What calls did to Services, dry runs aside", By::default()),
            api_requests: add(
                r,
                "api_requests",
                "Requests to the API server, by verb, resource and status",
                By::default(),
            ),
            watch_restarts: add(r, "watch_restarts", "Times that a watch was lost, by resource", By::default()),
            queue_seconds: add(r, "queue_seconds", "How long requests waited for a slot, by kind", histograms()),
            shed_calls: add(
                r,
                "shed_calls",
                "Calls that were refused for now, as a share was used up",
                Counter::default(),
            ),
            open_waits: add(r, "open_waits", "Waits, cutovers and catalogue streams in progress", Gauge::default()),
            watch_healthy: add(r, "watch_healthy", "1 while every watch is in sync", Gauge::default()),
            registry,
        }
    }
}

impl Metrics {
    pub fn call(&self, rpc: &'static str, code: &'static str, took: Duration) {
        self.calls.get_or_create(&[("rpc", rpc), ("code", code)]).inc();
        self.call_seconds.get_or_create(&[("rpc", rpc)]).observe(took.as_secs_f64());
    }

    pub fn error(&self, rpc: &'static str, reason: &'static str) {
        self.errors.get_or_create(&[("rpc", rpc), ("reason", reason)]).inc();
    }

    /// With no certificate there is no series, as a 0 would read as expired.
    pub fn certificate_expires(&self, since_epoch: Option<Duration>) {
        match since_epoch {
            Some(time) => {
                let seconds = time.as_secs().try_into().unwrap_or(i64::MAX);
                self.certificate_expiry.get_or_create(&[("certificate", "serving")]).set(seconds);
            }
            None => self.certificate_expiry.clear(),
        }
    }

    pub fn outcome(&self, rpc: &'static str, outcome: &'static str) {
        self.outcomes.get_or_create(&[("rpc", rpc), ("outcome", outcome)]).inc();
    }

    pub fn api_request(&self, verb: &'static str, resource: &'static str, status: &'static str) {
        self.api_requests.get_or_create(&[("verb", verb), ("resource", resource), ("status", status)]).inc();
    }

    pub fn queued(&self, kind: &'static str, took: Duration) {
        self.queue_seconds.get_or_create(&[("kind", kind)]).observe(took.as_secs_f64());
    }

    /// The series exists from now on, at 0, so that a query sees the first restart as an increase.
    pub fn watch_restarts(&self, resource: &'static str) -> Counter {
        self.watch_restarts.get_or_create(&[("resource", resource)]).clone()
    }

    /// In the OpenMetrics text format.
    pub fn render(&self) -> Result<String, std::fmt::Error> {
        let mut text = String::new();
        prometheus_client::encoding::text::encode(&mut text, &self.registry)?;
        Ok(text)
    }
}
