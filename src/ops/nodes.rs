//! The node address that goes with node ports.

use std::time::Duration;

use tokio::{
    sync::Mutex,
    time::{Instant, timeout_at},
};

use super::Ops;
use crate::{
    cluster::{Call, Fault},
    model::{
        addresses::{Site, has_node_ports, pick_node},
        error::Reason,
        service::Service,
    },
};

const LOOKUP_TIME: Duration = Duration::from_secs(2);
const LIFETIME: Duration = Duration::from_secs(30);
/// For "there is none" and for failures, which may soon pass.
const SHORT_LIFETIME: Duration = Duration::from_secs(2);

/// The last answer, and until when it holds.
#[derive(Default)]
pub struct NodeAddress(Mutex<Option<(Option<String>, Instant)>>);

impl Ops {
    /// What it takes to work out the addresses of `services`. Nodes are read only if one of them has node ports.
    pub async fn site<'a>(&self, call: &Call, services: impl IntoIterator<Item = &'a Service>) -> Site {
        let needed = services.into_iter().any(has_node_ports);
        let node = match &self.settings.node_address {
            _ if !needed => None,
            Some(address) => Some(address.clone()),
            None => timeout_at(call.deadline, Box::pin(self.node_address())).await.ok().flatten(),
        };
        Site { cluster_domain: self.settings.cluster_domain.clone(), node }
    }

    async fn node_address(&self) -> Option<String> {
        // Holding the lock makes concurrent calls share one list.
        let mut cached = self.node.0.lock().await;
        if let Some((address, _)) = cached.as_ref().filter(|(_, until)| *until > Instant::now()) {
            return address.clone();
        }
        let (address, lifetime) = match self.cluster.nodes(&Call::own(LOOKUP_TIME)).await.map(|nodes| pick_node(&nodes))
        {
            Ok(Some(address)) => (Some(address), LIFETIME),
            Ok(None) => (None, SHORT_LIFETIME),
            Err(Fault::Failed(error)) if error.reason == Reason::Forbidden => (None, LIFETIME),
            Err(_) => (cached.take().and_then(|(address, _)| address), SHORT_LIFETIME),
        };
        *cached = Some((address.clone(), Instant::now() + lifetime));
        address
    }
}
