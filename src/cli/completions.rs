//! `svcops completions`.

use std::process::ExitCode;

use clap::Args;

use super::{
    exit::Exit,
    render::output::{Format, Output},
};

pub const EXAMPLES: &str = "\
Examples:
  source <(svcops completions bash)
  svcops completions fish >~/.config/fish/completions/svcops.fish";

#[derive(Args)]
pub struct Completions {
    shell: clap_complete::Shell,
}

impl Completions {
    pub fn main(self, mut command: clap::Command) -> ExitCode {
        // The generator panics if it cannot write, so it does not get the pipe itself.
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut command, "svcops", &mut script);
        let output = Output::new(Format::Text);
        output.write(&script);
        output.finish(Exit::Yes)
    }
}
