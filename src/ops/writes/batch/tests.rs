//! On a paused clock, with something happening in the middle of a batch's writes.

use serde_json::json;
use tokio::{task::yield_now, time::advance};

use super::*;
use crate::{
    cluster::memory::MemoryCluster,
    model::{app::Scheme, ensure::definition::Origin, names::Namespace, service::Metadata},
    ops::Ops,
};

const SERVICES: usize = 300;

async fn ensure(ops: &Arc<Ops>) -> Answer<Vec<ServiceResult>> {
    let (namespace, app) = (Namespace::new("shop")?, App::new("web".into(), Scheme::Svcops)?);
    let definition = |n| {
        let metadata = Metadata { name: format!("s{n}"), ..Metadata::default() };
        let spec = serde_json::from_value(json!({"ports": [{"port": 80}]})).unwrap();
        Definition::new(&namespace, metadata, spec, Origin::Field(String::new())).unwrap()
    };
    let definitions = (0..SERVICES).map(definition).collect();
    let options = BatchOptions { annotations: [].into(), reserved: Vec::new(), prune: true, intent: Intent::default() };
    let request = EnsureAppRequest {
        app,
        source: Source::Typed(Manifest::of_definitions(namespace, definitions)),
        options,
        cutover: None,
    };
    let ensured = ops.writes.ensure_app(&Call::own(Duration::from_secs(30)), request).await?;
    Ok(ensured.ensured.results.into_iter().map(|result| result.value).collect())
}

/// The error of a batch during which `event` happens, once its first Services exist.
async fn interrupted(ops: &Arc<Ops>, cluster: &MemoryCluster, event: impl Future<Output = ()>) -> CallError {
    let mut batch = std::pin::pin!(ensure(ops));
    while stored(cluster).len() < 4 {
        assert!(futures::poll!(&mut batch).is_pending(), "it ended too soon");
        yield_now().await;
    }
    event.await;
    batch.await.unwrap_err()
}

fn count(error: &CallError, outcome: Outcome) -> usize {
    error.results.iter().filter(|result| result.outcome == outcome).count()
}

fn stored(cluster: &MemoryCluster) -> Vec<String> {
    (0..SERVICES).map(|n| format!("s{n}")).filter(|name| cluster.read("shop", name).is_some()).collect()
}

#[tokio::test(start_paused = true)]
async fn near_its_deadline_or_a_shutdowns_a_batch_stops_and_says_what_it_wrote() {
    for reason in [Reason::ClusterSlow, Reason::ShuttingDown] {
        let cluster = MemoryCluster::default();
        let surplus = json!({"namespace": "shop", "name": "surplus", "labels": {"svcops/app": "web"}});
        cluster.insert(json!({"metadata": surplus, "spec": {"ports": [{"port": 80}]}})).unwrap();
        let ops = Ops::on(&cluster);
        let event = async {
            match reason {
                Reason::ClusterSlow => advance(Duration::from_secs(29)).await,
                _ => ops.lifecycle.stop_writing.cancel(),
            }
        };
        let (error, written) = (interrupted(&ops, &cluster, event).await, stored(&cluster).len());
        assert_eq!(
            (error.error.reason, count(&error, Outcome::Created), count(&error, Outcome::Skipped)),
            (reason, written, SERVICES - written)
        );
        assert!(written > 0 && cluster.read("shop", "surplus").is_some());
    }
}

#[tokio::test(start_paused = true)]
async fn a_batch_that_is_cut_off_keeps_what_it_wrote() {
    let cluster = MemoryCluster::default();
    let ops = Ops::on(&cluster);
    let mut written = Vec::new();
    let cut_off = async {
        written = stored(&cluster);
        ops.lifecycle.cutting_off.cancel();
    };
    let error = interrupted(&ops, &cluster, cut_off).await;
    assert_eq!((error.error.reason, count(&error, Outcome::Deleted)), (Reason::ShuttingDown, 0));
    // Writes that were unanswered may have taken effect too.
    assert!(stored(&cluster).starts_with(&written));
}

#[tokio::test(start_paused = true)]
async fn a_batch_that_ran_out_of_time_takes_nothing_from_the_call_that_repeats_it() {
    let cluster = MemoryCluster::default();
    let ops = Ops::on(&cluster);
    assert_eq!(interrupted(&ops, &cluster, advance(Duration::from_secs(31))).await.error.reason, Reason::ClusterSlow);
    let results = ensure(&ops).await.unwrap();
    ops.lifecycle.work.close();
    ops.lifecycle.work.wait().await;
    assert!(results.iter().any(|result| result.outcome == Outcome::Unchanged));
    assert_eq!(stored(&cluster).len(), SERVICES);
}
