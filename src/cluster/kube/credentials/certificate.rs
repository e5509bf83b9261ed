//! Reads a client certificate and its key.
//!
//! kube leaves that to a function of rustls that refuses X.509 v1, which MicroK8s issues and the API server accepts.

use std::sync::Arc;

use rustls::{
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    sign::CertifiedKey,
};
use x509_cert::{
    Certificate,
    der::{Decode, Encode, oid::db::rfc5912::SECP_521_R_1},
};

use super::error::CredentialsError;
use crate::transport::crypto_provider;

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

    // This only explains mistakes. The API server accepts some certificates that x509-cert does not, and has the last word.
    let certified =
        Certificate::from_der(certificate).ok().map(|parsed| parsed.tbs_certificate.subject_public_key_info);

    let signer = crypto_provider().key_provider.load_private_key(key).map_err(|error| {
        let curve = certified.as_ref().and_then(|key| key.algorithm.parameters.as_ref()?.decode_as().ok());
        if curve == Some(SECP_521_R_1) { CredentialsError::P521 } else { CredentialsError::UnsupportedKey(error) }
    })?;
    if let (Some(certified), Some(own)) = (certified.and_then(|key| key.to_der().ok()), signer.public_key())
        && certified != *own
    {
        return Err(CredentialsError::KeyMismatch);
    }
    Ok(Some(Arc::new(CertifiedKey::new(chain, signer))))
}

#[cfg(test)]
mod tests {
    use rcgen::{CertificateParams, KeyPair, date_time_ymd};

    use super::*;

    fn load_with(params: &CertificateParams, certified: &KeyPair, key: &KeyPair) -> Result<(), CredentialsError> {
        let certificate = params.self_signed(certified).unwrap().pem();
        load(Some(certificate.as_bytes()), Some(key.serialize_pem().as_bytes())).map(drop)
    }

    #[test]
    fn a_key_of_any_type_goes_only_with_its_own_certificate() {
        for algorithm in [&rcgen::PKCS_ECDSA_P256_SHA256, &rcgen::PKCS_ECDSA_P384_SHA384, &rcgen::PKCS_ED25519] {
            let [own, other] = [(); 2].map(|()| KeyPair::generate_for(algorithm).unwrap());
            load_with(&Default::default(), &own, &own).unwrap();
            assert!(matches!(load_with(&Default::default(), &own, &other), Err(CredentialsError::KeyMismatch)));
        }
    }

    #[test]
    fn a_certificate_that_only_go_can_read_is_left_to_the_api_server() {
        let (mut params, key) = (CertificateParams::default(), KeyPair::generate().unwrap());
        params.not_before = date_time_ymd(1, 1, 1);
        params.serial_number = Some(vec![1; 32].into());
        load_with(&params, &key, &key).unwrap();
    }
}
