//! DNS and connections as they would be around the simulated cluster. Nothing here touches a real network.

use std::net::IpAddr;

use async_trait::async_trait;

use super::workload::PODS;
use crate::{
    cluster::memory::{
        MemoryCluster,
        scenario::{Scenario, State},
        store::Store,
    },
    dns::Resolver,
    knock::{Knock, Knocker, Miss},
    model::{
        export::ExportState,
        names::ServiceKey,
        service::{Service, addresses::AddressKind},
    },
};

#[derive(Default)]
pub struct SimulatedNetwork {
    pub cluster: MemoryCluster,
    pub cluster_domain: String,
    pub clusterset_domain: String,
}

fn named<'a>(store: &'a Store, name: &str, domain: &str) -> Option<&'a Service> {
    let mut labels = name.strip_suffix(&format!(".svc.{domain}"))?.rsplit('.');
    store.services.get(&ServiceKey::stored(labels.next()?, labels.next()?))
}

/// A Service's name in the cluster, and in the cluster set once it is exported, gives its cluster IPs.
#[async_trait]
impl Resolver for SimulatedNetwork {
    async fn resolve(&self, name: &str) -> Result<Vec<IpAddr>, String> {
        let store = self.cluster.store.lock();
        let exported = || {
            let service = named(&store, name, &self.clusterset_domain)?;
            let scenario = Scenario::of(service).unwrap_or_default();
            let is_exported = store.exports.get(&service.key())?.state() == ExportState::Exported;
            let resolves = is_exported || scenario.has(State::ExportUnconfirmed);
            (resolves && !scenario.has(State::ExportNoDns)).then_some(service)
        };
        let local =
            || named(&store, name, &self.cluster_domain).filter(|_| self.cluster_domain != self.clusterset_domain);
        let service = exported().or_else(local).ok_or("no such name (NXDOMAIN)")?;
        let ips: Vec<IpAddr> = service.spec.ips().filter_map(|ip| ip.parse().ok()).collect();
        // A headless Service resolves to its Pods.
        Ok(if ips.is_empty() { (1..=PODS as u8).map(|n| IpAddr::from([10, 244, 0, n])).collect() } else { ips })
    }
}

#[async_trait]
impl Knocker for SimulatedNetwork {
    async fn knock(&self, Knock { to, address, .. }: Knock<'_>) -> Result<(), Miss> {
        let ip = to.ip().to_string();
        let is_there = |service: &&Service| match address.kind {
            AddressKind::NodePort => service.spec.node_ports().any(|port| port == i32::from(to.port())),
            AddressKind::LoadBalancer => service.status.hosts().any(|host| host == address.host),
            _ => service.spec.ips().any(|own| own == ip),
        };
        let store = self.cluster.store.lock();
        match Scenario::of(store.services.values().find(is_there).ok_or(Miss::Silent)?).unwrap_or_default() {
            scenario if scenario.has(State::Unreachable) => Err(Miss::Silent),
            scenario if scenario.has(State::NotListening) => Err(Miss::Refused),
            _ => Ok(()),
        }
    }
}
