//! Pacing for another try after losing a race.

use std::time::Duration;

use tokio::time::sleep;

use crate::{
    cluster::Call,
    model::{
        error::{Error, Reason, Result},
        names::ServiceKey,
    },
};

#[derive(Default)]
pub struct Backoff {
    tries: u32,
}

impl Backoff {
    pub fn tries(&self) -> u32 {
        self.tries
    }

    /// Sleeps for a random, growing time. Fails if the deadline leaves no room for another try.
    pub async fn pause(&mut self, call: &Call, key: &ServiceKey) -> Result<()> {
        self.tries += 1;
        let pause = Duration::from_millis(4 << self.tries.min(6)).mul_f64(0.25 + fastrand::f64());
        if call.remaining() <= pause + Duration::from_millis(50) {
            let message = format!(
                "other writers kept changing {key} until the call's deadline (tries: {}); try again",
                self.tries
            );
            return Err(Error::new(Reason::Contended, message));
        }
        sleep(pause).await;
        Ok(())
    }
}
