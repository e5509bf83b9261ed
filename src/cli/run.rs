//! What every command that calls the API has in common: its output, its connection, and how it is interrupted.

use std::{process::ExitCode, time::Duration};

use clap::Args;
use tokio::{sync::Notify, time::timeout};

use super::{
    connect::{Connection, ConnectionFlags},
    exit::Exit,
    failure::{Failure, Result},
    log,
    render::{
        line::Line,
        output::{Format, Output},
    },
    signals::Signals,
};
use crate::model::phrases::some_of;

/// The most that an interrupted command gets to read its answer, once svcops in this process has closed. It is used up
/// only by a call that never answers.
const LAST_WORD: Duration = Duration::from_millis(1500);

/// A command that calls the API.
pub trait Run: Args {
    async fn run(self, connection: &Connection, output: &Output) -> Result<Exit>;
}

#[derive(Args)]
pub struct Invocation<C: Run> {
    #[command(flatten)]
    command: C,
    /// The form of the result
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    output: Format,
    #[command(flatten)]
    connection: ConnectionFlags,
}

impl<C: Run> Invocation<C> {
    pub fn main(self) -> ExitCode {
        log::start();
        let output = Output::new(self.output);
        let outcome = tokio::runtime::Runtime::new().map_err(Failure::new).and_then(|runtime| {
            let outcome = runtime.block_on(self.run_until_interrupted(&output));
            // Dropping the runtime would wait for a look-up of a host's name that nobody needs any more.
            runtime.shutdown_background();
            outcome
        });
        let exit = outcome.unwrap_or_else(|failure| failure.report(&output));
        output.finish(exit)
    }

    async fn run_until_interrupted(self, output: &Output) -> Result<Exit> {
        let mut signals = Signals::listen().map_err(Failure::new)?;
        let connection = Connection::new(self.connection);
        let mut is_interrupted = false;
        let mut command = Box::pin(self.command.run(&connection, output));
        let mut outcome = tokio::select! {
            outcome = &mut command => outcome,
            failure = connection.death() => Err(failure),
            () = signals.first() => {
                is_interrupted = true;
                Err(Failure::new("interrupted").with_exit(Exit::Interrupted))
            }
        };
        let insistence = async {
            if !is_interrupted {
                signals.first().await;
            }
            match connection.recreations() {
                none if none.is_empty() && !is_interrupted => return,
                none if none.is_empty() => {}
                keys => output.note(
                    Line::default()
                        .plain(format!("finishing the re-creation of {}; a second signal stops it", some_of(keys, 5))),
                ),
            }
            signals.second().await;
        };
        let has_ended = Notify::new();
        let closing = async {
            connection.close().await;
            let _ = timeout(LAST_WORD, has_ended.notified()).await;
        };
        // svcops in this process still answers the call that is under way, with what it has written.
        let last_word = async {
            if is_interrupted
                && connection.is_in_process()
                && let Err(failure) = command.await
            {
                outcome = Err(failure.interrupted());
            }
            has_ended.notify_one();
            std::future::pending().await
        };
        tokio::select! {
            () = closing => {}
            () = last_word => {}
            () = insistence => connection.abandon(),
        }
        connection.warnings().iter().for_each(|warning| output.warn(warning));
        outcome.map_err(|failure| connection.advise(failure))
    }
}
