//! Which servers a file of authorities vouches for. As in Go, it may hold the server's own certificate.

use std::sync::Arc;

use rustls::{
    CertificateError, DigitallySignedStruct, RootCertStore, SignatureScheme,
    client::{
        WebPkiServerVerifier,
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
        verify_server_name,
    },
    pki_types::{CertificateDer, ServerName, UnixTime},
    server::ParsedCertificate,
};
use tower::BoxError;

/// Verifies as usual, but also trusts a server whose own certificate is among the authorities.
#[derive(Debug)]
pub struct TrustedAsIs {
    trusted: Vec<CertificateDer<'static>>,
    usual: Arc<WebPkiServerVerifier>,
}

impl TrustedAsIs {
    pub fn new(trusted: Vec<CertificateDer<'static>>) -> Result<Self, BoxError> {
        if trusted.is_empty() {
            return Err("it holds no PEM certificate".into());
        }
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(trusted.iter().cloned());
        let usual = WebPkiServerVerifier::builder_with_provider(roots.into(), super::crypto_provider()).build()?;
        Ok(Self { trusted, usual })
    }
}

/// webpki checks a certificate's dates before these, so either one means that the dates are good.
pub fn is_about_the_issuer(error: &CertificateError) -> bool {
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
        let accepts = |trusted: &CertificateDer, presented: &CertificateDer, name: &str| {
            let verifier = TrustedAsIs::new(vec![trusted.clone().into_owned()]).unwrap();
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
