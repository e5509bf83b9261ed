//! Concurrent callers, and several replicas.

use futures::future::join_all;
use svcops::pb::{self, Outcome::*, service_port::Target::TargetPort};
use tonic::Code;

use crate::support::*;

on_both!(
    twenty_callers_create_one_service_once,
    of_two_apps_that_race_for_a_name_one_wins,
    a_b_a_through_two_replicas_ends_on_a,
    concurrent_updates_all_succeed,
);

async fn twenty_callers_create_one_service_once(w: World) {
    let (node_port, ip) = (free_node_port(), free_ip());
    for definition in [
        service("plain", "ClusterIP"),
        service("port", "NodePort").with(|s| s.ports[0].node_port = node_port),
        service("ip", "ClusterIP").with(|s| s.cluster_ip = ip),
    ] {
        let results = join_all((0..20).map(|_| w.ensure(definition.clone()))).await;
        let count = |outcome| results.iter().filter(|result| result.outcome() == outcome).count();
        assert_eq!((count(Created), count(Unchanged)), (1, 19), "{}", definition.name);
    }
}

async fn of_two_apps_that_race_for_a_name_one_wins(w: World) {
    for round in 0..5 {
        let name = format!("name-{round}");
        let ensure = |app: &'static str| w.try_ensure(service(&name, "ClusterIP"), move |r| r.app = app.into());
        let (a, b) = tokio::join!(ensure("a"), ensure("b"));
        let (winner, loser) = match a {
            Ok(a) => (a, b),
            lost => (b.unwrap(), lost),
        };
        refused(loser, Code::FailedPrecondition, "NOT_OWNED", &format!("app {:?}", winner.live().app));
        assert_eq!(w.read(&name).await.unwrap()["metadata"]["labels"]["svcops/app"], winner.live().app);
    }
}

fn to_target(number: i32) -> pb::ServiceDefinition {
    web("ClusterIP").with(|s| s.ports[0].target = Some(TargetPort(number)))
}

async fn a_b_a_through_two_replicas_ends_on_a(w: World) {
    let (other, on) = (w.replica(&[]).await, to_target);
    for _ in 0..10 {
        w.ensure(on(80)).await;
        assert_eq!(other.ensure(on(81)).await.outcome(), Updated);
        assert_eq!(w.ensure(on(80)).await.outcome(), Updated);
        assert_eq!(w.read("web").await.unwrap()["spec"]["ports"][0]["targetPort"], 80);
    }
}

async fn concurrent_updates_all_succeed(w: World) {
    w.ensure(web("ClusterIP")).await;
    let results = join_all((1..=10).map(|n| w.ensure(to_target(8000 + n)))).await;
    assert!(
        results.iter().zip(8001..).all(
            |(result, port)| result.outcome() == Updated && result.spec().ports[0].target == Some(TargetPort(port))
        )
    );
    assert_eq!(w.read("web").await.unwrap()["metadata"]["labels"]["svcops/generation"], "11");
}
