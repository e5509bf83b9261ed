//! Services that earlier releases wrote are still svcops' own: an upgrade rewrites none, and forgets nothing that was set.
//!
//! Each fixture has what a Kubernetes 1.34 API server returned after a release had served [`calls`]. Clusters hold such
//! Services, so a failure here is never fixed by changing the files or the calls.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use svcops::pb::{self, LabelScheme, Outcome::*};
use tonic::Code;

use crate::support::*;

on_both!(
    the_same_calls_are_unchanged_and_write_nothing,
    so_are_services_that_are_marked_as_adopted_or_as_kept_by_a_prune,
    calls_that_leave_things_out_remove_what_svcops_set_and_nothing_else,
    each_app_still_has_its_services_and_no_others,
    prune_still_tells_members_and_helpers_from_the_rest,
);

/// Written by commit 69f5b93.
const FIXTURE: &str = include_str!("fixtures/stored-by-0.1.0.jsonl");
/// Written by commit 3851336, in the format that 90f6c06 has too: with `adopted` in the record, and `svcops/pruned-at`.
const LATER_FIXTURE: &str = include_str!("fixtures/stored-by-3851336.jsonl");

/// What the calls set beyond a working Service. The default is nothing.
#[derive(Default)]
struct Extras {
    labels: &'static str,
    annotations: &'static str,
    app_wide_annotations: &'static str,
    owners: Vec<pb::OwnerReference>,
    external_ips: Vec<String>,
    load_balancer_ip: String,
    allow: Vec<String>,
}

/// No cluster serves this kind, so the garbage collector leaves what it owns.
fn owner() -> pb::OwnerReference {
    pb::OwnerReference {
        api_version: "example.com/v1".into(),
        kind: "Shop".into(),
        name: "shop".into(),
        uid: "11111111-1111-4111-8111-111111111111".into(),
        controller: true,
        block_owner_deletion: true,
    }
}

impl Extras {
    fn as_captured() -> Self {
        Self {
            labels: "tier=gold",
            annotations: "example.com/note=hello",
            app_wide_annotations: "example.com/team=shop",
            owners: vec![owner()],
            external_ips: vec!["192.0.2.7".into()],
            load_balancer_ip: "192.0.2.8".into(),
            allow: Vec::new(),
        }
    }

    fn service(&self, name: &str, kind: &str) -> pb::ServiceDefinition {
        pb::ServiceDefinition {
            labels: map(self.labels),
            annotations: map(self.annotations),
            owner_references: self.owners.clone(),
            ..service(name, kind)
        }
    }
}

/// Makes the calls that wrote the fixture, and returns a result for each Service.
async fn calls(mut client: Client, namespace: &str, extras: &Extras) -> Vec<pb::ServiceResult> {
    let public = extras.service("public", "LoadBalancer").with(|spec| {
        spec.external_ips = extras.external_ips.clone();
        spec.load_balancer_ip = extras.load_balancer_ip.clone();
    });
    let singles = [
        ("own", LabelScheme::Unspecified, extras.service("own", "ClusterIP")),
        ("juju", LabelScheme::Juju, extras.service("juju", "NodePort")),
        ("legacy", LabelScheme::JujuLegacy, extras.service("legacy", "headless")),
        ("", LabelScheme::Unspecified, extras.service("no-app", "ExternalName")),
        ("public", LabelScheme::Unspecified, public),
        // Helm made this one, and an earlier call adopted it.
        ("adopted", LabelScheme::Unspecified, extras.service("adopted", "ClusterIP")),
    ];
    let mut results = Vec::new();
    for (app, scheme, definition) in singles {
        let request = pb::EnsureServiceRequest {
            namespace: namespace.into(),
            app: app.into(),
            label_scheme: scheme.into(),
            source: Some(pb::ensure_service_request::Source::Service(definition)),
            allow: extras.allow.clone(),
            ..Default::default()
        };
        results.extend(client.ensure_service(request).await.unwrap().into_inner().result);
    }

    results.extend(client.ensure_app_services(batch(namespace, extras)).await.unwrap().into_inner().results);

    let synced = client.sync_member_services(members(namespace, extras)).await.unwrap().into_inner();
    results.extend(synced.headless);
    results.extend(synced.members.into_values());

    let load_balancer = pb::SyncLoadBalancerRequest {
        namespace: namespace.into(),
        address: "front".into(),
        app: "front".into(),
        selector: map("app=front"),
        public_ports: vec![80, 443],
        mesh_ports: [(80, 15_080), (443, 15_443)].into(),
        owner_references: extras.owners.clone(),
        ..Default::default()
    };
    results.extend(client.sync_load_balancer(load_balancer).await.unwrap().into_inner().result);
    results
}

fn batch(namespace: &str, extras: &Extras) -> pb::EnsureAppServicesRequest {
    pb::EnsureAppServicesRequest {
        namespace: namespace.into(),
        app: "batch".into(),
        services: vec![
            extras.service("batch-a", "ClusterIP"),
            extras.service("batch-b", "ClusterIP"),
            extras.service("batch-endpoints", "headless"),
        ],
        annotations: map(extras.app_wide_annotations),
        prune: true,
        ..Default::default()
    }
}

fn members(namespace: &str, extras: &Extras) -> pb::SyncMemberServicesRequest {
    // The second name is no DNS label and too long for a Service's, so its Service's name has a hash.
    let pods = ["db-0".to_owned(), format!("db.{}-1", "x".repeat(58))];
    let role = pb::Role {
        name: "primary".into(),
        service_type: "NodePort".into(),
        ports: vec![port("sql", 5432)],
        annotations: map(extras.annotations),
        members: pods.map(|pod| pb::Member { pod, ..Default::default() }).into(),
        ..Default::default()
    };
    pb::SyncMemberServicesRequest {
        namespace: namespace.into(),
        app: "db".into(),
        selector: map("app=db"),
        roles: vec![role],
        labels: map(extras.labels),
        annotations: map(extras.app_wide_annotations),
        owner_references: extras.owners.clone(),
        prune: true,
        ..Default::default()
    }
}

fn fixture() -> Vec<Value> {
    parse(FIXTURE)
}

fn parse(fixture: &str) -> Vec<Value> {
    fixture.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn name(service: &Value) -> &str {
    service["metadata"]["name"].as_str().unwrap()
}

fn remove(object: &mut Value, keys: &[&str]) {
    if let Some(object) = object.as_object_mut() {
        object.retain(|key, _| !keys.contains(&key.as_str()));
    }
}

fn fields_by_manager(service: &Value) -> BTreeMap<&str, &Value> {
    let entries = service["metadata"]["managedFields"].as_array().unwrap();
    entries.iter().map(|entry| (entry["manager"].as_str().unwrap(), &entry["fieldsV1"])).collect()
}

/// Creates the fixture's Services, without what a cluster allocates. Returns them as this cluster holds them.
async fn load(w: &World, fixture: &str) -> Vec<Value> {
    let mut loaded = Vec::new();
    for mut service in parse(fixture) {
        service["metadata"]["namespace"] = json!(w.ns);
        remove(&mut service["metadata"], &["uid", "resourceVersion", "creationTimestamp"]);
        if service["spec"]["clusterIP"] != "None" {
            remove(&mut service["spec"], &["clusterIP", "clusterIPs"]);
        }
        for port in service["spec"].get_mut("ports").and_then(Value::as_array_mut).into_iter().flatten() {
            remove(port, &["nodePort"]);
        }
        match w.try_plane() {
            None => w.memory_cluster().insert(service.clone()).unwrap(),
            Some(plane) => {
                plane.post(&w.path("services?fieldManager=svcops"), service.clone()).await;
                // A creation gives every field to its author, but Helm had set some of the adopted Service's.
                let managers = &service["metadata"]["managedFields"];
                w.edit(name(&service), json!({"metadata": {"managedFields": managers}})).await;
                assert_eq!(fields_by_manager(&w.read(name(&service)).await.unwrap()), fields_by_manager(&service));
            }
        }
        loaded.push(w.read(name(&service)).await.unwrap());
    }
    loaded
}

/// Asserts that the calls give this outcome for each of the fixture's Services, and touch no other.
async fn assert_outcome(w: &World, extras: &Extras, outcome: pb::Outcome) {
    let results = calls(w.client(), &w.ns, extras).await;
    let mut found = outcomes(&results);
    found.sort();
    assert_eq!(found, fixture().iter().map(|service| (name(service), outcome)).collect::<Vec<_>>());
}

async fn assert_unchanged(w: &World, fixture: &str) {
    for service in load(w, fixture).await {
        w.introduce(name(&service)).await;
    }
    assert_outcome(w, &Extras::as_captured(), Unchanged).await;
    assert_eq!(w.count().await.1, 0);
}

async fn the_same_calls_are_unchanged_and_write_nothing(w: World) {
    assert_unchanged(&w, FIXTURE).await;
}

async fn so_are_services_that_are_marked_as_adopted_or_as_kept_by_a_prune(w: World) {
    assert!(LATER_FIXTURE.contains(r#"\"adopted\":true"#) && LATER_FIXTURE.contains("svcops/pruned-at"));
    assert_unchanged(&w, LATER_FIXTURE).await;
}

async fn calls_that_leave_things_out_remove_what_svcops_set_and_nothing_else(w: World) {
    let their_owner = json!({"apiVersion": "example.com/v1", "kind": "Mall", "name": "mall", "uid": "22222222-2222-4222-8222-222222222222"});
    let mut edited = Vec::new();
    for service in load(&w, FIXTURE).await {
        let owners = [&service["metadata"]["ownerReferences"][0], &their_owner];
        let theirs = json!({"labels": {"theirs": "1"}, "annotations": {"theirs": "2"}, "ownerReferences": owners});
        w.edit(name(&service), json!({"metadata": theirs})).await;
        edited.push(w.read(name(&service)).await.unwrap());
    }
    assert_outcome(&w, &Extras::as_captured(), Unchanged).await;
    let unpinning = Extras { allow: strings(&["LOAD_BALANCER_RELEASED"]), ..Extras::default() };
    assert_outcome(&w, &unpinning, Updated).await;

    for mut expected in edited {
        let mut found = w.read(name(&expected)).await.unwrap();
        remove(&mut expected["metadata"]["labels"], &["tier"]);
        remove(&mut expected["metadata"]["annotations"], &["example.com/note", "example.com/team", "svcops/managed"]);
        expected["metadata"]["ownerReferences"] = json!([their_owner]);
        if name(&expected) == "public" {
            remove(&mut expected["spec"], &["externalIPs", "loadBalancerIP"]);
            expected["metadata"]["labels"]["svcops/generation"] = json!("2");
        }
        // A later release may write more in its record. The calls below show that it can read what it wrote.
        remove(&mut found["metadata"]["annotations"], &["svcops/managed"]);
        for field in
            ["/metadata/uid", "/metadata/labels", "/metadata/annotations", "/metadata/ownerReferences", "/spec"]
        {
            assert_eq!(found.pointer(field), expected.pointer(field), "{field} of {}", name(&expected));
        }
    }
    assert_outcome(&w, &Extras::default(), Unchanged).await;
}

async fn each_app_still_has_its_services_and_no_others(w: World) {
    load(&w, FIXTURE).await;
    let takeover = w.try_ensure(service("no-app", "ExternalName"), |_| ()).await;
    refused(takeover, Code::FailedPrecondition, "NOT_OWNED", "no app");

    let apps = [
        ("own", LabelScheme::Unspecified, 1),
        ("juju", LabelScheme::Juju, 1),
        ("legacy", LabelScheme::JujuLegacy, 1),
        ("public", LabelScheme::Unspecified, 1),
        ("adopted", LabelScheme::Unspecified, 1),
        ("batch", LabelScheme::Unspecified, 3),
        ("db", LabelScheme::Unspecified, 3),
        ("front", LabelScheme::Unspecified, 1),
    ];
    for (app, scheme, services) in apps {
        let request = pb::DeleteAppServicesRequest {
            namespace: w.ns.clone(),
            app: app.into(),
            label_scheme: scheme.into(),
            ..Default::default()
        };
        let results = w.client().delete_app_services(request).await.unwrap().into_inner().results;
        assert_eq!(
            results.iter().map(pb::ServiceResult::outcome).collect::<Vec<_>>(),
            vec![Deleted; services],
            "{app}"
        );
    }
    for service in fixture() {
        assert_eq!(w.read(name(&service)).await.is_some(), name(&service) == "no-app", "{}", name(&service));
    }
}

async fn prune_still_tells_members_and_helpers_from_the_rest(w: World) {
    load(&w, FIXTURE).await;
    let mut only_a = batch(&w.ns, &Extras::as_captured());
    only_a.services.truncate(1);
    let results = w.client().ensure_app_services(only_a).await.unwrap().into_inner().results;
    assert_eq!(outcomes(&results), [("batch-a", Unchanged), ("batch-b", Deleted)]);

    let results = w.batch(vec![service("db", "ClusterIP")], |r| (r.app, r.prune) = ("db".into(), true)).await.unwrap();
    assert_eq!(outcomes(&results), [("db", Created)]);

    let mut without_db_0 = members(&w.ns, &Extras::as_captured());
    without_db_0.roles[0].members.remove(0);
    let pruned = w.client().sync_member_services(without_db_0).await.unwrap().into_inner().pruned;
    assert_eq!(outcomes(&pruned), [("s-db-0", Deleted)]);
}
