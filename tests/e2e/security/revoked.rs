//! A wait or a stream ends with its caller's rights.

use std::time::Duration;

use serde_json::json;
use svcops::pb;
use tonic::{Code, Streaming};

use crate::{security::access::as_user, support::*};

on_real!(
    a_stream_does_not_deliver_the_services_of_its_namespaces_next_tenant,
    a_wait_does_not_answer_a_caller_who_has_lost_the_right,
    a_right_on_one_service_lasts_for_a_long_wait,
);

/// A little more than a right is remembered for.
pub const EXPIRY: Duration = Duration::from_secs(11);

impl World {
    pub async fn revoke(&self, verb: &str, resource: &str) {
        let binding = format!("/apis/rbac.authorization.k8s.io/v1/namespaces/{}/rolebindings/alice", self.ns);
        self.plane().delete(&binding).await;
        until("the right has gone", async || !self.may("alice", verb, resource).await).await;
    }
}

/// Reads to the end, and returns how it ended. No verdict may have a Service.
async fn rest_of(mut stream: Streaming<pb::WatchAllReadinessResponse>) -> Result<(), tonic::Status> {
    while let Some(message) = tokio::time::timeout(PATIENCE, stream.message()).await.expect("the stream goes on")? {
        assert!(message.services.iter().all(|verdict| verdict.service.is_none()), "{message:?}");
    }
    Ok(())
}

async fn a_stream_does_not_deliver_the_services_of_its_namespaces_next_tenant(w: World) {
    let (plane, namespace) = (w.plane(), format!("/api/v1/namespaces/{}", w.ns));
    plane.post(&w.path("serviceaccounts"), json!({"metadata": {"name": "ci"}})).await;
    let token = plane.post(&w.path("serviceaccounts/ci/token"), json!({"spec": {}})).await["status"]["token"].clone();
    let subjects = json!([{"kind": "ServiceAccount", "name": "ci", "namespace": w.ns}]);
    let binding =
        json!({"metadata": {"name": "ci"}, "roleRef": {"kind": "ClusterRole", "name": "view"}, "subjects": subjects});
    plane.post(&format!("/apis/rbac.authorization.k8s.io/v1/namespaces/{}/rolebindings", w.ns), binding).await;
    let user = format!("system:serviceaccount:{}:ci", w.ns);
    until("the right is in force", async || w.may(&user, "list", "services").await).await;

    let server = w.replica(&["--auth", "caller"]).await;
    let request = pb::WatchAllReadinessRequest { namespace: w.ns.clone(), ..Default::default() };
    let mut stream =
        server.client().watch_all_readiness(as_user(token.as_str().unwrap(), request)).await.unwrap().into_inner();
    stream.message().await.unwrap().unwrap();

    plane.delete(&namespace).await;
    until("the namespace has gone", async || plane.get(&namespace).await.is_none()).await;
    plane.post("/api/v1/namespaces", json!({"metadata": {"name": w.ns}})).await;
    w.insert("theirs", "").await;
    let code = rest_of(stream).await.unwrap_err().code();
    assert!(matches!(code, Code::Unauthenticated | Code::PermissionDenied), "{code:?}");
}

async fn a_wait_does_not_answer_a_caller_who_has_lost_the_right(w: World) {
    w.ensure(web("ClusterIP")).await;
    w.grant(&["get", "list"], &["services"]).await;
    let server = w.replica(&["--auth", "caller"]).await;
    let one = async |timeout| {
        let request = as_user("alice-token", w.wait_request("web", timeout, by_endpoints()));
        server.client().await_ready(request).await.map(drop)
    };
    let all = async {
        let request =
            pb::AwaitAllReadyRequest { namespace: w.ns.clone(), policy: Some(by_endpoints()), ..Default::default() };
        server.client().await_all_ready(as_user("alice-token", request)).await.map(drop)
    };
    let revoke = async {
        server.until_waiting(3).await;
        w.revoke("get", "services").await;
        tokio::time::sleep(EXPIRY + Duration::from_secs(2)).await;
        let has_asked = async || server.admin("/metrics").await.1.contains("selfsubjectaccessreviews");
        until("the wait that has timed out asks for its right", has_asked).await;
        let metrics = server.admin("/metrics").await.1;
        w.pod("web-0", "app=web", true).await;
        metrics
    };
    let (ready, timed_out, all, metrics) = tokio::join!(one(60.0), one(EXPIRY.as_secs_f64()), all, revoke);
    for result in [ready, timed_out, all] {
        let status = refused(result, Code::PermissionDenied, "FORBIDDEN", "alice");
        assert!(!format!("{status:?}").contains("10.96."), "{status:?}");
    }
    // The two that were idle asked nothing.
    assert!(metrics.contains(r#"resource="selfsubjectaccessreviews",status="2xx"} 1"#), "{metrics}");
}

async fn a_right_on_one_service_lasts_for_a_long_wait(w: World) {
    w.ensure(web("ClusterIP")).await;
    w.grant(&["get"], &["services"]).await;
    let role = format!("/apis/rbac.authorization.k8s.io/v1/namespaces/{}/roles/alice", w.ns);
    let rule = json!({"apiGroups": [""], "resources": ["services"], "resourceNames": ["web"], "verbs": ["get"]});
    w.plane().patch(&role, json!({"rules": [rule]})).await;
    let server = w.replica(&["--auth", "caller"]).await;
    let mut client = server.client();
    let wait = client.await_ready(as_user("alice-token", w.wait_request("web", 60.0, by_endpoints())));
    let later = async {
        tokio::time::sleep(EXPIRY).await;
        w.pod("web-0", "app=web", true).await;
    };
    assert_eq!(tokio::join!(wait, later).0.unwrap().into_inner().readiness.unwrap().ready_endpoints, 1);
}
