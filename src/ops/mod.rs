//! One short driver for each operation: read, decide with the model, write, retry. Each takes a validated request and
//! returns the whole answer, addresses and warnings included.

mod access;
mod answer;
mod apps;
mod batch;
mod delete;
mod diagnose;
mod ensure;
mod expiring;
mod export;
mod facts;
mod flights;
mod follow;
mod from_index;
mod lifecycle;
mod load_balancer;
mod logs;
mod manifests;
mod members;
mod nodes;
mod prune;
mod ready_pods;
mod recreate;
mod retry;
mod roll_back;
mod tenants;
mod wait;

use std::sync::Arc;

use futures::{StreamExt, stream};

pub use self::{
    answer::{Addressed, Answer, CallError, Detail},
    apps::{DeleteAppRequest, FindRequest, ListRequest},
    batch::EnsureAppRequest,
    delete::{DeleteRequest, Deletion, Force},
    ensure::EnsureRequest,
    export::ExportRequest,
    lifecycle::Lifecycle,
    load_balancer::LoadBalancerRequest,
    manifests::{ManifestText, Source},
    members::MembersRequest,
    wait::{Progress, ServiceSet, Subject, Wait, WaitRequest},
};
use crate::{
    cluster::{Call, Cluster, Reply},
    dns::Resolver,
    index::Index,
    model::{
        ensure::plan,
        error::Result,
        names::{Namespace, ServiceKey},
        service::Service,
    },
};

/// How many Services one call works on at a time.
const CONCURRENCY: usize = 32;

/// Runs a bounded number of `jobs` at a time, and returns their results in order. A slow one holds up no other.
///
/// There may be thousands, all in memory from the start. So a job boxes its work, and stays small until its turn.
async fn concurrently<F: Future>(jobs: Vec<F>) -> Vec<F::Output> {
    async fn numbered<F: Future>(i: usize, job: F) -> (usize, F::Output) {
        (i, job.await)
    }
    let jobs: Vec<_> = jobs.into_iter().enumerate().map(|(i, job)| numbered(i, job)).collect();
    let mut results: Vec<_> = stream::iter(jobs).buffer_unordered(CONCURRENCY).collect().await;
    results.sort_unstable_by_key(|(i, _)| *i);
    results.into_iter().map(|(_, result)| result).collect()
}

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
    exports: export::Exports,
    grants: access::Grants,
    look_ups: diagnose::LookUps,
    nodes: nodes::NodeCache,
    readers: manifests::Readers,
    tenants: tenants::Tenants,
}

impl Ops {
    pub fn new(
        cluster: Arc<dyn Cluster>,
        index: Arc<Index>,
        resolver: Arc<dyn Resolver>,
        settings: Settings,
        lifecycle: Lifecycle,
    ) -> Self {
        let (exports, grants, look_ups, nodes, readers) = Default::default();
        Self {
            cluster,
            tenants: Default::default(),
            index,
            resolver,
            settings,
            lifecycle,
            exports,
            grants,
            look_ups,
            nodes,
            readers,
        }
    }

    /// Every operation starts here.
    fn serves(&self, namespace: &Namespace) -> Result<()> {
        self.index.shard(namespace).map(drop)
    }

    pub async fn get(&self, call: &Call, key: &ServiceKey) -> Answer<Addressed<Service>> {
        Ok(self.address_service(call, self.existing(call, key).await?).await)
    }

    /// A call's first read of a Service, which also shows whether the index keeps up.
    async fn read_live(&self, call: &Call, key: &ServiceKey) -> Result<Option<Service>> {
        self.checking_index(key, self.cluster.get(call, key)).await
    }

    /// As `read_live`, where the index's `copy` is likely to be current.
    async fn read_again(&self, call: &Call, copy: Service) -> Result<Option<Service>> {
        self.checking_index(&copy.key(), self.cluster.get_again(call, copy)).await
    }

    async fn checking_index(
        &self,
        key: &ServiceKey,
        read: impl Future<Output = Reply<Option<Service>>>,
    ) -> Result<Option<Service>> {
        let indexed = self.index.version_of(key);
        let live = read.await?;
        if let Some(live) = &live {
            self.index.note_read(live, indexed);
        }
        Ok(live)
    }

    /// For a read in the middle of a call's work, where one lost reply should not undo it all.
    async fn get_persistently(&self, call: &Call, key: &ServiceKey) -> Result<Option<Service>> {
        Ok(retry::persistently(call, || self.cluster.get(call, key)).await?)
    }

    async fn existing(&self, call: &Call, key: &ServiceKey) -> Result<Service> {
        self.serves(key.namespace())?;
        self.read_live(call, key).await?.ok_or_else(|| plan::not_found(key))
    }
}

#[cfg(test)]
impl Ops {
    /// With no simulator, and an index that nothing feeds.
    fn on(cluster: &crate::cluster::memory::MemoryCluster) -> Arc<Self> {
        let dns = crate::cluster::memory::simulator::SimulatedDns { cluster: cluster.clone(), domain: String::new() };
        let settings = Settings { cluster_domain: "".into(), clusterset_domain: String::new(), node_address: None };
        let (index, lifecycle) =
            (Arc::new(Index::new(&[])), Lifecycle::new(Default::default(), crate::model::limits::OPEN_WAITS as usize));
        Arc::new(Self::new(Arc::new(cluster.clone()), index, Arc::new(dns), settings, lifecycle))
    }
}
