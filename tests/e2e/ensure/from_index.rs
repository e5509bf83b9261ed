//! Ensures that are planned from the index cost fewer requests, and give the answers that a live read would.

use serde_json::json;
use svcops::pb::{self, Outcome::*};
use tonic::{Code, Status};

use crate::{
    security::access::as_user,
    support::{
        front::{Front, PASS},
        *,
    },
};

on_both!(a_known_version_costs_no_request, a_known_version_must_be_a_version);
on_real!(
    a_caller_pays_one_review_and_then_one_request_for_a_write_and_none_for_a_known_version,
    a_caller_who_may_not_read_a_service_learns_nothing_from_the_index,
    a_right_to_one_service_alone_still_works,
    a_b_a_through_two_replicas_ends_on_a,
    an_index_that_is_behind_gives_no_wrong_answer,
    a_refused_write_is_sent_once,
    what_a_replica_has_deleted_is_created_again_though_its_watch_lags,
);

/// With this target port, whose change is no risk.
fn on_port(number: i32) -> pb::ServiceDefinition {
    web("").with(|spec| spec.ports[0].target = Some(pb::service_port::Target::TargetPort(number)))
}

async fn knowing(w: &World, last: &pb::ServiceResult, service: pb::ServiceDefinition) -> pb::ServiceResult {
    w.try_ensure(service, |r| r.known_version.clone_from(&last.live().resource_version)).await.unwrap()
}

async fn ensure_as(w: &World, token: &str, number: i32, known: &str) -> Result<pb::ServiceResult, Status> {
    let request = pb::EnsureServiceRequest { known_version: known.into(), ..w.request(on_port(number)) };
    Ok(w.client().ensure_service(as_user(token, request)).await?.into_inner().result.unwrap())
}

/// A replica whose index stays as it is now.
async fn behind(w: &World) -> (World, Front) {
    let front = Front::start(&w.plane().dir, |_| PASS).await;
    let replica = w.replica(&front.flags()).await;
    front.hold_watches(true);
    (replica, front)
}

async fn a_known_version_costs_no_request(w: World) {
    let created = w.ensure(on_port(80)).await;
    w.count().await;
    let again = knowing(&w, &created, on_port(80)).await;
    assert_eq!((again.outcome(), w.count().await), (Unchanged, (0, 0)));
    assert_eq!(again.live(), created.live());
    let updated = knowing(&w, &again, on_port(81)).await;
    assert_eq!((updated.outcome(), w.count().await), (Updated, (1, 1)));

    let version = &updated.live().resource_version;
    let guarded =
        w.try_ensure(on_port(81), |r| (r.known_version, r.expected_version) = (version.clone(), version.clone()));
    assert_eq!((guarded.await.unwrap().outcome(), w.count().await), (Unchanged, (1, 0)));

    w.edit("web", json!({"spec": {"sessionAffinity": "ClientIP"}})).await;
    until("drift is repaired", async || knowing(&w, &updated, on_port(81)).await.outcome() == Updated).await;
}

async fn a_known_version_must_be_a_version(w: World) {
    bad_field(w.try_ensure(on_port(80), |r| r.known_version = "latest".into()).await, "known_version");
}

async fn a_caller_pays_one_review_and_then_one_request_for_a_write_and_none_for_a_known_version(w: World) {
    let caller = w.replica(&["--auth", "caller"]).await;
    let mut version = String::new();
    for (number, outcome, cost) in [(80, Created, (1, 1)), (81, Updated, (1, 1)), (81, Unchanged, (0, 0))] {
        let result = ensure_as(&caller, "svcops-token", number, &version).await.unwrap();
        assert_eq!((result.outcome(), w.count().await), (outcome, cost));
        version.clone_from(&result.live().resource_version);
    }
    assert!(caller.admin("/metrics").await.1.contains("resource=\"selfsubjectaccessreviews\",status=\"2xx\"} 1\n"));
}

async fn a_caller_who_may_not_read_a_service_learns_nothing_from_the_index(w: World) {
    w.grant(&["create", "patch"], &["services"]).await;
    let caller = w.replica(&["--auth", "caller"]).await;
    let version = ensure_as(&caller, "admin-token", 80, "").await.unwrap().live().resource_version.clone();
    // Another caller's grant is in the cache by now.
    ensure_as(&caller, "admin-token", 80, &version).await.unwrap();
    for number in [80, 81] {
        refused(ensure_as(&caller, "alice-token", number, &version).await, Code::PermissionDenied, "FORBIDDEN", "get");
    }
    assert_eq!(w.read("web").await.unwrap()["spec"]["ports"][0]["targetPort"], 80);
}

async fn a_right_to_one_service_alone_still_works(w: World) {
    let version = w.ensure(on_port(80)).await.live().resource_version.clone();
    let rbac = format!("/apis/rbac.authorization.k8s.io/v1/namespaces/{}", w.ns);
    let rule =
        json!({"apiGroups": [""], "resources": ["services"], "resourceNames": ["web"], "verbs": ["get", "patch"]});
    w.plane().post(&format!("{rbac}/roles"), json!({"metadata": {"name": "one"}, "rules": [rule]})).await;
    let binding = json!({"metadata": {"name": "one"}, "roleRef": {"kind": "Role", "name": "one"},
        "subjects": [{"kind": "User", "name": "alice"}]});
    w.plane().post(&format!("{rbac}/rolebindings"), binding).await;
    let caller = w.replica(&["--auth", "caller"]).await;
    let same = eventually("the role holds", async || ensure_as(&caller, "alice-token", 80, &version).await.ok()).await;
    assert_eq!(same.outcome(), Unchanged);
    assert_eq!(ensure_as(&caller, "alice-token", 81, &version).await.unwrap().outcome(), Updated);
}

async fn a_b_a_through_two_replicas_ends_on_a(w: World) {
    let a = w.ensure(on_port(80)).await;
    let (late, _front) = behind(&w).await;
    let b = knowing(&w, &a, on_port(81)).await;
    assert_eq!(knowing(&late, &b, on_port(80)).await.outcome(), Updated);
    assert_eq!(w.read("web").await.unwrap()["spec"]["ports"][0]["targetPort"], 80);
}

async fn an_index_that_is_behind_gives_no_wrong_answer(w: World) {
    let named = |name: &str, number| pb::ServiceDefinition { name: name.into(), ..on_port(number) };
    for name in ["gone", "taken", "done", "labelled"] {
        w.ensure(named(name, 80)).await;
    }
    w.insert("freed", "").await;
    let (late, _front) = behind(&w).await;
    w.remove("gone").await;
    w.remove("freed").await;
    w.insert("theirs", "").await;
    w.edit("taken", json!({"metadata": {"labels": {"svcops/app": "other"}}})).await;
    w.edit("labelled", json!({"metadata": {"labels": {"theirs": "1"}}})).await;
    w.ensure(named("done", 81)).await;

    for (name, outcome) in [("gone", Created), ("freed", Created), ("done", Unchanged), ("labelled", Updated)] {
        assert_eq!(late.ensure(named(name, 81)).await.outcome(), outcome, "{name}");
    }
    assert_eq!(w.read("labelled").await.unwrap()["metadata"]["labels"]["theirs"], "1");
    for name in ["theirs", "taken"] {
        refused(late.try_ensure(named(name, 81), |_| ()).await, Code::FailedPrecondition, "NOT_OWNED", "adopt");
        assert_eq!(w.read(name).await.unwrap()["spec"]["ports"][0]["targetPort"], 80);
    }
}

async fn a_refused_write_is_sent_once(w: World) {
    let loopback = on_port(80).with(|spec| spec.external_ips = vec!["127.0.0.1".into()]);
    refused(w.try_ensure(loopback, |_| ()).await, Code::InvalidArgument, "INVALID_FIELD", "loopback");
    assert_eq!(w.count().await, (2, 1));
}

async fn what_a_replica_has_deleted_is_created_again_though_its_watch_lags(w: World) {
    let named = |name: &str| pb::ServiceDefinition { name: name.into(), ..on_port(80) };
    let [watched, absent, held, pruned] =
        futures::future::join_all(["watched", "absent", "held", "pruned"].map(|name| w.ensure(named(name))))
            .await
            .try_into()
            .unwrap();
    w.hold("held", true).await;
    let (late, _front) = behind(&w).await;
    let unwatched = late.ensure(named("unwatched")).await;
    let delete = async |name: &str, dry_run| {
        let (namespace, name, app) = (w.ns.clone(), name.into(), "web".into());
        let request = pb::DeleteServiceRequest { namespace, name, app, dry_run, ..Default::default() };
        late.client().delete_service(request).await.unwrap().into_inner().result.unwrap().outcome()
    };
    assert_eq!(delete("watched", true).await, Deleted);
    w.count().await;
    assert_eq!((knowing(&late, &watched, named("watched")).await.outcome(), w.count().await), (Unchanged, (0, 0)));

    w.remove("absent").await;
    for (last, outcome) in [(&watched, Deleted), (&unwatched, Deleted), (&absent, Absent)] {
        assert_eq!(delete(&last.name, false).await, outcome);
        assert_eq!(knowing(&late, last, named(&last.name)).await.outcome(), Created, "{}", last.name);
    }
    assert_eq!(delete("held", false).await, Terminating);
    w.hold("held", false).await;
    assert_eq!(knowing(&late, &held, named("held")).await.outcome(), Created);
    late.batch(vec![named("watched")], |r| r.prune = true).await.unwrap();
    assert_eq!(knowing(&late, &pruned, named("pruned")).await.outcome(), Created);
}
