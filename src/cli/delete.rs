//! `svcops delete`: DeleteService for each name, or DeleteAppServices.

use std::time::Duration;

use clap::Args;
use tokio::time::Instant;

use super::{
    connect::{self, ANSWER_TIME, Client, Connection},
    exit::Exit,
    failure::Result,
    flags::{self, SchemeFlag},
    render::{output::Output, results},
    run::Run,
};
use crate::{
    model::{error::Reason, names::Namespace},
    pb,
};

pub const EXAMPLES: &str = "\
Examples:
  svcops delete --app shop --dry-run
  svcops delete frontend --app shop --wait 2m";

/// How many Services an app has is not known beforehand.
const APP_TIME: Duration = Duration::from_secs(600);

#[derive(Args)]
pub struct Delete {
    /// The Services' names [default: all of the app's]
    #[arg(value_name = "NAME", required_unless_present = "app", value_parser = flags::name)]
    names: Vec<String>,
    /// The app that the Services belong to
    #[arg(long, value_parser = flags::not_empty)]
    app: Option<String>,
    #[command(flatten)]
    scheme: SchemeFlag,
    /// Delete a named Service even if it is someone else's
    #[arg(long, requires = "names")]
    force: bool,
    /// Have the cluster check the deletions, but make none
    #[arg(long)]
    dry_run: bool,
    /// Wait this long for finalizers, and exit 1 if they still hold a Service
    #[arg(long, value_name = "TIME", value_parser = flags::duration, conflicts_with = "dry_run")]
    wait: Option<Duration>,
}

impl Run for Delete {
    async fn run(self, connection: &Connection, output: &Output) -> Result<Exit> {
        let namespace = connection.namespace().await?;
        let client = connection.client(self.wait.map(|_| &namespace)).await?;
        let mut response = pb::DeleteAppServicesResponse::default();
        // What was deleted before a failure is reported too.
        let outcome = self.delete(&client, &namespace, &mut response.results).await;
        output.result(&response, results::outcomes(&response.results, self.dry_run));
        // Each name has a result, up to the one that failed.
        if let Some(untried @ [_, ..]) = self.names.get(response.results.len() + 1..) {
            output.warn(format!("not tried: {}", untried.join(", ")));
        }
        outcome.map_err(|failure| failure.hint_for(Reason::NotOwned, "name its app with --app, or add --force"))?;
        if response.results.is_empty() {
            output.warn(format!("the app has no Service in {namespace}"));
        }
        let is_held = response.results.iter().any(|result| result.outcome() == pb::Outcome::Terminating);
        Ok(if is_held && self.wait.is_some() { Exit::No } else { Exit::Yes })
    }
}

impl Delete {
    async fn delete(&self, client: &Client, namespace: &Namespace, results: &mut Vec<pb::ServiceResult>) -> Result<()> {
        let wait = self.wait.unwrap_or_default();
        let end = Instant::now() + wait;
        let time_left = || self.wait.and_then(|_| connect::time_left(end));
        if self.names.is_empty() {
            let request = || pb::DeleteAppServicesRequest {
                namespace: namespace.to_string(),
                app: self.app.clone().unwrap_or_default(),
                label_scheme: self.scheme.number(),
                dry_run: self.dry_run,
                wait: time_left(),
                ..Default::default()
            };
            let call =
                client.call(wait + APP_TIME, request, async |mut api, request| api.delete_app_services(request).await);
            results.extend(call.await?.results);
        }
        for name in &self.names {
            let request = || pb::DeleteServiceRequest {
                namespace: namespace.to_string(),
                name: name.clone(),
                app: self.app.clone().unwrap_or_default(),
                label_scheme: self.scheme.number(),
                force: self.force,
                dry_run: self.dry_run,
                wait: time_left(),
                ..Default::default()
            };
            let call =
                client.call(wait + ANSWER_TIME, request, async |mut api, request| api.delete_service(request).await);
            results.extend(call.await?.result);
        }
        Ok(())
    }
}
