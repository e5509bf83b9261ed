//! Completes an answer: its Services get their addresses, and the annotations that the index does not keep.

use std::sync::Arc;

use k8s_openapi::api::discovery::v1::EndpointSlice;
use tokio::time::timeout_at;

use super::{answer::Addressed, backend::Base, concurrency::concurrently};
use crate::{
    call::Call,
    cluster::{Paging, Query},
    model::{
        ensure::outcome::ServiceResult,
        limits,
        readiness::{
            Readiness,
            slice::{self, SERVICE_LABEL},
        },
        service::{
            Service, TrafficPolicy,
            addresses::{self, Address, AddressKind, NO_NODE_ADDRESS, TargetNumbers},
            nodes::{Node, NodeAddresses},
        },
    },
};

/// Every Service gets at least this many addresses, however many those before it have had.
const FEW_ADDRESSES: usize = 16;
/// How many Services of one answer get their large annotations back. Each may have 256 KiB.
const MOST_RESTORED: usize = 64;
/// How many of a Service's own Nodes are read in search of one that is neither cordoned nor excluded.
const CANDIDATES: usize = 8;

/// How many more addresses an answer may have.
struct Room(usize);

impl Default for Room {
    fn default() -> Self {
        Self(limits::ADDRESSES_IN_ONE_ANSWER)
    }
}

impl Base {
    async fn node_addresses(&self, call: &Call, service: &Service) -> NodeAddresses {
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
                own.extend(self.nodes.get(Some(name)).await);
                if own.iter().any(Node::is_preferred) {
                    break;
                }
            }
        }
        if own.is_empty() { NodeAddresses::pick(&self.nodes.get(None).await) } else { NodeAddresses::pick(&own) }
    }

    /// From the index, or where that does not watch, with the caller's rights. An address is worth giving without them.
    async fn target_numbers(&self, call: &Call, service: &Service) -> TargetNumbers {
        let key = service.key();
        let slices = match self.index.slices_of(&key) {
            Some(slices) => slices,
            None => {
                let query = Query::all::<EndpointSlice>(Some(key.namespace()))
                    .labelled([(SERVICE_LABEL.into(), key.name().into())].into());
                query.page(&*self.cluster, call, Paging::default()).await.map(|page| page.items).unwrap_or_default()
            }
        };
        slice::target_numbers(service, &slices)
    }

    /// The addresses, and whether some were left out. Nodes are read only for a Service that has node ports.
    async fn addresses(&self, call: &Call, service: Option<&Service>, room: &mut Room) -> (Vec<Address>, bool) {
        let Some(service) = service else { return (Vec::new(), false) };
        let nodes = if service.spec.has_node_ports() {
            Box::pin(self.node_addresses(call, service)).await
        } else {
            Default::default()
        };
        let most = room.0.clamp(FEW_ADDRESSES, limits::ADDRESSES_OF_ONE_SERVICE);
        let targets = if addresses::needs_target_numbers(service) {
            Box::pin(self.target_numbers(call, service)).await
        } else {
            Default::default()
        };
        let mut addresses = addresses::addresses(service, &self.settings.cluster_domain, &nodes, &targets, most + 1);
        let is_cut = addresses.len() > most;
        addresses.truncate(most);
        if let Some(best) = addresses::most_useful(&service.spec, &addresses) {
            addresses[best].is_preferred = true;
        }
        room.0 = room.0.saturating_sub(addresses.len());
        (addresses, is_cut)
    }

    pub async fn addresses_of(&self, call: &Call, service: &Service) -> Vec<Address> {
        self.addresses(call, Some(service), &mut Room::default()).await.0
    }

    pub async fn address_service(&self, call: &Call, service: Service) -> Addressed<Service> {
        Addressed { addresses: self.addresses_of(call, &service).await, value: service }
    }

    pub async fn address_services(&self, call: &Call, services: Vec<Service>) -> Vec<Addressed<Service>> {
        let mut room = Room::default();
        let mut addressed = Vec::with_capacity(services.len());
        for service in services {
            addressed
                .push(Addressed { addresses: self.addresses(call, Some(&service), &mut room).await.0, value: service });
        }
        addressed
    }

    pub async fn address_verdicts(&self, call: &Call, verdicts: Vec<Readiness>) -> Vec<Addressed<Readiness>> {
        let mut room = Room::default();
        let mut addressed = Vec::with_capacity(verdicts.len());
        for verdict in verdicts {
            let (addresses, _) = self.addresses(call, verdict.service.as_deref(), &mut room).await;
            addressed.push(Addressed { addresses, value: verdict });
        }
        addressed
    }

    pub async fn address_result(&self, call: &Call, result: ServiceResult) -> Addressed<ServiceResult> {
        self.address_result_within(call, result, &mut Room::default()).await
    }

    pub async fn address_results(&self, call: &Call, results: Vec<ServiceResult>) -> Vec<Addressed<ServiceResult>> {
        let mut room = Room::default();
        let mut addressed = Vec::with_capacity(results.len());
        for result in results {
            addressed.push(self.address_result_within(call, result, &mut room).await);
        }
        addressed
    }

    async fn address_result_within(
        &self,
        call: &Call,
        mut result: ServiceResult,
        room: &mut Room,
    ) -> Addressed<ServiceResult> {
        let (addresses, is_cut) = self.addresses(call, result.service.as_ref(), room).await;
        let has_node_ports = result.service.as_ref().is_some_and(|service| service.spec.has_node_ports());
        if is_cut {
            result.warnings.push(format!(
                "only the first {} addresses are listed; the spec has every port and IP",
                addresses.len()
            ));
        } else if has_node_ports && addresses.iter().all(|address| address.kind != AddressKind::NodePort) {
            result.warnings.push(NO_NODE_ADDRESS.into());
        }
        Addressed { value: result, addresses }
    }

    /// The index keeps no large annotations, so a final answer gets them from a live read. If that fails, the answer is
    /// still worth having without them.
    pub async fn with_annotations(&self, call: &Call, mut service: Service) -> Service {
        if service.metadata.lacks_annotations
            && let Ok(Some(live)) = self.cluster.get(call, &service.key()).await
            && live.metadata.uid == service.metadata.uid
        {
            service.metadata.annotations = live.metadata.annotations;
        }
        service
    }

    pub async fn restore_annotations(&self, call: &Call, verdicts: &mut [Readiness]) {
        let services = verdicts.iter_mut().filter_map(|verdict| verdict.service.as_mut());
        let mut reads = Vec::new();
        for service in services.filter(|service| service.metadata.lacks_annotations).take(MOST_RESTORED) {
            reads.push(async move { *service = Arc::new(self.with_annotations(call, Service::clone(service)).await) });
        }
        concurrently(reads).await;
    }
}
