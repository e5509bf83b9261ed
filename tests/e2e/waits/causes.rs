//! Each cause, traced from a Service to real workloads that are broken in one way each.

use std::time::{Duration, Instant};

use serde_json::{Value, json};
use svcops::pb::{self, ReadinessPolicy, ReadinessState};
use tonic::Code;

use crate::{
    support::{
        kubelet::*,
        table::{causes, is_only, run_cases},
        workloads::{ALL_KINDS, Kind, Workload},
        *,
    },
    waits::readiness::at_least,
};

on_real!(
    pods_in_another_namespace_are_found_for_those_who_may_look_there,
    a_load_balancers_refusal_is_given_in_its_own_words,
    an_unready_pod_is_a_cause_whichever_the_blocker,
    endpoints_that_carry_no_traffic_do_not_count,
    a_cause_that_is_mended_in_time_does_not_fail_the_wait,
);

/// One way to break the workload "web".
#[derive(Clone, Copy)]
struct Breakage {
    name: &'static str,
    cause: &'static str,
    about: About,
    /// What the cause's message must hold.
    words: &'static [&'static str],
    scene: Scene,
    edit: fn(Workload) -> Workload,
}

#[derive(Clone, Copy)]
enum About {
    /// There are no Pods.
    TheWorkload,
    ItsPod,
}

/// What the namespace has before the workload.
#[derive(Clone, Copy)]
enum Scene {
    Empty,
    SimilarDeployment,
    QuotaOfNoPods,
    PodSecurity,
    BrokenWebhook,
    UnboundClaim,
    SecretWithAnotherKey,
}

const NEED_A_PERSON: [&str; 5] = ["PODS_NOT_CREATED", "SELECTOR_NEAR_MISS", "IMAGE_PULL", "CONFIG_ERROR", "CRASHING"];

fn needing_a_secret(workload: Workload) -> Workload {
    let reference = json!({"name": "credentials", "key": "password"});
    workload.container("env", json!([{"name": "PASSWORD", "valueFrom": {"secretKeyRef": reference}}]))
}

fn with_init(workload: Workload, image: &str) -> Workload {
    workload.pod("initContainers", json!([{"name": "migrate", "image": image}]))
}

#[rustfmt::skip]
fn breakages() -> Vec<Breakage> {
    use {About::*, Scene::*};
    let row = |name, cause, about, scene, words, edit| Breakage { name, cause, about, words, scene, edit };
    vec![
        row("no replicas", "SCALED_TO_ZERO", TheWorkload, SimilarDeployment, &[],
            |w| w.replicas(0)),
        row("quota", "PODS_NOT_CREATED", TheWorkload, QuotaOfNoPods, &["exceeded quota: no-pods"],
            |w| w),
        row("Pod security", "PODS_NOT_CREATED", TheWorkload, PodSecurity, &["violates PodSecurity", "restricted"],
            |w| w),
        row("ServiceAccount", "PODS_NOT_CREATED", TheWorkload, Empty, &[r#"serviceaccount "robot" not found"#],
            |w| w.pod("serviceAccountName", json!("robot"))),
        row("webhook", "PODS_NOT_CREATED", TheWorkload, BrokenWebhook, &[r#"calling webhook "gone.example.com""#],
            |w| w),
        row("near miss of a template", "SELECTOR_NEAR_MISS", TheWorkload, Empty, &["tier=fornt"],
            |w| { let labels = format!("app={},tier=fornt", w.labels["app"]); w.labels(&labels).replicas(0) }),
        row("too large", "UNSCHEDULABLE", ItsPod, Empty, &["nodes are available", "Insufficient cpu"],
            |w| w.container("resources", json!({"requests": {"cpu": "5000"}}))),
        row("claim", "VOLUME_PENDING", ItsPod, UnboundClaim, &["records", r#""fast" not found"#],
            |w| w.pod("volumes", json!([{"name": "data", "persistentVolumeClaim": {"claimName": "records"}}]))),
        row("ConfigMap", "MOUNT_FAILED", ItsPod, Empty, &[r#"configmap "settings" not found"#],
            |w| w.pod("volumes", json!([{"name": "config", "configMap": {"name": "settings"}}]))),
        row("sandbox", "MOUNT_FAILED", ItsPod, Empty, &["no IP addresses available"],
            |w| w.image(NO_SANDBOX)),
        row("image", "IMAGE_PULL", ItsPod, Empty, &[NO_SUCH_IMAGE],
            |w| w.image(NO_SUCH_IMAGE)),
        row("Secret", "CONFIG_ERROR", ItsPod, Empty, &[r#"secret "credentials" not found"#],
            needing_a_secret),
        row("Secret key", "CONFIG_ERROR", ItsPod, SecretWithAnotherKey, &["couldn't find key password"],
            needing_a_secret),
        row("crash", "CRASHING", ItsPod, Empty, &["container app", "4 restarts", HOW_IT_EXITS],
            |w| w.image(CRASHES)),
        row("between crashes", "CRASHING", ItsPod, Empty, &["container app", "4 restarts", HOW_IT_EXITS],
            |w| w.image(BETWEEN_CRASHES)),
        row("init crash", "CRASHING", ItsPod, Empty, &["init container migrate", HOW_IT_EXITS],
            |w| with_init(w, CRASHES)),
        row("init", "INITIALIZING", ItsPod, Empty, &["init container migrate"],
            |w| with_init(w, NEVER_ENDS)),
        row("probe", "PROBE_FAILING", ItsPod, Empty, &["statuscode: 503"],
            |w| w.image(UNHEALTHY).container("readinessProbe", json!({"httpGet": {"port": 80}}))),
        row("gate", "READINESS_GATE", ItsPod, Empty, &["example.com/registered"],
            |w| w.pod("readinessGates", json!([{"conditionType": "example.com/registered"}]))),
    ]
}

async fn set_scene(w: &World, scene: Scene, app: &str) {
    let plane = w.plane();
    match scene {
        Scene::Empty => {}
        Scene::SimilarDeployment => {
            w.deploy(&Workload::new(Kind::Deployment, "similar").labels(&format!("app={app}s,tier=front"))).await;
        }
        Scene::QuotaOfNoPods => {
            let quota = json!({"metadata": {"name": "no-pods"}, "spec": {"hard": {"pods": "0"}}});
            plane.post(&w.path("resourcequotas"), quota).await;
            until_pods_are_refused(w, "exceeded quota").await;
        }
        Scene::PodSecurity => {
            let labels = map("pod-security.kubernetes.io/enforce=restricted");
            plane.patch(&format!("/api/v1/namespaces/{}", w.ns), json!({"metadata": {"labels": labels}})).await;
            until_pods_are_refused(w, "PodSecurity").await;
        }
        Scene::BrokenWebhook => {
            // Its Service does not exist, so the API server has nothing to connect to.
            let webhook = json!({
                "name": "gone.example.com",
                "admissionReviewVersions": ["v1"],
                "sideEffects": "None",
                "clientConfig": {"service": {"namespace": w.ns, "name": "gone"}},
                "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": w.ns}},
                "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"], "operations": ["CREATE"]}],
            });
            let path = "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations";
            plane.post(path, json!({"metadata": {"name": w.ns}, "webhooks": [webhook]})).await;
            until_pods_are_refused(w, "webhook").await;
        }
        Scene::UnboundClaim => {
            let size = json!({"requests": {"storage": "1Gi"}});
            let spec = json!({"accessModes": ["ReadWriteOnce"], "storageClassName": "fast", "resources": size});
            plane.post(&w.path("persistentvolumeclaims"), json!({"metadata": {"name": "records"}, "spec": spec})).await;
        }
        Scene::SecretWithAnotherKey => {
            let secret = json!({"metadata": {"name": "credentials"}, "stringData": {"user": "shop"}});
            plane.post(&w.path("secrets"), secret).await;
        }
    }
}

async fn until_pods_are_refused(w: &World, words: &str) {
    let pod = json!({"metadata": {"name": "probe"}, "spec": {"containers": [{"name": "app", "image": "app"}]}});
    until("Pods are refused", async || {
        w.plane().send("POST", &w.path("pods?dryRun=All"), &pod).await.is_err_and(|error| error.contains(words))
    })
    .await;
}

fn failing_fast(after: f64) -> ReadinessPolicy {
    ReadinessPolicy { fail_fast: seconds(after), ..Default::default() }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs a control plane: run scripts/test-real"]
async fn each_breakage_of_each_kind_of_workload_is_traced_to_its_cause() {
    let for_each_kind =
        |row: Breakage| ALL_KINDS.iter().map(move |&kind| (format!("{kind:?}: {}", row.name), (kind, row)));
    run_cases(breakages().into_iter().flat_map(for_each_kind), async |w, (kind, row)| {
        // With the namespace's name as the app, no other namespace has Pods that match.
        let labels = format!("app={},tier=front", w.ns);
        set_scene(w, row.scene, &w.ns).await;
        let workload = (row.edit)(Workload::new(kind, "web").labels(&labels));
        w.deploy(&workload).await;
        w.ensure(web("ClusterIP").with(|s| s.selector = map(&labels))).await;

        let object = workload.object();
        let (blocker, pod) = match row.about {
            About::TheWorkload => ("NO_MATCHING_PODS", ""),
            About::ItsPod => ("PODS_NOT_READY", "Pod web-"),
        };
        let is_traced = |verdict: &pb::Readiness| is_only(&causes(verdict), row.cause, &object, row.words);
        let verdict = w.verdict_where("web", Default::default(), is_traced).await;
        assert_eq!((verdict.state(), reasons(&verdict)), (ReadinessState::NotReady, vec![blocker]));
        let blocker = &verdict.blockers[0];
        assert!(blocker.message.starts_with(&blocker.causes[0].message), "{blocker:?}");
        assert!(blocker.message.contains(&object) && blocker.message.contains(pod), "{blocker:?}");
        assert!(!blocker.message.contains("similar"), "{blocker:?}");

        if kind != Kind::Deployment {
            return;
        }
        // While a container runs, STUCK waits for its next failure, which the played one never gets to.
        let status = if (NEED_A_PERSON.contains(&row.cause) && row.name != "between crashes") || row.name == "claim" {
            refused(w.wait("web", 60.0, failing_fast(0.1)).await, Code::FailedPrecondition, "STUCK", "web")
        } else {
            refused(w.wait("web", 3.0, failing_fast(0.1)).await, Code::DeadlineExceeded, "NOT_READY", "web")
        };
        assert!(is_traced(&detail(&status)), "{status:?}");
        assert!(row.words.iter().all(|word| status.message().contains(word)), "{status:?}");
    })
    .await;
}

async fn a_cause_that_is_mended_in_time_does_not_fail_the_wait(w: World) {
    let _kubelet = w.run_workloads().await;
    let workload = Workload::new(Kind::Deployment, "web");
    w.deploy(&workload.clone().image(CRASHES)).await;
    w.ensure(web("ClusterIP")).await;
    w.verdict_where("web", Default::default(), |verdict| found(&causes(verdict)) == ["CRASHING"]).await;

    // The crashes from before the wait do not count towards fail_fast.
    let start = Instant::now();
    refused(w.wait("web", 60.0, failing_fast(2.0)).await, Code::FailedPrecondition, "STUCK", HOW_IT_EXITS);
    assert!(start.elapsed() >= Duration::from_secs(2));

    // The crashing Pod stays until a new one is ready, and is no reason to give up on a fix that starts slowly.
    w.redeploy(&with_init(workload.clone(), NEVER_ENDS)).await;
    w.verdict_where("web", Default::default(), |verdict| found(&causes(verdict)) == ["INITIALIZING"]).await;
    refused(w.wait("web", 2.0, failing_fast(0.1)).await, Code::DeadlineExceeded, "NOT_READY", "being replaced");

    let mend = async {
        w.until_waiting(1).await;
        w.redeploy(&with_init(workload, "app")).await;
    };
    tokio::join!(w.wait("web", 60.0, failing_fast(50.0)), mend).0.unwrap();
}

async fn pods_in_another_namespace_are_found_for_those_who_may_look_there(w: World) {
    let other = World::real().await;
    let labels = format!("app={}", w.ns);
    other.pod("web-0", &labels, true).await;
    w.ensure(web("ClusterIP").with(|s| s.selector = map(&labels))).await;

    let object = format!("Namespace/{}", other.ns);
    let is_found =
        |verdict: &pb::Readiness| is_only(&causes(verdict), "PODS_IN_OTHER_NAMESPACE", &object, &[&other.ns]);
    assert_eq!(reasons(&w.verdict_where("web", Default::default(), is_found).await), ["NO_MATCHING_PODS"]);
    refused(w.wait("web", 60.0, failing_fast(0.1)).await, Code::FailedPrecondition, "STUCK", &other.ns);

    let serving_both = w.replica(&["--namespace", &w.ns, "--namespace", &other.ns]).await;
    assert!(is_found(&serving_both.check("web", Default::default()).await.unwrap()));
    let serving_one = w.replica(&["--namespace", &w.ns]).await;
    let verdict = serving_one.check("web", Default::default()).await.unwrap();
    assert!(!format!("{verdict:?}").contains(&other.ns), "{verdict:?}");

    w.grant(&["get", "list"], &["services", "pods", "events"]).await;
    let verdict = w.replica(&["--auth", "caller"]).await.check_as_alice("web", by_endpoints()).await.unwrap();
    assert_eq!(reasons(&verdict), ["NO_MATCHING_PODS"]);
    assert!(!format!("{verdict:?}").contains(&other.ns), "{verdict:?}");
}

async fn a_load_balancers_refusal_is_given_in_its_own_words(w: World) {
    let condition = json!({
        "type": "cilium.io/IPAMRequestSatisfied",
        "status": "False",
        "reason": "out_of_ips",
        "message": "all enabled pools are full",
        "lastTransitionTime": "2020-01-01T00:00:00Z",
    });
    let ingress =
        json!({"ip": "203.0.113.1", "ports": [{"port": 80, "protocol": "TCP", "error": "example.com/PortInUse"}]});
    for (name, status, words) in [
        ("condition", json!({"conditions": [condition]}), "all enabled pools are full"),
        ("port", json!({"loadBalancer": {"ingress": [ingress]}}), "example.com/PortInUse"),
        ("event", Value::Null, "no subnet has a free address"),
    ] {
        let uid = w.ensure(service(name, "LoadBalancer")).await.live().uid.clone();
        if status.is_null() {
            let about = json!({"kind": "Service", "namespace": w.ns, "name": name, "uid": uid});
            let event = json!({"metadata": {"name": name}, "involvedObject": about, "type": "Warning", "reason": "SyncLoadBalancerFailed", "message": words});
            w.plane().post(&w.path("events"), event).await;
        } else {
            w.plane().patch(&w.path(&format!("services/{name}/status")), json!({"status": status})).await;
        }
        let object = format!("Service/{name}");
        let is_refused =
            |verdict: &pb::Readiness| is_only(&causes(verdict), "LOAD_BALANCER_REFUSED", &object, &[words]);
        let verdict = w.verdict_where(name, at_least(0), is_refused).await;
        assert_eq!(reasons(&verdict), ["LOAD_BALANCER_PENDING"]);
        let message = &verdict.blockers[0].message;
        assert!(message.contains(words) && !message.contains("check that"), "{message}");
        w.wait(name, 60.0, ReadinessPolicy { skip_load_balancer: true, ..at_least(0) }).await.unwrap();
    }
}

async fn an_unready_pod_is_a_cause_whichever_the_blocker(w: World) {
    let _kubelet = w.run_workloads().await;
    // The ready Pods lack the named port, and those that have it crash.
    w.deploy(&Workload::new(Kind::Deployment, "old").labels("app=web,version=1").container("ports", json!([]))).await;
    w.deploy(&Workload::new(Kind::Deployment, "new").labels("app=web,version=2").image(CRASHES)).await;
    w.ensure(web("ClusterIP").with(|s| s.ports = vec![named_target("http", 80, "http")])).await;
    w.verdict_where("web", Default::default(), |verdict| {
        reasons(verdict) == ["TARGET_PORT_UNRESOLVED"]
            && is_only(&causes(verdict), "CRASHING", "Deployment/new", &[HOW_IT_EXITS])
    })
    .await;

    // An owner of a kind that svcops does not read is still named.
    let owner =
        json!({"apiVersion": "example.com/v1", "kind": "Database", "name": "orders", "uid": "1", "controller": true});
    let metadata = json!({"name": "orders-1", "labels": {"app": "orders"}, "ownerReferences": [owner]});
    let spec = json!({"containers": [{"name": "app", "image": CRASHES}]});
    w.plane().post(&w.path("pods"), json!({"metadata": metadata, "spec": spec})).await;
    w.ensure(service("orders", "ClusterIP")).await;
    let words = ["Pod orders-1", HOW_IT_EXITS];
    w.verdict_where("orders", Default::default(), |v| is_only(&causes(v), "CRASHING", "Database/orders", &words)).await;
}

async fn endpoints_that_carry_no_traffic_do_not_count(w: World) {
    let slices = format!("/apis/discovery.k8s.io/v1/namespaces/{}/endpointslices", w.ns);
    for (name, family, address, port, words) in [
        ("fqdn", "FQDN", "db.example.com", json!({"name": "http", "port": 80}), "FQDN"),
        ("other-family", "IPv6", "2001:db8::1", json!({"name": "http", "port": 80}), "IPv6"),
        ("no-number", "IPv4", "198.51.100.1", json!({"name": "http"}), "http"),
        ("other-protocol", "IPv4", "198.51.100.1", json!({"name": "http", "port": 80, "protocol": "UDP"}), "TCP"),
    ] {
        let metadata = json!({"name": name, "labels": {"kubernetes.io/service-name": name}});
        let endpoints = json!([{"addresses": [address]}]);
        let slice = json!({"metadata": metadata, "addressType": family, "ports": [port], "endpoints": endpoints});
        w.plane().post(&slices, slice).await;
        w.ensure(service(name, "ClusterIP").with(|s| s.selector.clear())).await;
        let says_why = |v: &pb::Readiness| reasons(v) == ["NO_ENDPOINTS"] && v.blockers[0].message.contains(words);
        w.verdict_where(name, at_least(1), says_why).await;
    }

    w.pod("web-0", "app=web", true).await;
    w.ensure(web("ClusterIP")).await;
    let endpoints = w.path("endpoints/web");
    until("the Pod is listed", async || w.plane().get(&endpoints).await.is_some_and(|e| e["subsets"].is_array())).await;
    w.force(web("ClusterIP").with(|s| s.selector.clear())).await;
    w.plane().delete(&w.path("pods/web-0?gracePeriodSeconds=0")).await;
    let mirrored = format!(
        "{slices}?labelSelector=endpointslice.kubernetes.io/managed-by=endpointslicemirroring-controller.k8s.io"
    );
    until("the leftovers are mirrored", async || w.plane().get(&mirrored).await.unwrap()["items"][0].is_object()).await;
    refused(w.wait("web", 1.0, at_least(1)).await, Code::DeadlineExceeded, "NOT_READY", "NO_ENDPOINTS");

    // What someone writes into the same Endpoints object afterwards does count.
    let subset = json!({"addresses": [{"ip": "198.51.100.2"}], "ports": [{"name": "http", "port": 80}]});
    w.plane().patch(&endpoints, json!({"subsets": [subset]})).await;
    assert_eq!(w.wait("web", 20.0, at_least(1)).await.unwrap().ready_endpoints, 1);
}
