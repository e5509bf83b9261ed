//! What an operation returns: the whole answer, with its addresses, or an error with its details.

use super::Ops;
use crate::{
    cluster::Call,
    model::{
        ensure::outcome::ServiceResult,
        error::Error,
        readiness::Readiness,
        service::{
            Service,
            addresses::{self, Address, AddressKind, NO_NODE_ADDRESS},
        },
    },
};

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

impl Ops {
    /// Nodes are read only for a Service that has node ports.
    async fn addresses(&self, call: &Call, service: Option<&Service>) -> Vec<Address> {
        let Some(service) = service else { return Vec::new() };
        let nodes =
            if service.spec.has_node_ports() { self.node_addresses(call, service).await } else { Default::default() };
        addresses::addresses(service, &self.settings.cluster_domain, &nodes)
    }

    pub(super) async fn address_service(&self, call: &Call, service: Service) -> Addressed<Service> {
        Addressed { addresses: self.addresses(call, Some(&service)).await, value: service }
    }

    pub(super) async fn address_verdicts(&self, call: &Call, verdicts: Vec<Readiness>) -> Vec<Addressed<Readiness>> {
        let mut addressed = Vec::with_capacity(verdicts.len());
        for verdict in verdicts {
            addressed
                .push(Addressed { addresses: self.addresses(call, verdict.service.as_deref()).await, value: verdict });
        }
        addressed
    }

    pub(super) async fn address_result(&self, call: &Call, mut result: ServiceResult) -> Addressed<ServiceResult> {
        let addresses = self.addresses(call, result.service.as_ref()).await;
        if result.service.as_ref().is_some_and(|service| service.spec.has_node_ports())
            && addresses.iter().all(|address| address.kind != AddressKind::NodePort)
        {
            result.warnings.push(NO_NODE_ADDRESS.into());
        }
        Addressed { value: result, addresses }
    }

    pub(super) async fn address_results(
        &self,
        call: &Call,
        results: Vec<ServiceResult>,
    ) -> Vec<Addressed<ServiceResult>> {
        let mut addressed = Vec::with_capacity(results.len());
        for result in results {
            addressed.push(self.address_result(call, result).await);
        }
        addressed
    }
}
