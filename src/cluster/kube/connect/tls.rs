//! TLS to the API server: kube's settings, plus what Go accepts and rustls by itself does not.

use std::sync::Arc;

use hyper_rustls::{FixedServerNameResolver, HttpsConnector, HttpsConnectorBuilder};
use kube::client::ConfigExt;
use rustls::{
    AlertDescription, CertificateError, ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme,
    client::{
        Resumption, WebPkiServerVerifier,
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
        verify_server_name,
    },
    pki_types::{CertificateDer, ServerName, UnixTime},
    server::ParsedCertificate,
    sign::{CertifiedKey, SingleCertAndKey},
};
use tower::BoxError;

use super::{ConnectError, pool::Protocol};

pub const P521_WAY_OUT: &str = "use RSA, P-256, P-384 or Ed25519 keys, or connect through `kubectl proxy`";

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
        let verifier = TrustedAsIs::new(trusted, &tls)?;
        tls.dangerous().set_certificate_verifier(Arc::new(verifier));
    }
    // A resumed session keeps the client certificate that it began with, which may be an old one or not the caller's.
    tls.resumption = Resumption::disabled();
    Ok(tls)
}

/// Verifies as usual, but also trusts a server whose own certificate is among the kubeconfig's authorities.
#[derive(Debug)]
struct TrustedAsIs {
    trusted: Vec<CertificateDer<'static>>,
    usual: Arc<WebPkiServerVerifier>,
}

impl TrustedAsIs {
    fn new(trusted: Vec<Vec<u8>>, tls: &ClientConfig) -> Result<Self, BoxError> {
        if trusted.is_empty() {
            return Err("it holds no PEM certificate".into());
        }
        let trusted: Vec<CertificateDer> = trusted.into_iter().map(Into::into).collect();
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(trusted.iter().cloned());
        let usual = WebPkiServerVerifier::builder_with_provider(roots.into(), tls.crypto_provider().clone()).build()?;
        Ok(Self { trusted, usual })
    }
}

/// webpki checks a certificate's dates before these, so either one means that the dates are good.
fn is_about_the_issuer(error: &CertificateError) -> bool {
    match error {
        CertificateError::UnknownIssuer => true,
        CertificateError::Other(other) => matches!(other.0.downcast_ref(), Some(webpki::Error::CaUsedAsEndEntity)),
        _ => false,
    }
}

impl ServerCertVerifier for TrustedAsIs {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        match self.usual.verify_server_cert(certificate, intermediates, name, ocsp, now) {
            Err(rustls::Error::InvalidCertificate(error))
                if is_about_the_issuer(&error) && self.trusted.contains(certificate) =>
            {
                verify_server_name(&ParsedCertificate::try_from(certificate)?, name)?;
                Ok(ServerCertVerified::assertion())
            }
            verdict => verdict,
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.usual.verify_tls12_signature(message, certificate, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.usual.verify_tls13_signature(message, certificate, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.usual.supported_verify_schemes()
    }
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

#[cfg(test)]
mod tests {
    use rcgen::{BasicConstraints, CertificateParams, DnType, IsCa, Issuer, KeyPair, date_time_ymd};

    use super::*;

    #[test]
    fn a_servers_own_certificate_is_trusted_only_for_its_name_and_its_time() {
        let mut authority = CertificateParams::default();
        authority.distinguished_name.push(DnType::CommonName, "an authority that is not trusted");
        let authority = Issuer::new(authority, KeyPair::generate().unwrap());
        let issue = |is_ca: IsCa, until: i32| {
            let mut params = CertificateParams::new(["api".into()]).unwrap();
            params.is_ca = is_ca;
            params.not_after = date_time_ymd(until, 1, 1);
            params.signed_by(&KeyPair::generate().unwrap(), &authority).unwrap().der().clone()
        };
        let mut config = kube::Config::new("http://api".parse().unwrap());
        config.accept_invalid_certs = true;
        let tls = client_config(&config).unwrap();
        let accepts = |trusted: &CertificateDer, presented: &CertificateDer, name: &str| {
            let verifier = TrustedAsIs::new(vec![trusted.to_vec()], &tls).unwrap();
            verifier.verify_server_cert(presented, &[], &name.try_into().unwrap(), &[], UnixTime::now()).is_ok()
        };
        for is_ca in [IsCa::NoCa, IsCa::Ca(BasicConstraints::Unconstrained)] {
            let [own, other, expired] = [3000, 3000, 2001].map(|until| issue(is_ca, until));
            assert!(accepts(&own, &own, "api"));
            assert!(!accepts(&own, &own, "another-name"));
            assert!(!accepts(&own, &other, "api"));
            assert!(!accepts(&expired, &expired, "api"));
        }
    }
}
