//! What a default `svcops wait` costs the API server, and how soon it answers. The command line runs as users run it, with
//! no server, but probes nothing, as these Pods' addresses are made up.

use std::{
    path::Path,
    process::{ExitStatus, Stdio},
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use futures::future::try_join_all;
use k8s_openapi::api::discovery::v1::EndpointSlice;
use kube::Api;
use serde_json::json;
use svcops::pb;
use tokio::{
    process::{Child, Command},
    time::{Instant, sleep, timeout},
};

use crate::{
    Result, baselines,
    deployment::Deployment,
    ensure::{PORT, name},
    figures::at_most,
    front::{Front, PASS},
    measure::{Samples, milliseconds, progress},
    process::peak_mib,
    report::{Report, round},
    rig::{Rig, each, manifest, unprobed, until},
};

const REPLICAS: usize = 10;
/// The Services of the release that is awaited among other Pods.
const RELEASE: usize = 12;

fn deployment<'a>(rig: &'a Rig, namespace: &'a str, number: usize) -> Deployment<'a> {
    Deployment { rig, namespace, name: name(number), replicas: REPLICAS }
}

/// A namespace with that many healthy Deployments, the first `services` of which have a Service.
async fn fill(rig: &Rig, deployments: usize, services: usize) -> Result<String> {
    let namespace = rig.namespace().await?;
    rig.node(&namespace).await?;
    each(deployments, async |n| {
        if n % 100 == 0 {
            progress(&format!("creating Pods: {} of {}", n * REPLICAS, deployments * REPLICAS));
        }
        deployment(rig, &namespace, n).create(0).await
    })
    .await?;
    each(services, async |n| {
        let mut service = manifest(&name(n), &name(n), PORT);
        service["spec"]["selector"] = json!({"app": name(n)});
        baselines::create(&rig.services(&namespace), service).await
    })
    .await?;
    let slices = Api::<EndpointSlice>::namespaced(rig.kube.clone(), &namespace);
    until("each Service has its slice", async || {
        sleep(rig.size.turn).await;
        Ok(slices.list_metadata(&Default::default()).await?.items.len() >= services)
    })
    .await?;
    Ok(namespace)
}

fn start(rig: &Rig, kubeconfig: &Path, command: &mut Command, namespace: &str) -> Result<Child> {
    command.args(["--namespace", namespace]).env_remove("RUST_LOG");
    command.env("KUBECONFIG", kubeconfig).env("KUBECACHEDIR", rig.plane.join("cache"));
    Ok(command.stdout(Stdio::null()).stderr(Stdio::null()).kill_on_drop(true).spawn()?)
}

/// With no names among the `arguments`, it waits for every Service in the namespace.
fn svcops_wait(rig: &Rig, kubeconfig: &Path, namespace: &str, arguments: &[String]) -> Result<Child> {
    let mut command = Command::new(env!("CARGO_BIN_EXE_svcops"));
    start(rig, kubeconfig, command.args(["wait", "--probe=false"]).args(arguments).arg(rig.dns_flag()?), namespace)
}

fn succeeded(what: &str, status: ExitStatus) -> Result {
    if status.success() { Ok(()) } else { Err(format!("{what} ended with {status}").into()) }
}

fn still_waits(what: &str, process: &mut Child) -> Result {
    process.try_wait()?.map_or(Ok(()), |status| Err(format!("{what} ended during the rollout, with {status}").into()))
}

pub async fn during_a_rollout(rig: &Rig, report: &mut Report) -> Result {
    let deployments = (rig.size.large / 5 / REPLICAS).max(RELEASE);
    let namespace = fill(rig, deployments, RELEASE).await?;
    let rolling = deployment(rig, &namespace, 0);
    blocked(&rolling, deployments * REPLICAS, report).await?;
    against_kubectl(&rolling, report).await
}

async fn blocked(rolling: &Deployment<'_>, pods: usize, report: &mut Report) -> Result {
    let work = format!("A wait for {RELEASE} Services among {pods} Pods, one of them blocked");
    progress(&work);
    let (rig, minute) = (rolling.rig, rolling.rig.size.minute);
    rolling.set_rolled_out(false).await?;
    let health_checks = Arc::new(AtomicUsize::new(0));
    let counter = health_checks.clone();
    let front = Front::start(&rig.plane, move |request| {
        counter.fetch_add(usize::from(request.uri.path() == "/readyz"), Relaxed);
        PASS
    });
    let front = front.await;
    let others = || front.requests() - health_checks.load(Relaxed);
    let mut wait = svcops_wait(rig, front.kubeconfig.path(), rolling.namespace, &[])?;
    sleep(minute / 6).await;
    let before = (front.requests(), others());
    sleep(minute).await;
    let (all, requests) = (front.requests() - before.0, others() - before.1);
    still_waits("svcops wait", &mut wait)?;
    rolling.set_rolled_out(true).await?;
    succeeded("svcops wait", wait.wait().await?)?;

    let measured = format!("{} health checks and {requests} other requests in {} s", all - requests, minute.as_secs());
    report.figures.add(&work, measured, [at_most(0.0, "other requests", requests as f64)]);
    Ok(())
}

/// Both follow the same rollouts, side by side.
async fn against_kubectl(rolling: &Deployment<'_>, report: &mut Report) -> Result {
    let work = "From a rollout's end to the answer";
    let (rig, kubeconfig) = (rolling.rig, rolling.rig.plane.join("svcops.kubeconfig"));
    let (mut ours, mut theirs, mut later) = <(Samples, Samples, Samples)>::default();
    for trial in 1..=rig.size.trials {
        progress(&format!("{work}: {trial} of {}", rig.size.trials));
        rolling.set_rolled_out(false).await?;
        let mut svcops =
            svcops_wait(rig, &kubeconfig, rolling.namespace, &[rolling.name.clone(), "--settle=0".into()])?;
        let mut kubectl = Command::new("kubectl");
        kubectl.args(["rollout", "status", "deployment", &rolling.name]);
        let mut kubectl = start(rig, &kubeconfig, &mut kubectl, rolling.namespace)?;
        // Both have their watches open by then.
        sleep(rig.size.minute.mul_f64(0.03 + fastrand::f64() / 50.0)).await;
        still_waits("svcops wait", &mut svcops)?;
        still_waits("kubectl rollout status", &mut kubectl)?;

        let ending = Instant::now();
        let answer = async |what: &str, mut process: Child| {
            succeeded(what, process.wait().await?).map(|()| milliseconds(ending.elapsed()))
        };
        let ((), our_time, their_time) = tokio::try_join!(
            rolling.set_rolled_out(true),
            answer("svcops wait", svcops),
            answer("kubectl rollout status", kubectl)
        )?;
        ours.0.push(our_time);
        theirs.0.push(their_time);
        later.0.push(our_time - their_time);
    }
    let [least, median, most] = later.spread();
    let measured = format!(
        "{:.0} ms, and `kubectl rollout status` {:.0} ms: {median:.0} ms later ({least:.0} to {most:.0})",
        ours.median(),
        theirs.median()
    );
    report.figures.add(work, measured, [at_most(100.0, "ms later", median)]);
    Ok(())
}

/// Each size has a namespace of its own, with as many apps as waits.
pub async fn of_many_apps(rig: &Rig, report: &mut Report) -> Result {
    let (few, many) = (rig.size.app / 5 + usize::from(rig.size.app < 5), rig.size.app * 2);
    let ((_, few_bytes), (requests, bytes)) = (one_wait_each(rig, few).await?, one_wait_each(rig, many).await?);
    let measured = format!(
        "{requests} requests in {} s; {} MB in all, and {} MB for {few} apps",
        rig.size.minute.as_secs(),
        round(bytes / 1e6),
        round(few_bytes / 1e6)
    );
    let limits = [at_most(150.0, "requests", requests as f64), at_most(12.0, "times the bytes", bytes / few_bytes)];
    report.figures.add(&format!("{many} blocked waits, one for each app of a namespace"), measured, limits);
    Ok(())
}

/// The requests of a minute in which all are blocked, and the bytes from their start to their answers.
async fn one_wait_each(rig: &Rig, apps: usize) -> Result<(usize, f64)> {
    let namespace = fill(rig, apps, apps).await?;
    progress(&format!("{apps} blocked waits"));
    let roll = async |is_done| each(apps, async |n| deployment(rig, &namespace, n).set_rolled_out(is_done).await).await;
    roll(false).await?;
    let front = Front::start(&rig.plane, |_| PASS).await;
    let svcops = rig.svcops_behind(&front, &namespace, &[]).await?;
    let (client, before) = (svcops.client().await?, front.bytes());
    let wait = async |n| {
        let request =
            pb::AwaitReadyRequest { namespace: namespace.clone(), name: name(n), policy: unprobed(), timeout: None };
        Result::Ok(client.clone().await_ready(request).await?)
    };
    let count = async {
        svcops.until_waiting(apps).await?;
        sleep(rig.size.minute / 6).await;
        let before = front.requests();
        sleep(rig.size.minute).await;
        let requests = front.requests() - before;
        roll(true).await.map(|()| requests)
    };
    let (_, requests) = tokio::try_join!(try_join_all((0..apps).map(wait)), count)?;
    Ok((requests, (front.bytes() - before) as f64))
}

pub async fn in_a_large_namespace(rig: &Rig, report: &mut Report) -> Result {
    let services = rig.size.large / 5;
    let namespace = fill(rig, services, services).await?;
    let work = format!("A wait for {services} healthy Services among {} Pods", services * REPLICAS);
    progress(&work);
    let front = Front::start(&rig.plane, |_| PASS).await;
    let (started, mut wait) = (Instant::now(), svcops_wait(rig, front.kubeconfig.path(), &namespace, &[])?);
    // Linux forgets a process's peak as it exits, so the last reading before that counts.
    let mut peak = f64::NAN;
    let status = loop {
        peak = peak_mib(&wait).unwrap_or(peak);
        if let Ok(status) = timeout(Duration::from_millis(2), wait.wait()).await {
            break status?;
        }
    };
    succeeded("svcops wait", status)?;

    let requests = front.requests();
    let measured = format!(
        "{requests} requests, {} MB and {} s; {} MiB at the peak",
        round(front.bytes() as f64 / 1e6),
        round(started.elapsed().as_secs_f64()),
        round(peak)
    );
    report.figures.add(&work, measured, [at_most(256.0, "MiB", peak)]);
    Ok(())
}
