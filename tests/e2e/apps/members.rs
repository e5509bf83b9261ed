//! SyncMemberServices.

use svcops::pb::{self, MemberState, Outcome::*};
use tonic::{Code, Status};

use crate::support::*;

on_both!(
    each_living_member_gets_a_service,
    a_missing_service_that_the_caller_knew_is_recreated,
    a_leaving_member_is_not_created_changed_or_pruned,
    a_role_with_no_ports_is_skipped_and_left_to_prune,
    a_failed_update_fails_the_call_after_the_others_and_stops_pruning,
    a_risk_to_any_member_stops_the_call_before_its_first_write,
    pruning_a_members_load_balancer_is_no_risk,
    a_failed_creation_fails_the_call_after_the_others,
    the_headless_service_follows_the_same_rules,
    long_and_dotted_pod_names_get_valid_services,
    bad_requests_name_their_field,
);

fn member(pod: &str, state: MemberState) -> pb::Member {
    pb::Member { pod: pod.into(), state: state.into(), ..Default::default() }
}

fn role(pods: &[&str]) -> pb::Role {
    let members = pods.iter().map(|pod| member(pod, MemberState::Ready)).collect();
    pb::Role { name: "data".into(), ports: vec![port("db", 5432)], members, ..Default::default() }
}

async fn sync(
    w: &World,
    role: pb::Role,
    edit: impl FnOnce(&mut pb::SyncMemberServicesRequest),
) -> Result<pb::SyncMemberServicesResponse, Status> {
    let mut request = pb::SyncMemberServicesRequest {
        namespace: w.ns.clone(),
        app: "web".into(),
        selector: map("app=web"),
        roles: vec![role],
        ..Default::default()
    };
    edit(&mut request);
    Ok(w.client().sync_member_services(request).await?.into_inner())
}

fn of_members(response: &pb::SyncMemberServicesResponse) -> Vec<pb::Outcome> {
    response.members.values().map(pb::ServiceResult::outcome).collect()
}

async fn each_living_member_gets_a_service(w: World) {
    use MemberState::*;
    let members = [Unspecified, CreatePending, Creating, Ready, ConfigError]
        .map(|state| member(&format!("db-{}", state as i32), state));
    let role =
        pb::Role { members: members.into(), service_type: "NodePort".into(), labels: map("tier=role"), ..role(&[]) };
    let shared = |r: &mut pb::SyncMemberServicesRequest| (r.labels, r.annotations) = (map("tier=app"), map("a=1"));
    assert_eq!(of_members(&sync(&w, role.clone(), |r| r.dry_run = true).await.unwrap()), [Created; 5]);
    let response = sync(&w, role.clone(), shared).await.unwrap();
    assert_eq!(of_members(&response), [Created; 5]);

    let (headless, first) = (response.headless.as_ref().unwrap(), &response.members["db-0"]);
    assert_eq!(
        (&*headless.name, &*headless.spec().cluster_ip, &headless.spec().selector),
        ("web-endpoints", "None", &map("app=web"))
    );
    assert_eq!(
        (&*first.name, &*first.spec().r#type, &first.spec().selector),
        ("s-db-0", "NodePort", &map("statefulset.kubernetes.io/pod-name=db-0"))
    );
    assert!(headless.spec().publish_not_ready_addresses && first.spec().publish_not_ready_addresses);
    assert_eq!(first.live().labels, map("tier=role,svcops/app=web,svcops/recipe=member,svcops/generation=1"));
    assert_eq!((&*headless.live().labels["tier"], &*first.live().annotations["a"]), ("app", "1"));
    refused(w.find("web", Default::default(), false).await, Code::NotFound, "SERVICE_NOT_FOUND", "helpers");

    w.count().await;
    assert_eq!(
        (of_members(&sync(&w, role.clone(), shared).await.unwrap()), w.count().await),
        (vec![Unchanged; 5], (1, 0))
    );
    w.edit("s-db-0", serde_json::json!({"spec": {"ports": [{"name": "db", "port": 1, "nodePort": first.spec().ports[0].node_port}]}})).await;
    let repaired = sync(&w, role, |r| r.allow = strings(&["PORT_REMOVED"])).await.unwrap();
    assert_eq!(repaired.members["db-0"].spec(), first.spec());
}

async fn a_missing_service_that_the_caller_knew_is_recreated(w: World) {
    let mut role = role(&["db-0"]);
    role.members[0].service = "custom".into();
    assert_eq!(of_members(&sync(&w, role.clone(), |_| ()).await.unwrap()), [Recreated]);
    assert_eq!(of_members(&sync(&w, role, |_| ()).await.unwrap()), [Unchanged]);
    assert_eq!(w.names().await, ["custom", "web-endpoints"]);
}

async fn a_leaving_member_is_not_created_changed_or_pruned(w: World) {
    let mut first = role(&["db-0", "db-9"]);
    first.members[0].service = "custom".into();
    sync(&w, first, |_| ()).await.unwrap();
    w.ensure(web("ClusterIP")).await;

    let members = vec![member("db-0", MemberState::DeletePending), member("db-1", MemberState::Deleting)];
    let response =
        sync(&w, pb::Role { members, ports: vec![port("db", 1)], ..role(&[]) }, |r| r.prune = true).await.unwrap();
    assert_eq!((of_members(&response), outcomes(&response.pruned)), (vec![Skipped; 2], vec![("s-db-9", Deleted)]));
    assert_eq!(w.names().await, ["custom", "web", "web-endpoints"]);
    assert_eq!(w.read("custom").await.unwrap()["spec"]["ports"][0]["port"], 5432);
}

async fn a_role_with_no_ports_is_skipped_and_left_to_prune(w: World) {
    let portless = || pb::Role { ports: Vec::new(), ..role(&["db-0"]) };
    assert_eq!(of_members(&sync(&w, portless(), |_| ()).await.unwrap()), [Skipped]);
    assert_eq!(of_members(&sync(&w, role(&["db-0"]), |_| ()).await.unwrap()), [Created]);
    sync(&w, portless(), |_| ()).await.unwrap();
    assert_eq!(outcomes(&sync(&w, portless(), |r| r.prune = true).await.unwrap().pruned), [("s-db-0", Deleted)]);
}

async fn a_failed_update_fails_the_call_after_the_others_and_stops_pruning(w: World) {
    sync(&w, role(&["db-9"]), |_| ()).await.unwrap();
    w.ensure(service("s-db-0", "headless")).await;
    let result = sync(&w, role(&["db-0", "db-1"]), |r| r.prune = true).await;
    let results =
        detail::<pb::PartialResults>(&refused(result, Code::FailedPrecondition, "IMMUTABLE_FIELD", "s-db-0")).results;
    assert_eq!(outcomes(&results), [("web-endpoints", Unchanged), ("s-db-0", Failed), ("s-db-1", Created)]);
    assert_eq!(w.read("s-db-1").await.unwrap()["metadata"]["uid"], results[2].live().uid);
    assert!(w.read("s-db-9").await.is_some());
}

fn balanced(pods: &[&str]) -> pb::Role {
    pb::Role { service_type: "LoadBalancer".into(), ..role(pods) }
}

async fn a_risk_to_any_member_stops_the_call_before_its_first_write(w: World) {
    sync(&w, balanced(&["db-0", "db-1"]), |_| ()).await.unwrap();
    let (type_left_out, risks) = (|| role(&["db-0", "db-1", "db-2"]), ["LOAD_BALANCER_RELEASED", "PORT_REMOVED"]);
    w.count().await;
    let result = sync(&w, type_left_out(), |r| r.labels = map("a=1")).await;
    let status = refused(result, Code::FailedPrecondition, "DISRUPTIVE_CHANGE", "s-db-1");
    assert_eq!((found(&detail::<pb::Risks>(&status).risks), w.count().await.1), (risks.repeat(2), 0));

    let unprotected = sync(&w, type_left_out(), |r| (r.protect, r.dry_run) = (Some(false), true)).await.unwrap();
    assert_eq!(found(&unprotected.members["db-0"].risks), risks);
    let allowed = sync(&w, type_left_out(), |r| r.allow = strings(&risks)).await.unwrap();
    assert_eq!(of_members(&allowed), [Updated, Updated, Created]);
    bad_field(sync(&w, type_left_out(), |r| r.allow = strings(&["ALL"])).await, "allow[0]");
}

async fn pruning_a_members_load_balancer_is_no_risk(w: World) {
    sync(&w, balanced(&["db-0", "db-1"]), |_| ()).await.unwrap();
    let pruned = sync(&w, balanced(&["db-0"]), |r| r.prune = true).await.unwrap().pruned;
    assert_eq!((outcomes(&pruned), found(&pruned[0].risks)), (vec![("s-db-1", Deleted)], vec![]));
}

async fn a_failed_creation_fails_the_call_after_the_others(w: World) {
    let taken = w.ensure(web("NodePort")).await.spec().ports[0].node_port;
    sync(&w, role(&["db-9"]), |_| ()).await.unwrap();
    let doomed = pb::Role {
        service_type: "NodePort".into(),
        ports: vec![pb::ServicePort { node_port: taken, ..port("db", 1) }],
        ..role(&["db-0"])
    };
    let result =
        sync(&w, doomed, |r| (r.prune, r.roles) = (true, [r.roles.clone(), vec![role(&["db-1"])]].concat())).await;

    let status = refused(result, Code::FailedPrecondition, "ALREADY_ALLOCATED", "s-db-0");
    assert_eq!(
        outcomes(&detail::<pb::PartialResults>(&status).results),
        [("web-endpoints", Unchanged), ("s-db-0", Failed), ("s-db-1", Created)]
    );
    assert_eq!(w.names().await, ["s-db-1", "s-db-9", "web", "web-endpoints"]);
}

async fn the_headless_service_follows_the_same_rules(w: World) {
    w.ensure(service("web-endpoints", "ClusterIP")).await;
    let status = refused(sync(&w, role(&["db-0"]), |_| ()).await, Code::FailedPrecondition, "IMMUTABLE_FIELD", "");
    assert_eq!(
        outcomes(&detail::<pb::PartialResults>(&status).results),
        [("web-endpoints", Failed), ("s-db-0", Created)]
    );

    let result = sync(&w, role(&["db-1"]), |r| r.headless_name = "1st".into()).await;
    let status = refused(result, Code::InvalidArgument, "INVALID_FIELD", "headless_name");
    assert_eq!(outcomes(&detail::<pb::PartialResults>(&status).results), [("1st", Failed)]);
    assert_eq!(w.read("s-db-1").await, None);
}

async fn long_and_dotted_pod_names_get_valid_services(w: World) {
    let long = |n: u8| format!("{}-{n}", "a".repeat(61));
    let role = role(&[&long(0), &long(1), "db.east-0", "db-east-0"]);
    assert_eq!(of_members(&sync(&w, role.clone(), |_| ()).await.unwrap()), [Created; 4]);
    assert_eq!(of_members(&sync(&w, role, |_| ()).await.unwrap()), [Unchanged; 4]);
}

async fn bad_requests_name_their_field(w: World) {
    bad_field(sync(&w, role(&[]), |r| r.prune = true).await, "prune");
    bad_field(sync(&w, role(&["a"]), |r| r.selector.clear()).await, "selector");
    bad_field(sync(&w, role(&["a"]), |r| r.labels = map("a=!")).await, "labels[a]");
    bad_field(sync(&w, role(&["a", "a"]), |_| ()).await, "roles[0].members[1].pod");
    bad_field(sync(&w, role(&[&"a".repeat(64)]), |_| ()).await, "roles[0].members[0].pod");
    bad_field(
        sync(&w, role(&["a", "b"]), |r| r.roles[0].members[1].service = "s-a".into()).await,
        "roles[0].members[1].service",
    );
    bad_field(sync(&w, role(&["a"]), |r| r.roles[0].members[0].state = 99).await, "roles[0].members[0].state");
    bad_field(sync(&w, role(&["a"]), |r| r.roles[0].service_type = "nodeport".into()).await, "roles[0].service_type");
    bad_field(sync(&w, role(&["a"]), |r| r.roles[0].ports[0].port = -1).await, "roles[0].ports[0].port");
    assert_eq!(w.count().await, (0, 0));
}
