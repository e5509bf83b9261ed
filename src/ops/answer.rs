//! What an operation returns: the whole answer, with its addresses, or an error with its details.

use std::sync::Arc;

use super::{Ops, concurrently};
use crate::{
    cluster::Call,
    model::{
        ensure::outcome::ServiceResult,
        error::Error,
        limits,
        readiness::Readiness,
        service::{
            Service,
            addresses::{self, Address, AddressKind, NO_NODE_ADDRESS},
        },
    },
};

/// Every Service gets at least this many addresses, however many those before it have had.
const FEW_ADDRESSES: usize = 16;
/// How many Services of one answer get their large annotations back. Each may have 256 KiB.
const MOST_RESTORED: usize = 64;

pub type Answer<T> = Result<T, CallError>;

/// A Service, or something that holds one, with the addresses of that Service.
#[derive(Clone, Debug)]
pub struct Addressed<T> {
    pub value: T,
    pub addresses: Vec<Address>,
}

#[derive(Debug)]
pub struct CallError {
    pub error: Error,
    pub detail: Option<Box<Detail>>,
}

#[derive(Debug)]
pub enum Detail {
    Readiness(Addressed<Readiness>),
    /// Those of a set that are not ready.
    Unready(Vec<Addressed<Readiness>>),
    /// What happened to each Service before the call failed.
    Partial(Vec<ServiceResult>),
}

impl<E: Into<Error>> From<E> for CallError {
    fn from(error: E) -> Self {
        Self { error: error.into(), detail: None }
    }
}

impl CallError {
    pub fn with_detail(error: Error, detail: Detail) -> Self {
        Self { error, detail: Some(Box::new(detail)) }
    }

    pub fn with_results(error: Error, results: Vec<ServiceResult>) -> Self {
        let error = match results.iter().filter(|result| result.error.is_some()).count() {
            0 | 1 => error,
            failed => error.note(format_args!("{failed} of {} Services failed", results.len())),
        };
        Self::with_detail(error, Detail::Partial(results))
    }
}

/// The results if none failed. Otherwise the first failure, with all the results in its details.
pub fn all_or_error(results: Vec<ServiceResult>) -> Answer<Vec<ServiceResult>> {
    match results.iter().find_map(ServiceResult::failure) {
        Some(error) => Err(CallError::with_results(error, results)),
        None => Ok(results),
    }
}

/// How many more addresses an answer may have.
struct Room(usize);

impl Default for Room {
    fn default() -> Self {
        Self(limits::ADDRESSES_IN_ONE_ANSWER)
    }
}

impl Ops {
    /// The addresses, and whether some were left out. Nodes are read only for a Service that has node ports.
    async fn addresses(&self, call: &Call, service: Option<&Service>, room: &mut Room) -> (Vec<Address>, bool) {
        let Some(service) = service else { return (Vec::new(), false) };
        let nodes = if service.spec.has_node_ports() {
            Box::pin(self.node_addresses(call, service)).await
        } else {
            Default::default()
        };
        let most = room.0.clamp(FEW_ADDRESSES, limits::ADDRESSES_OF_ONE_SERVICE);
        let mut addresses = addresses::addresses(service, &self.settings.cluster_domain, &nodes, most + 1);
        let is_cut = addresses.len() > most;
        addresses.truncate(most);
        room.0 = room.0.saturating_sub(addresses.len());
        (addresses, is_cut)
    }

    pub(super) async fn address_service(&self, call: &Call, service: Service) -> Addressed<Service> {
        Addressed { addresses: self.addresses(call, Some(&service), &mut Room::default()).await.0, value: service }
    }

    pub(super) async fn address_services(&self, call: &Call, services: Vec<Service>) -> Vec<Addressed<Service>> {
        let mut room = Room::default();
        let mut addressed = Vec::with_capacity(services.len());
        for service in services {
            addressed
                .push(Addressed { addresses: self.addresses(call, Some(&service), &mut room).await.0, value: service });
        }
        addressed
    }

    pub(super) async fn address_verdicts(&self, call: &Call, verdicts: Vec<Readiness>) -> Vec<Addressed<Readiness>> {
        let mut room = Room::default();
        let mut addressed = Vec::with_capacity(verdicts.len());
        for verdict in verdicts {
            let (addresses, _) = self.addresses(call, verdict.service.as_deref(), &mut room).await;
            addressed.push(Addressed { addresses, value: verdict });
        }
        addressed
    }

    pub(super) async fn address_result(&self, call: &Call, result: ServiceResult) -> Addressed<ServiceResult> {
        self.address_result_within(call, result, &mut Room::default()).await
    }

    pub(super) async fn address_results(
        &self,
        call: &Call,
        results: Vec<ServiceResult>,
    ) -> Vec<Addressed<ServiceResult>> {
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
    pub(super) async fn with_annotations(&self, call: &Call, mut service: Service) -> Service {
        if service.metadata.lacks_annotations
            && let Ok(Some(live)) = self.cluster.get(call, &service.key()).await
            && live.metadata.uid == service.metadata.uid
        {
            service.metadata.annotations = live.metadata.annotations;
        }
        service
    }

    pub(super) async fn restore_annotations(&self, call: &Call, verdicts: &mut [Readiness]) {
        let services = verdicts.iter_mut().filter_map(|verdict| verdict.service.as_mut());
        let mut reads = Vec::new();
        for service in services.filter(|service| service.metadata.lacks_annotations).take(MOST_RESTORED) {
            reads.push(async move { *service = Arc::new(self.with_annotations(call, Service::clone(service)).await) });
        }
        concurrently(reads).await;
    }
}
