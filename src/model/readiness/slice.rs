//! An EndpointSlice, reduced to what the readiness verdict needs.

use std::{
    collections::BTreeSet,
    hash::{DefaultHasher, Hash, Hasher},
};

use serde::Deserialize;

use crate::model::{
    app::record::GENERATION_LABEL,
    service::{IpFamily, Metadata, Port, Protocol, Service},
};

pub const SERVICE_LABEL: &str = "kubernetes.io/service-name";
pub const MANAGER_LABEL: &str = "endpointslice.kubernetes.io/managed-by";
pub const CONTROLLER: &str = "endpointslice-controller.k8s.io";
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
    /// The name and protocol of each port that every endpoint here serves. One with no number carries no traffic.
    ports: Box<[(Box<str>, Protocol)]>,
    pub endpoints: Box<[Endpoint]>,
    /// Some of the Nodes that have a ready endpoint.
    pub nodes: Box<[Box<str>]>,
}

#[derive(Clone, Debug, PartialEq)]
enum Source {
    /// The EndpointSlice controller, for the Service with this UID at this generation.
    Selector {
        owner: Box<str>,
        generation: Option<Box<str>>,
    },
    /// Copied from an Endpoints object, labels and all.
    Mirror {
        generation: Option<Box<str>>,
        by_controller: bool,
    },
    Other,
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
    /// Whether this slice describes `service` as it is now.
    pub fn is_current_for(&self, service: &Service) -> bool {
        match &self.source {
            // The controller leaves its slices behind when a Service loses its selector.
            Source::Selector { owner, generation } => {
                service.spec.selects_pods()
                    && **owner == service.metadata.uid
                    && generation.as_deref() == service.metadata.labels.get(GENERATION_LABEL).map(String::as_str)
            }
            Source::Mirror { .. } => !service.spec.selects_pods(),
            Source::Other => true,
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

    pub fn serves(&self, port: &Port) -> bool {
        self.ports.iter().any(|(name, protocol)| **name == port.name && *protocol == port.protocol)
    }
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
        let source = match label(MANAGER_LABEL) {
            Some(CONTROLLER) => {
                let owner = metadata.owner_references.iter().find(|owner| owner.kind == "Service");
                let owner = owner.map_or("", |owner| &owner.uid).into();
                Source::Selector { owner, generation: label(GENERATION_LABEL).map(Box::from) }
            }
            Some(MIRRORING_CONTROLLER) => Source::Mirror {
                generation: label(GENERATION_LABEL).map(Box::from),
                by_controller: label(ENDPOINTS_MANAGER_LABEL) == Some(ENDPOINTS_CONTROLLER),
            },
            _ => Source::Other,
        };
        let endpoints = endpoints.unwrap_or_default();
        let ready = endpoints.iter().filter(|&wire| Endpoint::from(wire).is_ready());
        let nodes: BTreeSet<&str> = ready.filter_map(|wire| wire.node_name.as_deref()).collect();
        let numbered = ports.into_iter().flatten().filter(|port| port.port.is_some());
        Self {
            family: address_type.unwrap_or(IpFamily::V4),
            nodes: nodes.into_iter().take(MOST_NODES).map(Box::from).collect(),
            namespace: metadata.namespace.as_str().into(),
            name: metadata.name.as_str().into(),
            service: label(SERVICE_LABEL).unwrap_or_default().into(),
            source,
            ports: numbered
                .map(|port| (port.name.unwrap_or_default().into(), port.protocol.unwrap_or_default()))
                .collect(),
            endpoints: endpoints.iter().map(Endpoint::from).collect(),
        }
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
