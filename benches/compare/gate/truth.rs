//! Finds out whether a release works, without its label or any judge's word.
//!
//! It works if, before the timeout, a stretch of `Plan::proof` begins in which every workload has all its Pods, of the new
//! revision and available, and none restarts or is replaced, and every Job is complete; and if then each `request` is
//! answered several times in a row.

use std::{process::Stdio, time::Duration};

use k8s_openapi::api::core::v1::Pod;
use kube::{Api, api::ListParams};
use serde_json::Value;
use tokio::{
    process::Child,
    time::{Instant, sleep},
};

use super::{judge::Case, request::silent_object};
use crate::{Result, rig::Rig};

const INTERVAL: Duration = Duration::from_secs(1);
/// One request may miss the Pod that does not answer.
const REQUESTS: usize = 8;

pub enum Truth {
    Works { after: Duration, has_crashed: bool },
    Fails { evidence: String },
}

/// What must stay the same: the Pods, and their containers' restarts.
#[derive(Default, PartialEq)]
struct Census {
    pods: Vec<Option<String>>,
    restarts: i32,
    evicted: usize,
    failed: usize,
}

pub async fn observe(rig: &Rig, case: &Case<'_>) -> Result<Truth> {
    let started = Instant::now();
    let (mut last, mut sound_since) = (Census::default(), started);
    loop {
        let census = census(rig, case.namespace).await?;
        let mut fault = short_workload(rig, case).await?.or(incomplete_job(rig, case).await?);
        if fault.is_none() && census != last {
            fault = Some("its Pods do not last".into());
        }
        if fault.is_none() && sound_since.elapsed() >= case.plan.proof {
            fault = ever_silent_object(rig, case).await?;
            if fault.is_none() {
                let has_crashed = census.restarts > 0 || census.failed > 0;
                return Ok(Truth::Works { after: sound_since - started, has_crashed });
            }
        }
        if let Some(mut evidence) = fault {
            if started.elapsed() >= case.plan.timeout {
                for (count, what) in [(census.restarts as usize, "restarts"), (census.evicted, "evicted")] {
                    if count > 0 {
                        evidence += &format!("; {what}: {count}");
                    }
                }
                return Ok(Truth::Fails { evidence });
            }
            sound_since = Instant::now() + INTERVAL;
        }
        last = census;
        sleep(INTERVAL).await;
    }
}

async fn census(rig: &Rig, namespace: &str) -> Result<Census> {
    let mut census = Census::default();
    for pod in Api::<Pod>::namespaced(rig.kube.clone(), namespace).list(&ListParams::default()).await? {
        if pod.metadata.deletion_timestamp.is_some() {
            continue;
        }
        let status = pod.status.unwrap_or_default();
        let containers = [status.init_container_statuses, status.container_statuses].into_iter().flatten().flatten();
        census.restarts += containers.map(|container| container.restart_count).sum::<i32>();
        census.evicted += usize::from(status.reason.as_deref() == Some("Evicted"));
        census.failed += usize::from(status.phase.as_deref() == Some("Failed"));
        census.pods.push(pod.metadata.uid);
    }
    Ok(census)
}

async fn short_workload(rig: &Rig, case: &Case<'_>) -> Result<Option<String>> {
    for workload in case.release.ships.iter().filter(|object| object.rolls_out()) {
        let live = workload.read(&rig.kube, case.namespace).await?;
        let paths = match workload.kind.as_str() {
            "DaemonSet" => [
                "/status/desiredNumberScheduled",
                "/status/currentNumberScheduled",
                "/status/updatedNumberScheduled",
                "/status/numberAvailable",
            ],
            _ => ["/spec/replicas", "/status/replicas", "/status/updatedReplicas", "/status/availableReplicas"],
        };
        let [wanted, all, new, available] = paths.map(|path| live.pointer(path).and_then(Value::as_u64).unwrap_or(0));
        let current = live["status"]["observedGeneration"] == live["metadata"]["generation"];
        if !current || [all, new, available] != [wanted; 3] {
            let old = all.saturating_sub(new);
            let old = if old > 0 { format!(", {old} old") } else { String::new() };
            return Ok(Some(format!("{available} of {wanted} available{old}")));
        }
    }
    Ok(None)
}

async fn incomplete_job(rig: &Rig, case: &Case<'_>) -> Result<Option<String>> {
    for job in case.release.ships.iter().filter(|object| object.kind == "Job") {
        let live = job.read(&rig.kube, case.namespace).await?;
        if live["status"]["completionTime"].is_null() {
            return Ok(Some(format!("{job} is not complete")));
        }
    }
    Ok(None)
}

async fn ever_silent_object(rig: &Rig, case: &Case<'_>) -> Result<Option<String>> {
    for _ in 0..REQUESTS {
        if let Some(fault) = silent_object(rig, case).await? {
            return Ok(Some(fault));
        }
    }
    Ok(None)
}

/// It serves every Ingress on the Node that requests come from, for as long as it is kept.
pub fn start_traefik(rig: &Rig) -> Result<Child> {
    let flags = [
        "--global.checknewversion=false",
        "--global.sendanonymoususage=false",
        "--entrypoints.web.address=:80",
        "--providers.kubernetesingress",
    ];
    Ok(rig.on_a_node("traefik").args(flags).stdout(Stdio::null()).spawn()?)
}
