//! A server connects only where it may. Each Service here points at a listener of the test's own.

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use serde_json::{Value, json};
use svcops::pb::{self, AddressKind};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpListener,
};
use tokio_util::task::AbortOnDropHandle;
use tonic::Code;

use super::support::*;
use crate::{
    security::{access::as_user, revoked::EXPIRY},
    support::*,
    waits::addresses::reaching,
};

on_nodes!(
    a_server_connects_to_nothing_that_it_may_not,
    a_request_takes_a_right_and_stays_a_path_on_that_address,
    requests_stop_when_their_caller_loses_the_right,
    a_node_port_that_no_proxy_serves_does_not_lead_to_the_nodes_own_listener,
);

/// On every address of the tests' network namespace. It answers with a redirect to itself.
struct Listener {
    port: i32,
    /// What each connection has sent.
    heard: Arc<Mutex<Vec<String>>>,
    _task: AbortOnDropHandle<()>,
}

impl Listener {
    async fn start() -> Self {
        Self::answering("302 Found").await
    }

    async fn answering(status: &'static str) -> Self {
        let socket = TcpListener::bind("0.0.0.0:0").await.unwrap();
        let (port, heard) = (socket.local_addr().unwrap().port(), Arc::<Mutex<Vec<String>>>::default());
        let record = heard.clone();
        let task = tokio::spawn(async move {
            while let Ok((mut connection, _)) = socket.accept().await {
                let mut request = [0; 4096];
                let length = connection.read(&mut request).await.unwrap_or(0);
                record.lock().push(String::from_utf8_lossy(&request[..length]).into());
                let answer = format!(
                    "HTTP/1.1 {status}\r\nLocation: http://{HUB}:{port}/moved\r\nContent-Length: 6\r\n\r\nsecret"
                );
                let _ = connection.write_all(answer.as_bytes()).await;
            }
        });
        Self { port: port.into(), heard, _task: AbortOnDropHandle::new(task) }
    }

    /// A Service on this listener's port, for the Pods of "web".
    fn service(&self, name: &str, kind: &str) -> pb::ServiceDefinition {
        service(name, kind).with(|spec| {
            spec.selector = map("app=web");
            spec.ports = vec![pb::ServicePort { port: self.port, ..in_front_of("web").spec.unwrap().ports.remove(0) }];
        })
    }

    async fn behind_load_balancer(&self, w: &World, name: &str, ingress: Value) {
        w.ensure(self.service(name, "LoadBalancer")).await;
        w.plane()
            .patch(
                &w.path(&format!("services/{name}/status")),
                json!({"status": {"loadBalancer": {"ingress": [ingress]}}}),
            )
            .await;
    }
}

async fn a_server_connects_to_nothing_that_it_may_not(w: &World) {
    let listener = Listener::start().await;
    w.deploy(&web_app()).await;
    listener.behind_load_balancer(w, "balanced", json!({"ip": HUB, "ipMode": "Proxy"})).await;
    for (name, ip) in [("loopback", "127.0.0.1"), ("unspecified", "0.0.0.0"), ("mapped", &format!("::ffff:{HUB}"))] {
        w.dns.publish(&format!("{name}.clusterset.local"), &[ip]).await;
        listener.behind_load_balancer(w, name, json!({"hostname": format!("{name}.clusterset.local")})).await;
    }
    w.dns.publish("hub.clusterset.local", &[HUB]).await;
    w.dns.publish(&format!("plain.{}.svc.clusterset.local", w.ns), &[HUB]).await;
    w.ensure(listener.service("plain", "NodePort")).await;
    w.ensure(listener.service("headless", "headless")).await;
    w.ensure(listener.service("external", "ClusterIP").with(|spec| spec.external_ips = strings(&[HUB]))).await;
    w.ensure(listener.service("alias", "ExternalName").with(|spec| spec.external_name = "hub.clusterset.local".into()))
        .await;
    w.ensure(listener.service("by-hand", "ClusterIP").with(|spec| spec.selector.clear())).await;
    listener.behind_load_balancer(w, "mixed", json!({"ip": HUB, "ipMode": "Proxy"})).await;
    for name in ["by-hand", "mixed"] {
        w.slice(&format!("{name}-own"), name, "IPv4", json!([{"addresses": [HUB]}])).await;
    }

    let narrow = w.replica(&["--allow-reach", "--reach-cidr=203.0.113.0/24"]).await;
    let no_range = w.replica(&["--allow-reach", "--node-address=127.0.0.1"]).await;
    let wide = w.replica(&["--allow-reach", "--reach-cidr=0.0.0.0/0,::/0", "--cluster-domain=clusterset.local"]).await;
    for (server, name, rule) in [
        (w, "balanced", "without --allow-reach"),
        (&narrow, "balanced", "outside the server's --reach-cidr"),
        (&no_range, "balanced", "only inside its --reach-cidr"),
        (&no_range, "plain", "a loopback address"),
        (&wide, "loopback", "a loopback address"),
        (&wide, "unspecified", "an unspecified address"),
        (&wide, "mapped", "an IPv4-mapped address"),
        (&wide, "external", "never reaches an external IP"),
        (&wide, "alias", "never reaches an ExternalName"),
        (&wide, "headless", "headless"),
        (&wide, "by-hand", "has a selector"),
        (&wide, "mixed", "EndpointSlice/mixed-own"),
    ] {
        let result = server.wait(name, 60.0, reaching(AddressKind::Unspecified, "")).await;
        refused(result, Code::PermissionDenied, "REACH_REFUSED", rule);
    }
    let misled = wide.wait("plain", 2.0, reaching(AddressKind::ClusterDns, "")).await;
    refused(misled, Code::DeadlineExceeded, "NOT_READY", "gives another IP");
    assert_eq!(listener.heard.lock().len(), 0);

    wide.wait("balanced", 60.0, reaching(AddressKind::Unspecified, "")).await.unwrap();
    until("it has connected three times", async || listener.heard.lock().len() >= 3).await;

    // A name's IP outside the range is passed over, if it has one inside.
    w.dns.publish("both.clusterset.local", &[NODE_A, HUB]).await;
    listener.behind_load_balancer(w, "both", json!({"hostname": "both.clusterset.local"})).await;
    let only_hub = w.replica(&["--allow-reach", &format!("--reach-cidr={HUB}/32")]).await;
    only_hub.wait("both", 60.0, reaching(AddressKind::Unspecified, "")).await.unwrap();
}

/// This needs no right on Pods.
fn only_reaching_the_load_balancer(path: &str) -> pb::ReadinessPolicy {
    pb::ReadinessPolicy { inspect: Some(false), ..reaching(AddressKind::LoadBalancer, path) }
}

async fn a_request_takes_a_right_and_stays_a_path_on_that_address(w: &World) {
    let listener = Listener::start().await;
    w.deploy(&web_app()).await;
    listener.behind_load_balancer(w, "web", json!({"ip": HUB, "ipMode": "Proxy"})).await;
    w.grant(&["get"], &["services"]).await;
    let server = w.replica(&["--auth=caller", "--allow-reach", &format!("--reach-cidr={HUB}/32")]).await;
    let wait = async |token: &str, path: &str| {
        server
            .client()
            .await_ready(as_user(token, w.wait_request("web", 60.0, only_reaching_the_load_balancer(path))))
            .await
    };
    refused(wait("alice-token", "/").await, Code::PermissionDenied, "FORBIDDEN", "services/proxy");
    for path in ["/a b", "/a\nb", "/ HTTP/1.1\r\nHost: other\r\n\r\nGET /", "@other.example/"] {
        bad_field(wait("admin-token", path).await, "policy.reach.http_path");
    }
    assert_eq!(listener.heard.lock().len(), 0);

    for path in ["/../../etc", "//other.example/x?y=1"] {
        let answer = wait("admin-token", path).await.unwrap();
        assert!(!format!("{answer:?}").contains("secret"));
        let heard = std::mem::take(&mut *listener.heard.lock());
        let start = format!("GET {path} HTTP/1.1\r\nhost: {HUB}:{}\r\n", listener.port);
        assert!(
            heard.len() >= 3 && heard.iter().all(|request| request.starts_with(&start) && !request.contains("token")),
            "{heard:?}"
        );
    }
    wait("alice-token", "").await.unwrap();
}

async fn requests_stop_when_their_caller_loses_the_right(w: &World) {
    let listener = Listener::answering("503 Service Unavailable").await;
    w.deploy(&web_app()).await;
    listener.behind_load_balancer(w, "web", json!({"ip": HUB, "ipMode": "Proxy"})).await;
    w.grant(&["get"], &["services", "services/proxy"]).await;
    let server = w.replica(&["--auth=caller", "--allow-reach", &format!("--reach-cidr={HUB}/32")]).await;
    let mut client = server.client();
    let request = w.wait_request("web", 120.0, only_reaching_the_load_balancer("/"));
    let wait = tokio::spawn(async move { client.await_ready(as_user("alice-token", request)).await });
    until("it sends requests", async || !listener.heard.lock().is_empty()).await;

    w.revoke("get", "services").await;
    tokio::time::sleep(EXPIRY).await;
    listener.heard.lock().clear();
    tokio::time::sleep(Duration::from_secs(3)).await;
    assert_eq!(listener.heard.lock().len(), 0);
    refused(wait.await.unwrap(), Code::PermissionDenied, "FORBIDDEN", "services");
}

async fn a_node_port_that_no_proxy_serves_does_not_lead_to_the_nodes_own_listener(w: &World) {
    // The API server allocates no port below 30086 by itself while it has others.
    let port = 30_007;
    let mut listener = w.cluster("on");
    listener.args(["node-a", "timeout", "60", "busybox", "httpd", "-f", "-p", &port.to_string()]);
    let _listener = listener.kill_on_drop(true).spawn().unwrap();
    w.deploy(&web_app()).await;
    let server = w.replica(&["--allow-reach", &format!("--node-address={NODE_A}")]).await;
    for label in ["service.kubernetes.io/service-proxy-name", "service.kubernetes.io/headless"] {
        let ignored = pb::ServiceDefinition { labels: map(&format!("{label}=other")), ..in_front_of("web") };
        w.ensure(ignored.with(|spec| (spec.r#type, spec.ports[0].node_port) = ("NodePort".into(), port))).await;
        let result = server.wait("web", 60.0, reaching(AddressKind::NodePort, "")).await;
        refused(result, Code::PermissionDenied, "REACH_REFUSED", label);
    }
}
