//! `svcops diff`: a dry run of EnsureAppServices.

use std::time::Duration;

use clap::Args;

use super::{
    apply::{EnsureFlags, ensure},
    connect::Connection,
    exit::Exit,
    failure::Result,
    render::{changes, output::Output},
    run::Run,
};
use crate::pb;

pub const EXAMPLES: &str = "\
Examples:
  svcops diff -f services.yaml --app shop
  helm template shop ./chart | svcops diff -f - --app shop --prune

Exit status: 0 if nothing differs, 1 if something does, and 2 for any error.";

#[derive(Args)]
pub struct Diff {
    #[command(flatten)]
    ensure: EnsureFlags,
}

impl Run for Diff {
    async fn run(self, connection: &Connection, output: &Output) -> Result<Exit> {
        let manifests = self.ensure.read(connection).await?;
        let client = connection.client([]).await?;
        // A diff shows the risks beside the changes, where `protect` would refuse them.
        let request =
            pb::EnsureAppServicesRequest { dry_run: true, protect: Some(false), ..self.ensure.request(&manifests) };
        // Scripts take 1 for "differs" and go on, so a refusal must not look the same.
        let response = ensure(&client, || request.clone(), Duration::ZERO, &manifests, output)
            .await
            .map_err(|failure| failure.with_exit(Exit::CannotTell))?;
        output.result(&response, changes::diff(&response.results));
        let is_same = response.results.iter().all(|result| result.outcome() == pb::Outcome::Unchanged);
        Ok(if is_same { Exit::Yes } else { Exit::No })
    }
}
