//! The binary, through grpcurl and reflection.

use serde_json::{Value, json};
use tokio::process::Command;

use crate::support::{
    binary::{Process, SVCOPS},
    *,
};

on_real!(the_five_rpcs_work_on_a_cluster);

/// Standard output if it succeeded, else standard error.
async fn grpcurl(svcops: &Process, flags: &[&str], what: &str) -> Result<String, String> {
    let output = Command::new("grpcurl")
        .arg("-plaintext")
        .args(flags)
        .arg(svcops.address.to_string())
        .arg(what)
        .output()
        .await
        .unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    if output.status.success() { Ok(text(output.stdout)) } else { Err(text(output.stderr)) }
}

pub async fn call(svcops: &Process, rpc: &str, request: Value) -> Result<Value, String> {
    let printed = grpcurl(svcops, &["-d", &request.to_string()], &format!("svcops.v1.ServiceOps/{rpc}")).await?;
    Ok(serde_json::from_str(&printed).unwrap())
}

async fn five_rpcs(svcops: &Process, ns: &str) {
    assert!(grpcurl(svcops, &[], "list").await.unwrap().contains("grpc.reflection.v1.ServerReflection\n"));
    assert!(grpcurl(svcops, &[], "grpc.health.v1.Health/Check").await.unwrap().contains("\"SERVING\""));

    let (named, app) = (json!({"namespace": ns, "name": "web"}), json!({"namespace": ns, "app": "web"}));
    let service =
        json!({"name": "web", "spec": {"selector": {"app": "web"}, "ports": [{"port": 80, "targetPort": 8080}]}});
    let ensured =
        call(svcops, "EnsureService", json!({"namespace": ns, "app": "web", "service": service})).await.unwrap();
    assert_eq!(ensured["result"]["outcome"], "OUTCOME_CREATED");
    assert_eq!(call(svcops, "AwaitReady", named.clone()).await.unwrap()["readiness"]["state"], "READINESS_STATE_READY");
    assert!(call(svcops, "ExportService", named).await.unwrap()["export"]["ips"][0].is_string());
    assert_eq!(
        call(svcops, "FindAppService", app.clone()).await.unwrap()["service"]["uid"],
        ensured["result"]["service"]["uid"]
    );
    assert_eq!(call(svcops, "DeleteAppServices", app).await.unwrap()["results"][0]["outcome"], "OUTCOME_DELETED");

    // The diagnosis is readable even when grpcurl's own deadline is the shorter one.
    let request = json!({"namespace": ns, "name": "web"}).to_string();
    let printed =
        grpcurl(svcops, &["-max-time", "3", "-d", &request], "svcops.v1.ServiceOps/AwaitReady").await.unwrap_err();
    for words in
        ["DeadlineExceeded", "web does not exist", "\"reason\": \"NOT_READY\"", "\"reason\": \"SERVICE_NOT_FOUND\""]
    {
        assert!(printed.contains(words), "{words} is not in {printed}");
    }
}

async fn the_five_rpcs_work_on_a_cluster(w: World) {
    w.install_exports().await;
    w.pod("web-0", "app=web", true).await;
    w.dns.publish(&w.export_name(), &["198.51.100.1"]).await;
    let svcops = w.process("svcops", &[]).await;
    tokio::join!(five_rpcs(&svcops, &w.ns), w.answer_export(&["Ready/True/Exported"]));
}

#[tokio::test]
#[ignore = "needs grpcurl: run scripts/test-real"]
async fn the_five_rpcs_work_in_memory() {
    five_rpcs(&Process::serve(&["--backend", "memory"]).await, "shop").await;
}

#[tokio::test]
async fn with_no_cluster_the_server_suggests_the_memory_backend_but_does_not_fall_back_to_it() {
    let home = tempfile::tempdir().unwrap();
    let output = Command::new(SVCOPS)
        .args(["serve", "--listen", "127.0.0.1:0"])
        .env_clear()
        .env("HOME", home.path())
        .output()
        .await
        .unwrap();
    assert_eq!(output.status.code(), Some(1));
    assert!(String::from_utf8_lossy(&output.stderr).contains("--backend memory"));
}
