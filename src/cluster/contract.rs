//! What every backend must do. Each test runs on the memory backend and on a real control plane.

use std::{sync::Arc, time::Duration};

use k8s_openapi::api::core::v1::{Event, Pod};
use serde_json::{Value, json};
use tokio::sync::mpsc;

use super::{kube, memory::MemoryCluster, *};
use crate::model::app::{App, Scheme};

macro_rules! contract {
    ($($name:ident),* $(,)?) => {$(
        mod $name {
            #[tokio::test]
            async fn memory() {
                super::$name(super::Backend::memory()).await;
            }

            #[tokio::test]
            #[ignore = "needs a control plane: run scripts/test-real"]
            async fn real() {
                super::$name(super::Backend::real().await).await;
            }
        }
    )*};
}

contract!(
    a_creation_is_defaulted_and_allocated,
    a_name_ip_or_node_port_is_given_out_once,
    an_unknown_field_is_refused_before_anything_else,
    writes_are_fenced_by_uid_and_version,
    a_patch_merges_maps_and_replaces_lists,
    a_dry_run_stores_nothing,
    a_field_is_recorded_as_its_writers,
    finalizers_hold_a_deleted_service,
    a_list_has_one_apps_services_in_order,
    a_watch_lists_and_then_follows,
    an_export_is_stored_once_and_deleted_behind_a_fence,
    a_look_up_filters_by_kind_namespace_labels_and_name_and_is_paged,
    a_callers_watch_gives_what_has_changed_in_its_list_since_a_version,
    a_pod_selector_asks_for_all_of_the_services_own,
    whoever_may_list_is_authorised_to,
    a_user_is_named_where_there_are_users,
);

struct Backend {
    cluster: Arc<dyn Cluster>,
    namespace: Namespace,
    call: Call,
    admin: Admin,
}

/// Writes the kinds that the trait only reads.
enum Admin {
    Memory(MemoryCluster),
    Real(::kube::Client),
}

async fn post(client: &::kube::Client, path: &str, body: Value) -> ::kube::Result<Value> {
    let request = http::Request::post(path).header("content-type", "application/json");
    client.request(request.body(body.to_string().into()).unwrap()).await
}

impl Backend {
    fn new(cluster: Arc<dyn Cluster>, admin: Admin) -> Self {
        let namespace = Namespace::new(format!("contract-{}", fastrand::u32(..))).unwrap();
        Self { cluster, namespace, call: Call::own(Duration::from_secs(120)), admin }
    }

    fn memory() -> Self {
        let cluster = MemoryCluster::default();
        Self::new(Arc::new(cluster.clone()), Admin::Memory(cluster))
    }

    async fn real() -> Self {
        let plane = std::env::var("SVCOPS_TEST_PLANE").expect("run this test through scripts/test-real");
        let config = kube::load_config(Some(format!("{plane}/admin.kubeconfig").as_ref()), None).await.unwrap().config;
        let cluster = kube::KubeCluster::new(&config, Default::default(), Arc::default()).unwrap();
        let client = ::kube::Client::try_from(config).unwrap();
        let backend = Self::new(Arc::new(cluster), Admin::Real(client.clone()));

        post(&client, "/api/v1/namespaces", json!({"metadata": {"name": backend.namespace.as_str()}})).await.unwrap();
        let crd = serde_json::from_str(include_str!("../../tests/e2e/support/export-crd.json")).unwrap();
        if let Err(error) = post(&client, "/apis/apiextensions.k8s.io/v1/customresourcedefinitions", crd).await {
            assert!(error.to_string().contains("already exists"), "{error}");
        }
        while client.list_api_group_resources("multicluster.x-k8s.io/v1beta1").await.is_err() {
            assert!(!backend.call.remaining().is_zero(), "the CRD is not served");
            tokio::time::sleep(Duration::from_millis(25)).await;
        }
        backend
    }

    /// An Event about the object with the UID `about`.
    async fn add_event(&self, name: &str, tier: &str) {
        let namespace = self.namespace.as_str();
        let json = json!({
            "metadata": {"namespace": namespace, "name": name, "labels": {"tier": tier}},
            "involvedObject": {"namespace": namespace, "uid": "u1"},
            "message": "hello",
        });
        match &self.admin {
            Admin::Memory(cluster) => cluster.insert_related("events", json),
            Admin::Real(client) => {
                drop(post(client, &format!("/api/v1/namespaces/{namespace}/events"), json).await.unwrap())
            }
        }
    }

    fn service(&self, name: &str, spec: Value) -> Service {
        let metadata = json!({"namespace": self.namespace.as_str(), "name": name, "labels": {"svcops/app": "web"}});
        serde_json::from_value(json!({"metadata": metadata, "spec": spec})).unwrap()
    }

    async fn try_create(&self, name: &str, spec: Value) -> Reply<Service> {
        Ok(self.cluster.create(&self.call, &self.service(name, spec), false).await?.service)
    }

    async fn create(&self, name: &str) -> Service {
        self.try_create(name, json!({"type": "NodePort", "selector": {"a": "1"}, "ports": [{"port": 80}]}))
            .await
            .unwrap()
    }

    async fn get(&self, name: &str) -> Option<Service> {
        self.cluster.get(&self.call, &ServiceKey::new(self.namespace.clone(), name).unwrap()).await.unwrap()
    }

    async fn patch(&self, on: &Service, patch: Value) -> Reply<Service> {
        Ok(self.cluster.patch(&self.call, Fence(&on.metadata), patch, false).await?.service)
    }

    async fn delete(&self, on: &Service) -> Reply<Option<Service>> {
        self.cluster.delete(&self.call, Fence(&on.metadata), Propagation::Background, false).await
    }
}

fn failure<T: std::fmt::Debug>(reply: Reply<T>) -> Error {
    reply.unwrap_err().into()
}

async fn a_creation_is_defaulted_and_allocated(b: Backend) {
    let spec = json!({"type": "LoadBalancer", "externalTrafficPolicy": "Local", "sessionAffinity": "ClientIP", "ports": [{"port": 80}]});
    let created = b.try_create("web", spec).await.unwrap();
    let ip = created.spec.cluster_ip.as_ref().unwrap();
    let node_port = created.spec.ports[0].node_port.unwrap();
    assert!(ip.starts_with("10.96.") && node_port >= 30_000);
    let expected = json!({
        "type": "LoadBalancer", "externalTrafficPolicy": "Local", "internalTrafficPolicy": "Cluster",
        "allocateLoadBalancerNodePorts": true, "healthCheckNodePort": created.spec.health_check_node_port,
        "sessionAffinity": "ClientIP", "sessionAffinityConfig": {"clientIP": {"timeoutSeconds": 10800}},
        "clusterIP": ip, "clusterIPs": [ip], "ipFamilies": ["IPv4"], "ipFamilyPolicy": "SingleStack",
        "ports": [{"port": 80, "targetPort": 80, "protocol": "TCP", "nodePort": node_port}],
    });
    assert_eq!(json!(created.spec), expected);
    assert_eq!((b.get("web").await, b.get("other").await), (Some(created), None));

    let headless = b.try_create("headless", json!({"clusterIP": "None"})).await.unwrap();
    assert_eq!(
        json!([headless.spec.ip_family_policy, headless.spec.ip_families]),
        json!(["RequireDualStack", ["IPv4", "IPv6"]])
    );
}

async fn a_name_ip_or_node_port_is_given_out_once(b: Backend) {
    let first = b.create("web").await;
    let (same_ip, same_port) = (
        json!({"clusterIP": first.spec.cluster_ip, "ports": [{"port": 80}]}),
        json!({"type": "NodePort", "ports": first.spec.ports}),
    );
    assert!(matches!(b.try_create("web", json!({"clusterIP": "None"})).await, Err(Fault::AlreadyExists)));
    assert_eq!(failure(b.try_create("ip", same_ip.clone()).await).reason, Reason::AlreadyAllocated);
    assert_eq!(failure(b.try_create("web", same_port.clone()).await).reason, Reason::AlreadyAllocated);

    b.delete(&first).await.unwrap();
    b.try_create("ip", same_ip).await.unwrap();
    b.try_create("port", same_port).await.unwrap();
}

async fn an_unknown_field_is_refused_before_anything_else(b: Backend) {
    let live = b.create("web").await;
    let created = failure(b.try_create("web", json!({"ports": [{"port": 80, "protocl": null}]})).await);
    let patched = failure(b.patch(&live, json!({"spec": {"selctor": {}}})).await);
    assert_eq!(
        [&*created.violations[0].field, &patched.violations[0].field],
        ["spec.ports[0].protocl", "spec.selctor"]
    );
}

async fn writes_are_fenced_by_uid_and_version(b: Backend) {
    let (first, change) = (b.create("web").await, json!({"metadata": {"labels": {"a": "1"}}}));
    let second = b.patch(&first, change.clone()).await.unwrap();
    assert!(second.metadata.version() > first.metadata.version());
    let mut impostor = second.clone();
    impostor.metadata.uid = "another".into();
    for stale in [&first, &impostor] {
        assert!(matches!(b.patch(stale, change.clone()).await, Err(Fault::Conflict)));
        assert!(matches!(b.delete(stale).await, Err(Fault::Conflict)));
    }
    assert!(b.delete(&second).await.unwrap().is_none());
    assert!(matches!((b.patch(&second, change).await, b.delete(&second).await), (Err(Fault::Gone), Err(Fault::Gone))));
}

async fn a_patch_merges_maps_and_replaces_lists(b: Backend) {
    let live = b.create("web").await;
    let after = b
        .patch(&live, json!({"spec": {"selector": {"a": null, "b": "2"}, "ports": [{"name": "dns", "port": 53}]}}))
        .await
        .unwrap();
    assert_eq!((json!(after.spec.selector), after.spec.ports.len()), (json!({"b": "2"}), 1));
    assert_eq!(after.spec.cluster_ip, live.spec.cluster_ip);
    let moved = json!({"spec": {"clusterIP": "10.96.0.250", "clusterIPs": ["10.96.0.250"]}});
    assert_eq!(failure(b.patch(&after, moved).await).reason, Reason::InvalidField);
}

async fn a_dry_run_stores_nothing(b: Backend) {
    let live = b.create("web").await;
    b.cluster.create(&b.call, &b.service("other", json!({"clusterIP": "None"})), true).await.unwrap();
    let patched =
        b.cluster.patch(&b.call, Fence(&live.metadata), json!({"spec": {"selector": null}}), true).await.unwrap();
    b.cluster.delete(&b.call, Fence(&live.metadata), Propagation::Background, true).await.unwrap();
    assert!(!patched.service.spec.selects_pods());
    assert_eq!((b.get("web").await, b.get("other").await), (Some(live), None));
}

async fn finalizers_hold_a_deleted_service(b: Backend) {
    let live =
        b.patch(&b.create("web").await, json!({"metadata": {"finalizers": ["example.com/hold"]}})).await.unwrap();
    let held = b.delete(&live).await.unwrap().unwrap();
    assert!(b.get("web").await.unwrap().metadata.is_terminating());
    b.patch(&held, json!({"metadata": {"finalizers": null}})).await.unwrap();
    assert_eq!(b.get("web").await, None);
}

async fn a_list_has_one_apps_services_in_order(b: Backend) {
    b.patch(&b.create("b").await, json!({"metadata": {"labels": {"svcops/app": "db"}}})).await.unwrap();
    let expected = [b.create("c").await, b.create("a").await];
    let app = App::new("web".into(), Scheme::Svcops).unwrap();
    let first =
        b.cluster.list(&b.call, &b.namespace, &app.labels(), Paging { limit: Some(1), token: "" }).await.unwrap();
    assert!(first.version >= expected[1].metadata.version());
    let rest =
        b.cluster.list(&b.call, &b.namespace, &app.labels(), Paging { limit: None, token: &first.next }).await.unwrap();
    assert_eq!(([rest.items, first.items].concat(), rest.next), (expected.into(), String::new()));
}

async fn a_watch_lists_and_then_follows(b: Backend) {
    b.cluster.reset_watches();
    let (old, (sender, mut changes)) = (b.create("old").await, mpsc::unbounded_channel());
    let sink = |change| sender.send(change).unwrap();
    let steps = async {
        assert!(matches!(changes.recv().await, Some(Change::Listing)));
        assert!(matches!(changes.recv().await, Some(Change::Service(service)) if *service == old));
        assert!(matches!(changes.recv().await, Some(Change::Synced { version }) if version >= old.metadata.version()));
        let new = b.create("new").await;
        b.delete(&old).await.unwrap();
        assert!(matches!(changes.recv().await, Some(Change::Service(service)) if *service == new));
        assert!(
            matches!(changes.recv().await, Some(Change::ServiceGone { key, version }) if key == old.key() && version > new.metadata.version())
        );
    };
    tokio::select! {
        () = b.cluster.watch(Watched::Services, Some(&b.namespace), &sink) => panic!("the watch ended"),
        done = tokio::time::timeout_at(b.call.deadline, steps) => done.unwrap(),
    }
}

async fn an_export_is_stored_once_and_deleted_behind_a_fence(b: Backend) {
    let (service, cluster, call) = (b.create("web").await, &b.cluster, &b.call);
    let wanted = ServiceExport::owned_by(&service, None);
    let export = cluster.create_export(call, &wanted).await.unwrap();
    assert!(matches!(cluster.create_export(call, &wanted).await, Err(Fault::AlreadyExists)));
    assert_eq!(cluster.get_export(call, &service.key()).await.unwrap().as_ref(), Some(&export));
    assert!(matches!(cluster.delete_export(call, Fence(&service.metadata)).await, Err(Fault::Conflict)));
    assert!(!cluster.delete_export(call, Fence(&export.metadata)).await.unwrap());
    assert_eq!(cluster.get_export(call, &service.key()).await.unwrap(), None);
}

async fn a_look_up_filters_by_kind_namespace_labels_and_name_and_is_paged(b: Backend) {
    for (name, tier) in [("c", "front"), ("a", "front"), ("b", "back")] {
        b.add_event(name, tier).await;
    }
    let page = async |query: &Query, paging| query.page::<Event>(&*b.cluster, &b.call, paging).await.unwrap();
    let names =
        |page: &Page<Event>| page.items.iter().filter_map(|event| event.metadata.name.clone()).collect::<String>();
    let all = Query::all::<Event>(Some(&b.namespace));
    for (query, expected) in [
        (all.clone(), "abc"),
        (all.clone().labelled([("tier".into(), "front".into())].into()), "ac"),
        (all.clone().named("b"), "b"),
        (Query::all::<Event>(Some(&Namespace::new("elsewhere").unwrap())), ""),
        (Query::all::<Pod>(Some(&b.namespace)), ""),
    ] {
        assert_eq!(names(&page(&query, Paging::default()).await), expected, "{query:?}");
    }

    let first = page(&all, Paging { limit: Some(2), token: "" }).await;
    let rest = page(&all, Paging { limit: Some(2), token: &first.next }).await;
    assert_eq!([names(&first), names(&rest), rest.next], ["ab", "c", ""]);
    assert_eq!(first.remaining, Some(1));

    let bare: Page<Value> = all.clone().metadata_only().page(&*b.cluster, &b.call, Paging::default()).await.unwrap();
    assert_eq!((first.items[0].message.as_deref(), bare.items[0].get("message")), (Some("hello"), None));
    assert_eq!(bare.items[0]["metadata"]["name"], "a");
}

async fn a_callers_watch_gives_what_has_changed_in_its_list_since_a_version(b: Backend) {
    let query = Query::all::<Event>(Some(&b.namespace)).labelled([("tier".into(), "front".into())].into());
    b.add_event("old", "front").await;
    let version = b.cluster.look_up(&b.call, &query, Paging::default()).await.unwrap().version;
    b.add_event("missed", "front").await;
    let mut events = b.cluster.follow(&b.call, &query, version).await.unwrap();
    b.add_event("other", "back").await;
    b.add_event("new", "front").await;
    for name in ["missed", "new"] {
        let event = futures::TryStreamExt::try_next(&mut events).await.unwrap().unwrap();
        let object: Event = query.parse(&event.object).unwrap();
        assert_eq!((event.kind, object.metadata.name.as_deref()), (super::EventKind::Added, Some(name)));
    }
}

async fn a_pod_selector_asks_for_all_of_the_services_own(b: Backend) {
    assert_eq!(b.cluster.pod_selector(&b.create("web").await)["a"], "1");
}

/// The memory backend has no users. `tests/e2e/security/access.rs` has the refusal.
async fn whoever_may_list_is_authorised_to(b: Backend) {
    for right in [super::Right::Get, super::Right::List] {
        assert!(b.cluster.is_allowed(&b.call, right, Some(&b.namespace)).await.unwrap());
    }
}

async fn a_field_is_recorded_as_its_writers(b: Backend) {
    let has_it = |live: &Service| live.metadata.managed_fields.spec_fields()["svcops"].contains(&"externalIPs".into());
    let created = b.create("web").await;
    b.patch(&created, json!({"spec": {"externalIPs": ["198.51.100.1"]}})).await.unwrap();
    assert_eq!([has_it(&created), has_it(&b.get("web").await.unwrap())], [false, true]);
}

async fn a_user_is_named_where_there_are_users(b: Backend) {
    let alice = Call { token: crate::call::Token::new("alice-token"), ..b.call.clone() };
    assert_eq!(
        b.cluster.user_name(&alice).await.unwrap().as_deref(),
        matches!(b.admin, Admin::Real(_)).then_some("alice")
    );
}
