//! The command lines and the call that are compared.

use std::{path::Path, time::Duration};

use futures::future::try_join_all;
use svcops::pb;
use tokio::{process::Command, time::Instant};
use tonic::Code;

use super::{Plan, release::Release, request::silent_object};
use crate::{
    Result,
    rig::{Client, Rig},
};

#[derive(Clone, Copy, PartialEq)]
pub enum Judge {
    /// `svcops wait`, with these flags.
    Svcops(&'static [&'static str]),
    /// AwaitAllReady on the manifest, with no policy.
    Api,
    Helm,
    Kubectl,
}

/// It must be right on every release whose fault leaves a sign. svcops' other judges must only never fail a healthy one.
pub const MAIN: Judge = Judge::Svcops(&[]);
pub const JUDGES: &[Judge] = &[MAIN, Judge::Svcops(&["--fail-fast", "20s"]), Judge::Api, Judge::Helm, Judge::Kubectl];

/// A release on its way into a namespace.
pub struct Case<'a> {
    pub release: &'a Release,
    pub namespace: &'a str,
    pub chart: &'a Path,
    pub manifest: &'a Path,
    /// Of a server for this namespace.
    pub client: Client,
    pub plan: Plan,
}

pub struct Verdict {
    pub judge: Judge,
    /// Nothing, if the judge could not tell.
    pub passed: Option<bool>,
    pub given: Instant,
    pub output: String,
    /// What did not answer at the moment when svcops passed a healthy release.
    pub silent: Option<String>,
}

impl Judge {
    pub fn is_svcops(self) -> bool {
        matches!(self, Self::Svcops(_) | Self::Api)
    }

    pub async fn judge(self, rig: &Rig, case: &Case<'_>) -> Result<Verdict> {
        let (passed, output) = match self {
            Self::Svcops(flags) => run(vec![svcops_wait(flags, case.manifest)], case).await?,
            Self::Api => await_all_ready(case).await?,
            Self::Helm => {
                let mut command = helm_upgrade(case.chart);
                command.args(["--wait", "--wait-for-jobs"]);
                run(vec![command], case).await?
            }
            Self::Kubectl => {
                let workloads = case.release.ships.iter().filter(|object| object.rolls_out());
                run(workloads.map(|workload| rollout_status(&workload.to_string())).collect(), case).await?
            }
        };
        let given = Instant::now();
        let must_answer = self.is_svcops() && case.release.healthy && passed == Some(true);
        let silent = if must_answer { silent_object(rig, case).await? } else { None };
        Ok(Verdict { judge: self, passed, given, output, silent })
    }
}

/// Whether all the commands passed, and what they printed.
async fn run(commands: Vec<Command>, case: &Case<'_>) -> Result<(Option<bool>, String)> {
    let outputs = try_join_all(commands.into_iter().map(async |mut command| {
        command.args(["--namespace", case.namespace, "--timeout", &seconds(case.plan.timeout)]);
        command.kill_on_drop(true).output().await
    }))
    .await?;
    // svcops exits with 2 when it cannot tell. The others have only 1 for that too, and get the benefit of the doubt.
    let told = outputs.iter().all(|output| matches!(output.status.code(), Some(0 | 1)));
    let printed = outputs.iter().flat_map(|output| [&output.stderr, &output.stdout]);
    Ok((
        told.then(|| outputs.iter().all(|output| output.status.success())),
        printed.map(|bytes| String::from_utf8_lossy(bytes)).collect(),
    ))
}

async fn await_all_ready(case: &Case<'_>) -> Result<(Option<bool>, String)> {
    let request = pb::AwaitAllReadyRequest {
        namespace: case.namespace.into(),
        services: Some(pb::ServiceSet { manifest: std::fs::read_to_string(case.manifest)?, ..Default::default() }),
        timeout: Some(case.plan.timeout.try_into()?),
        policy: None,
    };
    Ok(match case.client.clone().await_all_ready(request).await {
        Ok(_) => (Some(true), "READY".into()),
        Err(status) => ((status.code() == Code::DeadlineExceeded).then_some(false), status.message().into()),
    })
}

fn svcops_wait(flags: &[&str], manifest: &Path) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_svcops"));
    command.args(["wait", "--log-lines=5"]).args(flags).arg("-f").arg(manifest);
    command.env_remove("RUST_LOG").env_remove("SVCOPS_SERVER");
    command
}

fn rollout_status(workload: &str) -> Command {
    let mut command = Command::new("kubectl");
    command.args(["rollout", "status", workload]);
    command
}

pub fn helm_upgrade(chart: &Path) -> Command {
    let mut command = Command::new("helm");
    command.args(["upgrade", "--install", "release"]).arg(chart);
    command
}

fn seconds(time: Duration) -> String {
    format!("{}s", time.as_secs())
}

impl std::fmt::Display for Judge {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self {
            Self::Svcops(flags) => write!(formatter, "`{}`", [&["svcops wait -f"], *flags].concat().join(" ")),
            Self::Api => write!(formatter, "AwaitAllReady"),
            Self::Helm => write!(formatter, "`helm --wait --wait-for-jobs`"),
            Self::Kubectl => write!(formatter, "`kubectl rollout status`"),
        }
    }
}
