//! Changes that are a risk only while a Service has ready endpoints.

use svcops::pb::{self, Outcome::*};

use crate::{
    changes::risks::DISRUPTIVE,
    security::access::as_user,
    support::{cli::Cli, *},
};

on_both!(
    a_port_with_ready_endpoints_is_not_renamed,
    a_traffic_policy_does_not_become_local_under_traffic,
    a_load_balancer_does_not_stop_being_local_under_traffic,
    with_no_ready_endpoints_neither_is_a_risk_nor_costs_a_request,
    a_service_with_ready_endpoints_costs_one_write_to_change_and_one_read_to_confirm,
);
on_real!(a_caller_needs_no_right_to_endpoint_slices, the_command_line_finds_these_risks_with_no_server);

const POLICY: &str = "TRAFFIC_POLICY_CHANGED";

/// Ensures `service`, which is called "web", and waits until it has a ready endpoint.
async fn serving(w: &World, service: pb::ServiceDefinition) {
    if w.try_plane().is_some() {
        w.pod("web-0", "app=web", true).await;
    }
    if w.ensure(service).await.spec().r#type == "LoadBalancer" {
        w.assign_address().await;
    }
    w.ready("web").await;
}

fn renamed(service: pb::ServiceDefinition) -> pb::ServiceDefinition {
    service.with(|s| s.ports[0].name = "web".into())
}

fn local(kind: &str) -> pb::ServiceDefinition {
    web(kind).with(|s| s.external_traffic_policy = "Local".into())
}

async fn a_port_with_ready_endpoints_is_not_renamed(w: World) {
    serving(&w, web("")).await;
    // The slices have yet to catch up with this write, but traffic goes on.
    w.ensure(web("").with(|s| s.session_affinity = "ClientIP".into())).await;
    w.refuses(renamed(web("")), &["PORT_RENAMED"], "port 80/TCP from \"http\" to \"web\"").await;
    refused(w.batch(vec![renamed(web(""))], |_| ()).await, DISRUPTIVE.0, DISRUPTIVE.1, "PORT_RENAMED");
    let allowed = w.try_ensure(renamed(web("")), |r| r.allow = strings(&["PORT_RENAMED"])).await.unwrap();
    assert_eq!((allowed.outcome(), found(&allowed.risks)), (Updated, vec!["PORT_RENAMED"]));
}

async fn a_traffic_policy_does_not_become_local_under_traffic(w: World) {
    serving(&w, web("NodePort")).await;
    w.refuses(local("NodePort"), &[POLICY], "externalTrafficPolicy").await;
    let internal = web("NodePort").with(|s| s.internal_traffic_policy = "Local".into());
    w.refuses(internal, &[POLICY], "internalTrafficPolicy").await;
    assert_eq!(found(&w.force(local("NodePort")).await.risks), [POLICY]);
    // Every Node answers again, and no load balancer checks which do.
    assert_eq!(w.ensure(web("NodePort")).await.risks, []);
}

async fn a_load_balancer_does_not_stop_being_local_under_traffic(w: World) {
    serving(&w, local("LoadBalancer")).await;
    w.refuses(web("LoadBalancer"), &[POLICY], "health check").await;
}

async fn with_no_ready_endpoints_neither_is_a_risk_nor_costs_a_request(w: World) {
    let crashing = |service: pb::ServiceDefinition| service.annotated("simulator.svcops/state=crashing");
    w.ensure(crashing(web("NodePort"))).await;
    w.count().await;
    let result = w.ensure(crashing(renamed(local("NodePort")))).await;
    assert_eq!((result.outcome(), result.risks, w.count().await), (Updated, vec![], (1, 1)));
}

async fn a_service_with_ready_endpoints_costs_one_write_to_change_and_one_read_to_confirm(w: World) {
    serving(&w, local("NodePort")).await;
    let changed = local("NodePort").with(|s| s.ports.push(port("https", 443)));
    w.count().await;
    for (outcome, cost) in [(Updated, (1, 1)), (Unchanged, (1, 0))] {
        let result = w.ensure(changed.clone()).await;
        assert_eq!((result.outcome(), result.risks, w.count().await), (outcome, vec![], cost));
    }
}

#[tokio::test]
async fn under_local_the_result_has_the_address_of_a_node_with_a_ready_pod() {
    // Of the simulator's two Nodes, only the second has a Pod of this selector.
    let w = World::memory().await;
    let ready = serde_json::json!({"conditions": [{"type": "Ready", "status": "True"}]});
    let metadata = serde_json::json!({"namespace": w.ns, "name": "web-0", "labels": {"app": "web"}});
    let pod = serde_json::json!({"metadata": metadata, "spec": {"nodeName": "node-2"}, "status": ready});
    w.memory_cluster().insert_related("pods", pod);
    let created = w.ensure(local("NodePort")).await;
    assert!(created.addresses(pb::AddressKind::NodePort)[0].starts_with("192.0.2.11:"), "{created:?}");
}

async fn a_caller_needs_no_right_to_endpoint_slices(w: World) {
    serving(&w, web("")).await;
    w.grant(&["get", "patch"], &["services"]).await;
    let replica = w.replica(&["--auth", "caller"]).await;
    let result = replica.client().ensure_service(as_user("alice-token", w.request(renamed(web(""))))).await;
    refused(result, DISRUPTIVE.0, DISRUPTIVE.1, "which has ready endpoints");
}

async fn the_command_line_finds_these_risks_with_no_server(w: World) {
    serving(&w, web("")).await;
    let cli = Cli::new(format!("--kubeconfig {} -n {}", w.plane().kubeconfig("svcops"), w.ns));
    let spec = "{selector: {app: web}, ports: [{name: web, port: 80}]}";
    cli.write("web.yaml", format!("{{apiVersion: v1, kind: Service, metadata: {{name: web}}, spec: {spec}}}"));
    for (command, exit) in [("diff", 1), ("apply", 1), ("apply --allow PORT_RENAMED", 0)] {
        let ran = cli.run(&format!("{command} -f web.yaml --app web")).await;
        assert_eq!((ran.exit, ran.stdout.matches("risk PORT_RENAMED").count()), (exit, 1), "{ran:?}");
    }
}
