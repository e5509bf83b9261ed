//! The command line against kubectl: whole processes, from start to exit.

use svcops::pb::Outcome;
use tokio::{process::Command, time::Instant};

use crate::{
    Result,
    apps::ensure_app,
    ensure::name,
    measure::{milliseconds, rounds, turn},
    report::{Report, Target::*, Unit::*},
    rig::{Rig, until},
};

const RUNS_PER_TURN: u32 = 5;

pub async fn status(rig: &Rig, report: &mut Report) -> Result {
    let namespace = rig.namespace().await?;
    let svcops = rig.svcops(&namespace, &[]).await?;
    ensure_app(&svcops.client().await?, &namespace, 1, Outcome::Created).await?;
    drop(svcops);
    rig.pod(&namespace).await?;
    rig.set_ready(&namespace, true).await?;

    let run = async |program: &str, arguments: &[&str]| {
        let mut command = Command::new(program);
        command.args(arguments).args([&name(0), "--namespace", &namespace]).env_remove("RUST_LOG");
        // kubectl keeps its discovery cache between runs, as it does for its users.
        command.env("KUBECONFIG", rig.plane.join("svcops.kubeconfig")).env("KUBECACHEDIR", rig.plane.join("cache"));
        Result::Ok(command.output().await?.status.success())
    };
    let time = async |program: &str, arguments: &[&str]| {
        let started = Instant::now();
        for _ in 0..RUNS_PER_TURN {
            if !run(program, arguments).await? {
                return Err(format!("{program} failed").into());
            }
        }
        Result::Ok(milliseconds(started.elapsed() / RUNS_PER_TURN))
    };
    let dns = rig.dns_flag()?;
    let binary = env!("CARGO_BIN_EXE_svcops");
    until("the Service is ready", async || run(binary, &["status", "--probe=false", &dns]).await).await?;

    let work = "`svcops status NAME`, in process";
    let turns = [
        turn(async || time(binary, &["status", "--probe=false", &dns]).await),
        turn(async || time("kubectl", &["get", "service"]).await),
    ];
    let [ours, kubectl] = rounds(work, &rig.size, turns).await?;
    report.compare(work, Milliseconds, &ours, [("`kubectl get service NAME`", kubectl, AtLeast(1.0 / 1.5))]);
    Ok(())
}
