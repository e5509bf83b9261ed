//! What a default `svcops wait` costs the API server, and how soon it answers. The command line runs as users run it, with
//! no server.

use std::{
    path::Path,
    process::{ExitStatus, Stdio},
    time::Duration,
};

use k8s_openapi::api::discovery::v1::EndpointSlice;
use kube::Api;
use serde_json::json;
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
    rig::{Rig, each, manifest, until},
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

/// With no `names`, it waits for every Service in the namespace.
fn svcops_wait(rig: &Rig, kubeconfig: &Path, namespace: &str, names: &[String]) -> Result<Child> {
    let mut command = Command::new(env!("CARGO_BIN_EXE_svcops"));
    start(rig, kubeconfig, command.arg("wait").args(names).arg(rig.dns_flag()?), namespace)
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
    let front = Front::start(&rig.plane, |_| PASS).await;
    let mut wait = svcops_wait(rig, front.kubeconfig.path(), rolling.namespace, &[])?;
    sleep(minute / 6).await;
    let before = (front.requests(), front.bytes());
    sleep(minute).await;
    let (requests, megabytes) = (front.requests() - before.0, (front.bytes() - before.1) as f64 / 1e6);
    still_waits("svcops wait", &mut wait)?;
    rolling.set_rolled_out(true).await?;
    succeeded("svcops wait", wait.wait().await?)?;

    let measured = format!("{requests} requests and {} MB in {} s", round(megabytes), minute.as_secs());
    report.figures.add(&work, measured, [at_most(90.0, "requests", requests as f64), at_most(1.0, "MB", megabytes)]);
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
        let mut svcops = svcops_wait(rig, &kubeconfig, rolling.namespace, std::slice::from_ref(&rolling.name))?;
        let mut kubectl = Command::new("kubectl");
        kubectl.args(["rollout", "status", "deployment", &rolling.name]);
        let mut kubectl = start(rig, &kubeconfig, &mut kubectl, rolling.namespace)?;
        // From 3 to 15 s, so that the end falls at no particular point between two look-ups.
        sleep(rig.size.minute.mul_f64(0.05 + fastrand::f64() / 5.0)).await;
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
    report.figures.add(work, measured, [at_most(300.0, "ms later", median)]);
    Ok(())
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
    report.figures.add(&work, measured, [at_most(100.0, "requests", requests as f64), at_most(256.0, "MiB", peak)]);
    Ok(())
}
