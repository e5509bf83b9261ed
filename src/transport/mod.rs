//! What svcops' connections have in common: TLS, and errors that hide their cause inside others.

pub mod any_server;
pub mod trust;

use std::{error::Error, io, sync::Arc};

use rustls::crypto::CryptoProvider;

pub const USER_AGENT: &str = concat!("svcops/", env!("CARGO_PKG_VERSION"));

/// ring is kube's provider, and the only one that builds with no more than a C compiler.
pub fn crypto_provider() -> Arc<CryptoProvider> {
    #[allow(deprecated)]
    Arc::new(rustls::crypto::ring::default_provider())
}

/// `error` and each one inside it, outermost first.
pub fn causes<'a>(error: &'a (dyn Error + 'static)) -> impl Iterator<Item = &'a (dyn Error + 'static)> {
    std::iter::successors(Some(error), |&error| match error.downcast_ref::<io::Error>() {
        // Its `source` skips the error that it wraps.
        Some(error) => error.get_ref().map(|wrapped| wrapped as &dyn Error),
        None => error.source(),
    })
}

/// The outer errors say no more than "client error" or "transport error".
pub fn innermost<'a>(error: &'a (dyn Error + 'static)) -> &'a (dyn Error + 'static) {
    causes(error).last().unwrap_or(error)
}
