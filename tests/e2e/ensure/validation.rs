//! Bad requests are refused with the field's path, and cost the cluster nothing.

use svcops::pb;
use tonic::Code;

use crate::support::*;

on_both!(
    a_bad_definition_names_its_field,
    bad_names_and_durations_name_their_field,
    the_clusters_own_complaints_name_the_field
);

async fn a_bad_definition_names_its_field(w: World) {
    let cluster_ip = || web("ClusterIP");
    for (field, definition) in [
        ("name", service("Web", "ClusterIP")),
        ("name", service("../secrets", "ClusterIP")),
        ("labels[a b]", pb::ServiceDefinition { labels: map("a b=1"), ..cluster_ip() }),
        ("annotations[/]", cluster_ip().annotated("/=1")),
        (
            "ownerReferences[0].uid",
            pb::ServiceDefinition { owner_references: vec![Default::default()], ..cluster_ip() },
        ),
        ("spec.ports", pb::ServiceDefinition { spec: None, ..cluster_ip() }),
        ("spec.type", web("nodeport")),
        ("spec.selector[app]", cluster_ip().with(|s| s.selector = map("app=a!"))),
        ("spec.ports[0].port", cluster_ip().with(|s| s.ports[0].port = 70_000)),
        ("spec.ports[0].protocol", cluster_ip().with(|s| s.ports[0].protocol = "HTTP".into())),
        ("spec.ports[0].nodePort", cluster_ip().with(|s| s.ports[0].node_port = 30_001)),
        ("spec.ports[0].targetPort", cluster_ip().with(|s| s.ports[0] = named_target("http", 80, "8080"))),
        ("spec.ports[1].name", cluster_ip().with(|s| s.ports.push(port("", 81)))),
        ("spec.ports[1].port", cluster_ip().with(|s| s.ports.push(port("again", 80)))),
        ("spec.clusterIP", cluster_ip().with(|s| s.cluster_ip = "none".into())),
        ("spec.clusterIP", web("NodePort").with(|s| s.cluster_ip = "None".into())),
        ("spec.externalName", web("ExternalName").with(|s| s.external_name.clear())),
        ("spec.externalTrafficPolicy", cluster_ip().with(|s| s.external_traffic_policy = "Local".into())),
        (
            "spec.loadBalancerSourceRanges[0]",
            web("LoadBalancer").with(|s| s.load_balancer_source_ranges = vec!["all".into()]),
        ),
        ("spec.sessionAffinityTimeoutSeconds", cluster_ip().with(|s| s.session_affinity_timeout_seconds = 5)),
    ] {
        bad_field(w.try_ensure(definition, |_| ()).await, &format!("service.{field}"));
    }
    assert_eq!(w.count().await, (0, 0));
}

async fn bad_names_and_durations_name_their_field(w: World) {
    bad_field(w.try_ensure(web("ClusterIP"), |r| r.namespace.clear()).await, "namespace");
    bad_field(w.try_ensure(web("ClusterIP"), |r| r.namespace += "/pods?x=").await, "namespace");
    bad_field(w.try_ensure(web("ClusterIP"), |r| r.label_scheme = 9).await, "label_scheme");
    bad_field(w.try_ensure(web("ClusterIP"), |r| r.source = None).await, "service");
    bad_field(w.wait("a/b", 1.0, Default::default()).await, "name");
    bad_field(
        w.wait("web", 1.0, pb::ReadinessPolicy { min_ready_endpoints: Some(-1), ..Default::default() }).await,
        "policy.min_ready_endpoints",
    );
    bad_field(w.export(1.0, |r| r.timeout = Some(prost_types::Duration { seconds: -1, nanos: 0 })).await, "timeout");
    bad_field(w.export(1.0, |r| r.cluster_id = "a.b".into()).await, "cluster_id");
    refused(
        w.wait("web", 3601.0, Default::default()).await,
        Code::ResourceExhausted,
        "LIMIT_EXCEEDED",
        "at most 3600s",
    );
    assert_eq!(w.count().await, (0, 0));
}

async fn the_clusters_own_complaints_name_the_field(w: World) {
    bad_field(
        w.try_ensure(web("NodePort").with(|s| s.ports[0].node_port = 80), |_| ()).await,
        "service.spec.ports[0].nodePort",
    );
    bad_field(w.try_ensure(service("1st", "ClusterIP"), |_| ()).await, "service.name");
    assert_eq!(w.read("web").await, None);
}
