//! The Nodes whose addresses go with node ports, remembered for a while.

use std::{sync::Arc, time::Duration};

use k8s_openapi::api::core::v1 as core;
use tokio::time::Instant;

use super::{expiring::Expiring, flights::Flights};
use crate::{
    call::Call,
    cluster::{Cluster, Fault, Paging, Query, Reply},
    model::{error::Reason, service::nodes::Node},
};

const LOOKUP_TIME: Duration = Duration::from_secs(2);
const LIFETIME: Duration = Duration::from_secs(30);
/// For "there is none" and for failures, which may soon pass.
const SHORT_LIFETIME: Duration = Duration::from_secs(2);
/// How long the last good answer stands in while reads fail.
const STAND_IN: Duration = Duration::from_secs(600);
const PAGE: usize = 50;
const PAGES: usize = 10;

/// A Node's name, or `None` for "any Node".
type Which = Option<String>;

pub struct NodeCache {
    cluster: Arc<dyn Cluster>,
    current: Expiring<Which, Vec<Node>>,
    last_good: Expiring<Which, Vec<Node>>,
    reads: Flights<Which, Vec<Node>>,
}

impl NodeCache {
    pub fn new(cluster: Arc<dyn Cluster>) -> Arc<Self> {
        Arc::new(Self {
            cluster,
            current: Expiring::default(),
            last_good: Expiring::default(),
            reads: Flights::default(),
        })
    }

    pub async fn get(self: &Arc<Self>, which: Which) -> Vec<Node> {
        match self.current.get(&which) {
            Some(nodes) => nodes,
            None => self.reads.join(which.clone(), self.clone().renew(which)).await,
        }
    }

    async fn renew(self: Arc<Self>, which: Which) -> Vec<Node> {
        let (nodes, lifetime) = match self.read(which.as_deref()).await {
            Ok(nodes) => {
                self.last_good.put(which.clone(), nodes.clone(), Instant::now() + STAND_IN);
                let lifetime = if nodes.iter().any(Node::is_preferred) { LIFETIME } else { SHORT_LIFETIME };
                (nodes, lifetime)
            }
            Err(fault) => {
                tracing::warn!(error = %fault, "cannot read Nodes, so node ports may get no address or an old one");
                match fault {
                    Fault::Failed(error) if error.reason == Reason::Forbidden => (Vec::new(), LIFETIME),
                    _ => (self.last_good.get(&which).unwrap_or_default(), SHORT_LIFETIME),
                }
            }
        };
        self.current.put(which, nodes.clone(), Instant::now() + lifetime);
        nodes
    }

    /// Nodes are large, so this stops at the first page that has a good one.
    async fn read(&self, name: Option<&str>) -> Reply<Vec<Node>> {
        let call = Call::own(LOOKUP_TIME);
        let query = Query { name: name.map(String::from), ..Query::all::<core::Node>(None) };
        let mut nodes = Vec::new();
        let mut token = String::new();
        for _ in 0..PAGES {
            let page = self.cluster.look_up(&call, &query, Paging { limit: Some(PAGE), token: &token }).await?;
            for json in &page.items {
                nodes.push(query.parse::<core::Node>(json)?.into());
            }
            if page.next.is_empty() || nodes.iter().any(Node::is_preferred) {
                break;
            }
            token = page.next;
        }
        Ok(nodes)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::cluster::memory::{MemoryCluster, intercept::Verb};

    #[tokio::test(start_paused = true)]
    async fn a_slow_read_of_one_node_holds_up_no_other() {
        let cluster = MemoryCluster::default();
        cluster.insert_related("nodes", json!({"metadata": {"name": "b"}}));
        let cache = NodeCache::new(Arc::new(cluster.clone()));
        let _held = cluster.intercept(Verb::LookUp).named("nodes").hold();
        let mut slow = Box::pin(cache.get(Some("a".into())));
        assert!(tokio::time::timeout(LOOKUP_TIME / 4, &mut slow).await.is_err());
        assert_eq!(tokio::time::timeout(LOOKUP_TIME / 4, cache.get(Some("b".into()))).await.unwrap().len(), 1);
    }
}
