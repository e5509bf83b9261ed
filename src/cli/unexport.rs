//! `svcops unexport`: UnexportService.

use clap::Args;

use super::{
    connect::{ANSWER_TIME, Connection},
    exit::Exit,
    failure::Result,
    flags,
    render::{
        line::{Line, Tone},
        output::Output,
        results,
    },
    run::Run,
};
use crate::pb;

pub const EXAMPLES: &str = "\
Examples:
  svcops unexport -n shop frontend";

#[derive(Args)]
pub struct Unexport {
    /// The Service's name. The Service itself stays
    #[arg(value_parser = flags::name)]
    name: String,
}

impl Run for Unexport {
    async fn run(self, connection: &Connection, output: &Output) -> Result<Exit> {
        let namespace = connection.namespace().await?;
        let client = connection.client([]).await?;
        let request = || pb::UnexportServiceRequest { namespace: namespace.to_string(), name: self.name.clone() };
        let response =
            client.call(ANSWER_TIME, request, async |mut api, request| api.unexport_service(request).await).await?;
        let line = Line::of(Tone::Plain, format!("{}  export {}", self.name, results::word(response.outcome())));
        output.result(&response, vec![line]);
        Ok(Exit::Yes)
    }
}
