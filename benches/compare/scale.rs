//! A large cluster: memory, the time to sync, and look-ups in the index.

use std::process::Stdio;

use k8s_openapi::api::discovery::v1::EndpointSlice;
use kube::Api;
use serde_json::{Value, json};
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::Command,
    time::Instant,
};

use crate::{
    Result,
    apps::find_one,
    ensure::{name, ours},
    figures::at_most,
    measure::{Samples, milliseconds, progress, rate, rounds, turn},
    process::resident_mib,
    report::{Report, Target::*, Unit::*},
    rig::{Rig, each, manifest},
};

/// Each Service looks as svcops would have made it, and each slice as the controller would have for three Pods.
pub async fn fill(rig: &Rig, namespace: &str) -> Result {
    let (services, slices) = (rig.services(namespace), Api::<EndpointSlice>::namespaced(rig.kube.clone(), namespace));
    each(rig.size.large, async |n| {
        if n % 1_000 == 0 {
            progress(&format!("creating Services and slices: {n} of {}", rig.size.large));
        }
        let (name, mut service) = (name(n), manifest(&name(n), &name(n), 8080));
        // With a selector, the controller would add a slice of its own.
        service["spec"]["selector"] = Value::Null;
        service["metadata"]["labels"]["svcops/generation"] = "1".into();
        service["metadata"]["annotations"] = json!({"svcops/managed": json!({"v": 1, "app": name, "labels": ["svcops/app"]}).to_string()});
        let uid = services.create(&Default::default(), &serde_json::from_value(service)?).await?.metadata.uid;

        let endpoint = |i: usize| {
            let pod = json!({"kind": "Pod", "namespace": namespace, "name": format!("{name}-7d9f8c6b54-{i}"), "uid": format!("{n:030}-{i:05}")});
            let conditions = json!({"ready": true, "serving": true, "terminating": false});
            json!({"addresses": [format!("10.{}.{}.{}", 244 + i, n / 250, n % 250 + 1)], "conditions": conditions, "nodeName": "node", "targetRef": pod})
        };
        let labels = json!({"kubernetes.io/service-name": name, "svcops/app": name, "svcops/generation": "1"});
        let owner = json!({"apiVersion": "v1", "kind": "Service", "name": name, "uid": uid});
        let slice = json!({
            "metadata": {"generateName": format!("{name}-"), "labels": labels, "ownerReferences": [owner]},
            "addressType": "IPv4",
            "ports": [{"name": "http", "port": 8080}],
            "endpoints": ([0, 1, 2].map(endpoint)),
        });
        Ok(slices.create(&Default::default(), &serde_json::from_value(slice)?).await.map(drop)?)
    })
    .await
}

pub async fn run(rig: &Rig, report: &mut Report) -> Result {
    let (size, namespace) = (&rig.size, rig.namespace().await?);
    fill(rig, &namespace).await?;

    let (our_memory, their_memory) =
        (std::cell::RefCell::new(Samples::default()), std::cell::RefCell::new(Samples::default()));
    let start_svcops = async || {
        let started = Instant::now();
        let svcops = rig.svcops(&namespace, &[]).await?;
        our_memory.borrow_mut().0.push(svcops.resident_mib()?);
        Ok(milliseconds(started.elapsed()))
    };
    let start_reflector = async || {
        let started = Instant::now();
        let mut reflector = Command::new(std::env::current_exe()?)
            .args(["--reflect", &namespace])
            .stdout(Stdio::piped())
            .kill_on_drop(true)
            .spawn()?;
        if BufReader::new(reflector.stdout.take().ok_or("no stdout")?).lines().next_line().await?
            != Some(size.large.to_string())
        {
            return Err("the reflector did not see every object".into());
        }
        their_memory.borrow_mut().0.push(resident_mib(&reflector)?);
        Ok(milliseconds(started.elapsed()))
    };
    let work = format!("Syncing {} Services with slices", size.large);
    let [sync, reflector] = rounds(&work, size, [turn(start_svcops), turn(start_reflector)]).await?;
    report.compare(&work, Milliseconds, &sync, [("a plain kube reflector", reflector, AtLeast(1.0 / 1.5))]);
    let ([least, median, most], theirs) = (our_memory.take().spread(), their_memory.take().median());
    report.figures.add(
        &work,
        format!("{median:.0} MiB resident ({least:.0} to {most:.0}); the reflector has {theirs:.0} MiB"),
        [at_most(64.0, "MiB", median)],
    );

    let (svcops, (small_namespace, _small, small)) = (rig.svcops(&namespace, &[]).await?, ours(rig, size.app).await?);
    let large = svcops.client().await?;
    let work = format!("FindAppService, `allow_stale`, among {}", size.large);
    let turns = [
        rate(size, size.callers, async |_| find_one(&large, &namespace, fastrand::usize(..size.large), true).await),
        rate(size, size.callers, async |_| find_one(&small, &small_namespace, fastrand::usize(..size.app), true).await),
    ];
    let [among_many, among_few] = rounds(&work, size, turns).await?;
    report.compare(
        &work,
        PerSecond,
        &among_many,
        [(&format!("the same among {}", size.app), among_few, AtLeast(1.0 / 1.2))],
    );
    Ok(())
}
