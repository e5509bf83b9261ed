//! A definition's `endpoints`, and the EndpointSlices that svcops keeps for them.

use serde_json::{Value, json};
use svcops::{
    internal::Verb,
    pb::{self, Outcome::*, service_port::Target},
};
use tonic::Code;

use crate::{
    changes::{cutover::within, risks::DISRUPTIVE},
    security::access::as_user,
    support::*,
};

on_both!(
    endpoints_are_kept_in_step_and_an_unchanged_ensure_writes_nothing,
    bad_endpoints_are_refused_before_any_write,
    the_last_endpoint_is_not_lost_unasked,
    moving_to_pods_is_one_cutover_and_leaves_nothing_behind,
    a_batch_has_endpoints_too,
    a_copy_of_the_service_keeps_its_endpoints,
);
on_real!(
    the_slices_have_the_services_ports_and_go_with_it,
    drift_is_repaired_and_someone_elses_slice_is_never_touched,
    a_caller_who_may_not_write_slices_writes_nothing,
    moving_out_of_the_cluster_is_not_ready_while_the_old_pods_get_traffic,
);

const A: &str = "198.51.100.1";
const B: &str = "198.51.100.2";

pub fn outside(ips: &[&str]) -> pb::ServiceDefinition {
    let definition = pb::ServiceDefinition { endpoints: strings(ips), ..web("") };
    definition.with(|s| (s.selector, s.ports[0].target) = (map(""), Some(Target::TargetPort(8080))))
}

async fn behind(w: &World) -> Vec<String> {
    w.wait("web", 60.0, by_endpoints()).await.unwrap().endpoints.into_iter().map(|endpoint| endpoint.ip).collect()
}

fn changes(result: &pb::ServiceResult) -> Value {
    result.changes.iter().map(|change| json!([change.path, change.before, change.after])).collect()
}

impl World {
    fn slices_path(&self) -> String {
        format!("/apis/discovery.k8s.io/v1/namespaces/{}/endpointslices", self.ns)
    }

    pub async fn slices(&self) -> Vec<Value> {
        self.plane().get(&self.slices_path()).await.unwrap()["items"].as_array().unwrap().clone()
    }
}

async fn endpoints_are_kept_in_step_and_an_unchanged_ensure_writes_nothing(w: World) {
    let dry_run = async |ips| w.try_ensure(outside(ips), |r| r.dry_run = true).await.unwrap();
    assert_eq!((dry_run(&[A]).await.outcome(), w.count().await.1), (Created, 0));
    assert_eq!((w.ensure(outside(&[B, A])).await.outcome(), w.count().await.1), (Created, 2));
    assert_eq!(behind(&w).await, [A, B]);
    w.count().await;
    assert_eq!((w.ensure(outside(&[A, B])).await.outcome(), w.count().await), (Unchanged, (2, 0)));

    let expected = json!([["endpoints", json!([A, B]).to_string(), json!([B]).to_string()]]);
    assert_eq!((changes(&dry_run(&[B]).await), w.count().await.1), (expected.clone(), 0));
    assert_eq!((changes(&w.ensure(outside(&[B])).await), w.count().await.1), (expected, 2));
    assert_eq!(behind(&w).await, [B]);

    let result = w.ensure(outside(&[B, "2001:db8::1"])).await;
    assert!(result.warnings[0].contains("no traffic goes to 2001:db8::1"), "{result:?}");
    w.ensure(outside(&[B, "2001:db8::1"]).with(|s| s.ip_family_policy = "RequireDualStack".into())).await;
    until("both are listed", async || behind(&w).await == [B, "2001:db8::1"]).await;
}

async fn bad_endpoints_are_refused_before_any_write(w: World) {
    for bad in
        ["db.example", "198.51.100.1:5432", "010.0.0.1", "127.0.0.1", "169.254.169.254", "::", "::ffff:1.2.3.4", A]
    {
        bad_field(w.try_ensure(outside(&[A, bad]), |_| ()).await, "service.endpoints[1]");
    }
    for (definition, field) in [
        (outside(&[A]).with(|s| s.selector = map("app=web")), "service.endpoints"),
        (pb::ServiceDefinition { endpoints: strings(&[A]), ..web("ExternalName") }, "service.endpoints"),
        (
            outside(&[A]).with(|s| s.ports = vec![named_target("http", 80, "web")]),
            "service.spec.ports[0].targetPortName",
        ),
    ] {
        bad_field(w.try_ensure(definition, |_| ()).await, field);
    }
    let many =
        pb::ServiceDefinition { endpoints: (1..=101).map(|n| format!("198.51.100.{n}")).collect(), ..outside(&[]) };
    refused(w.try_ensure(many, |_| ()).await, Code::ResourceExhausted, "LIMIT_EXCEEDED", "at most 100 IPs");
    assert_eq!(w.count().await, (0, 0));
}

async fn the_last_endpoint_is_not_lost_unasked(w: World) {
    w.ensure(outside(&[A])).await;
    behind(&w).await;
    w.refuses(outside(&[]), &["NO_READY_PODS"], A).await;
    w.refuses(outside(&["2001:db8::1"]), &["NO_READY_PODS"], "IPv4 only").await;
    let emptied = w.try_ensure(outside(&[]), |r| r.allow = strings(&["NO_READY_PODS"])).await.unwrap();
    assert!(!emptied.live().annotations.contains_key("svcops/endpoints"), "{emptied:?}");
    w.blocked("web", Default::default(), &["NO_ENDPOINTS"]).await;
    w.count().await;
    assert_eq!((w.ensure(outside(&[])).await.outcome(), w.count().await), (Unchanged, (1, 0)));
}

async fn moving_to_pods_is_one_cutover_and_leaves_nothing_behind(w: World) {
    w.cut_over(outside(&[A]), within(60.0)).await.unwrap();
    let inside = outside(&[]).with(|s| s.selector = map("app=web"));
    let not_yet = inside.clone().annotated("simulator.svcops/state=crashing");
    refused(w.try_ensure(not_yet, |_| ()).await, DISRUPTIVE.0, DISRUPTIVE.1, "matches no ready Pod");
    w.pod("web-0", "app=web", true).await;
    let result = w.cut_over(inside.clone(), within(60.0)).await.unwrap();
    let verdict = result.readiness.unwrap();
    assert_eq!((&*verdict.endpoints[0].pod, verdict.warnings), ("web-0", vec![]));
    if w.try_plane().is_some() {
        assert!(w.slices().await.iter().all(|slice| !slice.to_string().contains(A)));
    }
    w.count().await;
    assert_eq!((w.ensure(inside).await.outcome(), w.count().await), (Unchanged, (1, 0)));
}

async fn a_batch_has_endpoints_too(w: World) {
    for (ip, outcome) in [(A, Created), (A, Unchanged), (B, Updated)] {
        let results =
            w.batch(vec![outside(&[ip]), service("alias", "ExternalName")], |r| r.cutover = Some(within(60.0)));
        let result = results.await.unwrap().remove(0);
        assert_eq!((result.outcome(), &*result.readiness.unwrap().endpoints[0].ip), (outcome, ip));
    }
    bad_field(
        w.batch(vec![service("alias", "ExternalName"), outside(&["x"])], |_| ()).await,
        "services[1].endpoints[0]",
    );
}

async fn the_slices_have_the_services_ports_and_go_with_it(w: World) {
    let named =
        |name: &str| outside(&[A]).with(|s| (s.ports[0].name, s.ports[0].app_protocol) = (name.into(), "http".into()));
    for name in ["", "web"] {
        let uid = w.force(named(name)).await.live().uid.clone();
        let [slice] = &w.slices().await[..] else { panic!("there is not just one slice") };
        assert_eq!(slice["ports"], json!([{"name": name, "port": 8080, "protocol": "TCP", "appProtocol": "http"}]));
        assert_eq!(slice["metadata"]["labels"]["endpointslice.kubernetes.io/managed-by"], "svcops");
        assert_eq!(
            (&slice["metadata"]["ownerReferences"][0]["uid"], w.ensure(named(name)).await.outcome()),
            (&json!(uid), Unchanged)
        );
    }
    let headless = w.try_ensure(outside(&[B]).with(|s| s.cluster_ip = "None".into()), |r| {
        (r.recreate, r.protect) = (true, Some(false))
    });
    assert_eq!((headless.await.unwrap().outcome(), behind(&w).await), (Recreated, strings(&[B])));
    w.delete_app("web", |_| ()).await.unwrap();
    until("no slice is left", async || w.slices().await.is_empty()).await;
}

async fn drift_is_repaired_and_someone_elses_slice_is_never_touched(w: World) {
    w.slice("theirs", "web", "IPv4", json!([{"addresses": ["198.51.100.9"]}])).await;
    let theirs = w.slices().await.remove(0);
    let is_known = async || w.try_ensure(outside(&[A]), |r| r.dry_run = true).await.is_err();
    until("svcops has seen it", is_known).await;
    w.refuses(outside(&[A]), &["FOREIGN_ENDPOINTS"], "theirs").await;
    w.force(outside(&[A])).await;

    let own = format!("{}/{}", w.slices_path(), w.slices().await[1]["metadata"]["name"].as_str().unwrap());
    w.plane().patch(&own, json!({"endpoints": [{"addresses": [B]}]})).await;
    let repaired = w.ensure(outside(&[A])).await;
    assert_eq!(changes(&repaired), json!([["endpoints", json!([B]).to_string(), json!([A]).to_string()]]));
    // Their slice goes on serving, so nothing is lost.
    w.ensure(outside(&[])).await;
    assert_eq!(w.slices().await, [theirs]);
}

async fn a_caller_who_may_not_write_slices_writes_nothing(w: World) {
    let binding = ["create", "rolebinding", "edit", "--clusterrole", "edit", "--user", "alice"];
    kubeconfig::succeeds(w.kubectl().args(binding)).await;
    until("the right is in force", async || w.may("alice", "create", "services").await).await;
    let caller = w.replica(&["--auth", "caller"]).await;
    let result = caller.client().ensure_service(as_user("alice-token", w.request(outside(&[A])))).await;
    refused(result, Code::PermissionDenied, "FORBIDDEN", "endpointslices");
    assert_eq!(w.read("web").await, None);
}

#[tokio::test]
async fn an_ensure_that_is_cut_off_before_its_slices_is_finished_by_repeating_it() {
    let w = World::memory().await;
    let inside = || outside(&[]).with(|s| s.selector = map("app=web"));
    for (definition, expected) in [(outside(&[A]), A), (outside(&[B]), B), (inside(), "10.244.")] {
        let cut = w.memory_cluster().intercept(Verb::WriteSlice).every(1).fail();
        refused(w.try_ensure(definition.clone(), |_| ()).await, Code::Unavailable, "CLUSTER_UNREACHABLE", "call again");
        cut.stop();
        assert_eq!(w.ensure(definition.clone()).await.outcome(), Updated);
        assert!(behind(&w).await.iter().all(|ip| ip.starts_with(expected)));
        assert_eq!(w.ensure(definition).await.outcome(), Unchanged);
    }
}

#[tokio::test]
async fn a_call_that_is_overtaken_does_not_undo_the_later_one() {
    let none = || outside(&[]).with(|s| s.selector = map("app=web"));
    for (before, later) in [(Some(A), outside(&[A])), (None, outside(&[A])), (Some(A), none()), (None, none())] {
        let w = World::memory().await;
        if let Some(ip) = before {
            w.ensure(outside(&[ip])).await;
        }
        let slow = w.memory_cluster().intercept(Verb::WriteSlice).hold();
        let overtake = async {
            slow.reached().await;
            w.force(later.clone()).await;
            slow.release();
        };
        tokio::join!(w.force(outside(&[B])), overtake);
        assert!(!behind(&w).await.contains(&B.into()));
        let request = pb::EnsureServiceRequest { dry_run: true, ..w.request(later) };
        assert_eq!(w.client().ensure_service(request).await.unwrap().into_inner().result.unwrap().outcome(), Unchanged);
    }
}

async fn a_copy_of_the_service_keeps_its_endpoints(w: World) {
    w.ensure(outside(&[A, B])).await;
    assert_eq!(found(&w.ready("web").await.warnings), ["NOT_PROBED"]);
    let copy = pb::ensure_service_request::Source::Manifest(w.manifest_of("web").await);
    assert_eq!(w.try_ensure(outside(&[]), |r| r.source = Some(copy)).await.unwrap().outcome(), Unchanged);
}

async fn moving_out_of_the_cluster_is_not_ready_while_the_old_pods_get_traffic(w: World) {
    w.pod("web-0", "app=web", true).await;
    w.cut_over(outside(&[]).with(|s| s.selector = map("app=web")), within(60.0)).await.unwrap();
    let allow = strings(&["SELECTOR_REMOVED"]);
    let moved = w.try_ensure(outside(&[A]), |r| (r.allow, r.cutover) = (allow, Some(within(1.0)))).await;
    refused(moved, Code::DeadlineExceeded, "NOT_READY", "former selector");

    let of_the_controller = "endpointslice.kubernetes.io/managed-by=endpointslice-controller.k8s.io";
    kubeconfig::succeeds(w.kubectl().args(["delete", "endpoints", "web"])).await;
    kubeconfig::succeeds(w.kubectl().args(["delete", "endpointslices", "-l", of_the_controller])).await;
    assert_eq!(behind(&w).await, [A]);
}
