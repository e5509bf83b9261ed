//! `--auth caller` and `--namespace`: nobody gains a right by going through svcops.

use serde_json::{Value, json};
use svcops::pb;
use tonic::{Code, Request, Status};

use crate::support::{proxy::Proxy, *};

on_both!(a_namespace_that_is_not_served_is_refused_by_every_rpc);
on_real!(
    every_rpc_needs_the_callers_own_right_even_if_svcops_is_an_admin,
    the_right_to_read_is_no_right_to_write,
    a_revoked_right_stops_reaching_the_index,
    a_look_up_that_the_caller_may_not_make_leaves_the_verdict,
    callers_share_connections,
    a_namespace_that_cannot_be_watched_does_not_take_the_others_down,
);

pub fn as_user<T>(token: &str, message: T) -> Request<T> {
    let mut request = Request::new(message);
    if !token.is_empty() {
        request.metadata_mut().insert("authorization", format!("Bearer {token}").parse().unwrap());
    }
    request
}

impl World {
    /// Lets alice use `verbs` on `resources` in this namespace, and nothing else.
    pub async fn grant(&self, verbs: &[&str], resources: &[&str]) {
        let (plane, api) = (self.plane(), format!("/apis/rbac.authorization.k8s.io/v1/namespaces/{}", self.ns));
        let rules = json!([{"apiGroups": ["", "apps", "discovery.k8s.io", "multicluster.x-k8s.io"], "resources": resources, "verbs": verbs}]);
        plane.post(&format!("{api}/roles"), json!({"metadata": {"name": "alice"}, "rules": rules})).await;
        let (role, subjects) = (json!({"kind": "Role", "name": "alice"}), json!([{"kind": "User", "name": "alice"}]));
        plane
            .post(
                &format!("{api}/rolebindings"),
                json!({"metadata": {"name": "alice"}, "roleRef": role, "subjects": subjects}),
            )
            .await;
        until("the right is in force", async || self.may("alice", verbs[0], resources[0]).await).await;
    }

    pub async fn may(&self, user: &str, verb: &str, resource: &str) -> bool {
        let (resource, subresource) = resource.split_once('/').unwrap_or((resource, ""));
        let (resource, group) = resource.split_once('.').unwrap_or((resource, ""));
        let wanted = json!({"namespace": self.ns, "verb": verb, "group": group, "resource": resource, "subresource": subresource});
        let spec = json!({"user": user, "resourceAttributes": wanted});
        self.plane().post("/apis/authorization.k8s.io/v1/subjectaccessreviews", json!({"spec": spec})).await["status"]["allowed"]
            == true
    }
}

/// Calls every RPC, in an order in which all succeed for a caller with the rights.
pub async fn every_rpc(mut client: Client, ns: &str, token: &str) -> Vec<(&'static str, Result<(), Status>)> {
    let mut results = Vec::new();
    macro_rules! call {
        ($method:ident, $request:ident { $($field:ident: $value:expr),* }) => {
            #[allow(clippy::needless_update)]
            let request = pb::$request { namespace: ns.into(), $($field: $value.into(),)* ..Default::default() };
            results.push((stringify!($method), client.$method(as_user(token, request)).await.map(drop)));
        };
    }
    let source = pb::ensure_service_request::Source::Service(web("ClusterIP"));
    let idle = pb::ReadinessPolicy { min_ready_endpoints: Some(0), ..by_endpoints() };
    call!(ensure_service, EnsureServiceRequest { app: "web", source: source });
    call!(ensure_app_services, EnsureAppServicesRequest { app: "web", services: [web("ClusterIP").annotated("a=1")] });
    call!(get_service, GetServiceRequest { name: "web" });
    call!(find_app_service, FindAppServiceRequest { app: "web" });
    call!(list_app_services, ListAppServicesRequest { app: "web" });
    call!(watch_services, WatchServicesRequest {});
    call!(await_ready, AwaitReadyRequest { name: "web", policy: idle.clone() });
    call!(watch_readiness, WatchReadinessRequest { name: "web", policy: idle.clone() });
    call!(check_readiness, CheckReadinessRequest { name: "web", policy: idle.clone() });
    call!(await_all_ready, AwaitAllReadyRequest { policy: idle.clone() });
    call!(watch_all_readiness, WatchAllReadinessRequest { policy: idle.clone() });
    call!(check_all_readiness, CheckAllReadinessRequest { policy: idle });
    call!(export_service, ExportServiceRequest { name: "web", skip_dns: true, require_confirmed: false });
    call!(get_export, GetExportRequest { name: "web" });
    call!(unexport_service, UnexportServiceRequest { name: "web" });
    call!(sync_member_services, SyncMemberServicesRequest { app: "web", selector: map("app=web") });
    call!(
        sync_load_balancer,
        SyncLoadBalancerRequest { app: "web", address: "www", selector: map("app=web"), public_ports: [80] }
    );
    call!(delete_service, DeleteServiceRequest { app: "web", name: "load-balancer-address-www" });
    call!(delete_app_services, DeleteAppServicesRequest { app: "web" });
    assert_eq!(results.len(), include_str!("../../../proto/svcops/v1/service_ops.proto").matches("\n  rpc ").count());
    results
}

async fn find_stale(mut client: Client, ns: &str, token: &str) -> Result<(), Status> {
    let request =
        pb::FindAppServiceRequest { namespace: ns.into(), app: "db".into(), allow_stale: true, ..Default::default() };
    client.find_app_service(as_user(token, request)).await.map(drop)
}

async fn every_rpc_needs_the_callers_own_right_even_if_svcops_is_an_admin(w: World) {
    w.install_exports().await;
    w.insert("db", "svcops/app=db").await;
    w.grant(&["get", "list", "watch", "create", "patch", "delete"], &["services", "serviceexports"]).await;
    let (svcops, mut offset) = (w.process("root", &["--auth", "caller"]).await, w.plane().audit_length());
    let client = connect(svcops.address).await;

    for (rpc, result) in every_rpc(client.clone(), &w.ns, "alice-token").await {
        assert!(result.is_ok(), "{rpc}: {result:?}");
    }
    find_stale(client.clone(), &w.ns, "alice-token").await.unwrap();
    let mut errors = String::new();
    for (token, code, expected) in [
        ("bob-token", Code::PermissionDenied, "FORBIDDEN"),
        ("wrong-token", Code::Unauthenticated, "BAD_CREDENTIALS"),
        ("two words", Code::Unauthenticated, "BAD_CREDENTIALS"),
        ("", Code::Unauthenticated, "BAD_CREDENTIALS"),
    ] {
        let from_index = ("allow_stale", find_stale(client.clone(), &w.ns, token).await);
        for (rpc, result) in every_rpc(client.clone(), &w.ns, token).await.into_iter().chain([from_index]) {
            let status = result.expect_err(rpc);
            assert_eq!((status.code(), &*reason(&status)), (code, expected), "{rpc} as {token:?}");
            errors += &format!("{status:?}");
        }
    }
    // Her right ends at her namespace.
    refused(find_stale(client, "default", "alice-token").await, Code::PermissionDenied, "FORBIDDEN", "default");

    let events = w.plane().audit(&mut offset, &format!("/namespaces/{}/", w.ns)).await;
    assert!(events.iter().all(|event| event["user"]["username"] != "root"));
    let writes: Vec<&Value> = events.iter().filter(|e| !matches!(e["verb"].as_str(), Some("get" | "list"))).collect();
    assert!(writes.len() >= 9 && writes.iter().all(|event| event["user"]["username"] == "alice"), "{writes:?}");
    for text in [errors, svcops.log(), binary::http_get(svcops.admin, "/metrics").await.1] {
        assert!(!text.is_empty() && !text.contains("-token"), "{text}");
    }
}

async fn the_right_to_read_is_no_right_to_write(w: World) {
    w.install_exports().await;
    w.ensure(web("ClusterIP").annotated("before=1")).await;
    w.just_export().await;
    w.insert("load-balancer-address-www", "svcops/app=web,svcops/recipe=load-balancer").await;
    w.grant(&["get", "list", "watch"], &["services", "serviceexports"]).await;

    let results = every_rpc(w.replica(&["--auth", "caller"]).await.client(), &w.ns, "alice-token").await;
    let denied: Vec<_> = results
        .iter()
        .filter(|(_, r)| r.as_ref().is_err_and(|s| s.code() == Code::PermissionDenied))
        .map(|(rpc, _)| *rpc)
        .collect();
    let writers = [
        "ensure_service",
        "ensure_app_services",
        "unexport_service",
        "sync_member_services",
        "sync_load_balancer",
        "delete_service",
        "delete_app_services",
    ];
    assert_eq!((denied, results.iter().filter(|(_, result)| result.is_err()).count()), (writers.into(), writers.len()));
}

async fn a_revoked_right_stops_reaching_the_index(w: World) {
    w.insert("db", "svcops/app=db").await;
    w.grant(&["list"], &["services"]).await;
    let caller = w.replica(&["--auth", "caller"]).await;
    for _ in 0..5 {
        find_stale(caller.client(), &w.ns, "alice-token").await.unwrap();
    }
    assert!(caller.admin("/metrics").await.1.contains(r#"resource="selfsubjectaccessreviews",status="2xx"} 1"#));

    w.plane().delete(&format!("/apis/rbac.authorization.k8s.io/v1/namespaces/{}/rolebindings/alice", w.ns)).await;
    let status =
        eventually("she is refused", async || find_stale(caller.client(), &w.ns, "alice-token").await.err()).await;
    assert_eq!(status.code(), Code::PermissionDenied);
}

async fn a_look_up_that_the_caller_may_not_make_leaves_the_verdict(w: World) {
    w.pod("secret-0", "app=secret", true).await;
    w.ensure(web("ClusterIP")).await;
    w.grant(&["get"], &["services"]).await;
    let caller = w.replica(&["--auth", "caller"]).await;
    let request =
        pb::CheckReadinessRequest { namespace: w.ns.clone(), name: "web".into(), policy: Some(by_endpoints()) };
    let check = async || {
        caller.client().check_readiness(as_user("alice-token", request.clone())).await.unwrap().into_inner().readiness
    };

    let readiness =
        eventually("the slices are there", async || check().await.filter(|r| reasons(r) == ["NO_ENDPOINTS"])).await;
    let message = &readiness.blockers[0].message;
    assert!(
        message.contains("could not be looked up") && message.contains("forbidden") && !message.contains("secret"),
        "{message}"
    );
}

async fn callers_share_connections(w: World) {
    let proxy = Proxy::start(w.plane()).await;
    let caller = w.replica(&[&proxy.flags()[..], &["--auth", "caller"]].concat()).await;
    let before = proxy.connections();
    for token in ["alice-token", "bob-token", "admin-token", "controllers-token"].repeat(10) {
        let request = pb::GetServiceRequest { namespace: w.ns.clone(), name: "web".into() };
        assert_ne!(
            caller.client().get_service(as_user(token, request)).await.unwrap_err().code(),
            Code::Unauthenticated
        );
    }
    assert!(proxy.connections() - before <= 2, "{} new connections", proxy.connections() - before);
}

async fn a_namespace_that_is_not_served_is_refused_by_every_rpc(w: World) {
    let narrow = w.replica(&["--namespace", "default", "--namespace", "kube-public"]).await;
    let from_index = ("allow_stale", find_stale(narrow.client(), &w.ns, "").await);
    for (_, result) in every_rpc(narrow.client(), &w.ns, "").await.into_iter().chain([from_index]) {
        refused(result, Code::PermissionDenied, "NAMESPACE_NOT_SERVED", &w.ns);
    }
    assert_eq!(w.count().await, (0, 0));
    refused(find_stale(narrow.client(), "kube-public", "").await, Code::NotFound, "SERVICE_NOT_FOUND", "db");
}

async fn a_namespace_that_cannot_be_watched_does_not_take_the_others_down(w: World) {
    w.ensure(web("ExternalName")).await;
    w.grant(&["get", "list", "watch"], &["services", "endpointslices"]).await;
    let kubeconfig = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&kubeconfig, w.plane().kubeconfig_with("alice-token")).unwrap();
    let flags = ["--kubeconfig", kubeconfig.path().to_str().unwrap(), "--namespace", &w.ns, "--namespace", "gone"];

    let partial = w.replica(&flags).await;
    partial.ready("web").await;
    assert_eq!(partial.admin("/readyz").await.0, 200);
    assert!(partial.admin("/metrics").await.1.contains("svcops_watch_healthy 0"));
}
