//! An API server that is slow but alive, or alive but stale.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    time::Duration,
};

use serde_json::json;
use svcops::pb::{self, Outcome::*};

use crate::support::{
    front::{Front, PASS, Treatment},
    webhook::Answer,
    *,
};

on_real!(
    a_webhook_that_takes_15_seconds_is_waited_for,
    a_server_that_has_lost_etcd_is_left_for_a_new_connection,
    a_watch_that_live_reads_stay_ahead_of_starts_over,
);

async fn a_webhook_that_takes_15_seconds_is_waited_for(w: World) {
    w.ensure(service("replaced", "headless")).await;
    w.webhook(async |write| {
        if write.operation == "CREATE" && !write.dry_run {
            tokio::time::sleep(Duration::from_secs(15)).await;
        }
        Answer::Allow
    })
    .await;
    let ensure = async |name| {
        let mut request =
            tonic::Request::new(pb::EnsureServiceRequest { recreate: true, ..w.request(service(name, "")) });
        request.set_timeout(Duration::from_secs(120));
        w.client().ensure_service(request).await.unwrap().into_inner().result.unwrap().outcome()
    };
    let (created, recreated, batch) =
        tokio::join!(ensure("new"), ensure("replaced"), w.batch(vec![service("one", "")], |_| ()));
    assert_eq!((created, recreated, batch.unwrap()[0].outcome()), (Created, Recreated, Created));
    assert_eq!(w.names().await, ["new", "one", "replaced"]);
}

async fn a_server_that_has_lost_etcd_is_left_for_a_new_connection(w: World) {
    let is_stale = Arc::new(AtomicBool::new(false));
    let flag = is_stale.clone();
    let front = Front::start(&w.plane().dir, move |request| {
        if request.uri.path() == "/readyz" && flag.load(SeqCst) { Treatment::Refuse(500) } else { PASS }
    });
    let front = front.await;
    let behind = w.replica(&front.flags()).await;
    w.pod("web-0", "app=web", true).await;
    w.ensure(web("")).await;
    behind.ready("web").await;

    // Only the slice changes, so no live read of the Service can give the watch away.
    front.freeze_watches();
    is_stale.store(true, SeqCst);
    w.set_ready("web-0", false).await;
    until("the verdict is right", async || {
        reasons(&behind.check("web", Default::default()).await.unwrap()) == ["PODS_NOT_READY"]
    })
    .await;
    assert!(behind.admin("/metrics").await.1.contains("svcops_watch_restarts_total{resource=\"endpointslices\"} 1"));
}

async fn a_watch_that_live_reads_stay_ahead_of_starts_over(w: World) {
    let front = Front::start(&w.plane().dir, |_| PASS).await;
    let behind = w.replica(&front.flags()).await;
    w.ensure(web("")).await;
    w.pod("db-0", "app=db", true).await;
    front.freeze_watches();
    w.edit("web", json!({"spec": {"selector": {"app": "db"}}})).await;
    assert_eq!(behind.ready("web").await.ready_endpoints, 1);
}
