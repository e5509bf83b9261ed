//! `svcops wait`: WatchAllReadiness, shown as it goes.

use std::{cell::RefCell, time::Duration};

use clap::Args;
use tokio::time::{Instant, MissedTickBehavior, interval};

use super::{
    connect::{Client, Connection},
    exit::Exit,
    failure::Result,
    flags::{self, PolicyFlags},
    release::{MemberFlags, Release},
    render::{board::Board, output::Output, progress::Progress},
    run::Run,
    selection::Selection,
};
use crate::{
    model::{
        error::Reason,
        finding::{Named, Warning},
    },
    pb,
};

pub const EXAMPLES: &str = "\
Examples:
  kubectl apply -f release.yaml && svcops wait -f release.yaml --strict
  svcops wait -n shop frontend cart Job/migrate --timeout 2m
  helm get manifest shop | svcops wait -f - --strict
  svcops wait frontend --reach=/healthz";

const STRICT_SETTLE: Duration = Duration::from_secs(10);
const REDRAW: Duration = Duration::from_millis(100);

#[derive(Args)]
pub struct Wait {
    #[command(flatten)]
    selection: Selection,
    #[command(flatten)]
    flags: WaitFlags,
}

#[derive(Args)]
pub struct WaitFlags {
    /// How long to wait
    #[arg(long, value_name = "TIME", default_value = "10m", value_parser = flags::duration)]
    timeout: Duration,
    /// Give up once a crash, a bad image or the like has lasted this long; 0 for never
    #[arg(long, value_name = "TIME", default_value = "60s", value_parser = flags::duration)]
    fail_fast: Duration,
    /// Do not wait for rollouts, nor for restarts to stop: any ready Pod is enough
    #[arg(long, conflicts_with_all = ["workloads", "strict"])]
    no_rollout: bool,
    /// Also wait until the ready endpoints have stayed the same for this long
    #[arg(long, value_name = "TIME", value_parser = flags::duration)]
    settle: Option<Duration>,
    #[command(flatten)]
    pub members: MemberFlags,
    #[command(flatten)]
    policy: PolicyFlags,
}

impl Run for Wait {
    async fn run(self, connection: &Connection, output: &Output) -> Result<Exit> {
        let release = self.selection.release(&self.flags.members, connection).await?;
        let client = connection.client(&release.namespaces).await?;
        self.flags.wait(&client, &release, output).await
    }
}

/// Prints what is known if the wait is dropped before its end, as it is on a signal.
struct Unfinished<'a> {
    board: &'a RefCell<Board>,
    output: Option<&'a Output>,
}

impl Drop for Unfinished<'_> {
    fn drop(&mut self) {
        let board = self.board.borrow();
        if let Some(output) = self.output.filter(|_| !board.is_empty()) {
            output.result(&board.message(), board.short_report());
        }
    }
}

impl WaitFlags {
    fn settle(&self) -> Option<Duration> {
        self.settle.or(self.members.strict.then_some(STRICT_SETTLE))
    }

    fn policy(&self) -> pb::ReadinessPolicy {
        let mut policy = self.policy.policy(self.members.strict);
        policy.fail_fast = flags::proto(self.fail_fast);
        policy.settle = self.settle().and_then(flags::proto);
        if !self.no_rollout {
            policy
                .block_on
                .extend([Warning::RolloutIncomplete, Warning::Restarting].map(|warning| warning.name().into()));
        }
        policy
    }

    pub async fn wait(&self, client: &Client, release: &Release, output: &Output) -> Result<Exit> {
        let started = Instant::now();
        let board = RefCell::new(Board::new(release.namespaces.len() > 1).about_routes(release.is_about_routes));
        let request = pb::WatchAllReadinessRequest {
            namespace: release.namespace.to_string(),
            services: Some(release.set.clone()),
            policy: Some(release.policy(self.policy())),
            timeout: None,
        };
        let receive = |verdicts, is_complete| board.borrow_mut().update(verdicts, is_complete);
        let mut unfinished = Unfinished { board: &board, output: Some(output) };
        let outcome = tokio::select! {
            outcome = client.watch(request, started + self.timeout, receive) => outcome,
            never = show_progress(&board) => match never {},
        };
        if !outcome.as_ref().is_err_and(|failure| failure.reason() == Some(Reason::ShuttingDown)) {
            unfinished.output = None;
        }
        let board = board.borrow();
        let Err(failure) = outcome else {
            output.result(&board.message(), board.report());
            output.unchecked(release, board.absent(&release.optional));
            if let Some(settle) = self.settle().filter(|settle| !settle.is_zero() && started.elapsed() >= self.timeout)
            {
                output.warn(format!("ready at the timeout, so it may not have lasted {settle:?}; raise --timeout"));
            }
            return Ok(Exit::Yes);
        };
        let ending = match failure.reason() {
            Some(Reason::NotReady) => "timed out",
            Some(Reason::Stuck) => "gave up",
            Some(Reason::ReachRefused) => {
                return Err(failure
                    .with_hint("with no --server, this process connects; --skip and --reach-kind choose to what"));
            }
            _ if self.no_rollout
                || self.members.has_workloads()
                || release.is_about_routes
                || self.policy.reaches() =>
            {
                return Err(failure);
            }
            _ => return Err(failure.hint_for(Reason::Forbidden, "with --no-rollout, workloads need not be readable")),
        };
        // The stream has sent every verdict in full, where the error has room for only a few.
        output.result(&board.message(), board.short_report());
        output.unchecked(release, board.absent(&release.optional));
        output.hint(self.policy.hint_for_logs().filter(|_| board.may_have_logs()));
        let message = format!("{ending} after {}s with {}", started.elapsed().as_secs(), board.tally());
        let exit = if board.exit() == Exit::CannotTell { Exit::CannotTell } else { Exit::No };
        Err(failure.with_message(message).with_exit(exit))
    }
}

async fn show_progress(board: &RefCell<Board>) -> std::convert::Infallible {
    let mut progress = Progress::new();
    let mut ticks = interval(REDRAW);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        ticks.tick().await;
        progress.show(&board.borrow());
    }
}
