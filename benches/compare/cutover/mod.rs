//! Changes a Service's selector or target under traffic, with a cutover and with `kubectl apply` side by side. On real Nodes.
//!
//! Each contender has a Service of its own, which gets 100 new connections a second through both Nodes' node ports.

mod changes;

use std::{collections::BTreeSet, process::Stdio, time::Duration};

use k8s_openapi::api::core::v1::Namespace;
use kube::{Api, api::DeleteParams};
use serde_json::Value;
use svcops::pb::{self, ensure_service_request::Source};
use tokio::{
    io::AsyncWriteExt,
    process::Command,
    time::{Instant, sleep, sleep_until},
};
use tonic::Code;

use self::changes::{Change, Changes, Targets};
use crate::{
    Result,
    figures::at_most,
    measure::{Samples, progress},
    report::Report,
    rig::{Client, Rig, until},
    traffic::{PATIENCE, Traffic, page_at},
};

const NODES: [&str; 2] = ["198.18.0.11", "198.18.0.12"];
const PER_SECOND: u32 = 100;
/// How long the traffic runs before a change, and after its call has returned.
const BEFORE: Duration = Duration::from_millis(500);
const AFTER: Duration = Duration::from_millis(2500);
/// A bad change is given long enough for a Pod that has just become ready to settle.
const TIMEOUT_IF_BAD: Duration = Duration::from_secs(12);
const TIMEOUT: Duration = Duration::from_secs(120);

#[derive(Clone, Copy, PartialEq)]
enum Tool {
    Svcops,
    Kubectl,
}

/// What one tool has done with one change.
struct Outcome {
    was_written: bool,
    requests: usize,
    failed: usize,
    /// The connections that began after the call had returned, and that the old targets answered.
    stale: usize,
    seconds: f64,
}

struct Stage<'a> {
    rig: &'a Rig,
    namespace: String,
    client: Client,
    changes: &'a Changes,
}

pub async fn run(rig: &Rig, is_tiny: bool, report: &mut Report) -> Result {
    let mut changes = Changes::read()?;
    if is_tiny {
        changes.good.truncate(1);
        changes.bad.truncate(1);
    }
    let namespace = rig.namespace().await?;
    let svcops = rig.svcops(&namespace, &[]).await?;
    let stage = Stage { rig, namespace, client: svcops.client().await?, changes: &changes };
    stage.deploy_what_is_not_fresh().await?;

    let heads =
        ["Change", "svcops: written", "Failed", "To old Pods", "Time", "kubectl: failed", "To old Pods", "Time"];
    let mut rows = vec![heads.map(String::from).to_vec()];
    let (mut all, mut settled_times, mut misjudged) = (Vec::new(), Vec::new(), 0);
    let labelled =
        changes.good.iter().map(|change| (change, true)).chain(changes.bad.iter().map(|change| (change, false)));
    for (number, (change, is_good)) in labelled.enumerate() {
        progress(&format!("Changing a Service: {}", change.name));
        let [ours, theirs] = stage.compare(number, change, is_good).await?;
        misjudged += usize::from(ours.was_written != is_good);
        settled_times.extend((is_good && !stage.is_fresh(&change.to)).then_some(ours.seconds));
        let name = format!("{}: {}", if is_good { "Good" } else { "Bad" }, change.name);
        let written = if ours.was_written { "yes" } else { "no" };
        rows.push([vec![name, written.into()], ours.cells(is_good), theirs.cells(is_good)].concat());
        all.push((is_good, ours, theirs));
    }
    Api::<Namespace>::all(rig.kube.clone()).delete(&stage.namespace, &DeleteParams::default()).await?;
    report.table(&rows);

    let sum = |count: fn(&Outcome) -> usize, only_good: bool| {
        let counted = all.iter().filter(|(is_good, ..)| *is_good || !only_good);
        counted.fold([0, 0], |[a, b], (_, ours, theirs)| [a + count(ours), b + count(theirs)])
    };
    let (requests, failed, stale) = (sum(|o| o.requests, false), sum(|o| o.failed, false), sum(|o| o.stale, true));
    report.figures.add(
        &format!("{} good and {} bad changes under traffic", changes.good.len(), changes.bad.len()),
        format!(
            "{} of {} requests failed, {} reached old Pods after the answer, and {misjudged} changes were misjudged; \
             with kubectl, {} of {} failed and {} reached old Pods",
            failed[0], requests[0], stale[0], failed[1], requests[1], stale[1]
        ),
        [
            at_most(0.0, "failed", failed[0] as f64),
            at_most(0.0, "to old Pods", stale[0] as f64),
            at_most(0.0, "misjudged", misjudged as f64),
        ],
    );
    let [_, median, most] = Samples(settled_times).spread();
    report.figures.add(
        "A cutover to Pods that have settled",
        format!("{median:.2} s at the median, {most:.2} s at most"),
        [at_most(3.0, "s", most)],
    );
    Ok(())
}

impl Outcome {
    fn cells(&self, is_good: bool) -> Vec<String> {
        let stale = if is_good { self.stale.to_string() } else { String::new() };
        vec![format!("{} of {}", self.failed, self.requests), stale, format!("{:.1} s", self.seconds)]
    }
}

impl Stage<'_> {
    fn is_fresh(&self, targets: &Targets) -> bool {
        self.changes.workloads.get(&targets.app).is_some_and(|workload| workload.fresh)
    }

    /// Returns once the Pods of the good changes have settled.
    async fn deploy_what_is_not_fresh(&self) -> Result {
        let Changes { workloads, good, bad } = self.changes;
        let used: BTreeSet<&String> =
            good.iter().chain(bad).flat_map(|change| [&change.from.app, &change.to.app]).collect();
        for (name, workload) in workloads.iter().filter(|(name, workload)| used.contains(name) && !workload.fresh) {
            self.kubectl_apply(&workload.manifest(name)).await?;
        }
        for (number, change) in good.iter().enumerate().filter(|(_, change)| !self.is_fresh(&change.to)) {
            self.cut_over(&change.to.service(&format!("witness-{number}")), TIMEOUT).await?;
        }
        Ok(())
    }

    async fn compare(&self, number: usize, change: &Change, is_good: bool) -> Result<[Outcome; 2]> {
        let names = [format!("svcops-{number}"), format!("kubectl-{number}")];
        let (ours, theirs) = tokio::try_join!(
            self.serve(Tool::Svcops, &names[0], &change.from),
            self.serve(Tool::Kubectl, &names[1], &change.from)
        )?;
        if self.is_fresh(&change.to) {
            self.kubectl_apply(&self.changes.workloads[&change.to.app].manifest(&change.to.app)).await?;
        }
        let timeout = if is_good { TIMEOUT } else { TIMEOUT_IF_BAD };
        let (ours, theirs) = tokio::try_join!(
            self.change(Tool::Svcops, &names[0], ours, change, timeout),
            self.change(Tool::Kubectl, &names[1], theirs, change, timeout)
        )?;
        Ok([ours, theirs])
    }

    /// Makes the Service, and returns its addresses once they all answer.
    async fn serve(&self, tool: Tool, name: &str, targets: &Targets) -> Result<Vec<String>> {
        self.write(tool, &targets.service(name), TIMEOUT).await?;
        let ports = self.rig.services(&self.namespace).get(name).await?.spec.and_then(|spec| spec.ports);
        let port = ports.and_then(|ports| ports.first()?.node_port).ok_or("it has no node port")?;
        let addresses = NODES.map(|node| format!("{node}:{port}"));
        for address in &addresses {
            until("the Service answers", async || Ok(page_at(address).await.is_some_and(|page| page == targets.page)))
                .await?;
        }
        Ok(addresses.into())
    }

    async fn change(
        &self,
        tool: Tool,
        name: &str,
        addresses: Vec<String>,
        change: &Change,
        timeout: Duration,
    ) -> Result<Outcome> {
        let spec = async || Result::Ok(self.rig.services(&self.namespace).get(name).await?.spec);
        let (old_spec, traffic) = (spec().await?, Traffic::start(addresses, PER_SECOND, PATIENCE));
        sleep(BEFORE).await;
        let began = Instant::now();
        match self.write(tool, &change.to.service(name), timeout).await {
            Err(error)
                if !error
                    .downcast_ref()
                    .is_some_and(|status: &tonic::Status| status.code() == Code::DeadlineExceeded) =>
            {
                return Err(error);
            }
            _ => {}
        }
        let returned = Instant::now();
        sleep_until(returned + AFTER).await;
        let requests = traffic.stop().await;
        let later = requests.iter().filter(|request| request.began > returned);
        Ok(Outcome {
            was_written: spec().await? != old_spec,
            requests: requests.len(),
            failed: requests.iter().filter(|request| request.page.is_err()).count(),
            stale: later.filter(|request| request.page.as_ref().ok() == Some(&change.from.page)).count(),
            seconds: (returned - began).as_secs_f64(),
        })
    }

    async fn write(&self, tool: Tool, service: &Value, timeout: Duration) -> Result {
        if tool == Tool::Svcops { self.cut_over(service, timeout).await } else { self.kubectl_apply(service).await }
    }

    async fn cut_over(&self, service: &Value, timeout: Duration) -> Result {
        let request = pb::EnsureServiceRequest {
            namespace: self.namespace.clone(),
            source: Some(Source::Manifest(service.to_string())),
            cutover: Some(pb::Cutover { timeout: timeout.try_into().ok(), ..Default::default() }),
            ..Default::default()
        };
        Ok(self.client.clone().ensure_service(request).await.map(drop)?)
    }

    async fn kubectl_apply(&self, manifest: &Value) -> Result {
        let mut command = Command::new("kubectl");
        command.arg("--kubeconfig").arg(self.rig.plane.join("admin.kubeconfig"));
        command.arg("--cache-dir").arg(self.rig.plane.join("cache"));
        command.args(["--namespace", &self.namespace, "apply", "--filename", "-"]);
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::null()).spawn()?;
        child.stdin.take().ok_or("no stdin")?.write_all(manifest.to_string().as_bytes()).await?;
        if child.wait().await?.success() { Ok(()) } else { Err("kubectl apply has failed".into()) }
    }
}
