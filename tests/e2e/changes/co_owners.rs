//! Fields that other controllers own, and those that `keep` names.

use serde_json::json;
use svcops::pb::{self, Outcome::*};

use crate::support::*;

on_both!(
    the_selector_key_of_argo_rollouts_is_kept,
    addresses_that_a_controller_assigned_are_kept_and_named,
    addresses_from_a_person_or_from_svcops_are_drift,
    a_recreation_drops_assigned_addresses,
    a_kept_path_wins_over_the_definition,
    a_kept_type_takes_along_what_depends_on_it,
    a_bad_path_in_keep_is_refused_with_a_hint,
);

async fn the_selector_key_of_argo_rollouts_is_kept(w: World) {
    w.ensure(web("ClusterIP")).await;
    w.edit_as("rollouts-controller", "web", json!({"spec": {"selector": {"rollouts-pod-template-hash": "abc"}}})).await;
    w.count().await;
    assert_eq!((w.ensure(web("ClusterIP")).await.outcome(), w.count().await), (Unchanged, (1, 0)));

    w.edit("web", json!({"spec": {"selector": {"stray": "1"}}})).await;
    let moved = w.ensure(web("ClusterIP").with(|s| s.selector = map("app=other"))).await;
    assert_eq!(moved.spec().selector, map("app=other,rollouts-pod-template-hash=abc"));
    // Alone, the key would select every Pod of that revision.
    assert_eq!(w.force(web("ClusterIP").with(|s| s.selector.clear())).await.spec().selector, map(""));
}

async fn addresses_that_a_controller_assigned_are_kept_and_named(w: World) {
    w.ensure_node().await;
    w.ensure(web("LoadBalancer")).await;
    w.edit_as("openshift-controller-manager", "web", json!({"spec": {"externalIPs": ["198.51.100.7"]}})).await;
    w.edit_as("kube-vip", "web", json!({"spec": {"loadBalancerIP": "203.0.113.9"}})).await;
    w.count().await;
    let again = w.ensure(web("LoadBalancer")).await;
    assert_eq!((again.outcome(), w.count().await), (Unchanged, (1, 0)));
    assert_eq!(
        again.warnings[..2],
        [
            "kept spec.externalIPs (198.51.100.7), which the field manager \"openshift-controller-manager\" set",
            "kept spec.loadBalancerIP (203.0.113.9), which the field manager \"kube-vip\" set"
        ]
    );

    // A write of something else does not make them svcops' own, in a batch either.
    let wider = || web("LoadBalancer").with(|s| s.ports.push(port("https", 443)));
    assert_eq!(w.ensure(wider()).await.spec().external_ips, ["198.51.100.7"]);
    assert_eq!(outcomes(&w.batch(vec![wider()], |_| ()).await.unwrap()), [("web", Unchanged)]);

    let own = w.force(web("LoadBalancer").with(|s| s.load_balancer_ip = "203.0.113.10".into())).await;
    assert_eq!(own.spec().load_balancer_ip, "203.0.113.10");
    assert_eq!(w.force(web("ClusterIP")).await.spec().external_ips, [""; 0]);
}

async fn addresses_from_a_person_or_from_svcops_are_drift(w: World) {
    let addresses = json!({"spec": {"externalIPs": ["198.51.100.7"], "loadBalancerIP": "203.0.113.9"}});
    w.ensure(web("LoadBalancer")).await;
    for manager in ["svcops", "helm", "kubectl", "kubectl-edit", "kubectl-client-side-apply"] {
        w.edit_as(manager, "web", addresses.clone()).await;
        let result = w.force(web("LoadBalancer")).await;
        assert_eq!((result.spec().external_ips.len(), &*result.spec().load_balancer_ip), (0, ""), "{manager}");
    }

    // No controller assigns addresses to a Service that is no LoadBalancer.
    w.force(web("ClusterIP")).await;
    w.edit_as("intruder", "web", json!({"spec": {"externalIPs": ["198.51.100.7"]}})).await;
    assert_eq!(w.ensure(web("ClusterIP")).await.spec().external_ips, [""; 0]);
}

async fn a_recreation_drops_assigned_addresses(w: World) {
    let of_class = |class: &str| web("LoadBalancer").with(|s| s.load_balancer_class = class.into());
    w.ensure(of_class("example.com/a")).await;
    w.edit_as("kube-vip", "web", json!({"spec": {"loadBalancerIP": "203.0.113.9"}})).await;
    let result =
        w.try_ensure(of_class("example.com/b"), |r| (r.recreate, r.protect) = (true, Some(false))).await.unwrap();
    assert_eq!((result.outcome(), &*result.spec().load_balancer_ip), (Recreated, ""));
}

async fn keeping(w: &World, service: pb::ServiceDefinition, paths: &[&str]) -> pb::ServiceResult {
    w.try_ensure(service, |r| r.keep = strings(paths)).await.unwrap()
}

async fn a_kept_path_wins_over_the_definition(w: World) {
    let paths = ["spec.selector[track]", "spec.selector[example.com/zone]", "spec.externalIPs"];
    let blue = || web("ClusterIP").with(|s| s.selector = map("app=web,track=blue,example.com/zone=a"));
    assert_eq!(keeping(&w, blue(), &paths).await.spec().selector, blue().spec.unwrap().selector);

    let theirs = json!({"selector": {"track": "green", "example.com/zone": null}, "externalIPs": ["198.51.100.7"]});
    w.edit("web", json!({"spec": theirs})).await;
    assert_eq!(keeping(&w, blue(), &paths).await.outcome(), Unchanged);
    let wider = blue().with(|s| s.ports.push(port("https", 443)));
    let result = w.batch(vec![wider], |r| r.keep = strings(&paths)).await.unwrap().remove(0);
    assert_eq!((result.spec().ports.len(), &result.spec().selector), (2, &map("app=web,track=green")));
    assert_eq!(result.spec().external_ips, ["198.51.100.7"]);
}

async fn a_kept_type_takes_along_what_depends_on_it(w: World) {
    for (live, defined) in [("LoadBalancer", "ClusterIP"), ("ClusterIP", "LoadBalancer"), ("NodePort", "LoadBalancer")]
    {
        w.force(web(live)).await;
        assert_eq!(keeping(&w, web(defined), &["spec.type"]).await.outcome(), Unchanged, "{live}");
    }
    w.ensure(service("bare", "headless")).await;
    assert_eq!(keeping(&w, service("bare", "ClusterIP"), &["spec.clusterIP"]).await.outcome(), Unchanged);
}

async fn a_bad_path_in_keep_is_refused_with_a_hint(w: World) {
    for (path, hint) in [
        ("spec.externalIps", "did you mean spec.externalIPs?"),
        ("externalIPs", "did you mean spec.externalIPs?"),
        ("spec.selector.track", "spec.selector[KEY]"),
        ("spec.selector[a b]", "the key"),
        ("metadata.labels[a]", "always kept"),
    ] {
        let result = w.try_ensure(web("ClusterIP"), |r| r.keep = strings(&["spec.ports", path])).await;
        refused(result.clone(), tonic::Code::InvalidArgument, "INVALID_FIELD", hint);
        bad_field(result, "keep[1]");
    }
}
