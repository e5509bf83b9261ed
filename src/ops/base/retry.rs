//! Pacing for another try after a lost race or a lost reply.

use std::time::Duration;

use tokio::time::sleep;

use crate::{
    call::Call,
    cluster::{Fault, Reply},
    model::{
        error::{Error, Reason, Result},
        names::ServiceKey,
    },
};

/// A cluster that loses this many replies in a row is down.
const LOST_REPLIES: u32 = 3;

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
