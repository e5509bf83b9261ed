//! How soon a wait ends, and what many open waits cost.

use std::time::Duration;

use futures::{StreamExt, TryStreamExt, future::try_join_all};
use k8s_openapi::api::discovery::v1::EndpointSlice;
use kube::{
    Api,
    runtime::{WatchStreamExt, watcher},
};
use svcops::pb::{self, Outcome};
use tokio::{
    sync::Mutex,
    time::{Instant, sleep},
};

use crate::{
    Result,
    apps::ensure_app,
    ensure::{name, ours, theirs},
    figures::at_most,
    measure::{Samples, milliseconds, progress, rounds, turn},
    report::{Report, Target::*, Unit::Milliseconds},
    rig::{Client, Rig, by_endpoints, until},
};

/// Long enough for a wait to have begun, and for the control plane to be idle.
const CALM: Duration = Duration::from_millis(30);

async fn await_ready(mut client: Client, namespace: &str, n: usize) -> Result {
    let request =
        pb::AwaitReadyRequest { namespace: namespace.into(), name: name(n), policy: by_endpoints(), timeout: None };
    Ok(client.await_ready(request).await.map(drop)?)
}

fn is_ready(slice: &EndpointSlice) -> Option<bool> {
    let json = serde_json::json!(slice.endpoints);
    json[0]["conditions"]["ready"].as_bool()
}

async fn until_unready(rig: &Rig, namespace: &str, slices: usize) -> Result {
    let api = Api::<EndpointSlice>::namespaced(rig.kube.clone(), namespace);
    until("the slices show an unready Pod", async || {
        sleep(CALM).await;
        Ok(api.list(&Default::default()).await?.iter().filter(|slice| is_ready(slice) == Some(false)).count() == slices)
    })
    .await
}

/// The median time from sending the Pod's new status until `notice` returns.
async fn reaction(rig: &Rig, namespace: &str, notice: impl AsyncFn() -> Result) -> Result<f64> {
    let mut times = Samples::default();
    for _ in 0..rig.size.trials {
        rig.set_ready(namespace, false).await?;
        until_unready(rig, namespace, 1).await?;
        sleep(CALM).await;
        let change = async {
            sleep(CALM).await;
            let started = Instant::now();
            rig.set_ready(namespace, true).await.map(|()| started)
        };
        let (noticed, started) = tokio::try_join!(async { notice().await.map(|()| Instant::now()) }, change)?;
        times.0.push(milliseconds(noticed.checked_duration_since(started).ok_or("ready before the Pod was")?));
    }
    Ok(times.median())
}

pub async fn latency(rig: &Rig, report: &mut Report) -> Result {
    let (namespace, _svcops, client) = ours(rig, 1).await?;
    let bare = theirs(rig, 1).await?.namespace().unwrap_or_default().to_owned();
    tokio::try_join!(rig.pod(&namespace), rig.pod(&bare))?;
    let watch = watcher(Api::<EndpointSlice>::namespaced(rig.kube.clone(), &bare), watcher::Config::default());
    let slices = Mutex::new(watch.applied_objects().boxed());
    let by_watch = async || {
        let mut slices = slices.lock().await;
        while slices.try_next().await?.ok_or("the watch ended").map(|slice| is_ready(&slice))? != Some(true) {}
        Ok(())
    };

    let work = "AwaitReady with `inspect: false`, from the Pod's change to the answer";
    let turns = [
        turn(async || reaction(rig, &namespace, async || await_ready(client.clone(), &namespace, 0).await).await),
        turn(async || reaction(rig, &bare, &by_watch).await),
    ];
    let [ours, watch] = rounds(work, &rig.size, turns).await?;
    report.compare(work, Milliseconds, &ours, [("a bare watch", watch, AtLeast(1.0 / 1.25))]);
    Ok(())
}

pub async fn many(rig: &Rig, report: &mut Report) -> Result {
    let (waits, services) = (rig.size.large, rig.size.large / 10);
    let work = format!("{waits} open waits with `inspect: false` on {services} Services");
    progress(&work);
    let (namespace, maker, client) = ours(rig, 0).await?;
    rig.pod(&namespace).await?;
    ensure_app(&client, &namespace, services, Outcome::Created).await?;
    until_unready(rig, &namespace, services).await?;
    drop(maker);

    // A new process, which has no freed memory to reuse.
    let svcops = rig.svcops(&namespace, &[]).await?;
    let clients = try_join_all((0..10).map(|_| svcops.client())).await?;
    let (memory, requests) = (svcops.resident_mib()?, svcops.requests("").await?);
    let release = async {
        svcops.until_waiting(waits).await?;
        until("each wait has made its read", async || Ok(svcops.requests("\"get\"").await? >= waits as f64)).await?;
        let each = (svcops.resident_mib()? - memory) * 1024.0 / waits as f64;
        rig.set_ready(&namespace, true).await.map(|()| each)
    };
    let all =
        try_join_all((0..waits).map(|n| await_ready(clients[n % clients.len()].clone(), &namespace, n % services)));
    let (answered, kib) = tokio::try_join!(all, release)?;

    let reads = svcops.requests("\"get\"").await?;
    let others = svcops.requests("").await? - requests - reads;
    report.figures.add(
        &work,
        format!("{kib:.1} KiB each; {reads} reads and {others} other requests; {} answered", answered.len()),
        [at_most(16.0, "KiB each", kib), at_most(1.0, "read each", reads / waits as f64)],
    );
    Ok(())
}
