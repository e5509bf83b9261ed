//! The command lines that are compared.

use std::{path::Path, time::Duration};

use futures::future::try_join_all;
use tokio::{process::Command, time::Instant};

use super::{Plan, release::Release};
use crate::Result;

#[derive(Clone, Copy, PartialEq)]
pub enum Judge {
    /// `svcops wait`, with these flags.
    Svcops(&'static [&'static str]),
    Helm,
    Kubectl,
}

/// It must be right on every release. The lesser levels must only never fail a healthy one.
pub const STRICT: Judge = Judge::Svcops(&["--strict"]);
pub const JUDGES: &[Judge] =
    &[STRICT, Judge::Svcops(&["--workloads", "--settle", "10s"]), Judge::Svcops(&[]), Judge::Helm, Judge::Kubectl];

/// A release on its way into a namespace.
pub struct Case<'a> {
    pub release: &'a Release,
    pub namespace: &'a str,
    pub chart: &'a Path,
    pub manifest: &'a Path,
    pub plan: Plan,
}

pub struct Verdict {
    pub judge: Judge,
    /// Nothing, if the judge could not tell.
    pub passed: Option<bool>,
    pub given: Instant,
    pub output: String,
}

impl Judge {
    pub async fn judge(self, case: &Case<'_>) -> Result<Verdict> {
        let outputs = try_join_all(self.commands(case).into_iter().map(async |mut command| {
            command.args(["--namespace", case.namespace, "--timeout", &seconds(case.plan.timeout)]);
            command.kill_on_drop(true).output().await
        }))
        .await?;
        // svcops exits with 2 when it cannot tell. The others have only 1 for that too, and get the benefit of the doubt.
        let told = outputs.iter().all(|output| matches!(output.status.code(), Some(0 | 1)));
        let printed = outputs.iter().flat_map(|output| [&output.stderr, &output.stdout]);
        Ok(Verdict {
            judge: self,
            passed: told.then(|| outputs.iter().all(|output| output.status.success())),
            given: Instant::now(),
            output: printed.map(|bytes| String::from_utf8_lossy(bytes)).collect(),
        })
    }

    fn commands(self, case: &Case) -> Vec<Command> {
        match self {
            Self::Svcops(flags) => {
                let mut command = Command::new(env!("CARGO_BIN_EXE_svcops"));
                command.args(["wait", "--log-lines=5", "--fail-fast", &seconds(case.plan.fail_fast)]).args(flags);
                command.arg("-f").arg(case.manifest).env_remove("RUST_LOG").env_remove("SVCOPS_SERVER");
                vec![command]
            }
            Self::Helm => {
                let mut command = helm_upgrade(case.chart);
                command.args(["--wait", "--wait-for-jobs"]);
                vec![command]
            }
            Self::Kubectl => {
                let status = |workload: String| {
                    let mut command = Command::new("kubectl");
                    command.args(["rollout", "status", &workload]);
                    command
                };
                case.release.ships.iter().filter(|it| it.rolls_out()).map(|it| status(it.to_string())).collect()
            }
        }
    }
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
            Self::Svcops(flags) => write!(formatter, "`{}`", [&["svcops wait"], *flags].concat().join(" ")),
            Self::Helm => write!(formatter, "`helm --wait --wait-for-jobs`"),
            Self::Kubectl => write!(formatter, "`kubectl rollout status`"),
        }
    }
}
