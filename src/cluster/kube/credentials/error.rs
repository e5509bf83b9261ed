//! Why svcops has no credentials.

use std::{io, process::ExitStatus, time::Duration};

use crate::cluster::kube::connect::P521_WAY_OUT;

/// These go to the log and to whoever starts svcops, never to callers. None holds a secret.
#[derive(Debug, thiserror::Error)]
pub enum CredentialsError {
    #[error("cannot read {path}: {source}")]
    File { path: String, source: io::Error },
    #[error("{0} is not valid base64")]
    Base64(&'static str, #[source] base64::DecodeError),
    #[error("the token from {0} is empty, or has characters that a header cannot hold")]
    Token(String),
    #[error("a client certificate and a client key go together, and one of them is missing")]
    HalfAPair,
    #[error("the client certificate is not a PEM certificate")]
    Certificate,
    #[error("the client key is not an unencrypted PEM private key")]
    Key,
    #[error("the client key is P-521, with which svcops cannot sign; {P521_WAY_OUT}")]
    P521,
    #[error("svcops cannot sign with the client key ({0}; RSA needs 2048 bits or more); {P521_WAY_OUT}")]
    UnsupportedKey(#[source] rustls::Error),
    #[error("the client key does not belong to the client certificate")]
    KeyMismatch,
    #[error("the exec plugin has no command")]
    NoCommand,
    #[error("cannot run the exec plugin {command}: {source}{hint}")]
    PluginNotRun { command: String, source: io::Error, hint: String },
    #[error("the exec plugin {0} failed ({1})")]
    PluginFailed(String, ExitStatus),
    #[error("the exec plugin {0} did not finish within {1:?}")]
    PluginHung(String, Duration),
    #[error("the exec plugin {0} did not print an ExecCredential with a token or a client certificate")]
    PluginOutput(String),
    #[error("reading them was cut short: {0}")]
    Interrupted(#[source] tokio::task::JoinError),
}
