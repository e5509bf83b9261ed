//! Each command's output and exit status: in process, and through a server.

use serde_json::Value;

use crate::support::{
    certs::Ca,
    cli::{Cli, manifest},
    kubelet::{CRASHES, LAST_WORDS},
    workloads::{Kind, Workload},
    *,
};

on_both!(every_command_works_through_a_plain_server, files_may_span_namespaces_and_formats);
on_real!(
    every_command_works_in_process_with_rights_in_one_namespace,
    every_command_works_through_tls_with_the_callers_token,
    a_refused_watch_is_explained_and_does_not_hinder_other_commands,
    a_broken_upgrade_fails_the_gate_in_one_screen_that_names_the_crash,
);

async fn every_command(w: &World, cli: &Cli) {
    if w.try_plane().is_some() {
        w.install_exports().await;
        w.pod("web-1", "app=web", true).await;
        w.dns.publish(&w.export_name(), &["198.51.100.9"]).await;
    }
    cli.write("web.yaml", manifest("web", 80, ""));
    cli.write("moved.yaml", manifest("web", 81, ""));
    cli.write("stdin", manifest("cart", 80, "annotations: {simulator.svcops/state: selector-near-miss},"));
    let url = format!("http://web.{}.svc.cluster.local:80\n", w.ns);
    cli.expect(&[
        ("status", 1, "has no Service", ""),
        ("find --app shop", 1, "", "SERVICE_NOT_FOUND"),
        ("diff -f web.yaml --app shop", 1, "+ spec.ports: 80/TCP -> 80, name http\n", ""),
        ("apply -f web.yaml --app shop --dry-run", 0, "web created (dry run)\n", ""),
        ("apply -f web.yaml --app shop --timeout 1s", 2, "", "--wait"),
        ("apply -f web.yaml --app shop --wait", 0, &format!("web created {url}✓ web"), ""),
        ("diff -f web.yaml --app shop", 0, "", ""),
        ("diff -f web.yaml --app other", 2, "", "NOT_OWNED"),
        ("diff -f moved.yaml --app shop", 1, "- spec.ports: 80/TCP -> 80, name http\n + spec.ports: 81/TCP", ""),
        ("apply -f moved.yaml --app shop", 1, "risk PORT_REMOVED", "--allow PORT_REMOVED"),
        ("status svc/web", 0, &url, ""),
        ("status web typo", 1, "✗ typo 0/0 SERVICE_NOT_FOUND", ""),
        ("wait -l svcops/app=shop", 0, &url, ""),
        ("find --app shop", 0, &format!("web {url} CLUSTER_DNS"), ""),
        ("find --app shop --address", 0, &url, ""),
        ("export web --require-confirmed=false", 0, &w.export_name(), "exporting web"),
        ("export typo", 1, "", "SERVICE_NOT_FOUND"),
        ("unexport web", 0, "web export deleted\n", ""),
        ("apply -f - --app shop", 0, "cart created", ""),
        ("wait -f - -f web.yaml --timeout 3s", 1, "✗ cart 0/0 NO_MATCHING_PODS", "with 1 of 2 Services ready"),
    ])
    .await;

    let ran = cli.run("apply -f - --app shop --wait --timeout 1s -o json").await;
    let json: Value = ran.stdout.parse().unwrap();
    let fields = [&json["results"][0]["outcome"], &json["services"][0]["state"], &json["error"]["reason"]];
    assert_eq!(fields, ["OUTCOME_UNCHANGED", "READINESS_STATE_NOT_READY", "NOT_READY"]);
    assert_eq!(ran.exit, 1);

    // Nothing is pruned while what replaces it does not work.
    cli.expect(&[
        ("apply -f - --app shop --prune --wait --timeout 1s", 1, "✗ cart", "NOT_READY"),
        ("status web", 0, &url, ""),
    ])
    .await;

    cli.expect(&[("apply -f moved.yaml --app shop --prune --allow port-removed", 0, "cart deleted\n", "")]).await;
    w.hold("web", true).await;
    cli.expect(&[
        ("delete web", 1, "", "--force"),
        ("delete --app shop --wait 1s", 1, "web terminating held by example.com/hold\n", ""),
    ])
    .await;
    w.hold("web", false).await;
    cli.expect(&[("delete web --app shop", 0, "web absent\n", "")]).await;
}

async fn every_command_works_through_a_plain_server(w: World) {
    every_command(&w, &w.cli()).await;
}

async fn every_command_works_in_process_with_rights_in_one_namespace(w: World) {
    w.make_alice_its_admin().await;
    every_command(&w, &w.cli_of_alice()).await;
}

async fn every_command_works_through_tls_with_the_callers_token(w: World) {
    w.make_alice_its_admin().await;
    let mut cli = Cli::new(String::new());
    let ca = Ca::new();
    let (server_cert, server_key) = ca.issue();
    let (cert, key) = ca.issue();
    for (name, contents) in [
        ("ca.crt", ca.pem()),
        ("other.crt", Ca::new().pem()),
        ("server.crt", server_cert),
        ("server.key", server_key),
        ("my.crt", cert),
        ("my.key", key),
        ("alice", "alice-token\n".into()),
        ("bob", "bob-token\n".into()),
    ] {
        cli.write(name, contents);
    }
    let dir = cli.dir.path().display();
    let flags =
        format!("--auth caller --tls-cert {dir}/server.crt --tls-key {dir}/server.key --tls-client-ca {dir}/ca.crt");
    let server = w.process("svcops", &flags.split(' ').collect::<Vec<_>>()).await;

    cli.flags =
        format!("-n {} --server {} --tls-server-name localhost --cert my.crt --key my.key", w.ns, server.address);
    cli.expect(&[
        ("status --cacert ca.crt", 2, "", "BAD_CREDENTIALS"),
        ("status --cacert ca.crt", 2, "", "give yours with --token-file"),
        ("status --cacert ca.crt --token-file bob", 2, "", "FORBIDDEN"),
        ("status --cacert other.crt --token-file alice", 2, "", "certificate"),
    ])
    .await;
    cli.flags += " --cacert ca.crt --token-file alice";
    every_command(&w, &cli).await;
}

async fn a_refused_watch_is_explained_and_does_not_hinder_other_commands(w: World) {
    w.ensure(web("ClusterIP")).await;
    let cli = w.cli_of_alice();
    cli.expect(&[("wait web", 2, "", "cannot list resource \"services\"")]).await;
    w.grant(&["list"], &["services", "endpointslices"]).await;
    cli.expect(&[("wait web", 2, "", "the right to watch"), ("find --app web", 0, "web", "")]).await;
}

async fn files_may_span_namespaces_and_formats(w: World) {
    let other = w.other_namespace().await;
    let cli = Cli::new(format!("--server {}", w.server.address()));
    let utf16 = format!("\u{feff}{}", manifest("web", 80, &format!("namespace: {}, annotations: {{by: Zoë}},", w.ns)));
    cli.write("deploy/a.yaml", utf16.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>());
    let json = r#"{"apiVersion": "v1", "kind": "Service", "metadata": {"name": "db", "namespace": "NS"}, "spec": {"clusterIP": "None"}}"#;
    cli.write("deploy/b.json", json.replace("NS", &other));
    cli.write("deploy/c.yml", "apiVersion: v1\nkind: ConfigMap\n");
    cli.write("deploy/README.md", "Not: a: manifest");
    cli.expect(&[
        (&format!("apply -f deploy --app shop -n {}", w.ns), 2, "", "deploy/b.json: Service"),
        ("apply -f deploy --app shop --prune", 0, &format!("{other}/db created"), ""),
        ("wait -f deploy --min-ready 0", 0, &format!("✓ {other}/db"), ""),
    ])
    .await;
    assert_eq!(w.read("web").await.unwrap()["metadata"]["annotations"]["by"], "Zoë");
}

async fn a_broken_upgrade_fails_the_gate_in_one_screen_that_names_the_crash(w: World) {
    let _kubelet = w.run_workloads().await;
    w.make_alice_its_admin().await;
    let cli = w.cli_of_alice();
    cli.write("release.yaml", [manifest("web", 80, ""), manifest("cart", 80, "")].join("---\n"));
    let cart = Workload::new(Kind::Deployment, "cart");
    w.deploy(&Workload::new(Kind::Deployment, "web")).await;
    w.deploy(&cart).await;
    cli.expect(&[("apply -f release.yaml --app shop --wait", 0, "✓ cart 1/1 http://cart.", "")]).await;

    w.redeploy(&cart.image(CRASHES)).await;
    let ran = cli.run("wait -f release.yaml --fail-fast 1s --log-lines 5").await;
    assert!(ran.exit == 1 && ran.stderr.contains("1 of 2 Services ready (STUCK)"), "{ran:?}");
    assert!(ran.stdout.contains("CRASHING: Deployment/cart") && ran.stdout.contains("ROLLOUT_INCOMPLETE"), "{ran:?}");
    assert_eq!(ran.stdout.matches(LAST_WORDS).count(), 1, "{ran:?}");
    assert!(ran.stdout.lines().map(|line| line.len().div_ceil(80)).sum::<usize>() < 20, "{ran:?}");
    cli.expect(&[("wait -f release.yaml --no-rollout", 0, "warning SOME_PODS_NOT_READY", "")]).await;
}

#[tokio::test]
async fn a_wait_in_which_nothing_exists_names_its_namespace_at_once() {
    let w = World::memory().await;
    let mut wait = w.cli().command("wait web Job/seed").spawn().unwrap();
    let mut lines = tokio::io::AsyncBufReadExt::lines(tokio::io::BufReader::new(wait.stderr.take().unwrap()));
    let hint = async {
        while !lines.next_line().await.unwrap().unwrap().contains(&format!("in the namespace {}; -n", w.ns)) {}
    };
    tokio::time::timeout(PATIENCE, hint).await.unwrap();
}
