//! `svcops status`: CheckAllReadiness, once for each namespace.

use clap::Args;

use super::{
    connect::{ANSWER_TIME, Connection},
    exit::Exit,
    failure::Result,
    flags::PolicyFlags,
    render::{board::Board, output::Output},
    run::Run,
    selection::Selection,
};
use crate::pb;

pub const EXAMPLES: &str = "\
Examples:
  svcops status
  svcops status -n shop frontend cart
  svcops status -l app.kubernetes.io/instance=shop -o json";

#[derive(Args)]
pub struct Status {
    #[command(flatten)]
    selection: Selection,
    #[command(flatten)]
    policy: PolicyFlags,
}

impl Run for Status {
    async fn run(self, connection: &Connection, output: &Output) -> Result<Exit> {
        let sets = self.selection.sets(connection).await?;
        let client = connection.client(sets.keys()).await?;
        let mut board = Board::new(&sets);
        for (namespace, set) in &sets {
            let request = || pb::CheckAllReadinessRequest {
                namespace: namespace.to_string(),
                services: Some(set.clone()),
                policy: Some(self.policy.policy()),
            };
            let response = client
                .call(ANSWER_TIME, request, async |mut api, request| api.check_all_readiness(request).await)
                .await?;
            board.update(namespace, response.services, true);
        }
        output.result(&board.message(), board.report());
        Ok(board.exit())
    }
}
