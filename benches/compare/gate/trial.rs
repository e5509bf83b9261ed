//! Ships one release into a namespace of its own, and has it judged.

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use futures::future::try_join_all;
use k8s_openapi::api::core::v1::{Namespace, ServiceAccount};
use kube::{Api, api::DeleteParams};
use serde_json::json;
use tokio::{
    process::Command,
    time::{Instant, sleep, timeout},
};

use super::{
    judge::{Case, JUDGES, Judge, Verdict, helm_upgrade},
    object::{Object, merge},
    release::Release,
    truth::{self, Truth},
};
use crate::{Result, rig::Rig};

/// An annotation that tells the objects under trial from those of the version before.
const VERSION: &str = "gate-version";
const PATIENCE: Duration = Duration::from_secs(120);

pub struct Trial<'a> {
    pub release: &'a Release,
    /// When the objects were there, from which every judge is timed.
    pub shipped: Instant,
    /// In the order of `JUDGES`.
    pub verdicts: Vec<Verdict>,
    pub truth: Truth,
}

impl Trial<'_> {
    pub fn verdicts_of_svcops(&self) -> impl Iterator<Item = &Verdict> {
        self.verdicts.iter().filter(|verdict| verdict.judge.is_svcops())
    }

    pub fn verdict_of(&self, judge: Judge) -> Option<&Verdict> {
        self.verdicts.iter().find(|verdict| verdict.judge == judge)
    }
}

pub async fn run<'a>(rig: &Rig, release: &'a Release) -> Result<Trial<'a>> {
    let namespace = rig.namespace().await?;
    let trial = run_in(rig, release, &namespace).await;
    // Its Pods would go on crashing, at the later trials' cost.
    Api::<Namespace>::all(rig.kube.clone()).delete(&namespace, &DeleteParams::default()).await?;
    trial
}

async fn run_in<'a>(rig: &Rig, release: &'a Release, namespace: &str) -> Result<Trial<'a>> {
    let accounts = Api::<ServiceAccount>::namespaced(rig.kube.clone(), namespace);
    poll("the namespace has its ServiceAccount", async || Ok(accounts.get_opt("default").await?.is_some())).await?;
    let folder = tempfile::TempDir::new()?;
    let chart = folder.path();
    if let Some(earlier) = &release.before {
        write_chart(chart, &earlier.ships, "earlier")?;
        succeed(helm_upgrade(chart).args(["--namespace", namespace])).await?;
        succeed(&mut shell(namespace, &format!("until {}; do sleep 1; done", earlier.once))).await?;
    }
    let manifest = &write_chart(chart, &release.ships, "judged")?;
    let server = rig.svcops(namespace, &[]).await?;
    let case = &Case { release, namespace, chart, manifest, client: server.client().await?, plan: rig.size.gate };

    let others = async {
        for object in &release.ships {
            poll(&format!("Helm has shipped {object}"), async || {
                Ok(object.read(&rig.kube, namespace).await?["metadata"]["annotations"][VERSION] == "judged")
            })
            .await?;
        }
        let shipped = Instant::now();
        let judges = JUDGES.iter().filter(|&&judge| judge != Judge::Helm).map(|judge| judge.judge(rig, case));
        let meanwhile = async {
            let Some(script) = &release.meanwhile else { return Ok(()) };
            succeed(&mut shell(namespace, script)).await
        };
        let (verdicts, truth, ()) = tokio::try_join!(try_join_all(judges), truth::observe(rig, case), meanwhile)?;
        Result::Ok(Trial { release, shipped, verdicts, truth })
    };
    let (helm, trial) = tokio::join!(Judge::Helm.judge(rig, case), others);
    let helm = helm?;
    let mut trial = trial.map_err(|error| format!("{error}. Helm said: {}", helm.output))?;
    trial.verdicts.push(helm);
    trial.verdicts.sort_by_key(|verdict| JUDGES.iter().position(|&judge| judge == verdict.judge));
    Ok(trial)
}

/// Returns the path of its one template, which is a plain manifest.
fn write_chart(chart: &Path, objects: &[Object], version: &str) -> Result<PathBuf> {
    let mut documents = Vec::new();
    for object in objects {
        let mut manifest = object.manifest.clone();
        merge(&mut manifest, json!({"metadata": {"annotations": {VERSION: version}}}));
        documents.push(serde_saphyr::to_string(&manifest)?);
    }
    let path = chart.join("templates/release.yaml");
    std::fs::create_dir_all(chart.join("templates"))?;
    std::fs::write(chart.join("Chart.yaml"), "{apiVersion: v2, name: release, version: 1.0.0}")?;
    std::fs::write(&path, documents.join("---\n"))?;
    Ok(path)
}

fn shell(namespace: &str, script: &str) -> Command {
    let mut command = Command::new("sh");
    command.arg("-ec").arg(format!("kubectl() {{ command kubectl --namespace {namespace} \"$@\"; }}; {script}"));
    command
}

async fn succeed(command: &mut Command) -> Result {
    let output = timeout(PATIENCE, command.kill_on_drop(true).output()).await;
    let output = output.map_err(|_| format!("{:?} did not end", command.as_std()))??;
    if !output.status.success() {
        return Err(format!("{:?} failed: {}", command.as_std(), String::from_utf8_lossy(&output.stderr)).into());
    }
    Ok(())
}

/// Asks less often than `rig::until`, as the Pods need the processor.
async fn poll(what: &str, check: impl AsyncFn() -> Result<bool>) -> Result {
    let deadline = Instant::now() + PATIENCE;
    while !check().await? {
        if Instant::now() > deadline {
            return Err(format!("gave up waiting until {what}").into());
        }
        sleep(Duration::from_millis(100)).await;
    }
    Ok(())
}
