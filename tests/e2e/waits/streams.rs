//! WatchReadiness, and what becomes of waits whose callers stall or leave.

use futures::future::join_all;
use svcops::pb::{self, ReadinessState};
use tonic::Code;

use crate::support::*;

on_both!(a_stream_ends_as_a_wait_would, cancelled_waits_are_freed);
on_real!(a_stream_follows_a_service_from_nothing_to_ready);

async fn a_stream_follows_a_service_from_nothing_to_ready(w: World) {
    let mut verdicts = w.watch("web", 600.0).await;
    verdicts.until(&["SERVICE_NOT_FOUND"]).await;
    // Other namespaces have Pods with app=web, which would be pointed out.
    let labels = format!("app={}", w.ns);
    w.ensure(web("ClusterIP").with(|s| s.selector = map(&labels))).await;
    assert_eq!(
        verdicts.until(&["NO_MATCHING_PODS"]).await.blockers[0].message,
        format!("{labels} matches no Pods\nthe namespace has no Pods")
    );
    w.pod("web-0", &labels, false).await;
    verdicts.until(&["PODS_NOT_READY"]).await;
    w.set_ready("web-0", true).await;
    assert_eq!(verdicts.until(&[]).await.state(), ReadinessState::Ready);
    assert_eq!(verdicts.next().await.unwrap(), None);
}

async fn a_stream_ends_as_a_wait_would(w: World) {
    let status = refused(w.watch("web", 0.2).await.end().await, Code::DeadlineExceeded, "NOT_READY", "does not exist");
    assert_eq!(reasons(&detail(&status)), ["SERVICE_NOT_FOUND"]);
    let metrics = w.admin("/metrics").await.1;
    assert!(metrics.contains(r#"svcops_calls_total{rpc="WatchReadiness",code="DEADLINE_EXCEEDED"} 1"#), "{metrics}");
}

async fn cancelled_waits_are_freed(w: World) {
    let streams = join_all((0..10).map(|_| w.watch("web", 3600.0))).await;
    tokio::select! {
        _ = join_all((0..10).map(|_| w.wait("web", 3600.0, Default::default()))) => panic!("the waits ended"),
        () = w.until_waiting(20) => {}
    }
    w.until_waiting(10).await;
    drop(streams);
    w.until_waiting(0).await;
}

#[tokio::test]
async fn a_reader_that_stalls_holds_up_nobody_and_skips_to_the_latest_verdict() {
    let w = World::memory().await;
    // Each verdict carries the Service, so a few of these fill the stalled connection's buffers.
    let with_state = |state: &str| {
        web("ClusterIP").annotated(&format!("simulator.svcops/state={state},large={}", "x".repeat(250_000)))
    };
    w.ensure(with_state("endpoints-pending")).await;
    let address = format!("http://{}", w.server.address());
    let narrow =
        tonic::transport::Endpoint::new(address).unwrap().initial_stream_window_size(1024).connect().await.unwrap();
    let mut stalled = Verdicts::open(pb::service_ops_client::ServiceOpsClient::new(narrow), &w.ns, "web", 600.0).await;

    let mut brisk = w.watch("web", 600.0).await;
    for _ in 0..5 {
        for (state, blocker) in [("no-endpoints", "NO_ENDPOINTS"), ("crashing", "PODS_NOT_READY")] {
            w.ensure(with_state(state)).await;
            brisk.until(&[blocker]).await;
        }
    }
    w.ensure(with_state("ready")).await;
    brisk.until(&[]).await;
    // Its wait has ended too, although it has read nothing.
    w.until_waiting(0).await;

    let mut verdicts = Vec::new();
    while let Some(verdict) = stalled.next().await.unwrap() {
        verdicts.push(verdict.state());
    }
    assert!(verdicts.len() < 10 && verdicts.last() == Some(&ReadinessState::Ready), "{verdicts:?}");
}
