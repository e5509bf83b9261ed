//! svcops' own credentials, where they can change while it runs: a token file, a client certificate, an exec plugin.
//!
//! They are read again when they expire, and when the API server refuses them. kube's own support runs a plugin once for
//! each client, never after a 401 and with no back-off, reads a certificate once, and does not trim a token file.

mod certificate;
mod error;
mod exec;
mod identity;
mod source;

use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    time::{Duration, SystemTime},
};

use parking_lot::RwLock;
use tokio::{sync::Mutex, time::Instant};

pub use self::{
    error::CredentialsError,
    exec::PLUGIN_OUTPUT,
    identity::Identity,
    source::{Source, auth_layer},
};
use super::connect::Pool;

const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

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
