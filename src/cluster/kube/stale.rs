//! Notices an API server that has lost etcd. It still answers pings, and its watches stay open and say nothing, so the
//! index would look healthy and be wrong. Its `/readyz` tells, if it is asked on the watches' own connection.

use std::time::Duration;

use tokio::{
    sync::{Mutex, watch},
    time::{sleep, timeout},
};

use super::{clients::Clients, request::Request};

const INTERVAL: Duration = Duration::from_secs(4);
const AFTER_FAILURE: Duration = Duration::from_millis(500);
/// The API server gives its own check of etcd two seconds.
const PROBE_TIME: Duration = Duration::from_secs(3);
const FAILURES: u32 = 3;
const MOST_FAILURES: u32 = 600;

pub struct Readyz {
    /// How many failures in a row it takes. Whichever watch holds the lock asks for them all.
    patience: Mutex<u32>,
    verdicts: watch::Sender<()>,
}

impl Default for Readyz {
    fn default() -> Self {
        Self { patience: Mutex::new(FAILURES), verdicts: watch::Sender::new(()) }
    }
}

impl Readyz {
    /// Returns once `/readyz` keeps failing. The watches' next requests then go on a new connection.
    pub async fn until_failing(&self, clients: &Clients) {
        let mut verdicts = self.verdicts.subscribe();
        tokio::select! {
            biased;
            _ = verdicts.changed() => {}
            () = self.ask(clients) => {}
        }
    }

    async fn ask(&self, clients: &Clients) {
        let mut patience = self.patience.lock().await;
        let mut failures = 0;
        while failures < *patience {
            sleep(if failures == 0 { INTERVAL } else { AFTER_FAILURE }).await;
            // A refusal to tell, such as 403, says nothing against the server.
            let answer = timeout(PROBE_TIME, clients.open(Request::probe("/readyz"), Duration::ZERO)).await;
            if matches!(answer, Ok(Ok(response)) if !response.status().is_server_error()) {
                (failures, *patience) = (0, FAILURES);
            } else {
                failures += 1;
            }
        }
        // A server can fail some other check for days and serve well. It must not be asked for everything every few seconds.
        *patience = (*patience * 2).min(MOST_FAILURES);
        clients.reset_watches();
        self.verdicts.send_replace(());
    }
}
