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
        addresses::{NodeHosts, Site, has_node_ports},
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
pub struct NodeAddress(Mutex<Option<(NodeHosts, Instant)>>);

impl Ops {
    /// What it takes to work out the addresses of `services`. Nodes are read only if one of them has node ports.
    pub async fn site<'a>(&self, call: &Call, services: impl IntoIterator<Item = &'a Service>) -> Site {
        let needed = services.into_iter().any(has_node_ports);
        let node = match &self.settings.node_address {
            _ if !needed => NodeHosts::default(),
            Some(address) => NodeHosts::given(address),
            None => timeout_at(call.deadline, Box::pin(self.node_address())).await.unwrap_or_default(),
        };
        Site { cluster_domain: self.settings.cluster_domain.clone(), node }
    }

    async fn node_address(&self) -> NodeHosts {
        // Holding the lock makes concurrent calls share one list.
        let mut cached = self.node.0.lock().await;
        if let Some((address, _)) = cached.as_ref().filter(|(_, until)| *until > Instant::now()) {
            return address.clone();
        }
        let nodes = self.cluster.nodes(&Call::own(LOOKUP_TIME)).await;
        let (address, lifetime) = match nodes.map(|nodes| NodeHosts::pick(&nodes)) {
            Ok(none) if none.is_empty() => (none, SHORT_LIFETIME),
            Ok(hosts) => (hosts, LIFETIME),
            Err(Fault::Failed(error)) if error.reason == Reason::Forbidden => (NodeHosts::default(), LIFETIME),
            Err(_) => (cached.take().map(|(hosts, _)| hosts).unwrap_or_default(), SHORT_LIFETIME),
        };
        *cached = Some((address.clone(), Instant::now() + lifetime));
        address
    }
}
