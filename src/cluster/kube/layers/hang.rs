//! Tells a server that has hung from a queue that is long, so that no call waits out its deadline on a dead one.

use std::{sync::Arc, time::Duration};

use http::StatusCode;
use parking_lot::Mutex;
use tokio::time::{Instant, timeout, timeout_at};

use super::{Failure, Next, Outcome, Request};
use crate::cluster::kube::connect::Pool;

/// A server that says nothing for this long has hung. An admission webhook may take 10 s by default.
pub const SILENCE: Duration = Duration::from_secs(12);

pub struct Liveness {
    last_answer: Mutex<Instant>,
    pools: Vec<Arc<Pool>>,
}

impl Liveness {
    pub fn new(pools: Vec<Arc<Pool>>) -> Self {
        Self { last_answer: Mutex::new(Instant::now()), pools }
    }

    /// After one connection has died silently, its idle siblings probably have too.
    pub fn reset_connections(&self) {
        self.pools.iter().for_each(|pool| pool.reset());
    }

    fn hung(&self) -> Failure {
        self.reset_connections();
        Failure::Hung(SILENCE)
    }
}

/// Stands above the queue. A long queue is no outage while it moves, so silence counts from the last answer to anyone.
pub async fn watch_queue<B: 'static>(liveness: Arc<Liveness>, request: Request, next: Next<B>) -> Outcome<B> {
    let mut silent_since = Instant::now();
    let mut sending = next.run(request);
    loop {
        if let Ok(outcome) = timeout_at(silent_since + SILENCE, &mut sending).await {
            return outcome;
        }
        let last_answer = *liveness.last_answer.lock();
        if last_answer <= silent_since {
            return Err(liveness.hung());
        }
        silent_since = last_answer;
    }
}

/// Stands below the queue, as one connection can die while the others answer.
pub async fn watch_exchange<B: 'static>(liveness: Arc<Liveness>, request: Request, next: Next<B>) -> Outcome<B> {
    let response = timeout(SILENCE, next.run(request)).await.map_err(|_| liveness.hung())??;
    if response.status() != StatusCode::TOO_MANY_REQUESTS {
        *liveness.last_answer.lock() = Instant::now();
    }
    Ok(response)
}

/// For watches and their lists, which have pings, and may be slow to start on a large cluster.
pub async fn watch_start<B: 'static>((): (), request: Request, next: Next<B>) -> Outcome<B> {
    const LONGEST: Duration = Duration::from_secs(60);
    timeout(LONGEST, next.run(request)).await.map_err(|_| Failure::Hung(LONGEST))?
}
