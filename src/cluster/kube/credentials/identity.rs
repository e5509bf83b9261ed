//! What svcops shows to the API server, as it was read at one time.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::SystemTime,
};

use http::HeaderValue;
use rustls::{pki_types::CertificateDer, sign::CertifiedKey};

use super::error::CredentialsError;

#[derive(Default)]
pub struct Identity {
    pub authorization: Option<HeaderValue>,
    pub(super) certificate: Option<Arc<CertifiedKey>>,
    pub(super) expires: Option<SystemTime>,
    pub(super) was_accepted: AtomicBool,
}

impl Identity {
    pub fn note_accepted(&self) {
        self.was_accepted.store(true, Relaxed);
    }

    pub fn is_same(&self, other: &Self) -> bool {
        self.authorization == other.authorization && self.chain() == other.chain()
    }

    pub(super) fn chain(&self) -> Option<&[CertificateDer<'static>]> {
        self.certificate.as_ref().map(|certificate| &certificate.cert[..])
    }
}

/// `origin` says where the token came from.
pub fn bearer(token: &str, origin: &str) -> Result<HeaderValue, CredentialsError> {
    let token = token.trim();
    match HeaderValue::try_from(format!("Bearer {token}")) {
        Ok(mut value) if !token.is_empty() => {
            value.set_sensitive(true);
            Ok(value)
        }
        _ => Err(CredentialsError::Token(origin.into())),
    }
}
