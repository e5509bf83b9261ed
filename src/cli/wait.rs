//! `svcops wait`: WatchAllReadiness, shown as it goes.

use std::{cell::RefCell, time::Duration};

use clap::Args;
use tokio::time::{Instant, MissedTickBehavior, interval};

use super::{
    connect::{Client, Connection},
    exit::Exit,
    failure::{Failure, Result},
    flags::{self, PolicyFlags},
    release::{MemberFlags, Release},
    render::{board::Board, output::Output, progress::Progress},
    run::Run,
    selection::Selection,
};
use crate::{model::error::Reason, pb};

pub const EXAMPLES: &str = "\
Examples:
  kubectl apply -f release.yaml && svcops wait -f release.yaml
  svcops wait -n shop frontend cart Job/migrate --timeout 2m
  helm get manifest shop | svcops wait -f -
  svcops wait frontend --reach=/healthz";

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
    pub timeout: Duration,
    /// Give up once a crash, a bad image or the like has lasted this long; 0 for never
    #[arg(long, value_name = "TIME", default_value = "60s", value_parser = flags::duration)]
    fail_fast: Duration,
    #[command(flatten)]
    pub members: MemberFlags,
    #[command(flatten)]
    policy: PolicyFlags,
}

impl Run for Wait {
    async fn run(self, connection: &Connection, output: &Output) -> Result<Exit> {
        let release = self.selection.release(&self.flags.members, &self.flags.policy, connection).await?;
        let client = connection.client(&release.namespaces).await?;
        self.flags.wait(&client, &release, Instant::now() + self.flags.timeout, output).await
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
    pub fn policy(&self) -> pb::ReadinessPolicy {
        pb::ReadinessPolicy { fail_fast: flags::proto(self.fail_fast), ..self.policy.policy() }
    }

    /// Shows the verdicts that a cutover has failed on as a wait would, so that its message need only say what became of the write.
    pub fn explain_cutover(&self, failure: Failure, release: &Release, output: &Output) -> Failure {
        let Some(laggards) = failure.laggards() else { return failure.with_the_way_out() };
        let mut board = Board::new(release.namespaces.len() > 1);
        board.update(laggards, true);
        output.result(&board.message(), board.short_report());
        output.hint(self.policy.hint_for_logs().filter(|_| board.may_have_logs()));
        failure.without_the_verdicts()
    }

    pub async fn wait(&self, client: &Client, release: &Release, end: Instant, output: &Output) -> Result<Exit> {
        let started = Instant::now();
        let board = RefCell::new(Board::new(release.namespaces.len() > 1).about_routes(release.is_about_routes));
        let request = pb::WatchAllReadinessRequest {
            namespace: release.namespace.to_string(),
            services: Some(release.set.clone()),
            policy: Some(release.policy(self.policy())),
            timeout: None,
        };
        let receive = |verdicts, is_complete| {
            let is_first = board.borrow().is_empty();
            board.borrow_mut().update(verdicts, is_complete);
            output.hint(board.borrow().where_it_looked().filter(|_| is_first));
        };
        let mut unfinished = Unfinished { board: &board, output: Some(output) };
        let outcome = tokio::select! {
            outcome = client.watch(request, end, receive) => outcome,
            never = show_progress(&board) => match never {},
        };
        if !outcome.as_ref().is_err_and(|failure| failure.reason() == Some(Reason::ShuttingDown)) {
            unfinished.output = None;
        }
        let board = board.borrow();
        let Err(failure) = outcome else {
            output.result(&board.message(), board.report());
            output.unchecked(release, board.absent(&release.optional));
            return Ok(Exit::Yes);
        };
        let ending = match failure.reason() {
            Some(Reason::NotReady) => "timed out",
            Some(Reason::Stuck) => "gave up",
            Some(Reason::ReachRefused) => {
                return Err(failure
                    .with_hint("with no --server, this process connects; --skip and --reach-kind choose to what"));
            }
            _ => return Err(failure.with_the_way_out()),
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
