//! Concurrent writers through two replicas, while replicas and the API server are killed.

use std::{
    cell::{Cell, RefCell},
    net::SocketAddr,
    time::Duration,
};

use futures::future::join_all;
use svcops::pb;
use tonic::{Code, Status, transport::Channel};

use crate::support::{plane::Plane, *};

const WRITERS: usize = 4;
const KILLS: usize = 9;
const MOST_ROUNDS: i32 = 5_000;

#[derive(Default)]
struct Shared {
    replicas: RefCell<Vec<SocketAddr>>,
    acknowledged: Cell<usize>,
    unacknowledged: Cell<usize>,
    over: Cell<bool>,
}

/// Repeats a call, on whichever replica, until it gets a definite answer.
async fn insist<T>(
    shared: &Shared,
    rng: &mut fastrand::Rng,
    call: impl AsyncFn(Client) -> Result<tonic::Response<T>, Status>,
) -> Result<T, Status> {
    eventually("a call is answered", async || {
        let address = *rng.choice(shared.replicas.borrow().iter()).unwrap();
        let channel =
            Channel::from_shared(format!("http://{address}")).unwrap().timeout(Duration::from_secs(30)).connect_lazy();
        let result = call(Client::new(channel)).await.map(tonic::Response::into_inner);
        // A killed replica gives transport errors, and an API server that is starting up may refuse for a moment.
        let definite = result
            .as_ref()
            .err()
            .is_none_or(|status| matches!(status.code(), Code::FailedPrecondition | Code::InvalidArgument));
        let counter = if definite { &shared.acknowledged } else { &shared.unacknowledged };
        counter.set(counter.get() + 1);
        definite.then_some(result)
    })
    .await
}

/// Returns its last acknowledged state of the Service that all writers share.
async fn write(w: &World, shared: &Shared, writer: usize) -> pb::Service {
    let (mut rng, app) = (fastrand::Rng::with_seed(writer as u64), format!("writer-{writer}"));
    for round in 1..MOST_ROUNDS {
        // Each round changes one Service's port, creates another Service, and prunes the round before's.
        let services = vec![
            service(&app, "ClusterIP").with(|s| s.ports[0].port = round),
            service(&format!("{app}-{round}"), "headless"),
        ];
        let batch = pb::EnsureAppServicesRequest {
            namespace: w.ns.clone(),
            app: app.clone(),
            services,
            prune: true,
            allow: strings(&["PORT_REMOVED"]),
            ..Default::default()
        };
        let results = insist(shared, &mut rng, async |mut client| client.ensure_app_services(batch.clone()).await)
            .await
            .unwrap()
            .results;
        // The generation counts the writes that took effect, so a lost or a repeated one would show here.
        assert_eq!(
            (results[0].spec().ports[0].port, &results[0].live().labels["svcops/generation"]),
            (round, &round.to_string())
        );

        let trespass = w.request(service("bystander", "ClusterIP"));
        refused(
            insist(shared, &mut rng, async |mut client| client.ensure_service(trespass.clone()).await).await,
            Code::FailedPrecondition,
            "NOT_OWNED",
            "other",
        );
        let contended = w.request(web("ClusterIP").annotated(&format!("by={app}-{round}")));
        let last =
            insist(shared, &mut rng, async |mut client| client.ensure_service(contended.clone()).await).await.unwrap();

        if shared.over.get() {
            let live = w.plane().get(&w.path(&format!("services?labelSelector=svcops/app={app}"))).await.unwrap();
            let uids: Vec<_> = live["items"]
                .as_array()
                .unwrap()
                .iter()
                .map(|item| item["metadata"]["uid"].as_str().unwrap())
                .collect();
            assert_eq!(uids, [&results[0].live().uid, &results[1].live().uid]);
            assert_eq!(live["items"][0]["spec"]["ports"][0]["port"], round);
            return last.result.unwrap().service.unwrap();
        }
    }
    panic!("the chaos did not end");
}

#[tokio::test]
#[ignore = "needs a control plane: run scripts/test-real"]
async fn acknowledged_writes_survive_and_retries_converge() {
    let (w, shared) = (World::on(Plane::private().await).await, Shared::default());
    w.insert("bystander", "svcops/app=other").await;
    let bystander = w.read("bystander").await;
    let mut replicas = [w.process("svcops", &[]).await, w.process("svcops", &[]).await];
    shared.replicas.replace(replicas.iter().map(|replica| replica.address).collect());

    let chaos = async {
        for kill in 0..=KILLS {
            let target = shared.acknowledged.get() + 30;
            until("the writers have made progress", async || shared.acknowledged.get() >= target).await;
            match kill % 3 {
                _ if kill == KILLS => shared.over.set(true),
                2 => {
                    w.plane().control("kill-api").await;
                    w.plane().control("start-api").await;
                }
                i => {
                    replicas[i].signal("KILL").await;
                    replicas[i] = w.process("svcops", &[]).await;
                    shared.replicas.borrow_mut()[i] = replicas[i].address;
                }
            }
        }
    };
    let (last_seen, ()) = tokio::join!(join_all((0..WRITERS).map(|writer| write(&w, &shared, writer))), chaos);

    let latest = last_seen.iter().max_by_key(|service| service.resource_version.parse::<u64>().unwrap()).unwrap();
    assert_eq!(w.read("web").await.unwrap()["metadata"]["annotations"]["by"], latest.annotations["by"]);
    assert_eq!(w.read("bystander").await, bystander);
    eprintln!("{} calls answered and {} cut off", shared.acknowledged.get(), shared.unacknowledged.get());
    assert!(shared.unacknowledged.get() >= KILLS);
}
