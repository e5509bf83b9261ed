//! WatchServices.

use std::{collections::BTreeMap, time::Duration};

use serde_json::json;
use svcops::pb;
use tokio::time::timeout;
use tonic::{Code, Status, Streaming};

use crate::{
    ensure::own_endpoints::outside,
    security::{access::as_user, revoked::EXPIRY},
    support::*,
};

on_both!(a_catalogue_has_pages_a_mark_and_then_each_change, a_request_that_makes_no_sense_is_refused);
on_real!(a_caller_needs_list_and_watch_for_as_long_as_the_stream_lasts, a_catalogue_may_span_all_that_is_served);

/// A client that applies a stream.
struct Mirror {
    stream: Streaming<pb::WatchServicesResponse>,
    /// By namespace and name.
    entries: BTreeMap<String, pb::ServiceEntry>,
    is_synced: bool,
    received: usize,
}

impl Mirror {
    async fn open(mut client: Client, request: pb::WatchServicesRequest, token: &str) -> Result<Self, Status> {
        let stream = client.watch_services(as_user(token, request)).await?.into_inner();
        Ok(Self { stream, entries: BTreeMap::new(), is_synced: false, received: 0 })
    }

    async fn read(&mut self) -> Result<pb::WatchServicesResponse, Status> {
        let message = timeout(PATIENCE, self.stream.message()).await.expect("the stream is silent")?.unwrap();
        assert!(!(self.is_synced && message.synced), "the mark has come twice");
        self.is_synced |= message.synced;
        self.received += message.services.len();
        for entry in &message.services {
            let service = entry.service.as_ref().unwrap();
            let key = format!("{}/{}", service.namespace, service.name);
            match entry.deleted {
                true => assert!(self.entries.remove(&key).is_some(), "{key} was never sent"),
                false => drop(self.entries.insert(key, entry.clone())),
            }
        }
        Ok(message)
    }

    async fn until(&mut self, test: impl Fn(&Self) -> bool) {
        while !(self.is_synced && test(self)) {
            self.read().await.unwrap();
        }
    }

    fn versions(&self) -> BTreeMap<String, String> {
        let services = self.entries.values().filter_map(|entry| entry.service.clone());
        services.map(|service| (service.name, service.resource_version)).collect()
    }
}

fn request(w: &World, selector: &str) -> pb::WatchServicesRequest {
    pb::WatchServicesRequest { namespace: w.ns.clone(), selector: map(selector), ..Default::default() }
}

async fn a_catalogue_has_pages_a_mark_and_then_each_change(w: World) {
    w.batch((0..200).map(|n| service(&format!("s{n}"), "ExternalName")).collect(), |_| ()).await.unwrap();
    w.insert("theirs", "tier=other").await;
    w.wait("theirs", 60.0, by_endpoints()).await.unwrap();
    w.count().await;
    let mut mirror = Mirror::open(w.client(), request(&w, "svcops/app=web"), "").await.unwrap();
    assert!(mirror.read().await.unwrap().services.len() <= 100 && !mirror.is_synced);
    mirror.until(|mirror| mirror.entries.len() == 200).await;
    assert_eq!((mirror.received, w.count().await), (200, (0, 0)));

    let key = format!("{}/web", w.ns);
    w.ensure(outside(&["198.51.100.1", "198.51.100.2"])).await;
    mirror.until(|mirror| mirror.entries.get(&key).is_some_and(|entry| entry.ready_endpoints == 2)).await;
    assert!(!mirror.entries[&key].service.as_ref().unwrap().addresses.is_empty());
    w.edit("theirs", json!({"metadata": {"labels": {"svcops/app": "web"}}})).await;
    mirror.until(|mirror| mirror.entries.len() == 202).await;
    w.edit("web", json!({"metadata": {"labels": {"svcops/app": null}}})).await;
    w.remove("s7").await;
    mirror.until(|mirror| mirror.entries.len() == 200).await;

    w.until_waiting(1).await;
    let (ended, stopped) = tokio::join!(mirror.read(), w.server.shutdown());
    refused(ended, Code::Unavailable, "SHUTTING_DOWN", "call again");
    stopped.unwrap();
}

async fn a_request_that_makes_no_sense_is_refused(w: World) {
    for (request, field) in [
        (pb::WatchServicesRequest::default(), "namespace"),
        (pb::WatchServicesRequest { all_namespaces: true, ..request(&w, "") }, "all_namespaces"),
        (request(&w, "a b=c"), "selector[a b]"),
    ] {
        let opened = Mirror::open(w.client(), request, "").await.map(drop);
        refused(opened, Code::InvalidArgument, "INVALID_FIELD", field.split('[').next().unwrap());
    }
}

async fn a_caller_needs_list_and_watch_for_as_long_as_the_stream_lasts(w: World) {
    w.grant(&["list"], &["services"]).await;
    let caller = w.replica(&["--auth", "caller"]).await;
    let open = async |request| Mirror::open(caller.client(), request, "alice-token").await;
    refused(open(request(&w, "")).await.map(drop), Code::PermissionDenied, "FORBIDDEN", "cannot watch");

    let role = format!("/apis/rbac.authorization.k8s.io/v1/namespaces/{}/roles/alice", w.ns);
    w.plane()
        .patch(&role, json!({"rules": [{"apiGroups": [""], "resources": ["services"], "verbs": ["list", "watch"]}]}))
        .await;
    until("the right is in force", async || w.may("alice", "watch", "services").await).await;
    let everywhere = pb::WatchServicesRequest { all_namespaces: true, ..Default::default() };
    refused(open(everywhere).await.map(drop), Code::PermissionDenied, "FORBIDDEN", "cluster scope");
    let mut mirror = open(request(&w, "")).await.unwrap();
    mirror.until(|_| true).await;

    w.revoke("list", "services").await;
    tokio::time::sleep(EXPIRY).await;
    w.insert("secret", "").await;
    refused(mirror.read().await, Code::PermissionDenied, "FORBIDDEN", "alice");
}

async fn a_catalogue_may_span_all_that_is_served(w: World) {
    let (other, hidden) = (World::real().await, World::real().await);
    for world in [&w, &other, &hidden] {
        world.insert("web", &format!("test={}", w.ns)).await;
    }
    let everywhere = pb::WatchServicesRequest {
        all_namespaces: true,
        selector: map(&format!("test={}", w.ns)),
        ..Default::default()
    };
    Mirror::open(w.client(), everywhere.clone(), "").await.unwrap().until(|mirror| mirror.entries.len() == 3).await;
    let narrow = w.replica(&["--namespace", &w.ns, "--namespace", &other.ns]).await;
    let mut mirror = Mirror::open(narrow.client(), everywhere, "").await.unwrap();
    mirror.until(|_| true).await;
    assert!(mirror.entries.len() == 2 && !mirror.entries.contains_key(&format!("{}/web", hidden.ns)));
}

#[tokio::test]
async fn a_client_that_applies_the_stream_ends_with_exactly_the_clusters_services() {
    let (w, mut rng) = (World::memory().await, fastrand::Rng::with_seed(seed()));
    let cluster = w.memory_cluster();
    // A small window makes the server feel it when the reader stalls.
    let endpoint = tonic::transport::Endpoint::new(format!("http://{}", w.server.address())).unwrap();
    let client = Client::new(endpoint.initial_stream_window_size(1024).connect().await.unwrap());
    let open = async || Mirror::open(client.clone(), request(&w, "listed=yes"), "").await.unwrap();
    let (mut mirror, mut names, mut restarts, mut changes) = (open().await, Vec::<String>::new(), 0, 0);
    for round in 0..12 {
        // The largest bursts are more than the server lists for a stalled reader.
        for _ in 0..[3, 60, 1_500][round % 3] {
            let labels = json!({"listed": if rng.u8(..4) > 0 { "yes" } else { "no" }, "round": round.to_string()});
            match rng.u8(..10) {
                _ if names.is_empty() => {}
                0..4 => drop(cluster.remove(&w.ns, &names.swap_remove(rng.usize(..names.len())))),
                4..8 => cluster
                    .edit(&w.ns, &names[rng.usize(..names.len())], &json!({"metadata": {"labels": labels}}))
                    .unwrap(),
                _ => {}
            }
            if rng.u8(..9) < 4 {
                names.push(format!("s{changes}"));
                let metadata = json!({"namespace": w.ns, "name": names.last(), "labels": labels});
                cluster.insert(json!({"metadata": metadata, "spec": {"clusterIP": "None"}})).unwrap();
            }
            changes += 1;
            tokio::task::yield_now().await;
        }
        if round % 4 == 1 {
            w.ensure(service("cutter", "").annotated("simulator.svcops/state=cluster-unreachable")).await;
            until("the watches are cut", async || w.admin("/readyz").await.0 == 503).await;
            cluster.remove(&w.ns, &names.swap_remove(0)).unwrap();
            w.remove("cutter").await;
        }
        let live = names.iter().filter_map(|name| cluster.read(&w.ns, name)).map(|service| service["metadata"].clone());
        let text = |value: &serde_json::Value| value.as_str().unwrap().to_owned();
        let listed = live.filter(|metadata| metadata["labels"]["listed"] == "yes");
        let expected: BTreeMap<_, _> =
            listed.map(|metadata| (text(&metadata["name"]), text(&metadata["resourceVersion"]))).collect();
        while (rng.u8(..3) > 0 || round == 11) && !(mirror.is_synced && mirror.versions() == expected) {
            if let Err(status) = mirror.read().await {
                assert_eq!(status.code(), Code::Unavailable, "{status:?}");
                tokio::time::sleep(Duration::from_millis(50)).await;
                (mirror, restarts) = (open().await, restarts + 1);
            }
        }
    }
    assert!(restarts > 0 && mirror.entries.len() > 50, "{restarts} restarts, {} Services", mirror.entries.len());
}
