//! The `svcops` command.
//!
//! Every command but `serve` is a client of the gRPC API: it turns `flags` and `files` into a request, sends that through
//! `connect`, and shows the answer with `render`. What is ready, risky or different is for the server to say.

mod apply;
mod completions;
mod connect;
mod delete;
mod diff;
mod exit;
mod export;
mod failure;
mod files;
mod find;
mod flags;
mod log;
mod release;
mod render;
mod run;
mod selection;
mod serve;
mod signals;
mod status;
mod steps;
mod unexport;
mod wait;

use std::{path::Path, process::ExitCode};

use clap::{CommandFactory, FromArgMatches, Parser};

use self::run::Invocation;
use crate::server::config::Flags;

const EXAMPLES: &str = "\
Examples:
  svcops status                    What is wrong with this namespace's Services?
  svcops wait -f release.yaml      Gate a deploy
  svcops serve --backend memory    Try the API with no cluster

With no --server, a command uses your kubeconfig, and needs nothing installed on the cluster.
Exit status: 0 yes; 1 no (not ready, differs, not found, refused); 2 could not tell, or bad usage.";

#[derive(Parser)]
#[command(name = "svcops", version, about, long_about = None, after_help = EXAMPLES)]
enum Command {
    /// Say whether Services are ready, and if not, why
    #[command(after_help = status::EXAMPLES)]
    Status(Invocation<status::Status>),
    /// Wait until Services are ready, and print their addresses
    #[command(after_help = wait::EXAMPLES)]
    Wait(Invocation<wait::Wait>),
    /// Create or update the Services in manifests, refusing risky changes
    #[command(after_help = apply::EXAMPLES)]
    Apply(Invocation<apply::Apply>),
    /// Show what apply would change, and what that may break
    #[command(after_help = diff::EXAMPLES)]
    Diff(Invocation<diff::Diff>),
    /// Print an app's Service and its addresses
    #[command(after_help = find::EXAMPLES)]
    Find(Invocation<find::Find>),
    /// Export a Service to its cluster set, and wait for its DNS name
    #[command(after_help = export::EXAMPLES)]
    Export(Invocation<export::Export>),
    /// Withdraw a Service from its cluster set
    #[command(after_help = unexport::EXAMPLES)]
    Unexport(Invocation<unexport::Unexport>),
    /// Delete Services by name, or all of an app's
    #[command(after_help = delete::EXAMPLES)]
    Delete(Invocation<delete::Delete>),
    Serve(Flags),
    /// Print a shell's completion script
    #[command(after_help = completions::EXAMPLES)]
    Completions(completions::Completions),
}

pub fn main() -> ExitCode {
    let matches = Command::command().bin_name(program_name()).get_matches();
    match Command::from_arg_matches(&matches).unwrap_or_else(|error| error.exit()) {
        Command::Status(invocation) => invocation.main(),
        Command::Wait(invocation) => invocation.main(),
        Command::Apply(invocation) => invocation.main(),
        Command::Diff(invocation) => invocation.main(),
        Command::Find(invocation) => invocation.main(),
        Command::Export(invocation) => invocation.main(),
        Command::Unexport(invocation) => invocation.main(),
        Command::Delete(invocation) => invocation.main(),
        Command::Serve(flags) => serve::main(flags),
        Command::Completions(completions) => completions.main(Command::command()),
    }
}

/// kubectl runs `kubectl-svcops` for `kubectl svcops`.
fn program_name() -> &'static str {
    let program = std::env::args_os().next().unwrap_or_default();
    if Path::new(&program).file_stem().is_some_and(|name| name == "kubectl-svcops") {
        "kubectl svcops"
    } else {
        "svcops"
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_flags_are_consistent_and_each_is_documented() {
        Command::command().debug_assert();
        let page = std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/docs/cli.md")).unwrap();
        for command in Command::command().get_subcommands().filter(|command| command.get_name() != "serve") {
            for flag in command.get_arguments().filter_map(|argument| argument.get_long()) {
                assert!(page.contains(&format!("--{flag}")), "docs/cli.md lacks {} --{flag}", command.get_name());
            }
        }
    }
}
