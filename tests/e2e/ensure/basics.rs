//! EnsureService: what is written, what is kept, and what it costs.

use serde_json::json;
use svcops::pb::{self, AddressKind, Outcome::*};
use tonic::Code;

use crate::support::{pods::NODE_IP, *};

on_both!(
    an_unchanged_service_costs_one_read_and_a_changed_one_one_write,
    an_allocated_cluster_ip_is_kept,
    an_allocated_node_port_is_kept_with_no_write,
    renaming_a_port_keeps_its_node_port,
    another_controllers_metadata_survives,
    metadata_that_is_no_longer_sent_is_removed,
    drift_in_ports_and_selector_is_repaired_and_listed,
    one_port_number_can_have_two_protocols,
    every_change_of_type_works_or_names_the_immutable_field,
    a_pinned_node_port_and_a_full_quota_do_not_stop_an_update,
    a_dual_stack_service_keeps_both_ips_until_it_is_made_single_stack,
    a_load_balancer_keeps_its_class_and_health_check_port,
    a_dry_run_writes_nothing_and_hides_made_up_allocations,
    update_only_creates_nothing,
    results_carry_every_address,
    only_changes_to_the_spec_raise_the_generation,
    get_returns_the_whole_object,
);

async fn an_unchanged_service_costs_one_read_and_a_changed_one_one_write(w: World) {
    assert_eq!((w.ensure(web("ClusterIP")).await.outcome(), w.count().await), (Created, (1, 1)));
    assert_eq!((w.ensure(web("ClusterIP")).await.outcome(), w.count().await), (Unchanged, (1, 0)));
    assert_eq!(
        (w.ensure(web("ClusterIP").with(|s| s.ports.push(port("https", 443)))).await.outcome(), w.count().await),
        (Updated, (1, 1))
    );
}

async fn an_allocated_cluster_ip_is_kept(w: World) {
    let first = w.ensure(web("ClusterIP").with(|s| s.cluster_ips = vec![String::new()])).await;
    let second = w.ensure(web("ClusterIP")).await;
    assert!(first.spec().cluster_ip.starts_with("10.96."));
    assert_eq!((second.outcome(), second.spec()), (Unchanged, first.spec()));
}

async fn an_allocated_node_port_is_kept_with_no_write(w: World) {
    let first = w.ensure(web("NodePort")).await;
    w.count().await;
    let second = w.ensure(web("NodePort")).await;
    assert!(first.spec().ports[0].node_port >= 30_000);
    assert_eq!((second.outcome(), second.spec(), w.count().await.1), (Unchanged, first.spec(), 0));
}

async fn renaming_a_port_keeps_its_node_port(w: World) {
    let node_port = w.ensure(web("NodePort")).await.spec().ports[0].node_port;
    for edited in [port("www", 80), port("www", 8080)] {
        let result = w.force(web("NodePort").with(|s| s.ports = vec![edited])).await;
        assert_eq!((result.outcome(), result.spec().ports[0].node_port), (Updated, node_port));
    }
}

async fn another_controllers_metadata_survives(w: World) {
    w.ensure(web("ClusterIP")).await;
    let theirs = json!({"annotations": {"theirs": "1"}, "labels": {"theirs": "2"}, "finalizers": ["example.com/lb"]});
    w.edit("web", json!({"metadata": theirs})).await;
    assert_eq!(w.ensure(web("ClusterIP")).await.outcome(), Unchanged);

    let result = w.force(web("ClusterIP").annotated("ours=3").with(|s| s.ports[0].port = 81)).await;
    let live = result.live();
    assert_eq!((result.outcome(), &*live.annotations["theirs"], &*live.labels["theirs"]), (Updated, "1", "2"));
    assert_eq!(live.finalizers, ["example.com/lb"]);
}

async fn metadata_that_is_no_longer_sent_is_removed(w: World) {
    w.insert("parent", "").await;
    let uid = w.read("parent").await.unwrap()["metadata"]["uid"].as_str().unwrap().into();
    let owner = pb::OwnerReference {
        api_version: "v1".into(),
        kind: "Service".into(),
        name: "parent".into(),
        uid,
        ..Default::default()
    };
    let first = pb::ServiceDefinition {
        labels: map("a=1,svcops/app=other"),
        owner_references: vec![owner],
        ..web("ClusterIP")
    };
    let first = w.ensure(first.annotated("a=1,svcops/managed=junk")).await;
    assert_eq!((&*first.live().app, first.live().owner_references.len()), ("web", 1));

    let second = w.ensure(web("ClusterIP").annotated("b=2")).await;
    assert_eq!(second.live().annotations.keys().collect::<Vec<_>>(), ["b", "svcops/managed"]);
    assert_eq!(second.live().labels, map("svcops/app=web,svcops/generation=1"));
    let paths: Vec<_> = second.changes.iter().map(|change| change.path.as_str()).collect();
    assert_eq!(
        paths,
        ["metadata.labels[a]", "metadata.annotations[a]", "metadata.annotations[b]", "metadata.ownerReferences"]
    );
}

async fn drift_in_ports_and_selector_is_repaired_and_listed(w: World) {
    let first = w.ensure(web("ClusterIP")).await;
    let ports = json!([{"name": "http", "port": 81}, {"name": "debug", "port": 9000}]);
    w.edit("web", json!({"spec": {"ports": ports, "selector": {"track": "canary"}}})).await;

    let repaired = w.try_ensure(web("ClusterIP"), |r| r.allow = strings(&["PORT_REMOVED"])).await.unwrap();
    assert_eq!((repaired.outcome(), repaired.spec()), (Updated, first.spec()));
    assert_eq!(repaired.changes[0].path, "spec.ports");
    let (before, after) = (r#"{"app":"web","track":"canary"}"#.into(), r#"{"app":"web"}"#.into());
    assert_eq!(repaired.changes[1..], [pb::FieldChange { path: "spec.selector".into(), before, after }]);
    assert_eq!((found(&repaired.risks), repaired.warnings.len()), (vec!["PORT_REMOVED"], 0));
}

async fn one_port_number_can_have_two_protocols(w: World) {
    w.ensure(web("NodePort").with(|s| s.ports = vec![port("dns", 53)])).await;
    let both = web("NodePort").with(|s| s.ports = vec![port("dns", 53), udp("dns-udp", 53)]);
    let result = w.ensure(both.clone()).await;
    assert_eq!(
        result.spec().ports.iter().map(|p| (p.port, &*p.protocol)).collect::<Vec<_>>(),
        [(53, "TCP"), (53, "UDP")]
    );
    assert_eq!(w.ensure(both).await.outcome(), Unchanged);
}

async fn every_change_of_type_works_or_names_the_immutable_field(w: World) {
    let kinds = ["ClusterIP", "headless", "NodePort", "LoadBalancer", "ExternalName"];
    for (from, to) in kinds.iter().flat_map(|&from| kinds.map(|to| (from, to))).filter(|(from, to)| from != to) {
        let name = format!("{from}-{to}").to_lowercase();
        w.ensure(service(&name, from)).await;
        let result = w.try_ensure(service(&name, to), |r| r.protect = Some(false)).await;
        let stays = if [from, to].contains(&"headless") && ![from, to].contains(&"ExternalName") {
            refused(result, Code::FailedPrecondition, "IMMUTABLE_FIELD", "spec.clusterIP");
            from
        } else {
            let result = result.unwrap();
            let kind = if result.spec().cluster_ip == "None" { "headless" } else { &result.spec().r#type };
            assert_eq!((result.outcome(), kind), (Updated, to));
            assert!(!result.warnings.concat().contains("did not store"), "{name}: {:?}", result.warnings);
            to
        };
        assert_eq!(w.ensure(service(&name, stays)).await.outcome(), Unchanged, "{name}");
    }
}

async fn a_pinned_node_port_and_a_full_quota_do_not_stop_an_update(w: World) {
    let node_port = free_node_port();
    let pinned = |name| service(name, "NodePort").with(|s| s.ports[0].node_port = node_port);
    w.ensure(pinned("web")).await;
    refused(
        w.try_ensure(pinned("rival"), |_| ()).await,
        Code::FailedPrecondition,
        "ALREADY_ALLOCATED",
        "already allocated",
    );
    w.set_quota(1).await;

    let result = w.force(pinned("web").with(|s| s.ports[0].port = 81)).await;
    assert_eq!((result.outcome(), result.spec().ports[0].node_port), (Updated, node_port));
    refused(
        w.try_ensure(service("extra", "ClusterIP"), |_| ()).await,
        Code::ResourceExhausted,
        "QUOTA_EXCEEDED",
        "exceeded quota",
    );
}

async fn a_dual_stack_service_keeps_both_ips_until_it_is_made_single_stack(w: World) {
    let with_policy = |policy: &str| web("ClusterIP").with(|s| s.ip_family_policy = policy.into());
    let ips = w.ensure(with_policy("RequireDualStack")).await.spec().cluster_ips.clone();
    assert_eq!(ips.len(), 2);
    for same in [
        web("ClusterIP"),
        web("ClusterIP").with(|s| s.ip_families = vec!["IPv4".into()]),
        web("ClusterIP").with(|s| s.cluster_ip = ips[0].clone()),
    ] {
        assert_eq!(w.ensure(same).await.outcome(), Unchanged);
    }
    let other_family = web("ClusterIP").with(|s| s.ip_families = vec!["IPv6".into()]);
    refused(w.try_ensure(other_family, |_| ()).await, Code::FailedPrecondition, "IMMUTABLE_FIELD", "spec.ipFamilies");
    assert_eq!(w.ensure(with_policy("SingleStack")).await.spec().cluster_ips, ips[..1]);
}

async fn a_load_balancer_keeps_its_class_and_health_check_port(w: World) {
    let local = || web("LoadBalancer").with(|s| s.external_traffic_policy = "Local".into());
    let first = w.ensure(local().with(|s| s.load_balancer_class = "example.com/a".into())).await;
    assert_ne!(first.spec().health_check_node_port, 0);
    assert_eq!(w.ensure(local()).await.outcome(), Unchanged);
    for (field, changed) in [
        ("loadBalancerClass", local().with(|s| s.load_balancer_class = "example.com/b".into())),
        ("healthCheckNodePort", local().with(|s| s.health_check_node_port = free_node_port())),
    ] {
        refused(w.try_ensure(changed, |_| ()).await, Code::FailedPrecondition, "IMMUTABLE_FIELD", field);
    }
    let bare = w.force(web("LoadBalancer").with(|s| s.allocate_load_balancer_node_ports = Some(false))).await;
    assert_eq!((bare.spec().health_check_node_port, bare.spec().ports[0].node_port), (0, 0));
}

async fn a_dry_run_writes_nothing_and_hides_made_up_allocations(w: World) {
    let dry = w.try_ensure(web("NodePort"), |r| r.dry_run = true).await.unwrap();
    assert_eq!(
        (dry.outcome(), &*dry.spec().cluster_ip, dry.spec().ports[0].node_port, &*dry.live().uid),
        (Created, "", 0, "")
    );
    assert_eq!((dry.live().addresses.len(), w.read("web").await), (1, None));

    let real = w.ensure(web("ClusterIP")).await;
    let dry = w.try_ensure(web("NodePort"), |r| r.dry_run = true).await.unwrap();
    assert_eq!(
        (dry.outcome(), &dry.spec().cluster_ip, dry.spec().ports[0].node_port),
        (Updated, &real.spec().cluster_ip, 0)
    );
    assert_eq!(w.read("web").await.unwrap()["spec"]["type"], "ClusterIP");
}

async fn update_only_creates_nothing(w: World) {
    refused(
        w.try_ensure(web("ClusterIP"), |r| r.update_only = true).await,
        Code::NotFound,
        "SERVICE_NOT_FOUND",
        "update_only",
    );
    assert_eq!(w.ensure(web("ClusterIP")).await.outcome(), Created);
    assert_eq!(w.try_ensure(web("NodePort"), |r| r.update_only = true).await.unwrap().outcome(), Updated);
}

async fn results_carry_every_address(w: World) {
    w.ensure_node().await;
    let everything = web("NodePort").with(|s| {
        s.ip_family_policy = "RequireDualStack".into();
        s.external_ips = vec!["198.51.100.7".into()];
    });
    let result = w.ensure(everything.clone()).await;
    let (ips, node_port) = (&result.spec().cluster_ips, result.spec().ports[0].node_port);
    assert_eq!(result.addresses(AddressKind::ClusterDns), [format!("web.{}.svc.cluster.local:80", w.ns)]);
    assert_eq!(result.addresses(AddressKind::ClusterIp), [format!("{}:80", ips[0]), format!("[{}]:80", ips[1])]);
    assert_eq!(
        result.addresses(AddressKind::NodePort),
        [format!("{NODE_IP}:{node_port}"), format!("[2001:db8::10]:{node_port}")]
    );
    let ipv6 = w.ensure(service("six", "NodePort").with(|s| s.ip_families = vec!["IPv6".into()])).await;
    assert_eq!(ipv6.addresses(AddressKind::NodePort), [format!("[2001:db8::10]:{}", ipv6.spec().ports[0].node_port)]);
    assert_eq!(result.addresses(AddressKind::ExternalIp), ["198.51.100.7:80"]);

    let result = w
        .replica(&["--node-address", "edge.example.com", "--cluster-domain", "east.test."])
        .await
        .ensure(everything)
        .await;
    assert_eq!(result.addresses(AddressKind::NodePort), [format!("edge.example.com:{node_port}")]);
    assert_eq!(result.addresses(AddressKind::ClusterDns), [format!("web.{}.svc.east.test:80", w.ns)]);

    let alias = w.ensure(service("alias", "ExternalName").with(|s| s.ports.clear())).await;
    assert_eq!(alias.addresses(AddressKind::ExternalName), ["db.example.com"]);
    let pods = w
        .ensure(
            service("pods", "headless").with(|s| s.ports[0].target = Some(pb::service_port::Target::TargetPort(8080))),
        )
        .await;
    assert_eq!(pods.live().addresses.iter().map(|address| address.port).collect::<Vec<_>>(), [8080]);
}

async fn only_changes_to_the_spec_raise_the_generation(w: World) {
    for (definition, generation) in
        [(web("ClusterIP"), "1"), (web("ClusterIP").annotated("a=1"), "1"), (web("NodePort"), "2")]
    {
        assert_eq!(w.ensure(definition).await.live().labels["svcops/generation"], generation);
    }
}

async fn get_returns_the_whole_object(w: World) {
    let request = pb::GetServiceRequest { namespace: w.ns.clone(), name: "web".into() };
    refused(w.client().get_service(request.clone()).await, Code::NotFound, "SERVICE_NOT_FOUND", "web");
    w.insert("web", "team=a").await;

    let got = w.client().get_service(request).await.unwrap().into_inner();
    let mut live = w.read("web").await.unwrap();
    live["metadata"].as_object_mut().unwrap().remove("managedFields");
    assert_eq!(serde_json::from_str::<serde_json::Value>(&got.manifest).unwrap(), live);
    assert_eq!(got.service.unwrap().labels, map("team=a"));
}
