//! Bounds the number of requests in flight. The rest queue, in order.

use std::sync::Arc;

use tokio::sync::Semaphore;

use super::{Next, Outcome, Request};

const IN_FLIGHT: usize = 64;

pub struct Slots(Semaphore);

impl Default for Slots {
    fn default() -> Self {
        Self(Semaphore::new(IN_FLIGHT))
    }
}

pub async fn hold<B: 'static>(slots: Arc<Slots>, request: Request, next: Next<B>) -> Outcome<B> {
    // Acquiring fails only on a closed semaphore, and nothing closes this one.
    let _slot = slots.0.acquire().await;
    next.run(request).await
}
