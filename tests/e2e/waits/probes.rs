//! Probes on the control plane that has no Nodes, where none can get as far as a Pod.

use std::time::Duration;

use serde_json::{Value, json};
use tokio::{net::TcpListener, time::timeout};

use crate::support::{
    front::{Front, PASS, Treatment},
    workloads::{Kind, Workload},
    *,
};

on_real!(the_api_server_cannot_dial_a_pod, an_answer_that_is_not_the_api_servers_says_nothing_about_the_app);

/// The API server never dials loopback for a Pod, so this asks for a log from a kubelet there, which takes the same way out.
async fn the_api_server_cannot_dial_a_pod(w: World) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let endpoints = json!({"kubeletEndpoint": {"Port": listener.local_addr().unwrap().port()}});
    let status = json!({"addresses": [{"type": "InternalIP", "address": "127.0.0.1"}], "daemonEndpoints": endpoints});
    w.plane().post("/api/v1/nodes", json!({"metadata": {"name": w.ns}, "status": status})).await;
    w.create_pod("web-0", "app=web", Some(&w.ns)).await;
    let answer = w.plane().send("GET", &w.path("pods/web-0/log"), &Value::Null).await;
    w.plane().delete(&format!("/api/v1/nodes/{}", w.ns)).await;

    assert!(answer.as_ref().is_err_and(|error| error.contains("/nonexistent/pods")), "{answer:?}");
    assert!(timeout(Duration::from_millis(200), listener.accept()).await.is_err());
}

async fn an_answer_that_is_not_the_api_servers_says_nothing_about_the_app(w: World) {
    let _kubelet = w.run_workloads().await;
    w.deploy(&Workload::new(Kind::Deployment, "web").container("readinessProbe", Value::Null)).await;
    w.ensure(web("ClusterIP")).await;
    for status in [429, 502, 403] {
        let treat = move |request: &http::request::Parts| match request.uri.path().contains("/proxy") {
            true => Treatment::Refuse(status),
            false => PASS,
        };
        let front = Front::start(&w.plane().dir, treat).await;
        let verdict = w.replica(&front.flags()).await.ready("web").await;
        assert_eq!(found(&verdict.warnings), ["NOT_PROBED"]);
        assert!(verdict.warnings[0].message.contains(&status.to_string()), "{verdict:?}");
    }
}
