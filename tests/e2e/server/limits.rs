//! Input beyond each limit, against a server with 512 MiB. Run with `--release` and `--nocapture` to see the times.

use std::time::Instant;

use svcops::pb;
use tonic::{Code, Status};

use crate::support::{
    binary::{Process, SVCOPS},
    *,
};

const MIB: usize = 1 << 20;

async fn beyond(what: &str, limit: &str, call: impl Future<Output = Result<(), Status>>) {
    let started = Instant::now();
    refused(call.await, Code::ResourceExhausted, "LIMIT_EXCEEDED", limit);
    eprintln!("{what}: refused in {:?}", started.elapsed());
}

#[tokio::test]
async fn input_beyond_each_limit_is_refused_and_the_server_goes_on() {
    let mut command = tokio::process::Command::new("sh");
    command.args([
        "-c",
        "ulimit -d 524288 && exec \"$@\"",
        "sh",
        SVCOPS,
        "serve",
        "--backend=memory",
        "--log-format=json",
    ]);
    command.args(["--listen=127.0.0.1:0", "--admin-listen=127.0.0.1:0"]);
    let svcops = Process::start(command).await;
    let client = connect(svcops.address).await;
    let batch = async |request| {
        let request = pb::EnsureAppServicesRequest { namespace: "shop".into(), app: "web".into(), ..request };
        client.clone().ensure_app_services(request).await.map(drop)
    };
    let manifest = |manifest| batch(pb::EnsureAppServicesRequest { manifest, ..Default::default() });
    let services = |services| batch(pb::EnsureAppServicesRequest { services, ..Default::default() });
    let many = |count| (0..count).map(|n| service(&format!("s{n}"), "headless")).collect::<Vec<_>>();

    beyond("17 MiB", "16 MiB", manifest("#".repeat(17 * MIB))).await;
    beyond("5,001 Services", "5000 Services", services(many(5_001))).await;
    beyond(
        "5,001 documents",
        "5000 Services",
        manifest(format!("{}---\n", crate::ensure::manifests::WEB).repeat(5_001)),
    )
    .await;
    beyond(
        "a million empty ports",
        "250000 values",
        services(vec![web("ClusterIP").with(|s| s.ports = vec![Default::default(); 1_000_000])]),
    )
    .await;
    beyond("flow nesting", "128 levels", manifest("[".repeat(15 * MIB))).await;
    beyond("block nesting", "128 levels", manifest("- ".repeat(7 * MIB))).await;
    beyond("millions of maps", "500000 values", manifest("- a: b\n".repeat(3 * MIB / 2))).await;
    beyond("millions of JSON objects", "500000 values", manifest(format!("[{}{{}}]", "{\"a\":1},".repeat(MIB)))).await;
    beyond("millions of JSON values", "500000 values", manifest(format!("{{}}{}", " [1]".repeat(3 * MIB)))).await;
    beyond("millions of documents", "500000 values", manifest("---\n".repeat(3 * MIB))).await;
    let laughs: String =
        (1..30).map(|n| format!("a{n}: &a{n} [{}]\n", format!("{{k: *a{}}}, ", n - 1).repeat(9))).collect();
    beyond("an alias bomb", "aliases expanded", manifest(format!("a0: &a0 x\n{laughs}"))).await;
    let annotations = map(&format!("large={}", "x".repeat(200_000)));
    beyond(
        "shared annotations",
        "once for each Service",
        batch(pb::EnsureAppServicesRequest { services: many(5_000), annotations, ..Default::default() }),
    )
    .await;

    let members = (0..5_000).map(|n| pb::Member { pod: format!("p{n}"), ..Default::default() }).collect();
    let roles = vec![pb::Role {
        members,
        ports: (1..=1_000).map(|n| port(&format!("p{n}"), n)).collect(),
        ..Default::default()
    }];
    let request = pb::SyncMemberServicesRequest {
        namespace: "shop".into(),
        app: "db".into(),
        selector: map("a=b"),
        roles,
        ..Default::default()
    };
    beyond("shared ports", "once for each Service", async {
        client.clone().sync_member_services(request).await.map(drop)
    })
    .await;
    let request =
        pb::AwaitReadyRequest { namespace: "shop".into(), name: "web".into(), timeout: seconds(3601.0), policy: None };
    beyond("a long timeout", "3600s", async { client.clone().await_ready(request).await.map(drop) }).await;

    // What is just within the limit works.
    services(many(5_000)).await.unwrap();
}
