//! Reads a client certificate and its key.
//!
//! kube leaves that to a function of rustls that refuses X.509 v1, which MicroK8s issues and the API server accepts.

use std::sync::Arc;

use rustls::{
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    sign::CertifiedKey,
};

use super::CredentialsError;

/// The curve's identifier, 1.3.132.0.35, in DER.
const P521: &[u8] = &[0x06, 0x05, 0x2B, 0x81, 0x04, 0x00, 0x23];

/// Both are in PEM.
pub fn load(chain: Option<&[u8]>, key: Option<&[u8]>) -> Result<Option<Arc<CertifiedKey>>, CredentialsError> {
    let (chain, key) = match (chain, key) {
        (Some(chain), Some(key)) => (chain, key),
        (None, None) => return Ok(None),
        _ => return Err(CredentialsError::HalfAPair),
    };
    let chain: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(chain).collect();
    let chain = chain.map_err(|_| CredentialsError::Certificate)?;
    let certificate = chain.first().ok_or(CredentialsError::Certificate)?;
    let key = PrivateKeyDer::from_pem_slice(key).map_err(|_| CredentialsError::Key)?;

    #[allow(deprecated)] // ring is the provider that kube uses.
    let signer = rustls::crypto::ring::sign::any_supported_type(&key).map_err(|error| {
        if contains(key.secret_der(), P521) { CredentialsError::P521 } else { CredentialsError::UnsupportedKey(error) }
    })?;
    // A certificate of any version holds its public key byte for byte, so this needs no parser.
    if signer.public_key().is_some_and(|public| !contains(certificate, &public)) {
        return Err(CredentialsError::KeyMismatch);
    }
    Ok(Some(Arc::new(CertifiedKey::new(chain, signer))))
}

fn contains(bytes: &[u8], part: &[u8]) -> bool {
    bytes.windows(part.len()).any(|window| window == part)
}
