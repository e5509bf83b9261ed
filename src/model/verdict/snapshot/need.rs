//! One thing that a rule wants to have read.

use std::sync::Arc;

use k8s_openapi::api::{apps::v1 as apps, batch::v1::Job, core::v1 as core, networking::v1 as networking};
use serde::de::{DeserializeOwned, IgnoredAny};

use super::{
    Claim, DeletedJob, Event, Gateway, GatewayName, Kept, NetworkPolicy, OtherService, Pod, Probe, Rollout, Route,
    RouteKind, Workload, WorkloadKind,
    gateway_api::{WireGateway, WireRoute},
};
use crate::model::{
    finding::FailedRun,
    names::Labels,
    service::{Service, nodes::Node},
};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Need {
    // Lists that a wait watches.
    /// Those with these labels. The answer may have others too.
    Pods(Labels),
    Workloads(WorkloadKind),
    Routes(RouteKind),
    Gateway(GatewayName),
    Services,
    Events,

    // Lists that are read once.
    Claims,
    NetworkPolicies,
    Nodes,
    Node(String),
    /// The namespace itself.
    Namespace,

    // Other reads.
    /// Those of all namespaces, as far as the caller may know.
    ServicesWithExternalIps,
    /// The other namespaces that have Pods with these labels.
    PodsElsewhere(Labels),
    Log {
        pod: String,
        container: String,
        run: FailedRun,
        lines: usize,
    },
    /// The answer holds until one of the Pod's containers starts again.
    Probe {
        probe: Probe,
        pod_uid: String,
        restart_count: i32,
    },
    /// The answer holds until the Service's version or the fingerprint of its endpoints changes.
    Reach {
        service: String,
        version: u64,
        endpoints: u64,
        /// These are not tried.
        dead_ports: Vec<String>,
    },
}

impl Need {
    pub fn is_watchable(&self) -> bool {
        use Need::*;
        matches!(self, Pods(_) | Workloads(_) | Routes(_) | Gateway(_) | Services | Events)
    }

    /// For a message: "the Pods could not be looked up".
    pub(super) fn what(&self) -> &'static str {
        match self {
            Self::Pods(_) | Self::PodsElsewhere(_) => "Pods",
            Self::Workloads(kind) => kind.plural(),
            Self::Routes(kind) => kind.plural(),
            Self::Gateway(_) => "Gateways",
            Self::Services | Self::ServicesWithExternalIps | Self::Reach { .. } => "Services",
            Self::Events => "Events",
            Self::Claims => "PersistentVolumeClaims",
            Self::NetworkPolicies => "NetworkPolicies",
            Self::Nodes | Self::Node(_) => "Nodes",
            Self::Namespace => "Namespaces",
            Self::Log { .. } => "logs",
            Self::Probe { .. } => "Pods' ports",
        }
    }

    /// What to keep of one object of this list. `None` if no rule would read it.
    pub fn reduce(&self, json: &str) -> serde_json::Result<Option<Arc<dyn Kept>>> {
        fn keep<K: DeserializeOwned, T: Kept>(
            json: &str,
            reduce: fn(K) -> T,
        ) -> serde_json::Result<Option<Arc<dyn Kept>>> {
            Ok(Some(Arc::new(reduce(serde_json::from_str(json)?))))
        }
        match self {
            Self::Pods(_) => keep::<core::Pod, _>(json, Pod::from),
            Self::Workloads(WorkloadKind::Deployment) => keep::<apps::Deployment, _>(json, Workload::from),
            Self::Workloads(WorkloadKind::StatefulSet) => keep::<apps::StatefulSet, _>(json, Workload::from),
            Self::Workloads(WorkloadKind::DaemonSet) => keep::<apps::DaemonSet, _>(json, Workload::from),
            Self::Workloads(WorkloadKind::Job) => keep::<Job, _>(json, Workload::from),
            Self::Workloads(WorkloadKind::Rollout) => keep::<Rollout, _>(json, Workload::from),
            Self::Routes(RouteKind::Ingress) => keep::<networking::Ingress, _>(json, Route::from),
            Self::Routes(RouteKind::Http) => keep(json, WireRoute::into_http),
            Self::Routes(RouteKind::Grpc) => keep(json, WireRoute::into_grpc),
            Self::Gateway(_) => keep::<WireGateway, _>(json, Gateway::from),
            Self::Services => keep::<Service, _>(json, OtherService::from),
            Self::Events => {
                let event = Event::from(serde_json::from_str::<core::Event>(json)?);
                Ok(event.is_of_use().then(|| Arc::new(event) as _))
            }
            Self::Claims => keep::<core::PersistentVolumeClaim, _>(json, Claim::from),
            Self::NetworkPolicies => keep::<networking::NetworkPolicy, _>(json, NetworkPolicy::from),
            Self::Nodes | Self::Node(_) => keep::<core::Node, _>(json, Node::from),
            // It is enough to know that the object is there.
            _ => keep(json, |_: IgnoredAny| ()),
        }
    }

    /// What to keep for a while of an object that has been deleted.
    pub fn reduce_deleted(&self, json: &str) -> Option<Arc<dyn Kept>> {
        let job = (*self == Self::Workloads(WorkloadKind::Job)).then(|| serde_json::from_str::<Job>(json).ok())??;
        let job = Workload::from(job);
        job.ending.is_some().then(|| Arc::new(DeletedJob(job)) as _)
    }
}
