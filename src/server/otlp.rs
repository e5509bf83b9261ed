//! Sends spans to an OpenTelemetry collector. The library reads the endpoint, headers, compression and sampler from the
//! standard variables. This decides whether to export at all, and gives it a transport.

use std::{
    sync::atomic::{AtomicBool, Ordering},
    time::Duration,
};

use hyper_rustls::HttpsConnectorBuilder;
use opentelemetry::{Key, KeyValue, trace::TracerProvider};
use opentelemetry_http::hyper::HyperClient;
use opentelemetry_otlp::{WithExportConfig, WithHttpConfig, WithTonicConfig};
use opentelemetry_sdk::{
    Resource,
    error::OTelSdkResult,
    resource::{EnvResourceDetector, ResourceDetector},
    trace::{SdkTracer, SdkTracerProvider, SpanData, SpanExporter},
};
use rustls::{
    ClientConfig, RootCertStore,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};
use tokio::runtime::{Handle, Runtime};
use tonic::transport::{Certificate, ClientTlsConfig, Identity};
use tower::BoxError;

/// A collector that is down delays the exit by this much.
const FLUSH_TIME: Duration = Duration::from_secs(2);
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);
/// The library wants a duration even where the specification says that there is no limit.
const NO_TIMEOUT: Duration = Duration::from_secs(365 * 86_400);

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

fn timeout() -> Duration {
    match setting("TIMEOUT").and_then(|millis| millis.parse().ok()) {
        None => DEFAULT_TIMEOUT,
        Some(0) => NO_TIMEOUT,
        Some(millis) => Duration::from_millis(millis),
    }
}

fn transport() -> Result<opentelemetry_otlp::SpanExporter, BoxError> {
    let files = TlsFiles::read()?;
    let builder = opentelemetry_otlp::SpanExporter::builder();
    match setting("PROTOCOL").map(|value| value.to_ascii_lowercase()).as_deref() {
        Some("grpc") => {
            let mut builder = builder.with_tonic().with_timeout(timeout());
            if uses_tls() {
                builder = builder.with_tls_config(files.for_grpc());
            }
            Ok(builder.build()?)
        }
        // The library's own HTTP client speaks no TLS.
        None | Some("http/protobuf") => {
            let tls = files.for_http()?;
            let connector = HttpsConnectorBuilder::new().with_tls_config(tls).https_or_http().enable_http1().build();
            let client = HyperClient::new(connector, timeout(), None);
            Ok(builder.with_http().with_timeout(timeout()).with_http_client(client).build()?)
        }
        Some(other) => Err(format!("the OTLP protocol {other:?} is not supported; use grpc or http/protobuf").into()),
    }
}

/// `INSECURE` counts only for an endpoint with no scheme.
fn uses_tls() -> bool {
    let is_insecure = setting("INSECURE").is_some_and(|value| value.eq_ignore_ascii_case("true"));
    setting("ENDPOINT").is_some_and(|endpoint| match endpoint.split_once("://") {
        Some((scheme, _)) => scheme.eq_ignore_ascii_case("https"),
        None => !is_insecure,
    })
}

/// All in PEM.
struct TlsFiles {
    /// `None`: the system's roots.
    authority: Option<Vec<u8>>,
    /// A certificate and its key.
    client: Option<(Vec<u8>, Vec<u8>)>,
}

impl TlsFiles {
    fn read() -> Result<Self, BoxError> {
        let read = |name: &str| {
            let read = |path: String| std::fs::read(&path).map_err(|error| format!("cannot read {path}: {error}"));
            setting(name).map(read).transpose()
        };
        let (certificate, key) = (read("CLIENT_CERTIFICATE")?, read("CLIENT_KEY")?);
        if certificate.is_some() != key.is_some() {
            return Err("OTEL_EXPORTER_OTLP_CLIENT_CERTIFICATE and OTEL_EXPORTER_OTLP_CLIENT_KEY go together".into());
        }
        Ok(Self { authority: read("CERTIFICATE")?, client: certificate.zip(key) })
    }

    fn for_grpc(self) -> ClientTlsConfig {
        let tls = match self.authority {
            Some(pem) => ClientTlsConfig::new().ca_certificate(Certificate::from_pem(pem)),
            None => ClientTlsConfig::new().with_native_roots(),
        };
        match self.client {
            Some((certificate, key)) => tls.identity(Identity::from_pem(certificate, key)),
            None => tls,
        }
    }

    fn for_http(self) -> Result<ClientConfig, BoxError> {
        let certificates = |pem: &[u8]| CertificateDer::pem_slice_iter(pem).collect::<Result<Vec<_>, _>>();
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(match self.authority {
            Some(pem) => certificates(&pem)?,
            None => rustls_native_certs::load_native_certs().certs,
        });
        let builder = ClientConfig::builder_with_provider(crate::transport::crypto_provider());
        let builder = builder.with_safe_default_protocol_versions()?.with_root_certificates(roots);
        let Some((chain, key)) = self.client else { return Ok(builder.with_no_client_auth()) };
        let key = PrivateKeyDer::from_pem_slice(&key).map_err(|_| "the OTLP client key is not a PEM private key")?;
        Ok(builder.with_client_auth_cert(certificates(&chain)?, key)?)
    }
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
