//! Sends spans to an OpenTelemetry collector. The library reads the endpoint, headers, compression and sampler from the
//! standard variables. This decides whether to export at all, and gives it a transport.

use std::{
    sync::atomic::{AtomicBool, Ordering},
    time::Duration,
};

use hyper_rustls::HttpsConnectorBuilder;
use opentelemetry::{Key, KeyValue, trace::TracerProvider};
use opentelemetry_http::hyper::HyperClient;
use opentelemetry_otlp::{WithHttpConfig, WithTonicConfig};
use opentelemetry_sdk::{
    Resource,
    error::OTelSdkResult,
    resource::{EnvResourceDetector, ResourceDetector},
    trace::{SdkTracer, SdkTracerProvider, SpanData, SpanExporter},
};
use rustls::{
    ClientConfig, RootCertStore,
    pki_types::{CertificateDer, pem::PemObject},
};
use tokio::runtime::{Handle, Runtime};
use tonic::transport::{Certificate, ClientTlsConfig};
use tower::BoxError;

/// A collector that is down delays the exit by this much.
const FLUSH_TIME: Duration = Duration::from_secs(2);
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);

/// Dropping it sends the spans that are still queued.
pub struct Exporter {
    provider: SdkTracerProvider,
    /// Not the server's, which is gone by the last flush.
    runtime: Option<Runtime>,
}

impl Exporter {
    /// `None` unless the variables ask for an export.
    pub fn from_env() -> Result<Option<Self>, BoxError> {
        if !is_wanted()? {
            return Ok(None);
        }
        let runtime =
            tokio::runtime::Builder::new_multi_thread().worker_threads(1).thread_name("otlp").enable_all().build()?;
        let otlp = {
            let _inside = runtime.enter();
            transport()?
        };
        let sender = Sender { otlp, runtime: runtime.handle().clone(), is_failing: AtomicBool::new(false) };
        let provider = SdkTracerProvider::builder().with_resource(resource()).with_batch_exporter(sender).build();
        Ok(Some(Self { provider, runtime: Some(runtime) }))
    }

    pub fn tracer(&self) -> SdkTracer {
        self.provider.tracer("svcops")
    }
}

impl Drop for Exporter {
    fn drop(&mut self) {
        if let Err(error) = self.provider.shutdown_with_timeout(FLUSH_TIME) {
            tracing::warn!(error = error.to_string(), "the last spans were not exported");
            // The SDK's thread may still be using the runtime, and would panic if its timers stopped.
            std::mem::forget(self.runtime.take());
        }
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_background();
        }
    }
}

/// To OpenTelemetry, an empty variable is an unset one.
fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
}

/// The setting for traces, or else the one for every signal.
fn setting(name: &str) -> Option<String> {
    variable(&format!("OTEL_EXPORTER_OTLP_TRACES_{name}")).or_else(|| variable(&format!("OTEL_EXPORTER_OTLP_{name}")))
}

fn is_wanted() -> Result<bool, BoxError> {
    if variable("OTEL_SDK_DISABLED").is_some_and(|value| value.eq_ignore_ascii_case("true")) {
        return Ok(false);
    }
    match variable("OTEL_TRACES_EXPORTER").map(|value| value.to_ascii_lowercase()).as_deref() {
        None => Ok(setting("ENDPOINT").is_some()),
        Some("none") => Ok(false),
        Some(names) if names.split(',').any(|name| name.trim() == "otlp") => Ok(true),
        Some(other) => Err(format!("OTEL_TRACES_EXPORTER is {other:?}; use otlp or none").into()),
    }
}

fn resource() -> Resource {
    let is_named = variable("OTEL_SERVICE_NAME").is_some()
        || EnvResourceDetector::new().detect().get(&Key::new("service.name")).is_some();
    let mut resource = Resource::builder().with_attribute(KeyValue::new("service.version", env!("CARGO_PKG_VERSION")));
    if !is_named {
        resource = resource.with_service_name("svcops");
    }
    resource.build()
}

fn transport() -> Result<opentelemetry_otlp::SpanExporter, BoxError> {
    let read = |path: String| std::fs::read(&path).map_err(|error| format!("cannot read {path}: {error}"));
    let authority = setting("CERTIFICATE").map(read).transpose()?;
    let uses_tls = setting("ENDPOINT").is_some_and(|endpoint| !endpoint.starts_with("http://"));
    let builder = opentelemetry_otlp::SpanExporter::builder();
    match setting("PROTOCOL").map(|value| value.to_ascii_lowercase()).as_deref() {
        Some("grpc") => {
            let mut builder = builder.with_tonic();
            if let Some(pem) = authority {
                builder = builder.with_tls_config(ClientTlsConfig::new().ca_certificate(Certificate::from_pem(pem)));
            } else if uses_tls && setting("INSECURE").is_none_or(|value| !value.eq_ignore_ascii_case("true")) {
                builder = builder.with_tls_config(ClientTlsConfig::new().with_native_roots());
            }
            Ok(builder.build()?)
        }
        // The library's own HTTP client speaks no TLS.
        None | Some("http/protobuf") => {
            let tls = tls_trusting(authority.as_deref())?;
            let connector = HttpsConnectorBuilder::new().with_tls_config(tls).https_or_http().enable_http1().build();
            let timeout = setting("TIMEOUT").and_then(|millis| millis.parse().ok());
            let client = HyperClient::new(connector, timeout.map_or(DEFAULT_TIMEOUT, Duration::from_millis), None);
            Ok(builder.with_http().with_http_client(client).build()?)
        }
        Some(other) => Err(format!("the OTLP protocol {other:?} is not supported; use grpc or http/protobuf").into()),
    }
}

/// Trusts `authority`, or else the system's roots.
fn tls_trusting(authority: Option<&[u8]>) -> Result<ClientConfig, BoxError> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(match authority {
        Some(pem) => CertificateDer::pem_slice_iter(pem).collect::<Result<Vec<_>, _>>()?,
        None => rustls_native_certs::load_native_certs().certs,
    });
    let provider = crate::transport::crypto_provider();
    let builder = ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions()?;
    Ok(builder.with_root_certificates(roots).with_no_client_auth())
}

/// The SDK exports from a plain thread of its own, where hyper and tonic would find no Tokio runtime.
#[derive(Debug)]
struct Sender {
    otlp: opentelemetry_otlp::SpanExporter,
    runtime: Handle,
    is_failing: AtomicBool,
}

impl SpanExporter for Sender {
    async fn export(&self, batch: Vec<SpanData>) -> OTelSdkResult {
        let sent = self.runtime.block_on(self.otlp.export(batch));
        // One line as an outage begins, and one as it ends.
        match (&sent, self.is_failing.swap(sent.is_err(), Ordering::Relaxed)) {
            (Err(error), false) => tracing::warn!(error = error.to_string(), "cannot export spans"),
            (Ok(()), true) => tracing::info!("exporting spans again"),
            _ => {}
        }
        sent
    }

    fn set_resource(&mut self, resource: &Resource) {
        self.otlp.set_resource(resource);
    }
}
