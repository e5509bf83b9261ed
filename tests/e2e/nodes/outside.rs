//! A Service for a server outside the cluster, which then moves in.

use std::{process::Stdio, time::Duration};

use svcops::pb::{self, AddressKind, service_port::Target};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpListener,
    process::Command,
    time::sleep,
};

use super::support::*;
use crate::{
    changes::cutover::within,
    ensure::own_endpoints::outside,
    support::{cli::Ran, *},
};

on_nodes!(changing_its_ip_and_then_moving_to_pods_loses_no_connection);

const SECOND_IP: &str = "198.18.0.2";

/// A server in the hub, whose page is the IP at which it was reached. Returns its port.
async fn serve_in_the_hub() -> i32 {
    // This process is in the hub's network namespace, which ends with the cluster.
    kubeconfig::succeeds(Command::new("ip").args(["address", "replace", SECOND_IP, "dev", "lo"])).await;
    let first = TcpListener::bind((HUB, 0)).await.unwrap();
    let port = first.local_addr().unwrap().port();
    for (listener, ip) in [(first, HUB), (TcpListener::bind((SECOND_IP, port)).await.unwrap(), SECOND_IP)] {
        tokio::spawn(async move {
            while let Ok((mut connection, _)) = listener.accept().await {
                let _ = connection.read(&mut [0; 1024]).await;
                let _ = connection.write_all(format!("HTTP/1.0 200 OK\r\n\r\n{ip}\n").as_bytes()).await;
            }
        });
    }
    port.into()
}

async fn changing_its_ip_and_then_moving_to_pods_loses_no_connection(w: &World) {
    let port = serve_in_the_hub().await;
    let at = |ip| outside(&[ip]).with(|s| s.ports[0].target = Some(Target::TargetPort(port)));
    w.deploy(&web_app().probed()).await;
    let address = w.cut_over(at(HUB), within(60.0)).await.unwrap().addresses(AddressKind::ClusterIp)[0].to_owned();
    w.until_answered_by(&address, HUB).await;

    let stop = w.plane().dir.join(format!("stop-{}", w.ns));
    let script = format!(
        "until [ -e {} ]; do timeout 3 busybox wget -qO- http://{address}/ || echo failed; sleep 0.02; done",
        stop.display()
    );
    let traffic =
        w.cluster("on").args(["node-a", "sh", "-c", &script]).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
    sleep(Duration::from_secs(2)).await;
    for (definition, page) in [(at(SECOND_IP), SECOND_IP), (in_front_of("web"), "ok")] {
        let result: pb::ServiceResult = w.cut_over(definition, within(120.0)).await.unwrap();
        assert_eq!((result.risks, w.page_at(&address).await.trim()), (vec![], page));
    }
    std::fs::write(stop, "").unwrap();
    let pages = Ran::of(traffic.unwrap()).await.stdout;
    let mut seen: Vec<&str> = pages.lines().collect();
    seen.sort_unstable();
    seen.dedup();
    assert_eq!(seen, [HUB, SECOND_IP, "ok"]);

    w.ensure(pb::ServiceDefinition { name: "db".into(), ..at(HUB) }).await;
    w.delete_app("web", |_| ()).await.unwrap();
    until("no slice is left", async || w.slices().await.is_empty()).await;
}

impl World {
    async fn until_answered_by(&self, address: &str, page: &str) {
        until("the Service answers", async || self.page_at(address).await.trim() == page).await;
    }
}
