//! Holds a write before it takes effect, on either backend.

use svcops::internal::{Hold, Verb};
use tokio_util::sync::CancellationToken;

use super::{PATIENCE, World, webhook::Answer};

pub enum HeldWrite {
    Memory(Hold),
    Webhook { reached: CancellationToken, released: CancellationToken },
}

impl World {
    /// Holds every creation of this Service, dry runs aside, until it is released. It uses up the test's one webhook.
    pub async fn hold_creation(&self, name: &'static str) -> HeldWrite {
        if self.try_plane().is_none() {
            return HeldWrite::Memory(self.memory_cluster().intercept(Verb::Create).named(name).every(1).hold());
        }
        let reached = CancellationToken::new();
        let released = CancellationToken::new();
        let held = HeldWrite::Webhook { reached: reached.clone(), released: released.clone() };
        self.webhook(move |write| {
            let (reached, released) = (reached.clone(), released.clone());
            async move {
                if write.operation == "CREATE" && write.name == name && !write.dry_run {
                    reached.cancel();
                    released.cancelled().await;
                }
                Answer::Allow
            }
        })
        .await;
        held
    }
}

impl HeldWrite {
    pub async fn reached(&self) {
        let reached = async {
            match self {
                Self::Memory(hold) => hold.reached().await,
                Self::Webhook { reached, .. } => reached.cancelled().await,
            }
        };
        tokio::time::timeout(PATIENCE, reached).await.expect("the write never came");
    }

    pub fn release(&self) {
        match self {
            Self::Memory(hold) => hold.release(),
            Self::Webhook { released, .. } => released.cancel(),
        }
    }
}
