//! One short driver for each operation: read, decide with the model, write, retry.

mod access;
mod apps;
mod delete;
mod ensure;
mod export;
mod follow;
mod lifecycle;
mod lookups;
mod nodes;
mod recreate;
mod retry;
mod wait;

use std::sync::Arc;

pub use self::{
    delete::{DeleteOne, Deletion},
    export::ExportOptions,
    lifecycle::Lifecycle,
    wait::{Step, Wait, WaitOptions},
};
use crate::{
    cluster::{Call, Cluster},
    dns::Resolver,
    index::Index,
    model::{
        error::Result,
        names::{Namespace, ServiceKey},
        plan,
        service::Service,
    },
};

/// How many Services one call works on at a time.
const CONCURRENCY: usize = 32;

pub struct Settings {
    pub cluster_domain: Arc<str>,
    pub clusterset_domain: String,
    pub node_address: Option<String>,
}

pub struct Ops {
    cluster: Arc<dyn Cluster>,
    index: Arc<Index>,
    resolver: Arc<dyn Resolver>,
    settings: Settings,
    pub lifecycle: Lifecycle,
    grants: access::Grants,
    lookups: lookups::Lookups,
    node: nodes::NodeAddress,
}

impl Ops {
    pub fn new(
        cluster: Arc<dyn Cluster>,
        index: Arc<Index>,
        resolver: Arc<dyn Resolver>,
        settings: Settings,
        lifecycle: Lifecycle,
    ) -> Self {
        let (grants, lookups, node) = Default::default();
        Self { cluster, index, resolver, settings, lifecycle, grants, lookups, node }
    }

    /// Every operation starts here.
    fn serves(&self, namespace: &Namespace) -> Result<()> {
        self.index.shard(namespace).map(drop)
    }

    pub async fn get(&self, call: &Call, key: &ServiceKey) -> Result<Service> {
        self.serves(key.namespace())?;
        self.cluster.get(call, key).await?.ok_or_else(|| plan::not_found(key))
    }
}
