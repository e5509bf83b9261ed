//! The node addresses that go with node ports.

use std::{collections::HashMap, time::Duration};

use k8s_openapi::api::core::v1 as core;
use tokio::{
    sync::Mutex,
    time::{Instant, timeout_at},
};

use super::Ops;
use crate::{
    cluster::{Call, Fault, Paging, Query, Reply},
    model::{
        error::Reason,
        service::{
            Service, TrafficPolicy,
            nodes::{Node, NodeAddresses},
        },
    },
};

const LOOKUP_TIME: Duration = Duration::from_secs(2);
const LIFETIME: Duration = Duration::from_secs(30);
/// For "there is none" and for failures, which may soon pass.
const SHORT_LIFETIME: Duration = Duration::from_secs(2);
const PAGE: usize = 50;
const PAGES: usize = 10;
/// How many of a Service's own Nodes are read in search of one that is neither cordoned nor excluded.
const CANDIDATES: usize = 8;

/// What each read gave, and until when that holds. The key is a Node's name, or `None` for "any Node".
#[derive(Default)]
pub struct NodeCache(Mutex<HashMap<Option<String>, NodesUntil>>);

type NodesUntil = (Vec<Node>, Instant);

impl Ops {
    pub(super) async fn node_addresses(&self, call: &Call, service: &Service) -> NodeAddresses {
        match &self.settings.node_address {
            Some(address) => NodeAddresses::given(address),
            None => timeout_at(call.deadline, Box::pin(self.answering_nodes(service))).await.unwrap_or_default(),
        }
    }

    /// Under `externalTrafficPolicy: Local`, only a Node with a ready endpoint answers. While there is none, no Node does,
    /// and any is as good as another.
    async fn answering_nodes(&self, service: &Service) -> NodeAddresses {
        let mut own = Vec::new();
        if service.spec.external_traffic_policy == Some(TrafficPolicy::Local) {
            for name in self.index.nodes_with_endpoints(service).into_iter().take(CANDIDATES) {
                own.extend(self.cached_nodes(Some(name)).await);
                if own.iter().any(Node::is_preferred) {
                    break;
                }
            }
        }
        if own.is_empty() { NodeAddresses::pick(&self.cached_nodes(None).await) } else { NodeAddresses::pick(&own) }
    }

    async fn cached_nodes(&self, name: Option<String>) -> Vec<Node> {
        // Holding the lock makes concurrent calls share one list.
        let mut cache = self.nodes.0.lock().await;
        if let Some((nodes, _)) = cache.get(&name).filter(|(_, until)| *until > Instant::now()) {
            return nodes.clone();
        }
        let (nodes, lifetime) = match self.read_nodes(name.as_deref()).await {
            Ok(nodes) if nodes.iter().any(Node::is_preferred) => (nodes, LIFETIME),
            Ok(nodes) => (nodes, SHORT_LIFETIME),
            Err(Fault::Failed(error)) if error.reason == Reason::Forbidden => (Vec::new(), LIFETIME),
            Err(_) => (cache.remove(&name).map(|(nodes, _)| nodes).unwrap_or_default(), SHORT_LIFETIME),
        };
        cache.retain(|name, (_, until)| name.is_none() || *until > Instant::now());
        cache.insert(name, (nodes.clone(), Instant::now() + lifetime));
        nodes
    }

    /// Nodes are large, so this stops at the first page that has a good one.
    async fn read_nodes(&self, name: Option<&str>) -> Reply<Vec<Node>> {
        let call = Call::own(LOOKUP_TIME);
        let query = Query::all::<core::Node>(None).named(name);
        let mut nodes = Vec::new();
        let mut token = String::new();
        for _ in 0..PAGES {
            let page =
                query.page::<core::Node>(&*self.cluster, &call, Paging { limit: Some(PAGE), token: &token }).await?;
            nodes.extend(page.items.into_iter().map(Node::from));
            if page.next.is_empty() || nodes.iter().any(Node::is_preferred) {
                break;
            }
            token = page.next;
        }
        Ok(nodes)
    }
}
