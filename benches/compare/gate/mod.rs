//! Who tells a broken release from a healthy one, and how soon? On real Nodes.
//!
//! Each `release` has a `trial`: Helm ships it once, every `judge` looks at the same Pods, and `truth` finds out whether it
//! works, to check its label. `score` makes the tables.

mod judge;
mod object;
mod release;
mod request;
mod score;
mod trial;
mod truth;

use std::time::Duration;

use futures::{StreamExt, stream};
use tokio::time::sleep;

use crate::{Result, figures::at_most, measure::progress, report::Report, rig::Rig};

#[derive(Clone, Copy)]
pub struct Plan {
    /// The same for every judge.
    timeout: Duration,
    /// How long a release must stay sound to be called healthy. No broken one runs for as long between its failures.
    proof: Duration,
    /// All, if none is named.
    releases: &'static [&'static str],
}

pub const FULL: Plan = Plan { timeout: Duration::from_secs(90), proof: Duration::from_secs(20), releases: &[] };
pub const TINY: Plan =
    Plan { timeout: Duration::from_secs(30), proof: Duration::from_secs(5), releases: &["exits-at-once", "plain"] };

const AT_ONCE: usize = 14;
/// Between two trials' starts. Pods that all start together are slow, on a small machine, and the times would show that.
const GAP: Duration = Duration::from_secs(2);

pub async fn run(rig: &Rig, only: &[String], report: &mut Report) -> Result {
    let named: Vec<&str> = only.iter().map(String::as_str).collect();
    let releases = release::load(if named.is_empty() { rig.size.gate.releases } else { &named })?;

    let _traefik = truth::start_traefik(rig)?;
    let turnstile = &tokio::sync::Mutex::new(());
    let mut running = stream::iter(&releases)
        .map(async |release| {
            let turn = turnstile.lock().await;
            sleep(GAP).await;
            drop(turn);
            trial::run(rig, release).await.map_err(|error| format!("{}: {error}", release.name))
        })
        .buffer_unordered(AT_ONCE);

    let (mut trials, mut failures) = (Vec::new(), Vec::new());
    while let Some(result) = running.next().await {
        match result {
            Ok(trial) => trials.push(trial),
            Err(error) => failures.push(error),
        }
        progress(&format!("Releases judged: {} of {}", trials.len() + failures.len(), releases.len()));
    }
    progress("");
    trials.sort_by_key(|trial| releases.iter().position(|release| release.name == trial.release.name));

    for trial in &trials {
        let faults = score::faults(trial);
        if !faults.is_empty() || !only.is_empty() {
            for verdict in trial.verdicts_of_svcops() {
                eprintln!("--- {}, {}:\n{}", trial.release.name, verdict.judge, verdict.output);
            }
        }
        failures.extend(faults);
    }
    report.table(&score::by_release(&trials));
    report.table(&score::by_judge(&trials));
    if let Some(later) = score::later_than_helm(&trials) {
        let [least, median, most] = later.spread();
        report.figures.add(
            "`svcops wait -f` on healthy releases that have readiness probes and never crash",
            format!("{median:.1} s after Helm at the median of {} ({least:.1} to {most:.1})", later.0.len()),
            Vec::from_iter(only.is_empty().then(|| at_most(10.0, "s", median))),
        );
    }
    if failures.is_empty() {
        return Ok(());
    }
    eprintln!("{}\n", failures.join("\n"));
    Err("see the list above the tables".into())
}
