//! Traefik serves Ingresses and HTTPRoutes on a Node, and each thing that svcops says of them is tried.

use std::process::Stdio;

use serde_json::{Value, json};
use svcops::pb::{ReadinessPolicy, ServiceSet};
use tokio::process::Command;

use super::support::*;
use crate::{support::*, waits::addresses::ingress};

on_nodes!(each_url_answers_and_what_is_called_broken_does_not);

const GROUP: &str = "gateway.networking.k8s.io";

/// With no schema, so each object below spells out the defaults.
async fn install_gateway_api(w: &World) {
    for (kind, plural) in [
        ("GatewayClass", "gatewayclasses"),
        ("Gateway", "gateways"),
        ("HTTPRoute", "httproutes"),
        ("GRPCRoute", "grpcroutes"),
        ("TLSRoute", "tlsroutes"),
        ("ReferenceGrant", "referencegrants"),
        ("BackendTLSPolicy", "backendtlspolicies"),
    ] {
        let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
        let version = |name: &str| json!({"name": name, "served": true, "storage": name == "v1", "schema": schema, "subresources": {"status": {}}});
        let scope = if kind == "GatewayClass" { "Cluster" } else { "Namespaced" };
        let crd = json!({
            "metadata": {"name": format!("{plural}.{GROUP}"), "annotations": {"api-approved.kubernetes.io": "unapproved, for tests"}},
            "spec": {"group": GROUP, "scope": scope, "names": {"kind": kind, "plural": plural}, "versions": [version("v1"), version("v1beta1")]},
        });
        w.plane().post_once("/apis/apiextensions.k8s.io/v1/customresourcedefinitions", crd).await;
        let path = format!("/apis/{GROUP}/v1/{plural}");
        until("the CRD is served", async || w.plane().send("GET", &path, &Value::Null).await.is_ok()).await;
    }
}

fn object(kind: &str, name: &str, spec: Value) -> Value {
    json!({"apiVersion": format!("{GROUP}/v1"), "kind": kind, "metadata": {"name": name}, "spec": spec})
}

fn http_route(name: &str, gateway: &str, host: &str, (service, port): (&str, i32)) -> Value {
    let backend = json!({"group": "", "kind": "Service", "name": service, "port": port, "weight": 1});
    let rule = json!({"matches": [{"path": {"type": "PathPrefix", "value": "/index.html"}}], "backendRefs": [backend]});
    let parent = json!({"group": GROUP, "kind": "Gateway", "name": gateway});
    object("HTTPRoute", name, json!({"parentRefs": [parent], "hostnames": [host], "rules": [rule]}))
}

/// Whatever its host, the request goes to Traefik's Node.
async fn succeeds_at(url: &str) -> bool {
    let mut curl = Command::new("curl");
    curl.args(["--silent", "--fail", "--insecure", "--max-time", "5", "--connect-to", &format!("::{NODE_A}:"), url]);
    curl.output().await.unwrap().status.success()
}

async fn each_url_answers_and_what_is_called_broken_does_not(w: &World) {
    install_gateway_api(w).await;
    w.ship(&web_app().probed()).await;
    let mut secure = ingress("secure", "secure.example", &[("/", "web", 80)]);
    secure["spec"]["tls"] = json!([{"hosts": ["secure.example"]}]);
    secure["metadata"]["annotations"] = json!({"traefik.ingress.kubernetes.io/router.tls": "true"});
    let listener = json!({"name": "http", "protocol": "HTTP", "port": 8000, "hostname": "*.gateway.example", "allowedRoutes": {"namespaces": {"from": "Same"}}});
    let items = [
        object("GatewayClass", "traefik", json!({"controllerName": "traefik.io/gateway-controller"})),
        object("Gateway", "edge", json!({"gatewayClassName": "traefik", "listeners": [listener]})),
        ingress("plain", "plain.example", &[("/index.html", "web", 80)]),
        ingress("no-host", "", &[("/index.html", "web", 80)]),
        secure,
        http_route("good", "edge", "good.gateway.example", ("web", 80)),
        ingress("no-port", "no-port.example", &[("/", "web", 8080)]),
        ingress("no-service", "no-service.example", &[("/", "wbe", 80)]),
        http_route("no-port", "edge", "no-port.gateway.example", ("web", 8080)),
        http_route("no-service", "edge", "no-service.gateway.example", ("wbe", 80)),
        http_route("no-gateway", "egde", "no-gateway.gateway.example", ("web", 80)),
        http_route("refused", "edge", "refused.example", ("web", 80)),
    ];
    let broken = [
        ("HTTPRoute/no-gateway", "http://no-gateway.gateway.example:8000/index.html"),
        ("HTTPRoute/no-port", "http://no-port.gateway.example:8000/index.html"),
        ("HTTPRoute/no-service", "http://no-service.gateway.example:8000/index.html"),
        ("HTTPRoute/refused", "http://refused.example:8000/index.html"),
        ("Ingress/no-port", "http://no-port.example/"),
        ("Ingress/no-service", "http://no-service.example/"),
    ];
    w.apply(&json!({"apiVersion": "v1", "kind": "List", "items": items}).to_string()).await;

    let flags = format!(
        "--global.checknewversion=false --global.sendanonymoususage=false \
         --entrypoints.web.address=:80 --entrypoints.web.asdefault --entrypoints.tls.address=:443 --entrypoints.tls.asdefault \
         --entrypoints.gateway.address=:8000 --providers.kubernetesgateway.namespaces={0} \
         --providers.kubernetesingress.namespaces={0} --providers.kubernetesingress.ingressendpoint.ip={NODE_A}",
        w.ns
    );
    let _traefik = w
        .cluster("on")
        .args(["node-a", "traefik"])
        .args(flags.split(' '))
        .stdout(Stdio::null())
        .kill_on_drop(true)
        .spawn()
        .unwrap();

    let expected = [
        "https://secure.example/",
        "http://good.gateway.example:8000/index.html",
        &format!("http://{NODE_A}/index.html"),
        "http://plain.example/index.html",
    ];
    let policy = ReadinessPolicy { routes: true, ..Default::default() };
    let verdict = w
        .verdict_where("web", policy, |verdict| {
            verdict.routes.iter().map(|route| &route.url).eq(expected) && verdict.warnings.len() == 4
        })
        .await;
    for route in &verdict.routes {
        until(&route.url, async || succeeds_at(&route.url).await).await;
    }
    let set = ServiceSet {
        objects: strings(&["Ingress", "HTTPRoute", "GRPCRoute"]),
        no_services: true,
        ..Default::default()
    };
    let mut members = w.check_all(set).await.unwrap();
    members.retain(|member| reasons(member) == ["ROUTE_BROKEN"]);
    assert_eq!(
        Vec::from_iter(members.iter().map(|member| format!("{}/{}", member.kind, member.name))),
        broken.map(|(name, _)| name)
    );
    for (name, url) in broken {
        assert!(!succeeds_at(url).await, "{name} answers");
    }
    w.svcops("find --app web --url").await.expect(0, &["https://secure.example/\n"]);
    w.svcops("wait HTTPRoute/refused --fail-fast 2s").await.expect(1, &["its Gateway edge refuses it", "(STUCK)"]);
}
