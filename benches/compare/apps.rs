//! Ensuring, deleting and finding an app's Services.

use k8s_openapi::api::{core::v1::Service, discovery::v1::EndpointSlice};
use kube::api::VersionMatch;
use svcops::pb::{self, Outcome};
use tokio::time::{Instant, sleep};
use tonic_health::pb::{HealthCheckRequest, health_client::HealthClient};

use crate::{
    Result, baselines,
    ensure::{name, ours},
    figures::at_most,
    measure::{milliseconds, rate, rounds, turn},
    report::{Report, Target::*, Unit::*},
    rig::{Client, Rig, definition, each, manifest, until},
};

fn all_are(results: &[pb::ServiceResult], count: usize, outcome: Outcome) -> Result {
    let as_expected = results.len() == count && results.iter().all(|result| result.outcome() == outcome);
    if as_expected { Ok(()) } else { Err(format!("expected {count} results that are {outcome:?}").into()) }
}

/// Ensures `count` Services for the app "web", which all select its Pod.
pub async fn ensure_app(client: &Client, namespace: &str, count: usize, expected: Outcome) -> Result {
    let services = (0..count).map(|n| definition(&name(n), "web", 8080)).collect();
    let request =
        pb::EnsureAppServicesRequest { namespace: namespace.into(), app: "web".into(), services, ..Default::default() };
    // Creating a thousand Services takes longer than the default deadline.
    let mut request = tonic::Request::new(request);
    request.set_timeout(std::time::Duration::from_secs(600));
    all_are(&client.clone().ensure_app_services(request).await?.into_inner().results, count, expected)
}

pub async fn batch(rig: &Rig, report: &mut Report) -> Result {
    let (size, count) = (&rig.size, rig.size.app);
    let ((namespace, svcops, client), api) = (ours(rig, 0).await?, rig.services(&rig.namespace().await?));
    ensure_app(&client, &namespace, count, Outcome::Created).await?;
    each(count, async |n| baselines::create(&api, manifest(&name(n), "web", 8080)).await).await?;
    let before = svcops.requests("").await?;

    let jujus_loop = async |_| {
        for n in 0..count {
            baselines::jujus_way(&api, manifest(&name(n), "web", 8080)).await?;
        }
        Ok(())
    };
    let work = format!("EnsureAppServices, {count} unchanged");
    let turns = [
        rate(size, 1, async |_| ensure_app(&client, &namespace, count, Outcome::Unchanged).await),
        rate(size, 1, jujus_loop),
    ];
    let [ours, juju] = rounds(&work, size, turns).await?;
    report.compare(&work, PerSecond, &ours, [("Juju's loop", juju, AtLeast(10.0))]);
    let calls = svcops.metric("svcops_calls_total", "").await? - 1.0;
    let requests = (svcops.requests("").await? - before) / calls;
    report.figures.add(&work, format!("{requests:.2} requests a call"), [at_most(1.0, "request", requests)]);
    Ok(())
}

/// Creates the app's Services, lets the controllers catch up, and only then starts the clock.
async fn time_deletion(rig: &Rig, api: &kube::Api<Service>, deletion: impl Future<Output = Result>) -> Result<f64> {
    each(rig.size.app, async |n| baselines::create(api, manifest(&name(n), "web", 8080)).await).await?;
    let slices = kube::Api::<EndpointSlice>::namespaced(rig.kube.clone(), api.namespace().unwrap_or_default());
    let until_slices = async |count: usize| {
        until("the controllers have caught up", async || {
            sleep(rig.size.turn / 10).await;
            Ok(slices.list_metadata(&Default::default()).await?.items.len() == count)
        })
        .await
    };
    until_slices(rig.size.app).await?;
    sleep(rig.size.turn / 10).await;
    let started = Instant::now();
    deletion.await?;
    let took = milliseconds(started.elapsed());
    until_slices(0).await.map(|()| took)
}

pub async fn delete(rig: &Rig, report: &mut Report) -> Result {
    let (size, count) = (&rig.size, rig.size.app);
    let ((namespace, _svcops, client), api) = (ours(rig, 0).await?, rig.services(&rig.namespace().await?));
    let through_svcops = async || {
        let request =
            pb::DeleteAppServicesRequest { namespace: namespace.clone(), app: "web".into(), ..Default::default() };
        all_are(&client.clone().delete_app_services(request).await?.into_inner().results, count, Outcome::Deleted)
    };
    let directly = async |at_once: usize| {
        if baselines::delete_app(&api, "web", at_once).await? == count {
            Ok(())
        } else {
            Err("some were missing".into())
        }
    };

    let work = format!("DeleteAppServices, {count} Services");
    let turns = [
        turn(async || time_deletion(rig, &rig.services(&namespace), through_svcops()).await),
        turn(async || time_deletion(rig, &api, directly(1)).await),
        turn(async || time_deletion(rig, &api, directly(32)).await),
    ];
    let [ours, one_by_one, floor] = rounds(&work, size, turns).await?;
    report.compare(
        &work,
        Milliseconds,
        &ours,
        [("one by one", one_by_one, Unset), ("raw, 32 at a time", floor, AtLeast(0.95))],
    );
    Ok(())
}

pub async fn find_one(client: &Client, namespace: &str, n: usize, allow_stale: bool) -> Result {
    let request =
        pb::FindAppServiceRequest { namespace: namespace.into(), app: name(n), allow_stale, ..Default::default() };
    Ok(client.clone().find_app_service(request).await.map(drop)?)
}

pub async fn find(rig: &Rig, report: &mut Report) -> Result {
    let (size, callers, count) = (&rig.size, rig.size.callers, rig.size.app);
    let (namespace, svcops, client) = ours(rig, count).await?;
    let (api, health) = (rig.services(&namespace), HealthClient::new(svcops.channel().await?));
    let work = format!("FindAppService, live, among {count}");
    let turns = [
        rate(size, callers, async |n| find_one(&client, &namespace, n, false).await),
        rate(size, callers, async |n| Ok(api.list(&baselines::of_app(&name(n))).await.map(drop)?)),
    ];
    let [live, list] = rounds(&work, size, turns).await?;
    report.compare(&work, PerSecond, &live, [("a raw list by label", list, AtLeast(0.8))]);

    let (work, before) = (format!("FindAppService, `allow_stale`, among {count}"), svcops.requests("").await?);
    let cached = |n| baselines::of_app(&name(n)).at("0").matching(VersionMatch::NotOlderThan);
    let turns = [
        rate(size, callers, async |n| find_one(&client, &namespace, n, true).await),
        rate(size, callers, async |_| Ok(health.clone().check(HealthCheckRequest::default()).await.map(drop)?)),
        rate(size, callers, async |n| Ok(api.list(&cached(n)).await.map(drop)?)),
    ];
    let [stale, check, cached] = rounds(&work, size, turns).await?;
    report.compare(
        &work,
        PerSecond,
        &stale,
        [("svcops' health check", check, AtLeast(0.5)), ("a list with `resourceVersion=0`", cached, Unset)],
    );
    let requests = svcops.requests("").await? - before;
    report.figures.add(&work, format!("{requests} requests in all"), [at_most(0.0, "requests", requests)]);
    Ok(())
}
