//! Large Services and large answers cost bounded memory. The benchmark's `memory` part measures how much.

use futures::future::join_all;
use svcops::pb::{self, LabelScheme};
use tonic::Code;

use crate::support::*;

on_both!(an_answer_has_a_bounded_number_of_addresses, large_annotations_are_answered_from_a_live_read);
on_real!(a_list_of_large_services_is_read_in_small_pages);

fn annotated(name: &str, kind: &str) -> pb::ServiceDefinition {
    service(name, kind).annotated(&format!("large={}", "x".repeat(250_000)))
}

async fn an_answer_has_a_bounded_number_of_addresses(w: World) {
    let wide = web("").with(|s| {
        s.ports = (1..=1_500).map(|n| port(&format!("p{n}"), n)).collect();
        s.external_ips = (0..1_500).map(|n| format!("198.18.{}.{}", n / 250, n % 250 + 1)).collect();
    });
    let result = w.try_ensure(wide, |r| r.dry_run = true).await.unwrap();
    assert_eq!((result.live().addresses.len(), result.addresses(pb::AddressKind::ClusterDns).len()), (10_000, 1_500));
    assert!(
        result.warnings.iter().any(|warning| warning.contains("only the first 10000 addresses")),
        "{:?}",
        result.warnings
    );
}

async fn large_annotations_are_answered_from_a_live_read(w: World) {
    let size = |service: &pb::Service| service.annotations.get("large").map(String::len);
    let mut pending = annotated("web", "LoadBalancer").with(|s| s.selector.clear());
    pending.annotations.extend(map("simulator.svcops/state=load-balancer-pending"));
    w.ensure(pending).await;
    let mut stream = w.watch("web", 600.0).await;
    assert_eq!(size(stream.next().await.unwrap().unwrap().live()), None);
    assert_eq!(size(w.check("web", Default::default()).await.unwrap().live()), Some(250_000));

    w.force(annotated("web", "ExternalName")).await;
    assert_eq!(size(stream.until(&[]).await.live()), Some(250_000));
    assert_eq!(size(w.ready("web").await.live()), Some(250_000));
    let request = pb::FindAppServiceRequest {
        namespace: w.ns.clone(),
        app: "web".into(),
        allow_stale: true,
        ..Default::default()
    };
    assert_eq!(size(&w.client().find_app_service(request).await.unwrap().into_inner().service.unwrap()), Some(250_000));
}

async fn a_list_of_large_services_is_read_in_small_pages(w: World) {
    join_all((0..50).map(async |n| {
        w.try_ensure(annotated(&format!("s{n}"), "headless"), |r| r.app = format!("a{n}")).await.unwrap()
    }))
    .await;
    let mut offset = w.plane().audit_length();
    let late = w.replica(&["--namespace", &w.ns]).await;
    let lists = w.plane().audit(&mut offset, &format!("/namespaces/{}/services?limit=", w.ns)).await;
    assert!(lists.len() > 2, "{lists:?}");
    assert_eq!(late.find("a49", LabelScheme::Unspecified, true).await.unwrap(), "s49");
    // Every later server on this control plane would have to list them.
    join_all((0..50).map(async |n| w.remove(&format!("s{n}")).await)).await;
}

#[tokio::test]
async fn large_answers_that_nobody_reads_use_up_their_callers_share_and_no_more() {
    let w = World::memory().await.replica(&["--max-request-memory", "32"]).await;
    w.force(annotated("web", "ExternalName")).await;
    let endpoint = tonic::transport::Channel::from_shared(format!("http://{}", w.server.address())).unwrap();
    let client = Client::new(endpoint.initial_stream_window_size(1_000).connect().await.unwrap());
    let mut unread = Vec::new();
    let status = eventually("the share is used up", async || {
        let request = pb::WatchReadinessRequest { namespace: w.ns.clone(), name: "web".into(), ..Default::default() };
        unread.push(client.clone().watch_readiness(request).await);
        w.check("web", Default::default()).await.err()
    })
    .await;
    refused(Err::<(), _>(status), Code::Unavailable, "OVERLOADED", "memory");
    assert!((40..80).contains(&unread.len()), "{}", unread.len());
    drop(unread);
    until("it is free again", async || w.check("web", Default::default()).await.is_ok()).await;
}
