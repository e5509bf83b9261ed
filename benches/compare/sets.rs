//! Readiness of many Services at once, and among many Pods.

use k8s_openapi::api::core::v1::Pod;
use kube::{Api, api::PostParams};
use serde_json::{from_value, json};
use svcops::pb::{self, Outcome, ReadinessState};

use crate::{
    Result,
    ensure::{PORT, ensure, name, ours},
    measure::{rate, rounds},
    report::{Report, Target::*, Unit::PerSecond},
    rig::{Client, Rig, Svcops, by_endpoints, each, ensure_request, unprobed},
};

fn all_ready<'a>(verdicts: impl IntoIterator<Item = &'a pb::Readiness>, count: usize) -> Result {
    let ready = verdicts.into_iter().filter(|verdict| verdict.state() == ReadinessState::Ready).count();
    if ready == count { Ok(()) } else { Err(format!("{ready} of {count} are ready").into()) }
}

async fn await_ready(client: &Client, namespace: &str, number: usize) -> Result {
    let request = pb::AwaitReadyRequest {
        namespace: namespace.into(),
        name: name(number),
        policy: by_endpoints(),
        timeout: None,
    };
    all_ready(&client.clone().await_ready(request).await?.into_inner().readiness, 1)
}

/// A namespace with `count` Services of the app `web`, which are ready.
async fn ready(rig: &Rig, count: usize) -> Result<(String, Svcops, Client)> {
    let (namespace, svcops, client) = ours(rig, 0).await?;
    rig.pod(&namespace).await?;
    rig.set_ready(&namespace, true).await?;
    each(count, async |n| {
        let request = pb::EnsureServiceRequest { app: "web".into(), ..ensure_request(&namespace, &name(n), PORT) };
        ensure(&client, request, Outcome::Created).await?;
        await_ready(&client, &namespace, n).await
    })
    .await?;
    Ok((namespace, svcops, client))
}

pub async fn all_at_once(rig: &Rig, report: &mut Report) -> Result {
    let (size, count) = (&rig.size, rig.size.app);
    let (namespace, _svcops, client) = ready(rig, count).await?;
    let together = async |_| {
        let services = Some(pb::ServiceSet { app: "web".into(), ..Default::default() });
        let request =
            pb::AwaitAllReadyRequest { namespace: namespace.clone(), services, policy: by_endpoints(), timeout: None };
        all_ready(&client.clone().await_all_ready(request).await?.into_inner().services, count)
    };
    let in_turn = async |_| {
        for number in 0..count {
            await_ready(&client, &namespace, number).await?;
        }
        Ok(())
    };
    let work = format!("AwaitAllReady with `inspect: false`, {count} ready Services");
    let [ours, one_by_one] = rounds(&work, size, [rate(size, 1, together), rate(size, 1, in_turn)]).await?;
    report.compare(&work, PerSecond, &ours, [("AwaitReady on each in turn", one_by_one, AtLeast(10.0))]);
    Ok(())
}

/// A ready Service with one Pod, in a namespace that has `pods` in all.
async fn among(rig: &Rig, pods: usize) -> Result<(String, Svcops, Client)> {
    let (namespace, svcops, client) = ready(rig, 1).await?;
    let api: Api<Pod> = Api::namespaced(rig.kube.clone(), &namespace);
    each(pods - 1, async |n| {
        let metadata = json!({"name": format!("other-{n}"), "labels": {"app": format!("other-{}", n / 10)}});
        let spec = json!({"nodeName": namespace, "containers": [{"name": "app", "image": "app"}]});
        Ok(api
            .create(&PostParams::default(), &from_value(json!({"metadata": metadata, "spec": spec}))?)
            .await
            .map(drop)?)
    })
    .await?;
    Ok((namespace, svcops, client))
}

pub async fn inspection(rig: &Rig, report: &mut Report) -> Result {
    let (size, many, few) = (&rig.size, rig.size.large / 5, (rig.size.large / 500).max(1));
    let (crowded, empty) = (among(rig, many).await?, among(rig, few).await?);
    let check = async |(namespace, _, client): &(String, Svcops, Client)| {
        let request = pb::CheckReadinessRequest { namespace: namespace.clone(), name: name(0), policy: unprobed() };
        all_ready(&client.clone().check_readiness(request).await?.into_inner().readiness, 1)
    };
    let work = format!("CheckReadiness with its inspection, among {many} Pods");
    let turns = [rate(size, 1, async |_| check(&crowded).await), rate(size, 1, async |_| check(&empty).await)];
    let [ours, baseline] = rounds(&work, size, turns).await?;
    report.compare(&work, PerSecond, &ours, [(&format!("the same among {few}"), baseline, AtLeast(0.5))]);
    Ok(())
}
