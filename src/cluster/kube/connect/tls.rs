//! TLS to the API server: kube's settings, plus what Go accepts and rustls by itself does not.

use std::sync::Arc;

use hyper_rustls::{FixedServerNameResolver, HttpsConnector, HttpsConnectorBuilder};
use kube::client::ConfigExt;
use rustls::{
    AlertDescription, CertificateError, ClientConfig,
    client::Resumption,
    pki_types::ServerName,
    sign::{CertifiedKey, SingleCertAndKey},
};
use tower::BoxError;

use super::error::ConnectError;
use crate::transport::trust::{TrustedAsIs, is_about_the_issuer};

pub const P521_WAY_OUT: &str = "use RSA, P-256, P-384 or Ed25519 keys, or connect through `kubectl proxy`";

#[derive(Clone, Copy)]
pub enum Protocol {
    /// For calls. It costs the API server less than HTTP/2, and one caller's bad token, which makes the API server
    /// close the connection, cannot disturb another caller's request.
    Http1,
    /// For watches, on which only pings can tell silence from a dead connection.
    Http2,
}

#[derive(Clone)]
pub struct Tls {
    config: ClientConfig,
    server_name: Option<ServerName<'static>>,
}

impl Tls {
    /// Settings that present no client certificate.
    pub fn new(config: &kube::Config) -> Result<Self, ConnectError> {
        let server_name = config.tls_server_name.clone().map(ServerName::try_from).transpose();
        Ok(Self {
            config: client_config(config).map_err(|error| ConnectError::setting("the certificate authority", error))?,
            server_name: server_name.map_err(|error| ConnectError::setting("tls-server-name", error))?,
        })
    }

    pub fn presenting(&self, certificate: Arc<CertifiedKey>) -> Self {
        let mut tls = self.clone();
        tls.config.client_auth_cert_resolver = Arc::new(SingleCertAndKey::from(certificate));
        tls
    }

    /// Adds TLS to the connections that `connector` makes to `https://` addresses.
    pub fn wrap<C>(&self, connector: C, protocol: Protocol) -> HttpsConnector<C> {
        let mut builder = HttpsConnectorBuilder::new().with_tls_config(self.config.clone()).https_or_http();
        if let Some(name) = &self.server_name {
            builder = builder.with_server_name_resolver(FixedServerNameResolver::new(name.clone()));
        }
        match protocol {
            Protocol::Http1 => builder.enable_http1().wrap_connector(connector),
            Protocol::Http2 => builder.enable_all_versions().wrap_connector(connector),
        }
    }
}

fn client_config(config: &kube::Config) -> Result<ClientConfig, BoxError> {
    let mut config = config.clone();
    config.auth_info = Default::default();
    let uses_tls = [Some(&config.cluster_url), config.proxy_url.as_ref()]
        .into_iter()
        .flatten()
        .any(|url| url.scheme_str() == Some("https"));
    let verifies = uses_tls && !config.accept_invalid_certs;
    if !verifies {
        // Or kube would load the system's roots, and fail on a machine that has none.
        config.root_cert = Some(Vec::new());
    }
    let mut tls = config.rustls_client_config()?;
    // A Pod's CA is a file, which kube's own verifier follows as it is rotated.
    if verifies
        && config.root_cert_file.is_none()
        && let Some(trusted) = config.root_cert
    {
        let verifier = TrustedAsIs::new(trusted.into_iter().map(Into::into).collect())?;
        tls.dangerous().set_certificate_verifier(Arc::new(verifier));
    }
    // A resumed session keeps the client certificate that it began with, which may be an old one or not the caller's.
    tls.resumption = Resumption::disabled();
    Ok(tls)
}

/// The likely cause of a failed handshake and the way out, where rustls' own words give neither.
pub fn advice(error: &rustls::Error) -> Option<String> {
    use CertificateError::{UnsupportedSignatureAlgorithmContext, UnsupportedSignatureAlgorithmForPublicKeyContext};
    let cause = match error {
        // This alert is all that a server says when the client offers no signature that suits its key.
        rustls::Error::AlertReceived(AlertDescription::HandshakeFailure) => {
            "the server ended the TLS handshake, as it does if its key is P-521, which svcops cannot verify"
        }
        rustls::Error::InvalidCertificate(
            UnsupportedSignatureAlgorithmContext { .. } | UnsupportedSignatureAlgorithmForPublicKeyContext { .. },
        ) => "the server's certificate is signed in a way that svcops cannot verify, such as with a P-521 key",
        rustls::Error::InvalidCertificate(error) if is_about_the_issuer(error) => {
            return Some("the server's certificate is from an unknown issuer; check certificate-authority".into());
        }
        _ => return None,
    };
    Some(format!("{cause}; {P521_WAY_OUT}"))
}
