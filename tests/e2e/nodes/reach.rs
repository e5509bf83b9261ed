//! After a wait with `reach`, the first request gets its answer.

use std::process::Stdio;

use svcops::pb::AddressKind;

use super::support::*;
use crate::support::{
    binary::{SVCOPS, http_get},
    cli::{Ran, manifest},
    *,
};

on_nodes!(
    a_fresh_node_port_answers_at_once_from_outside,
    a_fresh_cluster_ip_and_name_answer_at_once_from_a_node,
    what_does_not_answer_says_what_happened,
);

async fn a_fresh_node_port_answers_at_once_from_outside(w: &World) {
    w.ship(&web_app().probed()).await;
    w.passes("wait").await;
    let cli = w.own_cli();
    for n in 0..4 {
        let text = manifest("web", 80, "")
            .replace("name: web", &format!("name: s{n}"))
            .replace("targetPort: 80", "targetPort: 8080");
        cli.write("service.yaml", text + "  type: NodePort\n");
        let ran = cli.run(&format!("apply -f service.yaml --app s{n} --wait --reach")).await;
        let address = ran.expect(0, &[]).stdout.trim().rsplit("http://").next().unwrap();
        assert_eq!(http_get(address.parse().unwrap(), "/").await, (200, "ok\n".into()));
    }
}

async fn a_fresh_cluster_ip_and_name_answer_at_once_from_a_node(w: &World) {
    w.deploy(&web_app().probed()).await;
    for (n, kind) in ["cluster-ip", "cluster-dns"].repeat(2).into_iter().enumerate() {
        let name = format!("s{n}");
        let ensured = w.ensure(svcops::pb::ServiceDefinition { name: name.clone(), ..in_front_of("web") }).await;
        let address =
            ensured.addresses(if kind == "cluster-ip" { AddressKind::ClusterIp } else { AddressKind::ClusterDns })[0];
        let script = format!(
            "\"$0\" wait -n {} {name} --reach=/ --reach-kind {kind} --dns-server {HUB}:53 && timeout 3 busybox wget -qO- http://{address}/",
            w.ns
        );
        let mut command = w.cluster("on");
        command.args(["node-a", "sh", "-c", &script, SVCOPS]).stdout(Stdio::piped()).stderr(Stdio::piped());
        Ran::of(command.spawn().unwrap()).await.expect(0, &["\nok\n"]);
    }
}

async fn what_does_not_answer_says_what_happened(w: &World) {
    w.deploy(&web_app().probed()).await;
    w.ensure(in_front_of("web").with(|spec| spec.r#type = "NodePort".into())).await;
    w.ensure(svcops::pb::ServiceDefinition { name: "astray".into(), ..web("NodePort") }).await;
    w.svcops("wait web --reach=/index.html").await.expect(0, &["✓ web"]);
    for (arguments, words) in [
        ("web --reach=/missing", "/missing answers 404"),
        ("astray --reach --probe=false", "refuses connections"),
        ("web --reach --reach-kind cluster-ip", "cannot be connected to"),
        ("web --reach --reach-kind cluster-dns", "answers only inside its cluster"),
    ] {
        w.svcops(&format!("wait {arguments} --timeout 3s")).await.expect(1, &["UNREACHABLE", words]);
    }
}
