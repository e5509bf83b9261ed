//! Tells a server that has hung from one that is slow.
//!
//! Silence alone says nothing, as each admission webhook may take 30 s. So when a request has waited a while and nobody
//! else has had an answer either, a cheap probe decides. A live server gets until the call's deadline.

use std::{sync::Arc, time::Duration};

use futures::future::BoxFuture;
use parking_lot::Mutex;
use tokio::{
    sync::watch,
    time::{Instant, sleep, timeout},
};

use super::{Failure, Next, Outcome, Request, purpose};
use crate::cluster::kube::connect::Pool;

/// After this long with no answer to anyone, the server is probed.
const QUIET: Duration = Duration::from_secs(4);
const PROBE_TIME: Duration = Duration::from_secs(7);
const PROBE_AGAIN: Duration = Duration::from_millis(500);
/// How long it takes to find that a server has hung.
pub const SILENCE: Duration = QUIET.saturating_add(PROBE_TIME);

/// Says whether the server gave any answer at all.
type Probe = Box<dyn Fn() -> BoxFuture<'static, bool> + Send + Sync>;

pub struct Liveness {
    last_answer: Mutex<Instant>,
    probe: Probe,
    /// When the server was last found to have hung. It is locked while a probe is out, so that one serves all.
    found_hung: tokio::sync::Mutex<Option<Instant>>,
    pools: Vec<Arc<Pool>>,
    resets: watch::Sender<()>,
}

impl Liveness {
    pub fn new(pools: Vec<Arc<Pool>>, probe: Probe) -> Self {
        Self {
            last_answer: Mutex::new(Instant::now()),
            probe,
            found_hung: Default::default(),
            pools,
            resets: watch::Sender::new(()),
        }
    }

    /// After one connection has died silently, its siblings probably have too.
    pub fn reset_connections(&self) {
        self.pools.iter().for_each(|pool| pool.reset());
        self.resets.send_replace(());
    }

    fn has_answered_since(&self, since: Instant) -> bool {
        *self.last_answer.lock() > since
    }

    /// Returns once the server is found to have hung.
    async fn until_hung(&self) {
        loop {
            let since = Instant::now();
            sleep(QUIET).await;
            if self.has_answered_since(since) {
                continue;
            }
            let mut found_hung = self.found_hung.lock().await;
            if self.has_answered_since(since) {
                continue;
            }
            if found_hung.is_some_and(|at| at > since) {
                return;
            }
            if timeout(PROBE_TIME, self.until_probe_answered()).await.is_err() && !self.has_answered_since(since) {
                *found_hung = Some(Instant::now());
                self.reset_connections();
                return;
            }
        }
    }

    async fn until_probe_answered(&self) {
        while !(self.probe)().await {
            sleep(PROBE_AGAIN).await;
        }
        *self.last_answer.lock() = Instant::now();
    }
}

/// Stands above the queue, so that a request that has no slot yet gives up on a hung server too.
pub async fn watch_queue<B: 'static>(liveness: Arc<Liveness>, request: Request, next: Next<B>) -> Outcome<B> {
    let (arrived, resets) = (Instant::now(), liveness.resets.subscribe());
    let has_effect = purpose(&request)?.has_effect;
    let outcome = tokio::select! {
        biased;
        outcome = next.run(request) => outcome,
        () = liveness.until_hung() => Err(Failure::Hung(SILENCE)),
    };
    // A queue behind a hung server is shed as it drains, but load is not the cause.
    let has_hung = || resets.has_changed().unwrap_or_default() && !liveness.has_answered_since(arrived);
    match outcome {
        Err(Failure::Shed(_)) if has_hung() => Err(Failure::Hung(SILENCE)),
        Err(cause @ (Failure::Hung(_) | Failure::Broken(_))) if has_effect => {
            Err(Failure::UnansweredWrite(cause.into()))
        }
        outcome => outcome,
    }
}

/// Stands below the queue. A NAT can forget every open connection while the server answers new ones. The watches' pings
/// notice that, and a request that has been silent all the while is then given up as lost.
pub async fn watch_exchange<B: 'static>(liveness: Arc<Liveness>, request: Request, next: Next<B>) -> Outcome<B> {
    let mut resets = liveness.resets.subscribe();
    let forgotten = async {
        sleep(QUIET).await;
        resets.changed().await
    };
    let response = tokio::select! {
        biased;
        outcome = next.run(request) => outcome?,
        _ = forgotten => return Err(Failure::Broken("the connection has gone silent".into())),
    };
    *liveness.last_answer.lock() = Instant::now();
    Ok(response)
}

/// For watches and their lists, which have pings, and may be slow to start on a large cluster.
pub async fn watch_start<B: 'static>((): (), request: Request, next: Next<B>) -> Outcome<B> {
    const LONGEST: Duration = Duration::from_secs(60);
    timeout(LONGEST, next.run(request)).await.map_err(|_| Failure::Hung(LONGEST))?
}
