//! What a write may break; `protect` and `allow`; `expected_version`.

use serde_json::json;
use svcops::pb::{self, Outcome::*, ensure_service_request::Source};
use tonic::Code;

use crate::{changes::cutover::on_track, security::access::as_user, support::*};

on_both!(
    each_risky_change_is_named_and_protect_refuses_it,
    a_harmless_change_has_no_risk,
    a_selector_that_leaves_every_ready_pod_is_a_risk,
    a_batch_names_every_risk_before_its_first_write,
    a_copy_from_before_someones_change_is_stale,
    expected_version_guards_a_write_and_is_safe_to_repeat,
);
on_real!(a_caller_who_may_not_list_pods_may_move_only_a_selector_that_serves_nothing);

pub const DISRUPTIVE: (Code, &str) = (Code::FailedPrecondition, "DISRUPTIVE_CHANGE");

impl World {
    /// Ensures `service` whatever its risks.
    pub async fn force(&self, service: pb::ServiceDefinition) -> pb::ServiceResult {
        self.try_ensure(service, |r| r.protect = Some(false)).await.unwrap()
    }

    /// Asserts that a request with no options is refused for just these risks, and writes nothing.
    pub async fn refuses(&self, service: pb::ServiceDefinition, risks: &[&str], words: &str) {
        self.count().await;
        let status = refused(self.try_ensure(service, |_| ()).await, DISRUPTIVE.0, DISRUPTIVE.1, words);
        assert_eq!((found(&detail::<pb::Risks>(&status).risks), self.count().await.1), (risks.into(), 0));
    }
}

fn walled() -> pb::ServiceDefinition {
    web("LoadBalancer").with(|s| s.load_balancer_source_ranges = strings(&["192.0.2.0/24"]))
}

async fn each_risky_change_is_named_and_protect_refuses_it(w: World) {
    let by_annotation =
        web("LoadBalancer").annotated("service.beta.kubernetes.io/load-balancer-source-ranges=192.0.2.0/24");
    let open = |ranges: &[&str]| web("LoadBalancer").with(|s| s.load_balancer_source_ranges = strings(ranges));
    let alias = web("ExternalName").with(|s| s.ports = vec![port("http", 80)]);
    let classed = web("LoadBalancer").with(|s| s.load_balancer_class = "example.com/a".into());
    let pinned = web("NodePort").with(|s| s.ports[0].node_port = free_node_port());
    let to_8080 = |kind| web(kind).with(|s| s.ports[0].target = Some(pb::service_port::Target::TargetPort(8080)));
    let to_name = |kind| web(kind).with(|s| s.ports = vec![named_target("http", 80, "web")]);
    for (before, after, expected, words) in [
        (
            web("LoadBalancer"),
            web(""),
            &["LOAD_BALANCER_RELEASED", "PORT_REMOVED"][..],
            "changes its type to ClusterIP",
        ),
        (web("LoadBalancer"), web("NodePort"), &["LOAD_BALANCER_RELEASED"], "releases its load balancer"),
        (web("LoadBalancer"), classed, &["LOAD_BALANCER_RELEASED"], "is re-created"),
        (walled(), web("LoadBalancer"), &["SOURCE_RANGES_REMOVED"], "192.0.2.0/24"),
        (walled(), open(&["0.0.0.0/0"]), &["SOURCE_RANGES_REMOVED"], "any address"),
        (walled(), open(&["10.0.0.0/0"]), &["SOURCE_RANGES_REMOVED"], "any address"),
        (walled(), open(&["0.0.0.0/1", "128.0.0.0/1"]), &["SOURCE_RANGES_REMOVED"], "any address"),
        (by_annotation, web("LoadBalancer"), &["SOURCE_RANGES_REMOVED"], "192.0.2.0/24"),
        (web(""), web("").with(|s| s.ports[0].port = 81), &["PORT_REMOVED"], "port 80/TCP"),
        (web(""), web("").with(|s| s.ports = vec![udp("http", 80)]), &["PORT_REMOVED"], "port 80/TCP"),
        (web("NodePort"), pinned, &["PORT_REMOVED"], "node port 3"),
        (to_8080(""), to_8080("headless"), &["PORT_REMOVED"], "port 80/TCP (clients of a headless Service must use"),
        (to_name(""), to_name("headless"), &["PORT_REMOVED"], "port 80/TCP"),
        (to_8080("headless"), to_8080(""), &["PORT_REMOVED"], "port 8080/TCP"),
        (web(""), web("").with(|s| s.selector.clear()), &["SELECTOR_REMOVED"], "delete endpoints web"),
        (web(""), alias, &["SELECTOR_REMOVED"], "becomes an alias"),
    ] {
        w.ensure(before).await;
        let ensure = async |protect: bool, allow: &[&str], dry_run: bool| {
            w.try_ensure(after.clone(), |r| {
                (r.protect, r.allow, r.dry_run, r.recreate) =
                    ((!protect).then_some(false), strings(allow), dry_run, true)
            })
            .await
        };
        w.count().await;
        assert_eq!(found(&ensure(false, &[], true).await.unwrap().risks), expected);
        refused(ensure(true, &[], true).await, DISRUPTIVE.0, DISRUPTIVE.1, words);
        let status = refused(ensure(true, &[], false).await, DISRUPTIVE.0, DISRUPTIVE.1, words);
        assert_eq!(found(&detail::<pb::Risks>(&status).risks), expected);
        let status = refused(ensure(true, &expected[1..], false).await, DISRUPTIVE.0, DISRUPTIVE.1, expected[0]);
        assert_eq!((found(&detail::<pb::Risks>(&status).risks), w.count().await.1), (vec![expected[0]], 0));

        let result = ensure(true, expected, false).await.unwrap();
        assert_eq!((found(&result.risks), &*result.risks[0].object), (expected.into(), "Service/web"));
        assert!(!result.warnings.iter().any(|warning| warning.contains(expected[0])), "{result:?}");
        assert_eq!(ensure(true, &[], false).await.unwrap().outcome(), Unchanged);
        w.remove("web").await;
    }
    bad_field(w.try_ensure(web(""), |r| r.allow = strings(&["PORT_REMOVE"])).await, "allow[0]");
}

async fn a_harmless_change_has_no_risk(w: World) {
    w.ensure(walled()).await;
    // The simulator's write of the address would cost a conflict.
    if w.try_plane().is_none() {
        w.ready("web").await;
    }
    let edits: [fn(&mut pb::ServiceDefinition); 5] = [
        |service| service.labels = map("tier=front"),
        |service| service.spec.as_mut().unwrap().ports.push(port("https", 443)),
        |service| service.spec.as_mut().unwrap().ports[0].app_protocol = "http".into(),
        |service| service.spec.as_mut().unwrap().ports.reverse(),
        |service| service.spec.as_mut().unwrap().load_balancer_source_ranges.push("198.51.100.0/24".into()),
    ];
    let mut service = walled();
    w.count().await;
    for edit in edits {
        edit(&mut service);
        let result = w.ensure(service.clone()).await;
        assert_eq!((result.outcome(), result.risks, w.count().await), (Updated, vec![], (1, 1)));
    }
    assert_eq!(w.ensure(service).await.outcome(), Unchanged);
    assert_eq!(w.count().await, (1, 0));
}

async fn a_selector_that_leaves_every_ready_pod_is_a_risk(w: World) {
    for (track, ready) in [("blue", true), ("green", true), ("crashing", false)] {
        w.pod(track, &format!("app=web,track={track}"), ready).await;
    }
    w.ensure(on_track("blue")).await;
    w.ready("web").await;
    for track in ["gren", "crashing"] {
        let dry = w.try_ensure(on_track(track), |r| (r.dry_run, r.protect) = (true, Some(false))).await.unwrap();
        assert_eq!(found(&dry.risks), ["NO_READY_PODS"]);
        let words = format!("app=web,track={track} matches no ready Pod, where app=web,track=blue does");
        refused(w.try_ensure(on_track(track), |_| ()).await, DISRUPTIVE.0, DISRUPTIVE.1, &words);
        refused(w.batch(vec![on_track(track)], |_| ()).await, DISRUPTIVE.0, DISRUPTIVE.1, &words);
    }
    assert_eq!(w.try_ensure(on_track("green"), |_| ()).await.unwrap().risks, []);

    // Without protection, no Pod is listed.
    w.count().await;
    assert_eq!((w.force(on_track("crashing")).await.risks, w.count().await), (vec![], (1, 1)));
    // What serves nothing cannot get worse.
    assert_eq!(w.try_ensure(on_track("gren"), |_| ()).await.unwrap().risks, []);
}

#[tokio::test]
async fn on_the_memory_backend_a_new_selector_has_ready_pods_unless_its_state_says_otherwise() {
    let w = World::memory().await;
    for (track, outcome) in [("blue", Created), ("green", Updated)] {
        let result = w.try_ensure(on_track(track), |r| r.protect = Some(true)).await.unwrap();
        assert_eq!((result.outcome(), result.risks), (outcome, vec![]));
        w.ready("web").await;
    }
    for state in ["crashing", "selector-near-miss", "scaled-to-zero"] {
        let red = on_track("red").annotated(&format!("simulator.svcops/state={state}"));
        w.refuses(red, &["NO_READY_PODS"], "track=red matches no ready Pod").await;
    }
}

async fn a_caller_who_may_not_list_pods_may_move_only_a_selector_that_serves_nothing(w: World) {
    w.ensure(on_track("bleu")).await;
    w.pod("blue", "app=web,track=blue", true).await;
    w.grant(&["get", "patch"], &["services"]).await;
    let replica = w.replica(&["--auth", "caller"]).await;
    let ensure = async |track, allow: &[&str]| {
        let request = pb::EnsureServiceRequest { allow: strings(allow), ..w.request(on_track(track)) };
        replica.client().ensure_service(as_user("alice-token", request)).await.map(|r| r.into_inner().result.unwrap())
    };
    let mended = ensure("blue", &[]).await.unwrap();
    assert_eq!((mended.outcome(), mended.risks, mended.warnings), (Updated, vec![], vec![]));

    let wait = as_user("alice-token", w.wait_request("web", 60.0, by_endpoints()));
    replica.client().await_ready(wait).await.unwrap();
    refused(ensure("green", &[]).await, DISRUPTIVE.0, DISRUPTIVE.1, "cannot list resource \"pods\"");
    let allowed = ensure("green", &["NO_READY_PODS"]).await.unwrap();
    assert!(allowed.risks.is_empty() && allowed.warnings[0].contains("cannot tell whether"), "{allowed:?}");
}

async fn a_batch_names_every_risk_before_its_first_write(w: World) {
    w.batch(vec![web(""), service("edge", "LoadBalancer"), service("old", "")], |_| ()).await.unwrap();
    let services = || vec![service("new", ""), web("").with(|s| s.ports[0].port = 81)];
    let both = ["PORT_REMOVED", "LOAD_BALANCER_RELEASED"];
    w.count().await;
    let result = w.batch(services(), |r| r.prune = true).await;
    let risks = detail::<pb::Risks>(&refused(result, DISRUPTIVE.0, DISRUPTIVE.1, "edge is pruned")).risks;
    assert_eq!((found(&risks), w.count().await.1), (both.into(), 0));

    for dry_run in [true, false] {
        let results = w.batch(services(), |r| (r.prune, r.allow, r.dry_run) = (true, strings(&both), dry_run));
        let results = results.await.unwrap();
        assert_eq!(outcomes(&results), [("new", Created), ("web", Updated), ("edge", Deleted), ("old", Deleted)]);
        assert_eq!(
            results.iter().map(|result| found(&result.risks).concat()).collect::<Vec<_>>(),
            ["", both[0], both[1], ""]
        );
    }
}

async fn a_copy_from_before_someones_change_is_stale(w: World) {
    w.ensure(web("")).await;
    let copy = w.manifest_of("web").await.replace("\"targetPort\":80", "\"targetPort\":81");
    let ensure = async |protect, dry_run| {
        let source = Some(Source::Manifest(copy.clone()));
        w.try_ensure(web(""), |r| (r.source, r.protect, r.dry_run) = (source, Some(protect), dry_run)).await
    };
    assert_eq!(ensure(true, true).await.unwrap().risks, []);

    w.edit("web", json!({"spec": {"sessionAffinity": "ClientIP"}})).await;
    refused(ensure(true, false).await, DISRUPTIVE.0, DISRUPTIVE.1, "STALE_COPY");
    assert_eq!(found(&ensure(false, false).await.unwrap().risks), ["STALE_COPY"]);
    assert_eq!(ensure(true, false).await.unwrap().outcome(), Unchanged);
}

async fn expected_version_guards_a_write_and_is_safe_to_repeat(w: World) {
    let ensure =
        async |track, version: &str| w.try_ensure(on_track(track), |r| r.expected_version = version.into()).await;
    refused(ensure("blue", "1").await, Code::FailedPrecondition, "VERSION_MISMATCH", "does not exist");
    let first = w.ensure(on_track("blue")).await.live().resource_version.clone();

    let second = ensure("green", &first).await.unwrap();
    assert_eq!((second.outcome(), ensure("green", &first).await.unwrap().outcome()), (Updated, Unchanged));
    refused(ensure("red", &first).await, Code::FailedPrecondition, "VERSION_MISMATCH", &second.live().resource_version);

    let version = &second.live().resource_version;
    let (a, b) = tokio::join!(ensure("a", version), ensure("b", version));
    assert!(a.is_ok() != b.is_ok(), "{a:?} {b:?}");
}
