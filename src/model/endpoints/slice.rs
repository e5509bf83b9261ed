//! An EndpointSlice, reduced to what the readiness verdict needs.

use std::{
    collections::BTreeSet,
    hash::{DefaultHasher, Hash, Hasher},
    sync::Arc,
};

use k8s_openapi::jiff::Timestamp;
use serde::Deserialize;

use super::listing::Listed;
use crate::model::{
    app::record::GENERATION_LABEL,
    limits,
    names::ServiceKey,
    service::{IpFamily, Metadata, Port, Protocol, Service, addresses::TargetNumbers},
};

pub const SERVICE_LABEL: &str = "kubernetes.io/service-name";
pub const MANAGER_LABEL: &str = "endpointslice.kubernetes.io/managed-by";
pub const CONTROLLER: &str = "endpointslice-controller.k8s.io";
pub const OWN_MANAGER: &str = "svcops";
const MIRRORING_CONTROLLER: &str = "endpointslicemirroring-controller.k8s.io";
/// From Kubernetes 1.33 on, the Endpoints controller puts this on what it writes, and mirroring copies it.
const ENDPOINTS_MANAGER_LABEL: &str = "endpoints.kubernetes.io/managed-by";
const ENDPOINTS_CONTROLLER: &str = "endpoint-controller";
/// A few are enough to choose a node address from.
const MOST_NODES: usize = 8;

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(from = "Wire")]
pub struct Slice {
    pub namespace: Box<str>,
    pub name: Box<str>,
    /// Empty if the slice belongs to no Service.
    pub service: Box<str>,
    source: Source,
    /// `FQDN` is `Other`.
    pub family: IpFamily,
    /// The name, protocol and number of each port that every endpoint here serves. One with no number carries no traffic.
    ports: Box<[(Box<str>, Protocol, i32)]>,
    pub endpoints: Box<[Endpoint]>,
    /// The first of those that are not terminating, for a verdict to name.
    pub listed: Arc<[Listed]>,
    /// Some of the Nodes that have a ready endpoint.
    pub nodes: Box<[Box<str>]>,
    pub written_at: Option<Timestamp>,
}

#[derive(Clone, Debug, PartialEq)]
enum Source {
    /// The EndpointSlice controller, for the Service with this UID at this generation.
    Selector { owner: Box<str>, generation: Option<Box<str>> },
    /// svcops, for the endpoints that the definition of such a Service lists.
    Own { owner: Box<str>, generation: Option<Box<str>> },
    /// Copied from an Endpoints object, labels and all.
    Mirror { generation: Option<Box<str>>, by_controller: bool },
    /// Written by hand, or by another controller.
    Other {
        /// The UID of the Service that owns it, if one does.
        owner: Option<Box<str>>,
    },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Endpoint {
    /// A hash of the Pod's identity, or of the address where there is no Pod. It is the same in every slice.
    pub id: u64,
    pub serving: bool,
    pub terminating: bool,
    pub is_pod: bool,
}

impl Endpoint {
    pub fn is_ready(self) -> bool {
        self.serving && !self.terminating
    }
}

impl Slice {
    /// Its own namespace and name.
    pub fn key(&self) -> ServiceKey {
        ServiceKey::stored(&self.namespace, &self.name)
    }

    /// Whether this slice describes `service` as it is now.
    pub fn is_current_for(&self, service: &Service) -> bool {
        let is_for_it = |owner: &str, generation: &Option<Box<str>>| {
            owner == service.metadata.uid
                && generation.as_deref() == service.metadata.labels.get(GENERATION_LABEL).map(String::as_str)
        };
        match &self.source {
            // The controller leaves its slices behind when a Service loses its selector.
            Source::Selector { owner, generation } => service.spec.selects_pods() && is_for_it(owner, generation),
            Source::Own { owner, generation } => !service.spec.selects_pods() && is_for_it(owner, generation),
            Source::Mirror { .. } => !service.spec.selects_pods(),
            Source::Other { .. } => true,
        }
    }

    /// Whether proxies and DNS use this slice for `service`.
    pub fn is_of_family_for(&self, service: &Service) -> bool {
        let families = &service.spec.ip_families;
        !matches!(self.family, IpFamily::Other(_)) && (families.is_empty() || families.contains(&self.family))
    }

    /// Whether its Pods are those of a selector that the Service no longer has. The Endpoints object stays as its controller
    /// last wrote it, and is mirrored from then on, so its Pods stay listed long after they have gone.
    pub fn has_leftover_pods(&self, service: &Service) -> bool {
        let Source::Mirror { generation, by_controller } = &self.source else { return false };
        let current = service.metadata.labels.get(GENERATION_LABEL).map(String::as_str);
        *by_controller || generation.as_deref().is_some_and(|generation| Some(generation) != current)
    }

    /// Whether it takes a share of the traffic that is meant for the Pods of `service`, or for the IPs that its definition lists.
    /// One that an earlier Service of that name owns is about to be collected.
    pub fn is_foreign_to(&self, service: &Service) -> bool {
        let lists_ips = || !service.spec.selects_pods() && !service.metadata.own_endpoints().is_empty();
        let is_foreign = match &self.source {
            Source::Own { .. } => false,
            Source::Mirror { .. } => lists_ips(),
            Source::Selector { owner, .. } => lists_ips() && **owner == service.metadata.uid,
            Source::Other { owner } => {
                (service.spec.selects_pods() || lists_ips())
                    && owner.as_deref().is_none_or(|owner| owner == service.metadata.uid)
            }
        };
        is_foreign && self.gets_traffic_of(service)
    }

    /// Whether svcops wrote it.
    pub fn is_own(&self) -> bool {
        matches!(self.source, Source::Own { .. })
    }

    /// Proxies use a slice even while it is behind the Service's latest change.
    pub fn gets_traffic_of(&self, service: &Service) -> bool {
        self.receivers(service).next().is_some()
    }

    /// The endpoints to which proxies send the traffic of `service`.
    pub fn receivers(&self, service: &Service) -> impl Iterator<Item = &Endpoint> {
        let (is_used, publishes_all) = (self.is_of_family_for(service), service.spec.publish_not_ready_addresses);
        self.endpoints.iter().filter(move |endpoint| is_used && (publishes_all || endpoint.is_ready()))
    }

    /// Whether the EndpointSlice controller wrote it, so that it lists only selected Pods.
    pub fn is_from_selector(&self) -> bool {
        matches!(self.source, Source::Selector { .. })
    }

    pub fn serves(&self, port: &Port) -> bool {
        self.number_of(port).is_some()
    }

    fn number_of(&self, port: &Port) -> Option<i32> {
        let own = self.ports.iter().find(|(name, protocol, _)| **name == port.name && *protocol == port.protocol);
        own.map(|&(.., number)| number)
    }
}

/// The numbers on which all of a Service's Pods agree.
pub fn target_numbers(service: &Service, slices: &[Arc<Slice>]) -> TargetNumbers {
    let current = || slices.iter().filter(|slice| slice.is_current_for(service) && !slice.endpoints.is_empty());
    let agreed = |port: &Port| {
        let mut numbers = current().filter_map(|slice| slice.number_of(port));
        let first = numbers.next()?;
        numbers.all(|number| number == first).then(|| (port.name.clone(), first))
    };
    service.spec.ports.iter().filter_map(agreed).collect()
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Wire {
    metadata: Metadata,
    address_type: Option<IpFamily>,
    ports: Option<Vec<WirePort>>,
    endpoints: Option<Vec<WireEndpoint>>,
}

#[derive(Deserialize)]
struct WirePort {
    name: Option<String>,
    protocol: Option<Protocol>,
    port: Option<i32>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct WireEndpoint {
    addresses: Vec<String>,
    conditions: Conditions,
    target_ref: Option<Target>,
    node_name: Option<String>,
}

#[derive(Default, Deserialize)]
struct Conditions {
    ready: Option<bool>,
    serving: Option<bool>,
    terminating: Option<bool>,
}

#[derive(Default, Deserialize, Hash)]
#[serde(default)]
struct Target {
    name: String,
    uid: String,
}

impl From<Wire> for Slice {
    fn from(Wire { metadata, address_type, ports, endpoints }: Wire) -> Self {
        let label = |key: &str| metadata.labels.get(key).map(String::as_str);
        let owner = metadata.owner_references.iter().find(|owner| owner.kind == "Service");
        let owner = owner.map(|owner| owner.uid.as_str().into());
        let source = match label(MANAGER_LABEL) {
            Some(CONTROLLER) => Source::Selector {
                owner: owner.unwrap_or_default(),
                generation: label(GENERATION_LABEL).map(Box::from),
            },
            Some(OWN_MANAGER) => {
                Source::Own { owner: owner.unwrap_or_default(), generation: label(GENERATION_LABEL).map(Box::from) }
            }
            Some(MIRRORING_CONTROLLER) => Source::Mirror {
                generation: label(GENERATION_LABEL).map(Box::from),
                by_controller: label(ENDPOINTS_MANAGER_LABEL) == Some(ENDPOINTS_CONTROLLER),
            },
            _ => Source::Other { owner },
        };
        let endpoints = endpoints.unwrap_or_default();
        let ready = endpoints.iter().filter(|&wire| Endpoint::from(wire).is_ready());
        let nodes: BTreeSet<&str> = ready.filter_map(|wire| wire.node_name.as_deref()).collect();
        let numbered = |port: WirePort| {
            Some((port.name.unwrap_or_default().into(), port.protocol.unwrap_or_default(), port.port?))
        };
        Self {
            family: address_type.unwrap_or(IpFamily::V4),
            nodes: nodes.into_iter().take(MOST_NODES).map(Box::from).collect(),
            namespace: metadata.namespace.as_str().into(),
            name: metadata.name.as_str().into(),
            service: label(SERVICE_LABEL).unwrap_or_default().into(),
            source,
            written_at: metadata.managed_fields.latest_time(),
            ports: ports.into_iter().flatten().filter_map(numbered).collect(),
            endpoints: endpoints.iter().map(Endpoint::from).collect(),
            listed: endpoints.iter().filter_map(WireEndpoint::listed).take(limits::ENDPOINTS_OF_ONE_VERDICT).collect(),
        }
    }
}

impl WireEndpoint {
    fn listed(&self) -> Option<Listed> {
        let endpoint = Some(Endpoint::from(self)).filter(|endpoint| !endpoint.terminating)?;
        Some(Listed {
            ip: self.addresses.first()?.parse().ok()?,
            pod: self.target_ref.as_ref().map_or("", |target| &target.name).into(),
            node: self.node_name.as_deref().unwrap_or_default().into(),
            is_ready: endpoint.is_ready(),
        })
    }
}

impl From<&WireEndpoint> for Endpoint {
    fn from(wire: &WireEndpoint) -> Self {
        let mut hasher = DefaultHasher::new();
        match wire.target_ref.as_ref().filter(|target| !target.name.is_empty() || !target.uid.is_empty()) {
            Some(target) => target.hash(&mut hasher),
            None => wire.addresses.first().hash(&mut hasher),
        }
        let Conditions { ready, serving, terminating } = wire.conditions;
        // With publishNotReadyAddresses, `ready` is always true; `serving` tells the truth.
        Self {
            id: hasher.finish(),
            serving: serving.or(ready).unwrap_or(true),
            terminating: terminating == Some(true),
            is_pod: wire.target_ref.is_some(),
        }
    }
}
