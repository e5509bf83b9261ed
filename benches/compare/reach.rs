//! Does the first request succeed after a plain wait, or one with `reach`, and how late is that wait? On real Nodes.
//!
//! svcops and the client are on one host: beside the cluster for a node port, and on a Node for the rest. For that this
//! program starts itself there.

use std::time::Duration;

use futures::{StreamExt, TryStreamExt, future::try_join_all, stream};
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
    time::{Instant, sleep, sleep_until, timeout},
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
const BLUE: &str = "blue";
const GREEN: &str = "green";
/// For the first request after a wait. Within it, TCP sends no packet twice.
const ONE_TRY: Duration = Duration::from_millis(900);

#[derive(Serialize, Deserialize)]
struct Trial {
    /// Whether the first request after the wait got its answer.
    was_answered: bool,
    /// Seconds from a tight loop's first success to the wait's end.
    later: f64,
}

/// What is measured on a Node.
#[derive(Serialize, Deserialize)]
struct OnANode {
    by_ip: Vec<Trial>,
    by_name: Vec<Trial>,
    /// Whether the first request after a plain wait was answered, for each fresh Service.
    fresh: Vec<bool>,
    /// Whether it reached the new Pods, for each change of a selector.
    switched: Vec<bool>,
    /// The seconds of each plain wait for a Service that has long been ready.
    settled: Vec<f64>,
}

/// Two ready Pods with the label `app=<name>`, whose page is that name.
async fn deploy(rig: &Rig, namespace: &str, name: &str) -> Result {
    let command = json!(["sh", "-c", format!("echo {name} >/www/index.html; exec httpd -f -p 8080 -h /www")]);
    let probe = json!({"httpGet": {"port": 8080}});
    let container = json!({"name": "app", "image": "busybox:1", "command": command, "readinessProbe": probe});
    let template = json!({"metadata": {"labels": {"app": name}}, "spec": {"containers": [container]}});
    let spec = json!({"replicas": 2, "selector": {"matchLabels": {"app": name}}, "template": template});
    let deployment: Deployment = serde_json::from_value(json!({"metadata": {"name": name}, "spec": spec}))?;
    let api = Api::<Deployment>::namespaced(rig.kube.clone(), namespace);
    api.create(&PostParams::default(), &deployment).await?;
    until("its Pods are ready", async || {
        Ok(api.get(name).await?.status.and_then(|status| status.ready_replicas) == Some(2))
    })
    .await
}

pub async fn run(rig: &Rig, is_tiny: bool, report: &mut Report) -> Result {
    let namespace = rig.namespace().await?;
    let accounts = Api::<ServiceAccount>::namespaced(rig.kube.clone(), &namespace);
    until("the namespace has its ServiceAccount", async || Ok(accounts.get_opt("default").await?.is_some())).await?;
    tokio::try_join!(deploy(rig, &namespace, BLUE), deploy(rig, &namespace, GREEN))?;
    let settled_at = Instant::now() + rig.size.settled;

    let from_outside = trials(rig, &namespace, AddressKind::NodePort).await?;
    sleep_until(settled_at).await;
    let mut on_a_node = rig.on_a_node(std::env::current_exe()?);
    on_a_node.args(["--on-nodes", "--reach-from-here", &namespace]).args(is_tiny.then_some("--tiny"));
    let output = on_a_node.stderr(std::process::Stdio::inherit()).output().await?;
    let OnANode { by_ip, by_name, fresh, switched, settled } = serde_json::from_slice(&output.stdout)?;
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
            &format!("A wait with `reach` and `inspect: false` for a fresh {what}"),
            format!(
                "{} of {} first requests answered; {median:.2} s after a tight loop at the median, {most:.2} s at most",
                trials.len() - missed,
                trials.len()
            ),
            [at_most(0.0, "unanswered", missed as f64)],
        );
    }
    for (what, outcome, trials) in
        [("for a fresh Service", "answered", fresh), ("after a change of selector", "reached the new Pods", switched)]
    {
        let missed = trials.iter().filter(|&&is_right| !is_right).count();
        report.figures.add(
            &format!("A plain AwaitReady {what}"),
            format!("{} of {} first requests {outcome}", trials.len() - missed, trials.len()),
            [at_most(0.0, "missed", missed as f64)],
        );
    }
    let [_, median, most] = Samples(settled).spread();
    report.figures.add(
        "A plain AwaitReady for a Service whose Pods have run for a minute",
        format!("{median:.3} s at the median, {most:.3} s at most"),
        [at_most(0.3, "s", median)],
    );
    Ok(())
}

pub async fn from_here(rig: &Rig, namespace: &str) -> Result {
    let svcops = rig.svcops(namespace, &[]).await?;
    let client = svcops.client().await?;
    let old = Subject::new(&client, namespace, "old".into());
    old.ensure(BLUE, AddressKind::ClusterIp).await?;
    let measured = OnANode {
        by_ip: trials(rig, namespace, AddressKind::ClusterIp).await?,
        by_name: trials(rig, namespace, AddressKind::ClusterDns).await?,
        fresh: fresh_services(rig, &client, namespace).await?,
        switched: selector_changes(rig, &client, namespace).await?,
        settled: times_of_plain_waits(rig, &old).await?,
    };
    println!("{}", serde_json::to_string(&measured)?);
    Ok(())
}

/// A Service under trial.
struct Subject<'a> {
    client: &'a Client,
    namespace: &'a str,
    name: String,
}

impl<'a> Subject<'a> {
    fn new(client: &'a Client, namespace: &'a str, name: String) -> Self {
        Self { client, namespace, name }
    }

    /// Has it select the Pods of `app`, and returns its address of this kind.
    async fn ensure(&self, app: &str, kind: AddressKind) -> Result<String> {
        let mut service = definition(&self.name, app, 8080);
        if kind == AddressKind::NodePort {
            service.spec.get_or_insert_default().r#type = "NodePort".into();
        }
        let request = pb::EnsureServiceRequest {
            namespace: self.namespace.into(),
            source: Some(Source::Service(service)),
            ..Default::default()
        };
        let result = self.client.clone().ensure_service(request).await?.into_inner().result;
        let mut addresses = result.and_then(|result| result.service).into_iter().flat_map(|service| service.addresses);
        Ok(addresses.find(|address| address.kind() == kind).ok_or("the Service has no such address")?.address)
    }

    async fn await_ready(&self, policy: Option<pb::ReadinessPolicy>) -> Result {
        let (namespace, name) = (self.namespace.into(), self.name.clone());
        let request =
            pb::AwaitReadyRequest { namespace, name, policy, timeout: Duration::from_secs(60).try_into().ok() };
        Ok(self.client.clone().await_ready(request).await.map(drop)?)
    }

    /// Points it at `app`, and tells whether the first request after a plain wait gets there.
    async fn leads_at_once_to(&self, app: &str) -> Result<bool> {
        let address = self.ensure(app, AddressKind::ClusterIp).await?;
        self.await_ready(None).await?;
        Ok(is_answered_by(app, &address, ONE_TRY).await)
    }

    async fn delete(self) -> Result {
        let request =
            pb::DeleteServiceRequest { namespace: self.namespace.into(), name: self.name, ..Default::default() };
        Ok(self.client.clone().delete_service(request).await.map(drop)?)
    }
}

async fn fresh_services(rig: &Rig, client: &Client, namespace: &str) -> Result<Vec<bool>> {
    progress("Plain waits for fresh Services");
    let trial = async |n| {
        let service = Subject::new(client, namespace, format!("fresh-{n}"));
        let was_answered = service.leads_at_once_to(BLUE).await?;
        service.delete().await.map(|()| was_answered)
    };
    stream::iter(0..rig.size.app).map(trial).buffer_unordered(AT_ONCE).try_collect().await
}

/// A few Services share the changes, and each goes to and fro.
async fn selector_changes(rig: &Rig, client: &Client, namespace: &str) -> Result<Vec<bool>> {
    progress("Plain waits after changes of selector");
    let to_and_fro = async |first: usize| {
        let service = Subject::new(client, namespace, format!("switched-{first}"));
        let address = service.ensure(BLUE, AddressKind::ClusterIp).await?;
        let mut reached = Vec::new();
        for (_, [old, new]) in (first..rig.size.app).step_by(AT_ONCE).zip([[BLUE, GREEN], [GREEN, BLUE]].iter().cycle())
        {
            until("the old Pods answer", async || Ok(is_answered_by(old, &address, ONE_TRY).await)).await?;
            reached.push(service.leads_at_once_to(new).await?);
        }
        service.delete().await.map(|()| reached)
    };
    Ok(try_join_all((0..AT_ONCE).map(to_and_fro)).await?.concat())
}

async fn times_of_plain_waits(rig: &Rig, service: &Subject<'_>) -> Result<Vec<f64>> {
    let mut times = Vec::new();
    for _ in 0..rig.size.trials {
        // A new server has no watch of Pods open, and remembers no earlier wait.
        let svcops = rig.svcops(service.namespace, &[]).await?;
        let client = svcops.client().await?;
        let started = Instant::now();
        Subject::new(&client, service.namespace, service.name.clone()).await_ready(None).await?;
        times.push(started.elapsed().as_secs_f64());
    }
    Ok(times)
}

async fn trials(rig: &Rig, namespace: &str, kind: AddressKind) -> Result<Vec<Trial>> {
    progress(&format!("Reaching fresh Services at their {kind:?}"));
    let svcops = rig.svcops(namespace, &["--allow-reach".into(), DNS.into()]).await?;
    let client = svcops.client().await?;
    let service = |n| Subject::new(&client, namespace, format!("s{}-{n}", kind as i32));
    let trials = stream::iter(0..rig.size.app).map(|n| trial(service(n), kind));
    trials.buffer_unordered(AT_ONCE).try_collect().await
}

async fn trial(service: Subject<'_>, kind: AddressKind) -> Result<Trial> {
    let address = service.ensure(BLUE, kind).await?;
    // With no time for the proxies, the wait rests on `reach` alone.
    let policy = pb::ReadinessPolicy {
        inspect: Some(false),
        reach: Some(pb::Reach { kind: kind.into(), ..Default::default() }),
        ..Default::default()
    };
    let wait = async {
        service.await_ready(Some(policy)).await?;
        Result::Ok((Instant::now(), is_answered_by(BLUE, &address, ONE_TRY).await))
    };
    let tight_loop = async {
        while !is_answered_by(BLUE, &address, Duration::from_millis(50)).await {
            sleep(Duration::from_millis(10)).await;
        }
        Ok(Instant::now())
    };
    let ((ended, was_answered), first) = tokio::try_join!(wait, tight_loop)?;
    service.delete().await?;
    Ok(Trial { was_answered, later: ended.saturating_duration_since(first).as_secs_f64() })
}

async fn is_answered_by(app: &str, address: &str, patience: Duration) -> bool {
    let request = async {
        let (mut connection, mut answer) = (timeout(patience, TcpStream::connect(address)).await??, String::new());
        connection.write_all(b"GET / HTTP/1.0\r\n\r\n").await?;
        timeout(Duration::from_secs(5), connection.read_to_string(&mut answer)).await??;
        Result::Ok(answer)
    };
    request.await.is_ok_and(|answer| answer.ends_with(&format!("{app}\n")))
}
