//! Whether Pods listen, asked through the API server.

use serde_json::json;
use tokio::process::Command;

use super::support::*;
use crate::support::{kubeconfig::succeeds, workloads::Kind, *};

on_nodes!(
    a_server_on_loopback_is_not_listening,
    a_mistyped_target_port_is_not_listening,
    a_server_that_listens_late_passes_once_it_does,
    any_answer_passes_and_is_asked_for_once,
    a_viewer_is_told_what_was_not_probed,
    a_pod_that_the_api_server_cannot_reach_passes,
    a_refusal_behind_a_network_policy_or_of_metrics_is_a_warning,
);

async fn fails_only_with_a_probe(w: &World, words: &str) {
    w.svcops("wait web --probe=false --settle 0").await.expect(0, &["✓ web"]);
    w.svcops("wait web --fail-fast 3s").await.expect(1, &["NOT_LISTENING", words, "(STUCK)"]);
    w.until_proxied().await;
    assert!(!w.answers(&w.dns_name("web")).await);
}

async fn a_server_on_loopback_is_not_listening(w: &World) {
    let probe = json!({"exec": {"command": ["true"]}, "periodSeconds": 1});
    w.ship(&web_app().running("exec httpd -f -p 127.0.0.1:8080 -h /www").container("readinessProbe", probe)).await;
    fails_only_with_a_probe(w, "nothing listens on port 8080").await;
}

async fn a_mistyped_target_port_is_not_listening(w: &World) {
    w.deploy(&web_app().probed()).await;
    w.ensure(
        in_front_of("web").with(|spec| spec.ports[0].target = Some(svcops::pb::service_port::Target::TargetPort(8081))),
    )
    .await;
    fails_only_with_a_probe(w, "nothing listens on port 8081").await;
}

async fn a_server_that_listens_late_passes_once_it_does(w: &World) {
    w.ship(&web_app().running(&format!("sleep 15; {SERVE}"))).await;
    w.svcops("wait web --fail-fast 5s").await.expect(0, &["✓ web"]).lacks(&["warning"]);
    assert!(w.answers(&w.dns_name("web")).await);
}

async fn any_answer_passes_and_is_asked_for_once(w: &World) {
    let http = |status: &str| format!("HTTP/1.1 {status}\\r\\nRetry-After: 0\\r\\nContent-Length: 0\\r\\n\\r\\n");
    let answers = [
        ("locked", http("401 No")),
        ("moved", http("302 No")),
        ("plain", http("501 No")),
        ("ssh", "SSH-2.0-x\\r\\n".into()),
    ];
    for (name, answer) in &answers {
        let script =
            format!("exec nc -ll -p 8080 -e sh -c 'read line; echo asked >&2; printf \"{answer}\"; sleep 0.2'");
        w.ship(&app(Kind::Deployment, name).running(&script)).await;
    }
    w.svcops("wait").await.expect(0, &[]).lacks(&["warning"]);
    let offset = &mut w.plane().audit_length();
    w.svcops("status").await.expect(0, &[]).lacks(&["warning"]);
    let mut events = w.plane().audit(offset, &format!("/namespaces/{}/pods/", w.ns)).await;
    events.retain(|event| event["objectRef"]["subresource"] == "proxy");
    let ids: std::collections::BTreeSet<String> = events.iter().map(|event| event["auditID"].to_string()).collect();
    assert_eq!(ids.len(), answers.len());

    w.cli().expect(&[("status locked", 0, "✓ locked", "")]).await;
    let metrics = w.admin("/metrics").await.1;
    assert!(
        metrics.contains(r#"svcops_api_requests_total{verb="get",resource="pods/proxy",status="401"} 1"#),
        "{metrics}"
    );
}

async fn a_viewer_is_told_what_was_not_probed(w: &World) {
    w.ship(&web_app()).await;
    succeeds(w.kubectl().args(["create", "rolebinding", "view", "--clusterrole=view", "--user=alice"])).await;
    until("the right is in force", async || w.may("alice", "list", "pods").await).await;
    w.cli_of_alice().run("wait --strict").await.expect(0, &["✓ Deployment/web", "NOT_PROBED", "get on pods/proxy"]);
}

async fn a_pod_that_the_api_server_cannot_reach_passes(w: &World) {
    w.ship(&web_app()).await;
    w.passes("wait").await;
    let ip = w.pods().await[0]["status"]["podIP"].as_str().unwrap().to_owned();
    // This process shares the API server's network namespace.
    let firewall =
        async |verb| succeeds(Command::new("iptables").args([verb, "OUTPUT", "-d", &ip, "-j", "DROP"])).await;
    firewall("-A").await;
    let ran = w.svcops("wait --strict --settle 1s").await;
    firewall("-D").await;
    ran.expect(0, &["NOT_PROBED", "firewall"]);
}

async fn a_refusal_behind_a_network_policy_or_of_metrics_is_a_warning(w: &World) {
    w.deploy(&web_app().probed()).await;
    w.ensure(in_front_of("web").with(|spec| spec.ports.push(port("metrics", 9090)))).await;
    w.svcops("wait web").await.expect(0, &["warning NOT_LISTENING", "serves no metrics"]);

    w.ship(&app(Kind::Deployment, "closed").running("sleep 600")).await;
    let spec = json!({"podSelector": {"matchLabels": {"app": "closed"}}, "ingress": [{"from": [{"podSelector": {}}]}]});
    let path = format!("/apis/networking.k8s.io/v1/namespaces/{}/networkpolicies", w.ns);
    w.plane().post(&path, json!({"metadata": {"name": "closed"}, "spec": spec})).await;
    w.svcops("wait closed").await.expect(0, &["NOT_PROBED", "NetworkPolicy"]);
}
