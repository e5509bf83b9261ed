//! Does the first request succeed after a wait with `reach`, and how late is that wait? On real Nodes.
//!
//! svcops and the client are on one host: beside the cluster for a node port, and on a Node for the rest. For that this
//! program starts itself there.

use std::time::Duration;

use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::{
    apps::v1::Deployment,
    core::v1::{Namespace, ServiceAccount},
};
use kube::{
    Api,
    api::{DeleteParams, PostParams},
};
use serde::{Deserialize, Serialize};
use serde_json::json;
use svcops::pb::{self, AddressKind, ensure_service_request::Source};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    time::{Instant, sleep, timeout},
};

use crate::{
    Result,
    figures::at_most,
    measure::{Samples, progress},
    report::Report,
    rig::{Client, Rig, definition, until},
};

/// The test cluster's CoreDNS.
const DNS: &str = "--dns-server=198.18.0.1:53";
const AT_ONCE: usize = 5;

#[derive(Serialize, Deserialize)]
struct Trial {
    /// Whether the first request after the wait got its answer.
    was_answered: bool,
    /// Seconds from a tight loop's first success to the wait's end.
    later: f64,
}

pub async fn run(rig: &Rig, is_tiny: bool, report: &mut Report) -> Result {
    let namespace = rig.namespace().await?;
    let accounts = Api::<ServiceAccount>::namespaced(rig.kube.clone(), &namespace);
    until("the namespace has its ServiceAccount", async || Ok(accounts.get_opt("default").await?.is_some())).await?;
    let container = json!({"name": "app", "image": "busybox:1", "readinessProbe": {"httpGet": {"port": 8080}}});
    let template = json!({"metadata": {"labels": {"app": "web"}}, "spec": {"containers": [container]}});
    let spec = json!({"replicas": 2, "selector": {"matchLabels": {"app": "web"}}, "template": template});
    let web: Deployment = serde_json::from_value(json!({"metadata": {"name": "web"}, "spec": spec}))?;
    let api = Api::<Deployment>::namespaced(rig.kube.clone(), &namespace);
    api.create(&PostParams::default(), &web).await?;
    until("its Pods are ready", async || {
        Ok(api.get("web").await?.status.and_then(|status| status.ready_replicas) == Some(2))
    })
    .await?;

    let from_outside = trials(rig, &namespace, AddressKind::NodePort).await?;
    let mut on_a_node = rig.on_a_node(std::env::current_exe()?);
    on_a_node.args(["--on-nodes", "--reach-from-here", &namespace]).args(is_tiny.then_some("--tiny"));
    let output = on_a_node.stderr(std::process::Stdio::inherit()).output().await?;
    let [by_ip, by_name]: [Vec<Trial>; 2] = serde_json::from_slice(&output.stdout)?;
    // Its Services would slow kube-proxy in the parts that follow.
    Api::<Namespace>::all(rig.kube.clone()).delete(&namespace, &DeleteParams::default()).await?;
    for (what, trials) in [
        ("node port, from outside", from_outside),
        ("cluster IP, from a Node", by_ip),
        ("DNS name, from a Node", by_name),
    ] {
        let missed = trials.iter().filter(|trial| !trial.was_answered).count();
        let [_, median, most] = Samples(trials.iter().map(|trial| trial.later).collect()).spread();
        report.figures.add(
            &format!("A wait with `reach` for a fresh {what}"),
            format!(
                "{} of {} first requests answered; {median:.2} s after a tight loop at the median, {most:.2} s at most",
                trials.len() - missed,
                trials.len()
            ),
            [at_most(0.0, "unanswered", missed as f64), at_most(0.5, "s", median)],
        );
    }
    Ok(())
}

pub async fn from_here(rig: &Rig, namespace: &str) -> Result {
    let both =
        [trials(rig, namespace, AddressKind::ClusterIp).await?, trials(rig, namespace, AddressKind::ClusterDns).await?];
    println!("{}", serde_json::to_string(&both)?);
    Ok(())
}

async fn trials(rig: &Rig, namespace: &str, kind: AddressKind) -> Result<Vec<Trial>> {
    progress(&format!("Reaching fresh Services at their {kind:?}"));
    let svcops = rig.svcops(namespace, &["--allow-reach".into(), DNS.into()]).await?;
    let client = svcops.client().await?;
    let trials =
        stream::iter(0..rig.size.app).map(|n| trial(client.clone(), namespace, format!("s{}-{n}", kind as i32), kind));
    trials.buffer_unordered(AT_ONCE).try_collect().await
}

async fn trial(mut client: Client, namespace: &str, name: String, kind: AddressKind) -> Result<Trial> {
    let mut service = definition(&name, "web", 8080);
    if kind == AddressKind::NodePort {
        service.spec.get_or_insert_default().r#type = "NodePort".into();
    }
    let request = pb::EnsureServiceRequest {
        namespace: namespace.into(),
        source: Some(Source::Service(service)),
        ..Default::default()
    };
    let ensured = client.ensure_service(request).await?.into_inner().result.and_then(|result| result.service);
    let address = ensured.into_iter().flat_map(|service| service.addresses).find(|address| address.kind() == kind);
    let address = address.ok_or("the Service has no such address")?.address;

    let policy = pb::ReadinessPolicy {
        reach: Some(pb::Reach { kind: kind.into(), ..Default::default() }),
        ..Default::default()
    };
    let request = pb::AwaitReadyRequest {
        namespace: namespace.into(),
        name: name.clone(),
        policy: Some(policy),
        timeout: Duration::from_secs(60).try_into().ok(),
    };
    let wait = async {
        client.await_ready(request).await?;
        Result::Ok((Instant::now(), is_answered(&address, Duration::from_millis(900)).await))
    };
    let tight_loop = async {
        while !is_answered(&address, Duration::from_millis(50)).await {
            sleep(Duration::from_millis(10)).await;
        }
        Ok(Instant::now())
    };
    let ((ended, was_answered), first) = tokio::try_join!(wait, tight_loop)?;
    client.delete_service(pb::DeleteServiceRequest { namespace: namespace.into(), name, ..Default::default() }).await?;
    Ok(Trial { was_answered, later: ended.saturating_duration_since(first).as_secs_f64() })
}

/// With less than a second of `patience`, TCP sends no packet twice.
async fn is_answered(address: &str, patience: Duration) -> bool {
    let request = async {
        let (mut connection, mut answer) = (timeout(patience, TcpStream::connect(address)).await??, String::new());
        connection.write_all(b"GET / HTTP/1.0\r\n\r\n").await?;
        timeout(Duration::from_secs(5), connection.read_to_string(&mut answer)).await??;
        Result::Ok(answer)
    };
    request.await.is_ok_and(|answer| answer.ends_with("ok\n"))
}
