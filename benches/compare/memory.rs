//! Everything that is known to cost memory, all at once, while a well-behaved caller goes on.

use std::{cell::RefCell, iter::repeat_n, time::Duration};

use futures::future::try_join_all;
use k8s_openapi::api::core::v1::Pod;
use kube::{
    Api,
    api::{DeleteParams, Patch, PatchParams},
};
use serde_json::json;
use svcops::pb::{self, ensure_service_request::Source};
use tokio::time::{Instant, sleep};
use tonic::{
    Code,
    transport::{Channel, Endpoint},
};

use crate::{
    Result, baselines,
    deployment::Deployment,
    ensure::{PORT, name, ours},
    figures::at_most,
    measure::{milliseconds, progress},
    overload::get,
    report::{Report, round},
    rig::{
        CURIOUS, Client, NOISY, QUIET, Rig, Svcops, as_user, by_endpoints, definition, each, manifest, unprobed, until,
    },
    upload::{ENSURE, HEALTH, endless_reflection, stalled_upload},
};

const WATCHED: &str = "large-0";
/// How many Services select the large Pods. Each is checked over and over.
const INSPECTED: usize = 8;

pub async fn run(rig: &Rig, report: &mut Report) -> Result {
    let (namespace, _, _) = ours(rig, 1).await?;
    // At full size: 1,500 Services, 1,000 streams, and 60 of each kind of upload.
    let (services, streams, uploads) = (rig.size.large * 3 / 20, rig.size.large / 10, rig.size.app * 3 / 5);
    let api = rig.services(&namespace);
    progress("Creating Services with large annotations");
    each(services, async |n| {
        let mut service = manifest(&format!("large-{n}"), "large", PORT);
        service["metadata"]["annotations"] = json!({"large": "x".repeat(250_000)});
        service["spec"]["clusterIP"] = "None".into();
        baselines::create(&api, service).await
    })
    .await?;
    large_pods(rig, &namespace).await?;
    let svcops = rig.svcops(&namespace, &["--auth=caller".into()]).await?;
    let work = format!("Starting on {services} Services with 250 kB of annotations each");
    let peak = svcops.peak_mib()?;
    report.figures.add(&work, format!("{} MiB at the peak", round(peak)), [at_most(256.0, "MiB", peak)]);

    progress("Applying every load at once");
    let _unread = stalled_streams(&svcops, &namespace, streams).await?;
    let _unread = stalled_reflection(&svcops, streams).await?;
    let _unread = stalled_sets(&svcops, &namespace, streams * 3 / 20).await?;
    let changes = async {
        for n in 0.. {
            let patch = Patch::Merge(json!({"spec": {"selector": {"app": format!("web-{n}")}}}));
            api.patch(WATCHED, &PatchParams::default(), &patch).await?;
            sleep(Duration::from_millis(250)).await;
        }
        Result::Ok(())
    };
    let (client, reads, probes) = (svcops.client().await?, RefCell::default(), RefCell::default());
    let read = async || Ok(client.clone().get_service(as_user(QUIET, get(&namespace))?).await.map(drop)?);
    let probe = async || svcops.admin("/livez").await.map(drop);
    let checks = RefCell::new([0; INSPECTED]);
    let all = async {
        let (loads, inspections) =
            (costly_calls(&svcops, &namespace, uploads), inspections(&svcops, &namespace, &checks));
        let by_name = checks_by_name(&svcops, &namespace, rig.size.callers);
        tokio::try_join!(changes, loads, inspections, by_name, keep_timing(read, &reads), keep_timing(probe, &probes))
    };
    let enough = async {
        sleep(rig.size.turn * 10).await;
        until("the large Pods have been read", async || Ok(!checks.borrow().contains(&0))).await
    };
    tokio::select! {
        failed = all => failed.map(drop)?,
        ended = enough => ended?,
    }
    let slowest = |times: &RefCell<Vec<f64>>| times.borrow().iter().copied().fold(0.0, f64::max);
    let (peak, slowest_probe, slowest_read) = (svcops.peak_mib()?, slowest(&probes), slowest(&reads));
    let measured = format!(
        "{} MiB at the peak, with {} checks of large Pods; the slowest `/livez` took {} ms, and the slowest of another \
         tenant's {} reads {} ms",
        round(peak),
        checks.borrow().iter().sum::<usize>(),
        round(slowest_probe),
        reads.borrow().len(),
        round(slowest_read),
    );
    let limits = [at_most(384.0, "MiB", peak), at_most(1000.0, "ms", slowest_probe.max(slowest_read))];
    report.figures.add("Every costly input at once", measured, limits);
    drop(svcops);
    let pods = Api::<Pod>::namespaced(rig.kube.clone(), &namespace);
    pods.delete_collection(&DeleteParams::default().grace_period(0), &Default::default()).await?;
    baselines::delete_app(&api, "large", 32).await.map(drop)
}

/// At full size, 250 Pods with 240 kB of annotations each, and the Services that select them.
async fn large_pods(rig: &Rig, namespace: &str) -> Result {
    progress("Creating Pods with large annotations");
    rig.node(namespace).await?;
    Deployment { rig, namespace, name: "large".into(), replicas: rig.size.app * 5 / 2 }.create(240_000).await?;
    each(INSPECTED, async |n| {
        let mut service = manifest(&format!("inspected-{n}"), "large", PORT);
        service["spec"]["selector"] = json!({"app": "large"});
        baselines::create(&rig.services(namespace), service).await
    })
    .await
}

/// Checks each of the large Pods' Services over and over, and counts the verdicts for which everything was read. The tenant
/// is one whose share the other loads have not used up.
async fn inspections(svcops: &Svcops, namespace: &str, checks: &RefCell<[usize; INSPECTED]>) -> Result {
    let client = svcops.client().await?;
    each(INSPECTED, async |n| {
        loop {
            let policy = unprobed();
            let name = format!("inspected-{n}");
            let request = as_user(CURIOUS, pb::CheckReadinessRequest { namespace: namespace.into(), name, policy })?;
            let verdict = client.clone().check_readiness(request).await.ok().and_then(|r| r.into_inner().readiness);
            let has_gap = |warning: &pb::Finding| warning.reason == "INSPECTION_INCOMPLETE";
            if verdict.is_some_and(|verdict| !verdict.warnings.iter().any(has_gap)) {
                checks.borrow_mut()[n] += 1;
            }
            sleep(Duration::from_millis(250)).await;
        }
    })
    .await
}

async fn keep_timing(operation: impl AsyncFn() -> Result, times: &RefCell<Vec<f64>>) -> Result {
    loop {
        let started = Instant::now();
        operation().await?;
        times.borrow_mut().push(milliseconds(started.elapsed()));
        sleep(Duration::from_millis(50)).await;
    }
}

/// Streams on a Service with a large annotation, which nobody reads. A hundred share a connection.
async fn stalled_streams(svcops: &Svcops, namespace: &str, count: usize) -> Result<Vec<impl Sized + use<>>> {
    let endpoint = stalling(svcops)?;
    let mut streams = Vec::new();
    let mut client = Client::new(endpoint.connect().await?);
    for n in 1..=count {
        let timeout = Some(Duration::from_secs(600).try_into()?);
        let request = pb::WatchReadinessRequest {
            namespace: namespace.into(),
            name: WATCHED.into(),
            timeout,
            policy: by_endpoints(),
        };
        streams.push(client.watch_readiness(as_user(NOISY, request)?).await?);
        if n % 100 == 0 {
            client = Client::new(endpoint.connect().await?);
        }
    }
    Ok(streams)
}

/// Streams on all the large Services, which nobody reads, until svcops refuses more.
async fn stalled_sets(svcops: &Svcops, namespace: &str, most: usize) -> Result<Vec<impl Sized + use<>>> {
    let mut streams = Vec::new();
    while streams.len() < most {
        let request =
            pb::WatchAllReadinessRequest { namespace: namespace.into(), policy: by_endpoints(), ..Default::default() };
        match Client::new(stalling(svcops)?.connect().await?).watch_all_readiness(as_user(NOISY, request)?).await {
            Ok(stream) => streams.push(stream),
            Err(status) if status.code() == Code::ResourceExhausted => break,
            Err(status) => return Err(status.into()),
        }
    }
    Ok(streams)
}

/// Each caller checks a set that names one of the large Services, over and over.
async fn checks_by_name(svcops: &Svcops, namespace: &str, callers: usize) -> Result {
    let client = svcops.client().await?;
    each(callers, async |_| {
        loop {
            let services = Some(pb::ServiceSet { names: vec!["large-1".into()], ..Default::default() });
            let request = pb::CheckAllReadinessRequest {
                namespace: namespace.into(),
                services,
                policy: unprobed(),
                ..Default::default()
            };
            let _ = client.clone().check_all_readiness(as_user(CURIOUS, request)?).await;
            sleep(Duration::from_secs(2)).await;
        }
    })
    .await
}

/// For a client that takes next to nothing of a response that it does not read.
fn stalling(svcops: &Svcops) -> Result<Endpoint> {
    Ok(Channel::from_shared(format!("http://{}", svcops.address))?.initial_stream_window_size(1_000))
}

/// Reflection that nobody reads, until svcops refuses more. Ten calls share a connection.
async fn stalled_reflection(svcops: &Svcops, most: usize) -> Result<Vec<impl Sized + use<>>> {
    let endpoint = stalling(svcops)?;
    let mut streams = Vec::new();
    while streams.len() < most {
        let channel = endpoint.connect().await?;
        for _ in 0..10 {
            let Ok(stream) = endless_reflection(channel.clone()).await else { return Ok(streams) };
            streams.push(stream);
        }
    }
    Ok(streams)
}

/// Repeats each costly call, with no token, a wrong one and a good one. Most are refused, which is as it should be.
async fn costly_calls(svcops: &Svcops, namespace: &str, uploads: usize) -> Result {
    let request = |source| pb::EnsureServiceRequest {
        namespace: namespace.into(),
        source: Some(source),
        dry_run: true,
        ..Default::default()
    };
    let large = request(Source::Manifest(format!("# {}\n", "x".repeat(1_000)).repeat(14 << 10)));
    let aliased = request(Source::Manifest(aliases()));
    let wide = request(Source::Service(wide_service()));

    let stall = async |(path, token, megabytes): (&str, Option<&str>, usize)| -> Result {
        loop {
            stalled_upload(svcops.channel().await?, path, token, megabytes).await;
            sleep(Duration::from_secs(1)).await;
        }
    };
    let send = async |user: &str, request: &pb::EnsureServiceRequest| -> Result {
        let mut client = svcops.client().await?.max_decoding_message_size(usize::MAX);
        loop {
            let _ = client.ensure_service(as_user(user, request.clone())?).await;
            sleep(Duration::from_secs(5)).await;
        }
    };
    let token = format!("{NOISY}-token");
    let stalls = repeat_n((ENSURE, None, 15), uploads)
        .chain(repeat_n((HEALTH, None, 3), uploads))
        .chain(repeat_n((ENSURE, Some(token.as_str()), 15), uploads / 10));
    let calls = [
        ("wrong", &large, uploads * 2 / 3),
        ("wrong", &aliased, uploads),
        (NOISY, &large, uploads / 10),
        (NOISY, &aliased, uploads / 10),
        (NOISY, &wide, 2),
    ];
    let calls = calls.into_iter().flat_map(|(user, request, count)| (0..count).map(move |_| (user, request)));
    let sends = calls.map(|(user, request)| send(user, request));
    tokio::try_join!(try_join_all(stalls.map(stall)), try_join_all(sends)).map(drop)
}

/// 28 KiB that expand to nearly as many values as a manifest may have.
fn aliases() -> String {
    format!("kind: ConfigMap\na: &a [{}]\nb: [{}]\n", "x,".repeat(13_000), "*a,".repeat(37))
}

/// 1,500 ports and 1,500 external IPs, which would make over two million addresses.
fn wide_service() -> pb::ServiceDefinition {
    let mut service = definition(&name(1), "web", PORT);
    let spec = service.spec.get_or_insert_default();
    spec.ports =
        (1..=1_500).map(|port| pb::ServicePort { name: format!("p{port}"), port, ..Default::default() }).collect();
    spec.external_ips = (0..1_500).map(|n| format!("198.18.{}.{}", n / 250, n % 250 + 1)).collect();
    service
}
