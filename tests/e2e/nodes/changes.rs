//! Changes to a Service that is under traffic.

use serde_json::json;
use svcops::pb::{self, AddressKind, service_port::Target};
use tokio::time::{Duration, Instant, sleep};
use tonic::Code;

use super::support::*;
use crate::{
    changes::{
        cutover::{reverting, within},
        risks::DISRUPTIVE,
    },
    support::{
        traffic::{Traffic, page_at},
        workloads::{Kind, Workload},
        *,
    },
};

on_nodes!(
    a_target_that_no_pod_has_is_refused_and_a_cutover_waits_for_it,
    pods_that_are_ready_but_do_not_listen_get_no_traffic,
    one_ready_pod_of_five_does_not_take_the_traffic_of_five,
    after_a_failover_the_first_connection_reaches_the_new_primary,
    a_hand_written_slice_does_not_split_the_traffic_unasked,
    a_port_or_a_service_that_an_ingress_names_is_not_removed,
    new_pods_that_crash_after_the_switch_are_reverted,
    a_port_that_the_old_pods_refuse_too_does_not_hold_up_a_switch,
);

/// Its page is its Pod's name.
const SERVE_NAME: &str = "hostname >/www/index.html; exec httpd -f -p 8080 -h /www";

fn named(kind: Kind, name: &str) -> Workload {
    app(kind, name).running(SERVE_NAME)
}

/// "web", with a node port, for the Pods that have these labels.
fn leading_to(labels: &str) -> pb::ServiceDefinition {
    in_front_of("web").with(|s| (s.r#type, s.selector) = ("NodePort".into(), map(labels)))
}

fn brisk(how: pb::Cutover) -> pb::Cutover {
    pb::Cutover { policy: Some(pb::ReadinessPolicy { settle: seconds(2.0), ..Default::default() }), ..how }
}

/// Sends 50 requests a second to a Service that works.
async fn under_traffic(w: &World, service: pb::ServiceDefinition) -> (Traffic, String) {
    let result = w.cut_over(service, brisk(within(120.0))).await.unwrap();
    let address = result.addresses(AddressKind::NodePort)[0].to_owned();
    until("it answers", async || page_at(&address).await.is_some()).await;
    // Other tests may keep the Pods from the CPU for seconds, and a slow answer is no lost request.
    (Traffic::start(vec![address.clone()], 50, Duration::from_secs(30)), address)
}

/// Asserts that no request has failed, and that those from now on reach only Pods whose names begin with `new`.
async fn ends_at(traffic: Traffic, new: &str) {
    let now = Instant::now();
    sleep(Duration::from_secs(1)).await;
    let requests = traffic.stop().await;
    let failed: Vec<_> = requests.iter().filter_map(|request| request.page.as_ref().err()).collect();
    let later =
        requests.iter().filter(|request| request.began > now).filter_map(|request| request.page.as_deref().ok());
    let (right, wrong): (Vec<_>, Vec<_>) = later.partition(|page| page.starts_with(new));
    assert!(failed.is_empty() && wrong.is_empty() && !right.is_empty(), "failed: {failed:?}, wrong: {wrong:?}");
}

async fn is_held(w: &World, service: pb::ServiceDefinition, blocker: &str) {
    refused(w.cut_over(service, brisk(within(4.0))).await, Code::DeadlineExceeded, "NOT_READY", blocker);
}

async fn a_target_that_no_pod_has_is_refused_and_a_cutover_waits_for_it(w: &World) {
    w.deploy(&named(Kind::Deployment, "blue")).await;
    let (traffic, _) = under_traffic(w, leading_to("app=blue")).await;
    let at = |target| leading_to("app=blue").with(|s| s.ports[0].target = Some(target));
    w.refuses(at(Target::TargetPortName("htpp".into())), &["NO_READY_PODS"], "named \"htpp\"").await;
    is_held(w, at(Target::TargetPortName("htpp".into())), "TARGET_PORT_UNRESOLVED").await;
    w.refuses(at(Target::TargetPort(9090)), &["NO_READY_PODS"], "nothing listens on port 9090").await;
    is_held(w, at(Target::TargetPort(9090)), "NOT_LISTENING").await;

    ends_at(traffic, "blue").await;

    // The next version listens on both ports.
    let both = format!("mkdir /new; echo new >/new/index.html; httpd -p 9090 -h /new; {SERVE_NAME}");
    let next = app(Kind::Deployment, "blue").running(&both).probed();
    let upgrade = async {
        w.until_waiting(1).await;
        w.redeploy(&next).await;
    };
    let (result, ()) = tokio::join!(w.cut_over(at(Target::TargetPort(9090)), brisk(within(120.0))), upgrade);
    assert_eq!(page_at(result.unwrap().addresses(AddressKind::NodePort)[0]).await.unwrap(), "new");
}

async fn pods_that_are_ready_but_do_not_listen_get_no_traffic(w: &World) {
    w.deploy(&named(Kind::Deployment, "blue")).await;
    w.deploy(&app(Kind::Deployment, "green").running(&format!("until [ -e /www/go ]; do sleep 1; done; {SERVE_NAME}")))
        .await;
    let (traffic, _) = under_traffic(w, leading_to("app=blue")).await;
    w.pod_where("green is ready", |pod| pod["metadata"]["labels"]["app"] == "green" && container(pod)["ready"] == true)
        .await;
    w.refuses(leading_to("app=green"), &["NO_READY_PODS"], "nothing listens on port 8080").await;
    is_held(w, leading_to("app=green"), "NOT_LISTENING").await;

    let start = async {
        w.until_waiting(1).await;
        kubeconfig::succeeds(w.kubectl().args(["exec", "deployment/green", "--", "touch", "/www/go"])).await;
    };
    tokio::join!(w.cut_over(leading_to("app=green"), brisk(within(120.0))), start).0.unwrap();
    ends_at(traffic, "green").await;
}

async fn one_ready_pod_of_five_does_not_take_the_traffic_of_five(w: &World) {
    let green = |script: &str| {
        app(Kind::StatefulSet, "green")
            .replicas(5)
            .spec("podManagementPolicy", json!("Parallel"))
            .probed()
            .running(script)
    };
    w.deploy(&named(Kind::Deployment, "blue").replicas(5)).await;
    w.deploy(&green(&format!("[ $(hostname) = green-0 ] || until [ -e /www/go ]; do sleep 1; done; {SERVE_NAME}")))
        .await;
    let (traffic, _) = under_traffic(w, leading_to("app=blue")).await;
    w.pod_where("one is ready", |pod| pod["metadata"]["name"] == "green-0" && container(pod)["ready"] == true).await;
    w.refuses(leading_to("app=green"), &["CAPACITY_LOST"], "from 5 endpoints to 1").await;

    let cli = w.own_cli();
    let spec = "{type: NodePort, selector: {app: green}, ports: [{name: http, port: 80, targetPort: 8080}]}";
    cli.write("web.yaml", format!("{{apiVersion: v1, kind: Service, metadata: {{name: web}}, spec: {spec}}}"));
    cli.run("diff -f web.yaml --app web").await.expect(1, &["risk CAPACITY_LOST"]);
    cli.run("apply -f web.yaml --app web --wait --min-ready 5 --timeout 4s").await.expect(1, &["nothing was written"]);
    for pod in ["green-1", "green-2", "green-3", "green-4"] {
        w.pod_where("it runs", |own| own["metadata"]["name"] == pod && container(own)["started"] == true).await;
        kubeconfig::succeeds(w.kubectl().args(["exec", pod, "--", "touch", "/www/go"])).await;
    }
    cli.run("apply -f web.yaml --app web --wait --settle 2s").await.expect(0, &["✓ web  5/5"]);
    ends_at(traffic, "green").await;
}

async fn after_a_failover_the_first_connection_reaches_the_new_primary(w: &World) {
    let script = "hostname >/www/index.html; httpd -p 8080 -h /www; exec sleep 3600";
    w.deploy(&app(Kind::StatefulSet, "db").replicas(2).running(script).probed()).await;
    let primary = |pod: &str| leading_to(&format!("app=db,statefulset.kubernetes.io/pod-name={pod}"));
    w.pod_where("both run", |pod| pod["metadata"]["name"] == "db-1" && container(pod)["ready"] == true).await;
    let (traffic, address) = under_traffic(w, primary("db-0")).await;
    for pod in ["db-1", "db-0"] {
        w.ensure(primary(pod)).await;
        assert_eq!(w.ready("web").await.endpoints[0].pod, pod);
        assert_eq!(page_at(&address).await.unwrap(), pod);
    }
    ends_at(traffic, "db-0").await;

    // The old primary is down, so its StatefulSet never has all of its Pods ready.
    kubeconfig::succeeds(w.kubectl().args(["exec", "db-0", "--", "killall", "httpd"])).await;
    w.pod_where("it is down", |pod| pod["metadata"]["name"] == "db-0" && container(pod)["ready"] == false).await;
    w.cut_over(primary("db-1"), within(60.0)).await.unwrap();
    assert_eq!(page_at(&address).await.unwrap(), "db-1");
}

async fn a_hand_written_slice_does_not_split_the_traffic_unasked(w: &World) {
    w.deploy(&named(Kind::Deployment, "outside").probed()).await;
    w.deploy(&named(Kind::Deployment, "inside").probed()).await;
    let pod = w
        .pod_where("it runs", |pod| pod["metadata"]["labels"]["app"] == "outside" && container(pod)["ready"] == true)
        .await;
    let ip = w.plane().get(&w.path(&format!("pods/{pod}"))).await.unwrap()["status"]["podIP"].clone();
    let slices = format!("/apis/discovery.k8s.io/v1/namespaces/{}/endpointslices", w.ns);
    let metadata = json!({"name": "by-hand", "labels": {"kubernetes.io/service-name": "web"}});
    let (endpoints, ports) = (json!([{"addresses": [ip]}]), json!([{"name": "http", "port": 8080}]));
    w.plane()
        .post(&slices, json!({"metadata": metadata, "addressType": "IPv4", "endpoints": endpoints, "ports": ports}))
        .await;
    let (traffic, _) = under_traffic(w, leading_to("")).await;
    w.refuses(leading_to("app=inside"), &["FOREIGN_ENDPOINTS"], "by-hand").await;

    let how = Some(brisk(within(120.0)));
    let allowed =
        w.try_ensure(leading_to("app=inside"), |r| (r.allow, r.cutover) = (strings(&["FOREIGN_ENDPOINTS"]), how));
    assert_eq!(found(&allowed.await.unwrap().readiness.unwrap().warnings), ["FOREIGN_ENDPOINTS"]);
    w.plane().delete(&format!("{slices}/by-hand")).await;
    sleep(Duration::from_secs(2)).await;
    assert_eq!(w.ready("web").await.warnings, []);
    ends_at(traffic, "inside").await;
}

async fn a_port_or_a_service_that_an_ingress_names_is_not_removed(w: &World) {
    w.deploy(&named(Kind::Deployment, "blue")).await;
    let admin = pb::ServicePort { target: Some(Target::TargetPort(8080)), ..port("admin", 81) };
    let (traffic, _) = under_traffic(w, leading_to("app=blue").with(|s| s.ports.push(admin))).await;
    let backend = json!({"service": {"name": "web", "port": {"name": "admin"}}});
    let rule =
        json!({"host": "shop.example", "http": {"paths": [{"path": "/", "pathType": "Prefix", "backend": backend}]}});
    let ingresses = format!("/apis/networking.k8s.io/v1/namespaces/{}/ingresses", w.ns);
    w.plane().post(&ingresses, json!({"metadata": {"name": "front"}, "spec": {"rules": [rule]}})).await;

    let dropped = w.try_ensure(leading_to("app=blue"), |r| r.allow = strings(&["PORT_REMOVED"])).await;
    refused(dropped, DISRUPTIVE.0, DISRUPTIVE.1, "ROUTE_BROKEN: Service");
    let pruned = w.batch(vec![service("other", "")], |r| r.prune = true).await;
    refused(pruned, DISRUPTIVE.0, DISRUPTIVE.1, "is pruned, and Ingress/front");
    ends_at(traffic, "blue").await;
}

async fn new_pods_that_crash_after_the_switch_are_reverted(w: &World) {
    w.deploy(&named(Kind::Deployment, "blue")).await;
    let fragile = "hostname >/www/index.html; httpd -p 8080 -h /www; until [ -e /www/die ]; do sleep 1; done; exit 7";
    w.deploy(&app(Kind::Deployment, "green").running(fragile).probed()).await;
    let (traffic, address) = under_traffic(w, leading_to("app=blue")).await;
    ends_at(traffic, "blue").await;
    let crash = async {
        until("green serves", async || page_at(&address).await.is_some_and(|page| page.starts_with("green"))).await;
        sleep(Duration::from_secs(4)).await;
        kubeconfig::succeeds(w.kubectl().args(["exec", "deployment/green", "--", "touch", "/www/die"])).await;
    };
    let (failed, ()) = tokio::join!(w.cut_over(leading_to("app=green"), brisk(reverting(60.0))), crash);
    refused(failed, Code::FailedPrecondition, "REVERTED", "exited with code 7");
    w.ready("web").await;
    assert!(page_at(&address).await.unwrap().starts_with("blue"));
}

async fn a_port_that_the_old_pods_refuse_too_does_not_hold_up_a_switch(w: &World) {
    w.deploy(&named(Kind::Deployment, "blue").running(&format!("httpd -p 9090 -h /www; {SERVE_NAME}"))).await;
    w.deploy(&named(Kind::Deployment, "green")).await;
    let with = |number, labels| leading_to(labels).with(|s| s.ports.push(port("admin", number)));
    w.cut_over(with(9090, "app=blue"), brisk(within(120.0))).await.unwrap();
    w.pod_where("green is ready", |pod| pod["metadata"]["labels"]["app"] == "green" && container(pod)["ready"] == true)
        .await;
    w.refuses(with(9090, "app=green"), &["NO_READY_PODS"], "at port admin").await;

    w.force(with(9091, "app=blue")).await;
    let (traffic, _) = under_traffic(w, with(9091, "app=blue")).await;
    w.cut_over(with(9091, "app=green"), brisk(within(60.0))).await.unwrap();
    ends_at(traffic, "green").await;
}
