//! Completes an answer: its Services get their addresses, and the annotations that the index does not keep.

use std::{collections::BTreeSet, sync::Arc};

use tokio::time::timeout_at;

use super::{answer::Addressed, backend::Base, concurrency::concurrently};
use crate::{
    call::Call,
    model::{
        endpoints::slice,
        ensure::outcome::ServiceResult,
        limits,
        service::{
            Service, TrafficPolicy,
            addresses::{self, Address, AddressKind, NO_NODE_ADDRESS, TargetNumbers},
            nodes::{Node, NodeAddresses},
        },
        verdict::Readiness,
    },
};

/// Every Service gets at least this many addresses, however many those before it have had.
const FEW_ADDRESSES: usize = 16;
/// How many Services of one answer get their large annotations back. Each may have 256 KiB.
const MOST_RESTORED: usize = 64;
/// How many of a Service's own Nodes are read in search of one that is neither cordoned nor excluded.
const CANDIDATES: usize = 8;
/// For how many Services of one answer the cluster is asked on which Nodes their Pods run.
const MOST_LOOK_UPS: usize = 100;

/// How many more addresses an answer may have, and how many more look-ups it may make for them.
struct Room {
    addresses: usize,
    look_ups: usize,
}

impl Default for Room {
    fn default() -> Self {
        Self { addresses: limits::ADDRESSES_IN_ONE_ANSWER, look_ups: MOST_LOOK_UPS }
    }
}

impl Room {
    /// For a wait, which must answer even while the API server does not.
    fn without_look_ups() -> Self {
        Self { look_ups: 0, ..Self::default() }
    }

    fn take_look_up(&mut self) -> bool {
        self.look_ups.checked_sub(1).map(|left| self.look_ups = left).is_some()
    }
}

/// Whether a Service's selector has only just been written, so that its EndpointSlices may list other Pods.
#[derive(Clone, Copy, PartialEq)]
enum Selector {
    New,
    AsBefore,
}

fn prefer_one(service: &Service, addresses: &mut [Address], dead_ports: &[String]) {
    let best = addresses::most_useful(&service.spec, addresses.iter(), dead_ports);
    addresses.iter_mut().enumerate().for_each(|(place, address)| address.is_preferred = Some(place) == best);
}

impl Base {
    async fn node_addresses(
        &self,
        call: &Call,
        service: &Service,
        selector: Selector,
        room: &mut Room,
    ) -> NodeAddresses {
        match &self.settings.node_address {
            Some(address) => NodeAddresses::given(address),
            None => {
                let nodes = Box::pin(self.answering_nodes(call, service, selector, room));
                timeout_at(call.deadline, nodes).await.unwrap_or_default()
            }
        }
    }

    /// Under `externalTrafficPolicy: Local`, only a Node with a ready endpoint answers. While there is none, no Node does,
    /// and any is as good as another.
    async fn answering_nodes(
        &self,
        call: &Call,
        service: &Service,
        selector: Selector,
        room: &mut Room,
    ) -> NodeAddresses {
        let mut own = Vec::new();
        if service.spec.external_traffic_policy == Some(TrafficPolicy::Local) {
            for name in self.nodes_with_ready_pods(call, service, selector, room).await.into_iter().take(CANDIDATES) {
                own.extend(self.nodes.get(Some(name)).await);
                if own.iter().any(Node::is_preferred) {
                    break;
                }
            }
        }
        if own.is_empty() { NodeAddresses::pick(&self.nodes.get(None).await) } else { NodeAddresses::pick(&own) }
    }

    /// Just after a write, the slices are behind it. They still name the right Nodes unless the selector is new.
    async fn nodes_with_ready_pods(
        &self,
        call: &Call,
        service: &Service,
        selector: Selector,
        room: &mut Room,
    ) -> BTreeSet<String> {
        if selector == Selector::New
            && service.spec.selects_pods()
            && room.take_look_up()
            && let Ok(pods) = self.some_ready_pods(call, service).await
        {
            return pods.into_iter().filter_map(|pod| pod.spec?.node_name).collect();
        }
        let key = service.key();
        let mut slices = match self.index.slices_of(&key) {
            Some(slices) => slices,
            None if room.take_look_up() => self.slices_of(call, &key).await.unwrap_or_default(),
            None => self.index.last_slices_of(&key),
        };
        slices.retain(|slice| slice.is_of_family_for(service));
        if slices.iter().any(|slice| slice.is_current_for(service)) {
            slices.retain(|slice| slice.is_current_for(service));
        }
        slices.iter().flat_map(|slice| &slice.nodes).map(ToString::to_string).collect()
    }

    /// An address is worth giving even if the slices cannot be read.
    async fn target_numbers(&self, call: &Call, service: &Service) -> TargetNumbers {
        slice::target_numbers(service, &self.slices_of(call, &service.key()).await.unwrap_or_default())
    }

    /// The addresses, and whether some were left out. Nodes are read only for a Service that has node ports.
    async fn addresses(
        &self,
        call: &Call,
        service: Option<&Service>,
        selector: Selector,
        room: &mut Room,
    ) -> (Vec<Address>, bool) {
        let Some(service) = service else { return (Vec::new(), false) };
        let nodes = if service.spec.has_node_ports() {
            Box::pin(self.node_addresses(call, service, selector, room)).await
        } else {
            Default::default()
        };
        let most = room.addresses.clamp(FEW_ADDRESSES, limits::ADDRESSES_OF_ONE_SERVICE);
        let targets = if addresses::needs_target_numbers(service) {
            Box::pin(self.target_numbers(call, service)).await
        } else {
            Default::default()
        };
        let mut addresses = addresses::addresses(service, &self.settings.cluster_domain, &nodes, &targets, most + 1);
        let is_cut = addresses.len() > most;
        addresses.truncate(most);
        prefer_one(service, &mut addresses, &[]);
        room.addresses = room.addresses.saturating_sub(addresses.len());
        (addresses, is_cut)
    }

    pub async fn addresses_of(&self, call: &Call, service: &Service) -> Vec<Address> {
        self.addresses(call, Some(service), Selector::AsBefore, &mut Room::without_look_ups()).await.0
    }

    pub async fn address_service(&self, call: &Call, service: Service) -> Addressed<Service> {
        let (addresses, _) = self.addresses(call, Some(&service), Selector::AsBefore, &mut Room::default()).await;
        Addressed { addresses, value: service }
    }

    pub async fn address_services(&self, call: &Call, services: Vec<Service>) -> Vec<Addressed<Service>> {
        let mut room = Room::default();
        let mut addressed = Vec::with_capacity(services.len());
        for service in services {
            let (addresses, _) = self.addresses(call, Some(&service), Selector::AsBefore, &mut room).await;
            addressed.push(Addressed { addresses, value: service });
        }
        addressed
    }

    pub async fn address_verdicts(&self, call: &Call, verdicts: Vec<Readiness>) -> Vec<Addressed<Readiness>> {
        let mut room = Room::without_look_ups();
        let mut addressed = Vec::with_capacity(verdicts.len());
        for verdict in verdicts {
            let (mut addresses, _) =
                self.addresses(call, verdict.service.as_deref(), Selector::AsBefore, &mut room).await;
            if let Some(service) = verdict.service.as_ref().filter(|_| !verdict.dead_ports.is_empty()) {
                prefer_one(service, &mut addresses, &verdict.dead_ports);
            }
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
        let selector = if result.has_new_selector() { Selector::New } else { Selector::AsBefore };
        let (addresses, is_cut) = self.addresses(call, result.service.as_ref(), selector, room).await;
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
