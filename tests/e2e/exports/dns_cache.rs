//! An export behind a real CoreDNS, which remembers for 30 s that a name does not exist. Run with `--nocapture` to see how
//! soon after its import an export is answered.

use std::{net::SocketAddr, process::Stdio, time::Duration};

use serde_json::json;
use tokio::{
    net::TcpStream,
    process::{Child, Command},
    time::{Instant, sleep},
};
use tonic::Code;

use crate::support::{plane::Plane, *};

/// It caches the answers of the world's own DNS server.
async fn coredns(w: &World) -> (SocketAddr, Child) {
    let (address, _) = closed_port();
    let corefile = w.plane().dir.join("Corefile");
    let plugins = format!("bind 127.0.0.1\ncache 30\nforward . {}", w.dns.address);
    std::fs::write(&corefile, format!("clusterset.local:{} {{\n{plugins}\n}}\n", address.port())).unwrap();
    let child = Command::new("coredns").arg("-conf").arg(corefile).stdout(Stdio::null()).kill_on_drop(true).spawn();
    until("CoreDNS listens", async || TcpStream::connect(address).await.is_ok()).await;
    (address, child.unwrap())
}

#[tokio::test]
#[ignore = "needs a control plane: run scripts/test-real"]
async fn dns_is_asked_only_once_the_import_is_there() {
    let plane = Plane::private().await;
    let first = World::on(plane.clone()).await;
    let (address, _coredns) = coredns(&first).await;
    let export_with_an_import_after = async |seconds: u64| {
        let mut w = first.replica(&["--dns-server", &address.to_string()]).await;
        w.ns = plane.new_namespace().await;
        w.ensure(web("ClusterIP")).await;
        let controller = async {
            w.answer_export(&["Ready/True/Exported"]).await;
            sleep(Duration::from_secs(seconds)).await;
            w.dns.publish(&w.export_name(), &["198.51.100.1"]).await;
            let (version, spec) =
                ("multicluster.x-k8s.io/v1alpha1", json!({"type": "ClusterSetIP", "ips": ["198.51.100.1"]}));
            let import =
                json!({"apiVersion": version, "kind": "ServiceImport", "metadata": {"name": "web"}, "spec": spec});
            // The first round has no such kind.
            let _ = plane.send("POST", &format!("/apis/{version}/namespaces/{}/serviceimports", w.ns), &import).await;
            Instant::now()
        };
        let (exported, imported) = tokio::join!(w.export(seconds as f64 + 6.0, |_| ()), controller);
        exported.map(|_| eprintln!("answered {:?} after an import that took {seconds} s", imported.elapsed()))
    };

    // With no imports to go by, the first query comes too early, which shows that the cache is real.
    first.install_exports().await;
    refused(export_with_an_import_after(2).await, Code::DeadlineExceeded, "EXPORT_PENDING", "NXDOMAIN");

    plane.install_crd("multicluster.x-k8s.io", "v1alpha1", "ServiceImport").await;
    for seconds in [0, 2, 12] {
        export_with_an_import_after(seconds).await.unwrap();
    }

    // Some implementations make none.
    first.ensure(web("ClusterIP")).await;
    first.dns.publish(&first.export_name(), &["198.51.100.2"]).await;
    let exported = tokio::join!(first.export(3.0, |_| ()), first.answer_export(&["Ready/True/Exported"])).0;
    assert_eq!(exported.unwrap().export.unwrap().ips, ["198.51.100.2"]);
}
