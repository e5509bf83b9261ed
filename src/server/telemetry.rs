//! Sets up the process's log and, if the `OTEL_` variables ask for it, the export of spans.

use std::io::IsTerminal;

use tracing::{Level, Metadata};
use tracing_subscriber::{
    EnvFilter, Layer, Registry,
    filter::{LevelFilter, filter_fn},
    layer::SubscriberExt,
    util::SubscriberInitExt,
};

use super::{config::LogFormat, otlp::Exporter};

/// Dropping it sends the spans that are still queued.
#[must_use]
pub struct Telemetry {
    _exporter: Option<Exporter>,
}

/// Call it once, and outside any Tokio runtime.
pub fn start(format: LogFormat) -> Telemetry {
    let level = EnvFilter::builder().with_default_directive(LevelFilter::INFO.into()).from_env_lossy();
    let log = tracing_subscriber::fmt::layer().with_writer(std::io::stderr);
    let log: Box<dyn Layer<Registry> + Send + Sync> = match format {
        LogFormat::Text => log.with_ansi(std::io::stderr().is_terminal()).boxed(),
        LogFormat::Json => log.json().flatten_event(true).with_span_list(false).boxed(),
    };
    match Exporter::from_env() {
        Ok(Some(exporter)) => {
            let spans = tracing_opentelemetry::layer()
                .with_tracer(exporter.tracer())
                .with_location(false)
                .with_threads(false)
                .with_tracked_inactivity(false);
            // Each layer has a filter of its own, so that RUST_LOG has no say in what is exported.
            let spans = spans.with_filter(filter_fn(is_exported).with_max_level_hint(Level::INFO));
            tracing_subscriber::registry().with(log.with_filter(level)).with(spans).init();
            tracing::info!("exporting spans over OTLP");
            Telemetry { _exporter: Some(exporter) }
        }
        none => {
            tracing_subscriber::registry().with(log).with(level).init();
            // A mistake in tracing is no reason to refuse calls.
            if let Err(error) = none {
                tracing::error!(error = error.to_string(), "spans are not exported");
            }
            Telemetry { _exporter: None }
        }
    }
}

/// Calls' spans, with their writes as events. Nothing of a library's is, as it might hold a request's headers.
fn is_exported(metadata: &Metadata<'_>) -> bool {
    if metadata.is_span() { metadata.target().starts_with("svcops::") } else { metadata.target() == "svcops::write" }
}
