//! The node addresses that go with node ports.

use std::time::Duration;

use k8s_openapi::api::core::v1::Node;
use tokio::{
    sync::Mutex,
    time::{Instant, timeout_at},
};

use super::Ops;
use crate::{
    cluster::{Call, Fault, Paging, Query, Reply},
    model::{error::Reason, service::addresses::NodeAddresses},
};

const LOOKUP_TIME: Duration = Duration::from_secs(2);
const LIFETIME: Duration = Duration::from_secs(30);
/// For "there is none" and for failures, which may soon pass.
const SHORT_LIFETIME: Duration = Duration::from_secs(2);
const PAGE: usize = 50;
const PAGES: usize = 10;

/// The last answer, and until when it holds.
#[derive(Default)]
pub struct NodeCache(Mutex<Option<(NodeAddresses, Instant)>>);

impl Ops {
    pub(super) async fn node_addresses(&self, call: &Call) -> NodeAddresses {
        match &self.settings.node_address {
            Some(address) => NodeAddresses::given(address),
            None => timeout_at(call.deadline, Box::pin(self.cached_node_addresses())).await.unwrap_or_default(),
        }
    }

    async fn cached_node_addresses(&self) -> NodeAddresses {
        // Holding the lock makes concurrent calls share one list.
        let mut cached = self.nodes.0.lock().await;
        if let Some((addresses, _)) = cached.as_ref().filter(|(_, until)| *until > Instant::now()) {
            return addresses.clone();
        }
        let (addresses, lifetime) = match self.read_node_addresses().await {
            Ok(none) if none.is_empty() => (none, SHORT_LIFETIME),
            Ok(addresses) => (addresses, LIFETIME),
            Err(Fault::Failed(error)) if error.reason == Reason::Forbidden => (NodeAddresses::default(), LIFETIME),
            Err(_) => (cached.take().map(|(addresses, _)| addresses).unwrap_or_default(), SHORT_LIFETIME),
        };
        *cached = Some((addresses.clone(), Instant::now() + lifetime));
        addresses
    }

    /// Nodes are large, so this stops at the first page that has a ready one.
    async fn read_node_addresses(&self) -> Reply<NodeAddresses> {
        let call = Call::own(LOOKUP_TIME);
        let mut token = String::new();
        for _ in 0..PAGES {
            let paging = Paging { limit: Some(PAGE), token: &token };
            let page = Query::all::<Node>(None).page(&*self.cluster, &call, paging).await?;
            let addresses = NodeAddresses::pick(&page.items);
            if !addresses.is_empty() || page.next.is_empty() {
                return Ok(addresses);
            }
            token = page.next;
        }
        Ok(NodeAddresses::default())
    }
}
