//! An EndpointSlice, reduced to what the readiness verdict needs.

use std::hash::{DefaultHasher, Hash, Hasher};

use serde::Deserialize;

use crate::model::{
    app::record::GENERATION_LABEL,
    service::{Metadata, Service},
};

pub const SERVICE_LABEL: &str = "kubernetes.io/service-name";
pub const MANAGER_LABEL: &str = "endpointslice.kubernetes.io/managed-by";
pub const CONTROLLER: &str = "endpointslice-controller.k8s.io";
const MIRRORING_CONTROLLER: &str = "endpointslicemirroring-controller.k8s.io";

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(from = "Wire")]
pub struct Slice {
    pub namespace: Box<str>,
    pub name: Box<str>,
    /// Empty if the slice belongs to no Service.
    pub service: Box<str>,
    source: Source,
    /// The names of the ports that every endpoint here serves.
    pub ports: Box<[Box<str>]>,
    pub endpoints: Box<[Endpoint]>,
}

#[derive(Clone, Debug, PartialEq)]
enum Source {
    /// The EndpointSlice controller, for the Service with this UID at this generation.
    Selector {
        owner: Box<str>,
        generation: Option<Box<str>>,
    },
    /// Copied from an Endpoints object.
    Mirror,
    Other,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Endpoint {
    /// A hash of the Pod's identity, or of the address where there is no Pod. It is the same in every slice.
    pub id: u64,
    pub serving: bool,
    pub terminating: bool,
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
            Source::Mirror => !service.spec.selects_pods(),
            Source::Other => true,
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Wire {
    metadata: Metadata,
    ports: Option<Vec<WirePort>>,
    endpoints: Option<Vec<WireEndpoint>>,
}

#[derive(Deserialize)]
struct WirePort {
    name: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct WireEndpoint {
    addresses: Vec<String>,
    conditions: Conditions,
    target_ref: Option<Target>,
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
    fn from(Wire { metadata, ports, endpoints }: Wire) -> Self {
        let label = |key: &str| metadata.labels.get(key).map(String::as_str);
        let source = match label(MANAGER_LABEL) {
            Some(CONTROLLER) => {
                let owner = metadata.owner_references.iter().find(|owner| owner.kind == "Service");
                let owner = owner.map_or("", |owner| &owner.uid).into();
                Source::Selector { owner, generation: label(GENERATION_LABEL).map(Box::from) }
            }
            Some(MIRRORING_CONTROLLER) => Source::Mirror,
            _ => Source::Other,
        };
        Self {
            namespace: metadata.namespace.as_str().into(),
            name: metadata.name.as_str().into(),
            service: label(SERVICE_LABEL).unwrap_or_default().into(),
            source,
            ports: ports.into_iter().flatten().map(|port| port.name.unwrap_or_default().into()).collect(),
            endpoints: endpoints.iter().flatten().map(Endpoint::from).collect(),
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
        Self { id: hasher.finish(), serving: serving.or(ready).unwrap_or(true), terminating: terminating == Some(true) }
    }
}
