//! Compares svcops with the code that it replaces, on a real control plane. Run it with `scripts/bench`.
//!
//! This process is the load generator. svcops and the control plane are processes of their own.

mod apps;
mod bare_front;
mod baselines;
mod cached;
mod catalogue;
mod churn;
mod command;
mod cutover;
mod deployment;
mod ensure;
mod figures;
#[path = "../../tests/e2e/support/front.rs"]
mod front;
mod gate;
mod json;
mod measure;
mod memory;
mod overload;
mod process;
mod reach;
mod report;
mod rig;
mod scale;
mod sets;
#[path = "../../tests/e2e/support/traffic.rs"]
mod traffic;
#[path = "../../tests/e2e/support/upload.rs"]
mod upload;
mod wait_costs;
mod waits;

use std::time::Duration;

use clap::{Parser, ValueEnum};

use crate::{report::Report, rig::Rig};

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

// The baselines get the same allocator as svcops.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[derive(Parser)]
#[command(name = "scripts/bench", bin_name = "scripts/bench")]
struct Arguments {
    /// Run only these parts [default: all]
    parts: Vec<Part>,
    /// Run at a size that shows only that the benchmark works
    #[arg(long)]
    tiny: bool,
    /// How many times each contender is measured [default: 15]
    #[arg(long)]
    rounds: Option<std::num::NonZeroUsize>,
    /// Ship only these releases in the `gate` part, and show what svcops said of them
    #[arg(long, value_name = "RELEASE,...", value_delimiter = ',')]
    only: Vec<String>,
    /// Run only the parts on real Nodes: this process is beside a cluster with real Nodes
    #[arg(long, hide = true)]
    on_nodes: bool,
    /// Be the half of the `reach` part that runs on a Node, for this namespace
    #[arg(long, hide = true)]
    reach_from_here: Option<String>,
    /// Be the plain kube reflector that the `scale` part compares with
    #[arg(long, hide = true)]
    reflect: Option<String>,
    /// Be the bare gRPC front that the `unchanged` part compares with
    #[arg(long, hide = true)]
    bare_front: bool,
    /// Passed by `cargo bench`
    #[arg(long, hide = true)]
    bench: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
enum Part {
    /// EnsureService with nothing to change
    Unchanged,
    /// The same as JSON
    Json,
    /// EnsureService with a new port
    Changed,
    /// The same, with the API server 10 ms away
    Distant,
    /// EnsureService with `known_version`
    Known,
    /// `--auth caller` with TLS
    Caller,
    /// EnsureAppServices
    Batch,
    /// DeleteAppServices
    Delete,
    /// FindAppService, live and from the index
    Find,
    /// `svcops status` against `kubectl get service`
    Status,
    /// How soon AwaitReady answers
    Latency,
    /// AwaitAllReady
    Sets,
    /// CheckReadiness among many Pods
    Inspection,
    /// `svcops wait` during a rollout: its requests, and how soon it answers
    Rollout,
    /// One blocked wait for each app of a namespace
    Blocked,
    /// The cost of many open waits
    Waits,
    /// More calls than can be served, and noisy tenants
    Overload,
    /// A quiet tenant's reads beside a flood of writes
    Flood,
    /// Every input that costs memory, at once
    Memory,
    /// Memory while Services come and go (10 minutes)
    Churn,
    /// Syncing and searching a large cluster
    Scale,
    /// Many WatchServices streams over a large cluster
    Catalogue,
    /// `svcops wait` for a large namespace
    Namespace,
    /// The first request after a plain wait, and after one with `reach` (real Nodes: it needs root)
    Reach,
    /// Good and bad changes under traffic, against `kubectl apply` (real Nodes: it needs root)
    Cutover,
    /// Verdicts on broken and healthy releases, against Helm's and kubectl's (real Nodes: it needs root)
    Gate,
}

#[derive(Clone, Copy)]
pub struct Size {
    rounds: usize,
    /// How long each contender runs in each round.
    turn: Duration,
    callers: usize,
    /// The Services of one app.
    app: usize,
    /// The Services of a large cluster, and the open waits on a tenth as many.
    large: usize,
    /// Timed changes in each round of the `latency` part, and timed rollouts.
    trials: usize,
    /// How long a blocked wait's requests are counted.
    minute: Duration,
    churn: Duration,
    /// How long Pods have run before a plain wait for them is timed.
    settled: Duration,
    gate: gate::Plan,
}

const FULL: Size = Size {
    rounds: 15,
    turn: Duration::from_millis(1500),
    callers: 32,
    app: 100,
    large: 10_000,
    trials: 11,
    minute: Duration::from_secs(60),
    churn: Duration::from_secs(600),
    settled: Duration::from_secs(60),
    gate: gate::FULL,
};
const TINY: Size = Size {
    rounds: 1,
    turn: Duration::from_millis(100),
    callers: 2,
    app: 3,
    large: 30,
    trials: 2,
    minute: Duration::from_secs(1),
    churn: Duration::from_secs(1),
    settled: Duration::ZERO,
    gate: gate::TINY,
};

#[tokio::main]
async fn main() -> Result {
    let arguments = Arguments::parse();
    let Some(plane) = std::env::var_os(if arguments.on_nodes { "SVCOPS_TEST_PLANE" } else { "SVCOPS_BENCH_PLANE" })
    else {
        eprintln!("The benchmark needs a control plane: run scripts/bench.");
        return Ok(());
    };
    let size = if arguments.tiny { TINY } else { FULL };
    let rig =
        Rig::new(plane.into(), Size { rounds: arguments.rounds.map_or(size.rounds, usize::from), ..size }).await?;
    if arguments.bare_front {
        return bare_front::serve(rig.kube).await;
    }
    if let Some(namespace) = arguments.reach_from_here {
        return reach::from_here(&rig, &namespace).await;
    }
    if let Some(namespace) = arguments.reflect {
        return baselines::reflect(&rig, &namespace).await;
    }

    let (mut report, mut failures) = (Report::default(), Vec::new());
    let chosen = |part: &&Part| {
        let is_named = arguments.parts.contains(part) || (**part == Part::Gate && !arguments.only.is_empty());
        matches!(part, Part::Gate | Part::Reach | Part::Cutover) == arguments.on_nodes
            && (is_named || (arguments.parts.is_empty() && arguments.only.is_empty()))
    };
    for &part in Part::value_variants().iter().filter(chosen) {
        // One part's failure does not cost the others' results.
        if let Err(error) = run(part, &rig, &arguments, &mut report).await {
            failures.push(format!("{part:?}: {error}"));
        }
    }
    measure::progress("");
    println!("{}", report.tables());
    if !arguments.tiny {
        failures.extend(report.figures.misses());
    }
    if failures.is_empty() { Ok(()) } else { Err(failures.join("; ").into()) }
}

async fn run(part: Part, rig: &Rig, arguments: &Arguments, report: &mut Report) -> Result {
    match part {
        Part::Unchanged => ensure::unchanged(rig, report).await,
        Part::Json => json::unchanged(rig, report).await,
        Part::Changed => ensure::changed(rig, report).await,
        Part::Distant => ensure::distant(rig, report).await,
        Part::Known => ensure::known(rig, report).await,
        Part::Caller => ensure::as_caller(rig, report).await,
        Part::Batch => apps::batch(rig, report).await,
        Part::Delete => apps::delete(rig, report).await,
        Part::Find => apps::find(rig, report).await,
        Part::Status => command::status(rig, report).await,
        Part::Latency => waits::latency(rig, report).await,
        Part::Sets => sets::all_at_once(rig, report).await,
        Part::Inspection => sets::inspection(rig, report).await,
        Part::Rollout => wait_costs::during_a_rollout(rig, report).await,
        Part::Blocked => wait_costs::of_many_apps(rig, report).await,
        Part::Waits => waits::many(rig, report).await,
        Part::Overload => overload::run(rig, report).await,
        Part::Flood => overload::beside_writes(rig, report).await,
        Part::Memory => memory::run(rig, report).await,
        Part::Churn => churn::run(rig, report).await,
        Part::Scale => scale::run(rig, report).await,
        Part::Catalogue => catalogue::run(rig, report).await,
        Part::Namespace => wait_costs::in_a_large_namespace(rig, report).await,
        Part::Reach => reach::run(rig, arguments.tiny, report).await,
        Part::Cutover => cutover::run(rig, arguments.tiny, report).await,
        Part::Gate => gate::run(rig, &arguments.only, report).await,
    }
}
