//! Which list answers each need of the rules.

use k8s_openapi::api::{
    apps::v1 as apps,
    batch::v1::Job,
    core::v1 as core,
    networking::v1::{Ingress, NetworkPolicy},
};

use crate::{
    cluster::Query,
    model::{
        names::Namespace,
        verdict::snapshot::{Need, Rollout, RouteKind, WorkloadKind, gateway_api},
    },
};

/// `None` for a need that no one list answers.
pub fn query_for(need: &Need, namespace: &Namespace) -> Option<Query> {
    let here = Some(namespace);
    Some(match need {
        Need::Pods(labels) => Query::all::<core::Pod>(here).labelled(labels.clone()),
        Need::Workloads(WorkloadKind::Deployment) => Query::all::<apps::Deployment>(here),
        Need::Workloads(WorkloadKind::StatefulSet) => Query::all::<apps::StatefulSet>(here),
        Need::Workloads(WorkloadKind::DaemonSet) => Query::all::<apps::DaemonSet>(here),
        Need::Workloads(WorkloadKind::Job) => Query::all::<Job>(here),
        Need::Workloads(WorkloadKind::Rollout) => Query::of(Rollout::API_VERSION, Rollout::RESOURCE, here),
        Need::Routes(RouteKind::Ingress) => Query::all::<Ingress>(here),
        Need::Routes(RouteKind::Http) => Query::of(gateway_api::API_VERSION, "httproutes", here),
        Need::Routes(RouteKind::Grpc) => Query::of(gateway_api::API_VERSION, "grpcroutes", here),
        Need::Gateway(gateway) => {
            let namespace = Namespace::new(&gateway.namespace).ok()?;
            Query::of(gateway_api::API_VERSION, "gateways", Some(&namespace)).named(&gateway.name)
        }
        Need::Services => Query::all::<core::Service>(here),
        Need::Events => Query::all::<core::Event>(here),
        Need::Claims => Query::all::<core::PersistentVolumeClaim>(here),
        Need::NetworkPolicies => Query::all::<NetworkPolicy>(here),
        Need::Nodes => Query::all::<core::Node>(None),
        Need::Node(name) => Query::all::<core::Node>(None).named(name),
        Need::Namespace => Query::all::<core::Namespace>(None).named(namespace.as_str()).metadata_only(),
        Need::ServicesWithExternalIps
        | Need::PodsElsewhere(_)
        | Need::Log { .. }
        | Need::Probe { .. }
        | Need::Reach { .. } => return None,
    })
}
