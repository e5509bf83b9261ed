//! The node addresses that go with node ports.

use std::{collections::HashMap, sync::Arc, time::Duration};

use k8s_openapi::api::core::v1 as core;
use tokio::{sync::Mutex, time::Instant};

use crate::{
    call::Call,
    cluster::{Cluster, Fault, Paging, Query, Reply},
    model::{error::Reason, service::nodes::Node},
};

const LOOKUP_TIME: Duration = Duration::from_secs(2);
const LIFETIME: Duration = Duration::from_secs(30);
/// For "there is none" and for failures, which may soon pass.
const SHORT_LIFETIME: Duration = Duration::from_secs(2);
const PAGE: usize = 50;
const PAGES: usize = 10;

/// What each read gave, and until when that holds. The key is a Node's name, or `None` for "any Node".
pub struct NodeCache {
    cluster: Arc<dyn Cluster>,
    known: Mutex<HashMap<Option<String>, NodesUntil>>,
}

type NodesUntil = (Vec<Node>, Instant);

impl NodeCache {
    pub fn new(cluster: Arc<dyn Cluster>) -> Self {
        Self { cluster, known: Mutex::default() }
    }

    pub async fn get(&self, name: Option<String>) -> Vec<Node> {
        // Holding the lock makes concurrent calls share one list.
        let mut cache = self.known.lock().await;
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
