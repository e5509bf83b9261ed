//! The server's TLS settings, which follow their files.

use std::{path::PathBuf, sync::Arc, time::Duration};

use parking_lot::RwLock;
use rustls::{
    RootCertStore, ServerConfig,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    server::WebPkiClientVerifier,
};
use tokio_rustls::TlsAcceptor;
use x509_cert::{Certificate, der::Decode};

use super::config::Flags;
use crate::metrics::Metrics;

/// Kubernetes rotates a Secret by swapping a symlink, which comparing the contents notices and inotify may not.
const CHECK_INTERVAL: Duration = Duration::from_secs(1);

pub struct Tls {
    files: Files,
    current: RwLock<Arc<ServerConfig>>,
    metrics: Arc<Metrics>,
}

#[derive(Clone)]
struct Files {
    cert: PathBuf,
    key: PathBuf,
    client_ca: Option<PathBuf>,
}

#[derive(PartialEq)]
struct Contents {
    cert: Vec<u8>,
    key: Vec<u8>,
    client_ca: Option<Vec<u8>>,
}

impl Tls {
    pub fn load(flags: &Flags, metrics: Arc<Metrics>) -> Result<Option<Arc<Self>>, String> {
        let (Some(cert), Some(key)) = (flags.tls_cert.clone(), flags.tls_key.clone()) else { return Ok(None) };
        let files = Files { cert, key, client_ca: flags.tls_client_ca.clone() };
        let config = files.read()?.config(&metrics)?;
        Ok(Some(Arc::new(Self { files, current: RwLock::new(config), metrics })))
    }

    pub fn acceptor(&self) -> TlsAcceptor {
        self.current.read().clone().into()
    }

    fn install(&self, contents: &Contents) -> Result<(), String> {
        *self.current.write() = contents.config(&self.metrics)?;
        Ok(())
    }

    /// Files that do not make a valid whole, as in the middle of a rotation, leave the old settings in use.
    pub async fn follow_files(self: Arc<Self>) {
        let mut seen = None;
        loop {
            let files = self.files.clone();
            let Ok(contents) = tokio::task::spawn_blocking(move || files.read()).await else { return };
            if seen.as_ref() != Some(&contents) {
                match contents.as_ref().map_err(String::clone).and_then(|contents| self.install(contents)) {
                    Ok(()) => tracing::info!("loaded the TLS files"),
                    Err(error) => tracing::warn!(error, "keeping the earlier TLS files"),
                }
                seen = Some(contents);
            }
            tokio::time::sleep(CHECK_INTERVAL).await;
        }
    }
}

impl Files {
    fn read(&self) -> Result<Contents, String> {
        let read =
            |path: &PathBuf| std::fs::read(path).map_err(|error| format!("cannot read {}: {error}", path.display()));
        Ok(Contents {
            cert: read(&self.cert)?,
            key: read(&self.key)?,
            client_ca: self.client_ca.as_ref().map(read).transpose()?,
        })
    }
}

fn certificates(flag: &str, pem: &[u8]) -> Result<Vec<CertificateDer<'static>>, String> {
    let found = CertificateDer::pem_slice_iter(pem).collect::<Result<Vec<_>, _>>().ok();
    found.filter(|found| !found.is_empty()).ok_or_else(|| format!("the file of {flag} holds no valid PEM certificate"))
}

/// A chain is good until the first of its certificates expires.
fn expiry(chain: &[CertificateDer<'_>]) -> Option<Duration> {
    let parsed = chain.iter().filter_map(|der| Certificate::from_der(der).ok());
    parsed.map(|certificate| certificate.tbs_certificate.validity.not_after.to_unix_duration()).min()
}

impl Contents {
    /// If they make a valid whole, this also tells `metrics` when it expires.
    fn config(&self, metrics: &Metrics) -> Result<Arc<ServerConfig>, String> {
        let provider = crate::transport::crypto_provider();
        let verifier = match &self.client_ca {
            None => WebPkiClientVerifier::no_client_auth(),
            Some(pem) => {
                let mut roots = RootCertStore::empty();
                roots.add_parsable_certificates(certificates("--tls-client-ca", pem)?);
                let verifier = WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone()).build();
                verifier.map_err(|error| format!("cannot use --tls-client-ca: {error}"))?
            }
        };
        let chain = certificates("--tls-cert", &self.cert)?;
        let expires = expiry(&chain);
        let key = PrivateKeyDer::from_pem_slice(&self.key)
            .map_err(|_| "the file of --tls-key holds no valid PEM private key")?;
        let mut config = (ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions())
            .and_then(|builder| builder.with_client_cert_verifier(verifier).with_single_cert(chain, key))
            .map_err(|error| format!("--tls-cert and --tls-key do not go together: {error}"))?;
        config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
        metrics.certificate_expires(expires);
        Ok(Arc::new(config))
    }
}
