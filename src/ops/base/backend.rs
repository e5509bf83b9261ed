//! The cluster and its index, as every operation has them.

use std::sync::Arc;

use super::{lifecycle::Lifecycle, manifests::Readers, nodes::NodeCache, retry::persistently};
use crate::{
    call::Call,
    cluster::{Cluster, Paging},
    index::Index,
    model::{
        ensure::plan,
        error::Result,
        names::{Labels, Namespace, ServiceKey},
        reach::Permit,
        service::Service,
    },
};

pub struct Settings {
    pub cluster_domain: Arc<str>,
    pub clusterset_domain: String,
    pub node_address: Option<String>,
    pub reach: Permit,
}

pub struct Base {
    pub cluster: Arc<dyn Cluster>,
    pub index: Arc<Index>,
    pub settings: Settings,
    pub lifecycle: Lifecycle,
    pub manifests: Readers,
    pub(super) nodes: Arc<NodeCache>,
}

impl Base {
    pub fn new(cluster: Arc<dyn Cluster>, index: Arc<Index>, settings: Settings, lifecycle: Lifecycle) -> Self {
        Self {
            nodes: NodeCache::new(cluster.clone()),
            manifests: Readers::default(),
            cluster,
            index,
            settings,
            lifecycle,
        }
    }

    /// Every operation starts here.
    pub fn serves(&self, namespace: &Namespace) -> Result<()> {
        self.index.shard(namespace).map(drop)
    }

    /// A call's first read of a Service, which also shows whether the index keeps up.
    pub async fn read_live(&self, call: &Call, key: &ServiceKey) -> Result<Option<Service>> {
        let indexed = self.index.version_of(key);
        let live = self.cluster.get(call, key).await?;
        if let Some(live) = &live {
            self.index.note_read(live, indexed);
        }
        Ok(live)
    }

    /// For a read in the middle of a call's work, where one lost reply should not undo it all.
    pub async fn get_persistently(&self, call: &Call, key: &ServiceKey) -> Result<Option<Service>> {
        Ok(persistently(call, || self.cluster.get(call, key)).await?)
    }

    pub async fn labelled(&self, call: &Call, namespace: &Namespace, labels: &Labels) -> Result<Vec<Service>> {
        self.serves(namespace)?;
        Ok(persistently(call, || self.cluster.list(call, namespace, labels, Paging::default())).await?.items)
    }

    pub async fn existing(&self, call: &Call, key: &ServiceKey) -> Result<Service> {
        self.serves(key.namespace())?;
        self.read_live(call, key).await?.ok_or_else(|| plan::not_found(key))
    }
}
