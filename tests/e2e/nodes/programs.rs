//! Verdicts on nginx, Redis, PostgreSQL and gunicorn, whose images `scripts/programs` describes.

use std::process::Stdio;

use serde_json::json;

use super::support::*;
use crate::support::{
    binary::SVCOPS,
    cli::Ran,
    workloads::{Kind, Workload},
    *,
};

on_nodes!(
    redis_on_loopback_is_not_listening_and_logs_no_attack,
    postgres_with_a_slow_init_passes_once_it_listens,
    an_app_whose_every_page_gives_500_fails,
    nginx_that_listens_on_80_but_not_443_passes_with_a_warning,
    nginx_that_has_crashed_passes_once_its_config_map_is_mended,
    a_selector_that_also_catches_redis_names_it,
    reach_with_a_path_only_connects_to_redis,
);

/// The image of this name, with no probe.
fn program(image: &str, name: &str, port: u16) -> Workload {
    app(Kind::Deployment, name).image(&format!("{image}:1")).container("ports", json!([{"containerPort": port}]))
}

fn redis() -> Workload {
    let ping = json!({"exec": {"command": ["redis-cli", "ping"]}, "periodSeconds": 2, "timeoutSeconds": 5});
    program("redis", "cache", 6379).container("readinessProbe", ping)
}

fn nginx() -> Workload {
    let get = json!({"httpGet": {"port": 80}, "periodSeconds": 1, "timeoutSeconds": 5});
    program("nginx", "web", 80).container("readinessProbe", get)
}

/// Each port leads to the same number in the Pods.
async fn expose(w: &World, name: &str, ports: &[(&str, i32)]) {
    let ports: Vec<_> = ports.iter().map(|&(name, number)| port(name, number)).collect();
    w.ensure(service(name, "ClusterIP").with(|spec| spec.ports = ports)).await;
}

/// Deploys the workload with one file in `folder`, from the ConfigMap "files".
async fn deploy_with_a_file(w: &World, workload: Workload, folder: &str, name: &str, text: &str) {
    w.plane().post(&w.path("configmaps"), json!({"metadata": {"name": "files"}, "data": {name: text}})).await;
    let workload = workload
        .pod("volumes", json!([{"name": "files", "configMap": {"name": "files"}}]))
        .container("volumeMounts", json!([{"name": "files", "mountPath": folder}]));
    w.deploy(&workload).await;
}

async fn kubectl(w: &World, arguments: &str) -> Ran {
    let mut command = w.kubectl();
    Ran::of(command.args(arguments.split(' ')).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()).await
}

async fn redis_logs_no_attack(w: &World) {
    kubectl(w, "logs deployment/cache").await.expect(0, &["Ready to accept connections"]).lacks(&["SECURITY ATTACK"]);
}

async fn redis_on_loopback_is_not_listening_and_logs_no_attack(w: &World) {
    expose(w, "cache", &[("redis", 6379)]).await;
    w.deploy(&redis().container("args", json!(["start", "--bind", "127.0.0.1"]))).await;
    let ran = w.svcops("wait --fail-fast 3s --timeout 90s").await;
    ran.expect(1, &["NOT_LISTENING", "nothing listens on port 6379", "(STUCK)"]);
    redis_logs_no_attack(w).await;

    // Only a Redis that listens can be sent the wrong thing.
    w.redeploy(&redis().container("args", json!(["start"]))).await;
    w.svcops("wait --timeout 90s").await.expect(0, &["✓ cache"]).lacks(&["warning"]);
    redis_logs_no_attack(w).await;
}

async fn postgres_with_a_slow_init_passes_once_it_listens(w: &World) {
    expose(w, "database", &[("postgres", 5432)]).await;
    deploy_with_a_file(w, program("postgres", "database", 5432), "/initdb.d", "seed.sql", "select pg_sleep(25);").await;
    w.svcops("wait --timeout 150s").await.expect(0, &["✓ database"]).lacks(&["warning"]);
    kubectl(w, "exec deployment/database -- pg_isready -h database -U postgres").await.expect(0, &["accepting"]);
}

async fn an_app_whose_every_page_gives_500_fails(w: &World) {
    w.ensure(in_front_of("web")).await;
    let source = "def app(environ, start_response):\n    raise KeyError('DATABASE_URL')\n";
    deploy_with_a_file(w, program("gunicorn", "web", 8080), "/app", "app.py", source).await;
    w.status_saying("SERVER_ERROR").await;
    w.svcops("wait --timeout 15s").await.expect(1, &["SERVER_ERROR", "answers GET / with 500"]);
}

async fn nginx_that_listens_on_80_but_not_443_passes_with_a_warning(w: &World) {
    expose(w, "web", &[("http", 80), ("https", 443)]).await;
    w.deploy(&nginx()).await;
    let ran = w.svcops("wait --timeout 90s").await;
    ran.expect(0, &["✓ web", "warning NOT_LISTENING", "port 443"]).lacks(&["https://"]);
    assert!(w.answers(&w.dns_name("web")).await);
}

async fn nginx_that_has_crashed_passes_once_its_config_map_is_mended(w: &World) {
    expose(w, "web", &[("http", 80)]).await;
    deploy_with_a_file(w, nginx(), "/etc/nginx/conf.d", "site.conf", "server { listen 80; roott /www; }").await;
    // One step at a time, as all three may outlast the patience of one. The next back-off is 40 s.
    for restarts in 1..=3 {
        w.pod_where("it has crashed again", |pod| {
            container(pod)["restartCount"].as_i64() >= Some(restarts) && container(pod)["state"]["running"].is_null()
        })
        .await;
    }
    let mended = json!({"data": {"site.conf": "server { listen 80; root /www; }"}});
    w.plane().patch(&w.path("configmaps/files"), mended).await;
    w.passes("wait --fail-fast 10s --timeout 150s").await;
}

async fn a_selector_that_also_catches_redis_names_it(w: &World) {
    w.ensure(in_front_of("web").with(|spec| spec.selector = map("release=shop"))).await;
    w.deploy(&program("gunicorn", "web", 8080).probed().labels("app=web,release=shop")).await;
    w.deploy(&redis().labels("app=cache,release=shop")).await;
    let words = "the selector matches Deployment/cache as well as Deployment/web";
    w.status_saying(words).await;
    w.svcops("wait --timeout 15s").await.expect(1, &["NOT_LISTENING", words]).lacks(&["targetPort"]);
}

async fn reach_with_a_path_only_connects_to_redis(w: &World) {
    expose(w, "web", &[("http", 80)]).await;
    expose(w, "cache", &[("redis", 6379)]).await;
    w.deploy(&nginx()).await;
    w.deploy(&redis()).await;
    let from_a_node = async |arguments: &str| {
        let arguments = format!("wait {arguments} --reach=/ -n {} --dns-server {HUB}:53", w.ns);
        let mut command = w.cluster("on");
        command.args(["node-a", SVCOPS]).args(arguments.split(' ')).stdout(Stdio::piped()).stderr(Stdio::piped());
        Ran::within(LONGEST_WAIT, command.spawn().unwrap()).await
    };
    from_a_node("--timeout 90s").await.expect(0, &["✓ web", "✓ cache"]);
    redis_logs_no_attack(w).await;

    // Its name resolves on a Node, so a refusal there is not for being outside the cluster.
    w.ensure(in_front_of("astray").with(|spec| spec.selector = map("app=web"))).await;
    let ran = from_a_node("astray --no-rollout --timeout 10s").await;
    ran.expect(1, &["UNREACHABLE", "refuses connections"]).lacks(&["answers only inside its cluster"]);
}
