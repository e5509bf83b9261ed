//! EnsureService. Each caller has a Service of its own.

use std::{cell::Cell, time::Duration};

use svcops::pb::{self, Outcome};
use tonic::transport::{Certificate, Channel, ClientTlsConfig};

use crate::{
    Result,
    bare_front::BareFront,
    baselines,
    cached::Cached,
    figures::at_most,
    front::{Front, Treatment},
    measure::{rate, rounds},
    process::processor_time,
    report::{Report, Target::*, Unit::PerSecond, round},
    rig::{Client, NOISY, QUIET, Rig, Svcops, as_user, connect, each, ensure_request, manifest},
};

pub const PORT: i32 = 8080;

pub fn name(number: usize) -> String {
    format!("s{number}")
}

/// Fails unless the call has the outcome that is being measured.
pub async fn ensure(
    client: &Client,
    request: impl tonic::IntoRequest<pb::EnsureServiceRequest>,
    expected: Outcome,
) -> Result {
    let outcome = client.clone().ensure_service(request).await?.into_inner().result.unwrap_or_default().outcome();
    if outcome == expected { Ok(()) } else { Err(format!("expected {expected:?}, got {outcome:?}").into()) }
}

/// A namespace with `count` Services, each of an app of its own, and the svcops that made them.
pub async fn ours(rig: &Rig, count: usize) -> Result<(String, Svcops, Client)> {
    let namespace = rig.namespace().await?;
    let svcops = rig.svcops(&namespace, &[]).await?;
    let client = svcops.client().await?;
    each(count, async |n| ensure(&client, ensure_request(&namespace, &name(n), PORT), Outcome::Created).await).await?;
    Ok((namespace, svcops, client))
}

/// The same, for a baseline.
pub async fn theirs(rig: &Rig, count: usize) -> Result<kube::Api<k8s_openapi::api::core::v1::Service>> {
    let api = rig.services(&rig.namespace().await?);
    each(count, async |n| baselines::create(&api, same(n)).await).await?;
    Ok(api)
}

fn same(n: usize) -> serde_json::Value {
    manifest(&name(n), &name(n), PORT)
}

/// Reports the reads and writes for each call that svcops has served with this outcome, against the `most` of each.
async fn cost(svcops: &Svcops, outcome: &str, work: &str, most: [f64; 2], report: &mut Report) -> Result {
    let calls = svcops.metric("svcops_outcomes_total", outcome).await?;
    let per_call = async |verb| Result::Ok((svcops.requests(verb).await? / calls * 100.0).round() / 100.0);
    let (reads, writes) = (per_call("\"get\"").await?, per_call("\"patch\"").await?);
    let limits = [at_most(most[0], "reads", reads), at_most(most[1], "writes", writes)];
    report.figures.add(work, format!("{reads:.2} reads and {writes:.2} writes a call"), limits);
    Ok(())
}

pub async fn unchanged(rig: &Rig, report: &mut Report) -> Result {
    let (size, callers) = (&rig.size, rig.size.callers);
    let ((namespace, svcops, client), api) = (ours(rig, callers).await?, theirs(rig, callers).await?);
    let (applied, by_kubectl) = (rig.services(&rig.namespace().await?), rig.namespace().await?);
    let same_objects = rig.services(&namespace);
    let work = format!("EnsureService, unchanged, {callers} callers");
    let (bare, our_calls, bare_calls) = (BareFront::start().await?, Cell::new(0), Cell::new(0));
    let before = (processor_time(&svcops.child)?, processor_time(&bare.process)?);
    let turns = [
        rate(size, callers, async |n| {
            our_calls.update(|calls| calls + 1);
            ensure(&client, ensure_request(&namespace, &name(n), PORT), Outcome::Unchanged).await
        }),
        rate(size, callers, async |n| {
            bare_calls.update(|calls| calls + 1);
            bare.get(&namespace, name(n)).await
        }),
        rate(size, callers, async |n| Ok(same_objects.get(&name(n)).await.map(drop)?)),
        rate(size, callers, async |n| baselines::jujus_way(&api, same(n)).await),
        rate(size, callers, async |n| baselines::rooks_way(&api, same(n)).await),
        rate(size, callers, async |n| baselines::server_side_apply(&applied, same(n)).await),
        rate(size, 1, async |n| baselines::kubectl_apply(&rig.plane, &by_kubectl, same(n)).await),
    ];
    let [ours, bare_front, get, juju, rook, apply, kubectl] = rounds(&work, size, turns).await?;
    report.compare(
        &work,
        PerSecond,
        &ours,
        [
            ("a bare gRPC front", bare_front, Unset),
            ("raw GET", get, Unset),
            ("Juju's way", juju, AtLeast(2.0)),
            ("Rook's way", rook, AtLeast(10.0)),
            ("server-side apply", apply, Unset),
            ("one `kubectl apply` at a time", kubectl, Unset),
        ],
    );
    let our_time = (processor_time(&svcops.child)? - before.0) / our_calls.get();
    let bare_time = (processor_time(&bare.process)? - before.1) / bare_calls.get();
    let [our_time, bare_time] = [our_time, bare_time].map(|time| round(time.as_secs_f64() * 1e6));
    report.figures.add(
        &work,
        format!("{our_time} µs of processor time a call; the bare front takes {bare_time} µs"),
        [],
    );
    cost(&svcops, "UNCHANGED", &work, [1.0, 0.0], report).await
}

/// With a Pod, a new port makes the controller rewrite the EndpointSlice whoever sent it. With none, only svcops' write
/// does, by raising the generation label. Both cases are shown.
pub async fn changed(rig: &Rig, report: &mut Report) -> Result {
    let (size, callers) = (&rig.size, rig.size.callers);
    for (case, has_pod, target) in [("with a Pod", true, AtLeast(1.0)), ("with no Pods", false, Unset)] {
        let ((namespace, svcops, client), api) = (ours(rig, callers).await?, theirs(rig, callers).await?);
        for namespace in [&namespace, api.namespace().unwrap_or_default()].into_iter().filter(|_| has_pod) {
            rig.pod(namespace).await?;
        }
        let counter = Cell::new(0);
        let next_port = || 10_000 + counter.replace(counter.get() + 1) % 50_000;
        let work = format!("EnsureService, changed, {case}, {callers} callers");
        let turns = [
            rate(size, callers, async |n| {
                ensure(&client, ensure_request(&namespace, &name(n), next_port()), Outcome::Updated).await
            }),
            rate(size, callers, async |n| {
                baselines::get_and_patch(&api, manifest(&name(n), &name(n), next_port())).await
            }),
        ];
        let [ours, floor] = rounds(&work, size, turns).await?;
        report.compare(&work, PerSecond, &ours, [("raw GET + PATCH", floor, target)]);
        cost(&svcops, "UPDATED", &work, [0.0, 1.0], report).await?;
    }
    Ok(())
}

/// One caller works through the Services in turn, so that every cache is current.
pub async fn distant(rig: &Rig, report: &mut Report) -> Result {
    let (size, count) = (&rig.size, rig.size.callers);
    let front = Front::start(&rig.plane, |_| Treatment::Delay(Duration::from_millis(10))).await;
    let (namespace, _, _) = ours(rig, count).await?;
    let svcops = rig.svcops_behind(&front, &namespace, &[]).await?;
    let client = svcops.client().await?;
    let far_away = async || {
        let near = theirs(rig, count).await?;
        Result::Ok(kube::Api::namespaced(connect(front.kubeconfig.path()).await?, near.namespace().unwrap_or_default()))
    };
    let (api, cached) = (far_away().await?, Cached::start(far_away().await?).await?);
    let counter = Cell::new(0);
    let next = || {
        let n = counter.replace(counter.get() + 1);
        (name(n as usize % count), 10_000 + n % 50_000)
    };
    let next_manifest = || {
        let (name, port) = next();
        manifest(&name, &name, port)
    };
    let work = "EnsureService, changed, one caller, 10 ms away";
    let turns = [
        rate(size, 1, async |_| {
            let (name, port) = next();
            ensure(&client, ensure_request(&namespace, &name, port), Outcome::Updated).await
        }),
        rate(size, 1, async |_| baselines::get_and_patch(&api, next_manifest()).await),
        rate(size, 1, async |_| cached.update(next_manifest()).await),
    ];
    let [ours, raw, cached] = rounds(work, size, turns).await?;
    report.compare(work, PerSecond, &ours, [("raw GET + PATCH", raw, AtLeast(1.5)), ("the cached way", cached, Unset)]);
    Ok(())
}

pub async fn known(rig: &Rig, report: &mut Report) -> Result {
    let (size, callers) = (&rig.size, rig.size.callers);
    let (namespace, svcops, client) = ours(rig, callers).await?;
    let api = rig.services(&namespace);
    let mut versions = Vec::new();
    for n in 0..callers {
        versions.push(api.get(&name(n)).await?.metadata.resource_version.unwrap_or_default());
    }
    let knowing = async |n: usize| {
        let request = pb::EnsureServiceRequest {
            known_version: versions[n].clone(),
            ..ensure_request(&namespace, &name(n), PORT)
        };
        ensure(&client, request, Outcome::Unchanged).await
    };
    let work = format!("EnsureService, unchanged, with `known_version`, {callers} callers");
    let turns = [rate(size, callers, knowing), rate(size, callers, async |n| Ok(api.get(&name(n)).await.map(drop)?))];
    let [ours, get] = rounds(&work, size, turns).await?;
    report.compare(&work, PerSecond, &ours, [("raw GET", get, AtLeast(4.0))]);
    cost(&svcops, "UNCHANGED", &work, [0.0, 0.0], report).await
}

/// The callers' tokens have the same rights as svcops' own, so the API server does the same work for both.
pub async fn as_caller(rig: &Rig, report: &mut Report) -> Result {
    let (size, callers) = (&rig.size, rig.size.callers);
    let (namespace, _gateway, plain) = ours(rig, callers).await?;
    // It borrows the control plane's certificate, and so its name.
    let [cert, key] = ["crt", "key"].map(|kind| rig.plane.join(format!("serving/apiserver.{kind}")));
    let flags =
        ["--auth=caller".into(), format!("--tls-cert={}", cert.display()), format!("--tls-key={}", key.display())];
    let svcops = rig.svcops(&namespace, &flags).await?;
    let tls =
        ClientTlsConfig::new().domain_name("kubernetes").ca_certificate(Certificate::from_pem(std::fs::read(cert)?));
    let secure =
        Client::new(Channel::from_shared(format!("https://{}", svcops.address))?.tls_config(tls)?.connect().await?);

    let with_token = async |n: usize| {
        let request = as_user([QUIET, NOISY][n % 2], ensure_request(&namespace, &name(n), PORT))?;
        ensure(&secure, request, Outcome::Unchanged).await
    };
    let work = "`--auth caller` with TLS";
    let turns = [
        rate(size, callers, with_token),
        rate(size, callers, async |n| {
            ensure(&plain, ensure_request(&namespace, &name(n), PORT), Outcome::Unchanged).await
        }),
    ];
    let [ours, gateway] = rounds(work, size, turns).await?;
    report.compare(work, PerSecond, &ours, [("plaintext gateway mode", gateway, AtLeast(0.85))]);
    Ok(())
}
