//! One short driver for each operation: read, decide with the model, write, retry. Each takes a validated request and
//! returns the whole answer, addresses and warnings included.
//!
//! Each topic imports only from those above it in this list, and `tests/e2e/project/layout.rs` holds them to that.

pub mod base;

// Who a caller is, and what they may be told from the index.
pub mod callers;

// The Pods, workloads, routes, events and logs that the judge asks for.
pub mod reads;

// Waiting for a Service or a set, and checking one.
pub mod waits;

// Getting, finding and listing Services.
pub mod finds;

// A stream of all Services and their changes.
pub mod catalogue;

// A Service's export to other clusters.
pub mod exports;

// Ensuring and deleting Services.
pub mod writes;

use std::sync::Arc;

use self::{
    base::{Base, Lifecycle, Settings},
    callers::{Grants, Tenants},
    catalogue::Catalogues,
    exports::Exports,
    finds::Finds,
    waits::{Reacher, Waits},
    writes::Writes,
};
use crate::{cluster::Cluster, dns::Resolver, index::Index, knock::Knocker};

/// The ways out, other than to the API server.
pub struct Network {
    pub resolver: Arc<dyn Resolver>,
    pub knocker: Arc<dyn Knocker>,
}

pub struct Ops {
    pub lifecycle: Lifecycle,
    pub tenants: Arc<Tenants>,
    pub finds: Finds,
    pub catalogues: Catalogues,
    pub waits: Arc<Waits>,
    pub exports: Exports,
    pub writes: Arc<Writes>,
}

impl Ops {
    pub fn new(
        cluster: Arc<dyn Cluster>,
        index: Arc<Index>,
        Network { resolver, knocker }: Network,
        settings: Settings,
        lifecycle: Lifecycle,
    ) -> Self {
        let base = Arc::new(Base::new(cluster.clone(), index, settings, lifecycle.clone()));
        let grants = Arc::new(Grants::default());
        let reacher = Reacher::new(base.clone(), grants.clone(), resolver.clone(), knocker);
        let waits = Arc::new(Waits::new(base.clone(), grants.clone(), reacher));
        let exports = Exports::new(base.clone(), resolver);
        Self {
            lifecycle,
            tenants: Arc::new(Tenants::new(cluster)),
            catalogues: Catalogues::new(base.clone(), grants.clone()),
            finds: Finds::new(base.clone(), grants.clone(), waits.clone()),
            writes: Arc::new(Writes::new(base, grants, waits.clone(), exports.restorations())),
            waits,
            exports,
        }
    }
}

#[cfg(test)]
impl Ops {
    /// With no simulator, and an index that nothing feeds.
    fn on(cluster: &crate::cluster::memory::MemoryCluster) -> Arc<Self> {
        let dns =
            crate::cluster::memory::simulator::SimulatedNetwork { cluster: cluster.clone(), ..Default::default() };
        Self::resolving(cluster, Arc::new(dns))
    }

    fn resolving(cluster: &crate::cluster::memory::MemoryCluster, dns: Arc<dyn Resolver>) -> Arc<Self> {
        let settings = Settings {
            cluster_domain: "".into(),
            clusterset_domain: String::new(),
            node_address: None,
            reach: Default::default(),
        };
        let knocker = Arc::new(crate::cluster::memory::simulator::SimulatedNetwork::default());
        let lifecycle = Lifecycle::new(Default::default(), crate::model::limits::OPEN_WAITS as usize);
        Arc::new(Self::new(
            Arc::new(cluster.clone()),
            Arc::new(Index::new(&[])),
            Network { resolver: dns, knocker },
            settings,
            lifecycle,
        ))
    }
}
