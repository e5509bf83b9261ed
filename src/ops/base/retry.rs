//! Pacing for another try after a lost race or a lost reply.

use std::time::Duration;

use tokio::time::sleep;

use crate::{
    call::Call,
    cluster::{Fault, LONGEST_REQUEST, Reply},
    model::{
        error::{Error, Reason, Result},
        names::ServiceKey,
    },
};

/// A cluster that loses this many replies in a row is down.
const LOST_REPLIES: u32 = 3;
const SHORTEST_OUTAGE_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_OUTAGE_PAUSE: Duration = Duration::from_secs(4);

#[derive(Default)]
pub struct Backoff {
    tries: u32,
    lost_replies: u32,
}

impl Backoff {
    pub fn tries(&self) -> u32 {
        self.tries
    }

    /// After a lost race. Fails if the deadline leaves no room for another try.
    pub async fn pause(&mut self, call: &Call, key: &ServiceKey) -> Result<()> {
        if self.sleep(call).await {
            return Ok(());
        }
        let message =
            format!("other writers kept changing {key} until the call's deadline (tries: {}); try again", self.tries);
        Err(Error::new(Reason::Contended, message))
    }

    /// Gives `error` back, unless it is a lost reply and there is room for another try.
    pub async fn after_lost_reply(&mut self, call: &Call, error: Error) -> Result<()> {
        self.lost_replies += 1;
        if error.is_lost_reply && self.lost_replies <= LOST_REPLIES && self.sleep(call).await {
            Ok(())
        } else {
            Err(error)
        }
    }

    /// Sleeps for a random, growing time, or returns false if the deadline is too near.
    async fn sleep(&mut self, call: &Call) -> bool {
        self.tries += 1;
        let pause = Duration::from_millis(4 << self.tries.min(6)).mul_f64(0.25 + fastrand::f64());
        let has_time = call.remaining() > pause + Duration::from_millis(50);
        if has_time {
            sleep(pause).await;
        }
        has_time
    }
}

/// Repeats a read or a dry run whose reply is lost.
pub async fn persistently<T, F: Future<Output = Reply<T>>>(call: &Call, request: impl Fn() -> F) -> Reply<T> {
    let mut backoff = Backoff::default();
    loop {
        match request().await {
            Err(Fault::Failed(error)) => backoff.after_lost_reply(call, error).await?,
            reply => return reply,
        }
    }
}

/// Repeats a request until the cluster grants or refuses it, however long that takes. It is for work that must outlive its
/// call, so each try gets a copy of the call with a deadline of its own.
pub async fn through_outages<T, F: Future<Output = Reply<T>>>(
    call: &Call,
    mut request: impl FnMut(Call) -> F,
) -> Reply<T> {
    let mut pause = SHORTEST_OUTAGE_PAUSE;
    loop {
        match request(call.renewed(LONGEST_REQUEST)).await {
            Err(Fault::Failed(error)) if may_pass(call, &error) => {
                if pause < LONGEST_OUTAGE_PAUSE && pause * 2 >= LONGEST_OUTAGE_PAUSE {
                    tracing::warn!(%error, "the cluster keeps failing a step that must be finished; still trying");
                }
            }
            reply => return reply,
        }
        sleep(pause.mul_f64(0.5 + fastrand::f64() / 2.0)).await;
        pause = LONGEST_OUTAGE_PAUSE.min(pause * 2);
    }
}

/// svcops renews its own credentials, but cannot renew a caller's token.
fn may_pass(call: &Call, error: &Error) -> bool {
    error.is_transient() || (error.reason == Reason::BadCredentials && call.token.is_none())
}
