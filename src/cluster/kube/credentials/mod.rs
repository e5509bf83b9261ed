//! svcops' own credentials, where they can change while it runs: a token file, a client certificate, an exec plugin.
//!
//! They are read again when they expire, and when the API server refuses them. kube's own support runs a plugin once for
//! each client, never after a 401 and with no back-off, reads a certificate once, and does not trim a token file.

mod certificate;
mod exec;
mod source;

use std::{
    io,
    process::ExitStatus,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::{Duration, SystemTime},
};

use http::HeaderValue;
use parking_lot::RwLock;
use rustls::{pki_types::CertificateDer, sign::CertifiedKey};
use tokio::{sync::Mutex, time::Instant};

pub use self::source::{Source, auth_layer};
use super::connect::{P521_WAY_OUT, Pool};

const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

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

/// What svcops shows to the API server, as it was read at one time.
#[derive(Default)]
pub struct Identity {
    pub authorization: Option<HeaderValue>,
    certificate: Option<Arc<CertifiedKey>>,
    expires: Option<SystemTime>,
    was_accepted: AtomicBool,
}

pub struct Credentials {
    source: Source,
    /// Those that present svcops' client certificate.
    pools: Vec<Arc<Pool>>,
    current: RwLock<Option<Arc<Identity>>>,
    /// Locked while the source is read, so that any number of requests cause one run of a plugin.
    attempts: Arc<Mutex<Attempts>>,
}

/// The readings of the source since the last one that the API server accepted.
#[derive(Default)]
struct Attempts {
    count: u32,
    not_before: Option<Instant>,
    last_failure: Option<Arc<CredentialsError>>,
}

type Renewed = Result<Arc<Identity>, Arc<CredentialsError>>;

impl Identity {
    pub fn note_accepted(&self) {
        self.was_accepted.store(true, Relaxed);
    }

    pub fn is_same(&self, other: &Self) -> bool {
        self.authorization == other.authorization && self.chain() == other.chain()
    }

    fn chain(&self) -> Option<&[CertificateDer<'static>]> {
        self.certificate.as_ref().map(|certificate| &certificate.cert[..])
    }
}

impl Credentials {
    pub fn new(source: Source, pools: Vec<Arc<Pool>>) -> Arc<Self> {
        Arc::new(Self { source, pools, current: RwLock::default(), attempts: Arc::default() })
    }

    /// The identity, unless the source has to be read first.
    pub fn fresh(&self) -> Option<Arc<Identity>> {
        self.current.read().clone().filter(|identity| identity.expires.is_none_or(|time| SystemTime::now() < time))
    }

    /// Reads the source if that is due. If it fails, the last identity is still worth a try.
    pub async fn get(self: &Arc<Self>) -> Renewed {
        if let Some(identity) = self.fresh() {
            return Ok(identity);
        }
        let last = self.current.read().clone();
        self.renew(last.as_ref()).await.or_else(|error| last.ok_or(error))
    }

    /// Replaces `stale`. During a back-off this gives the last reading's result again.
    pub async fn renew(self: &Arc<Self>, stale: Option<&Arc<Identity>>) -> Renewed {
        let mut attempts = self.attempts.clone().lock_owned().await;
        let current = self.current.read().clone();
        if let Some(current) = &current {
            let is_replaced = stale.is_none_or(|stale| !Arc::ptr_eq(stale, current));
            if is_replaced {
                return Ok(current.clone());
            }
            if attempts.last_failure.is_none() && current.was_accepted.load(Relaxed) {
                *attempts = Attempts::default();
            }
        }
        if attempts.not_before.is_some_and(|time| Instant::now() < time) {
            match (&attempts.last_failure, current) {
                (Some(failure), _) => return Err(failure.clone()),
                (None, Some(current)) => return Ok(current),
                (None, None) => {}
            }
        }
        // In a task of its own, or a plugin that is slower than the calls' deadlines would never finish.
        let credentials = self.clone();
        let reading = tokio::spawn(async move { credentials.read(&mut attempts).await });
        reading.await.map_err(|error| Arc::new(CredentialsError::Interrupted(error)))?
    }

    async fn read(&self, attempts: &mut Attempts) -> Renewed {
        let result = self.source.read().await.map(Arc::new).map_err(Arc::new);
        let pause = FIRST_PAUSE.saturating_mul(2_u32.saturating_pow(attempts.count)).min(LONGEST_PAUSE);
        attempts.count = attempts.count.saturating_add(1);
        attempts.not_before = Some(Instant::now() + pause);
        attempts.last_failure = result.as_ref().err().cloned();

        let mut current = self.current.write();
        match &result {
            Ok(identity) => {
                if current.as_ref().and_then(|current| current.chain()) != identity.chain() {
                    self.pools.iter().for_each(|pool| pool.present(identity.certificate.clone()));
                }
                *current = Some(identity.clone());
            }
            // The first reading is at start-up, where the error ends the process and is shown there.
            Err(_) if current.is_none() => {}
            Err(error) => tracing::warn!(%error, retry_in = ?pause, "cannot renew the credentials for the cluster"),
        }
        result
    }
}

/// `origin` says where the token came from.
fn bearer(token: &str, origin: &str) -> Result<HeaderValue, CredentialsError> {
    let token = token.trim();
    match HeaderValue::try_from(format!("Bearer {token}")) {
        Ok(mut value) if !token.is_empty() => {
            value.set_sensitive(true);
            Ok(value)
        }
        _ => Err(CredentialsError::Token(origin.into())),
    }
}
