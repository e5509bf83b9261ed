//! `svcops status`: CheckAllReadiness.

use clap::Args;

use super::{
    connect::{ANSWER_TIME, Client, Connection},
    exit::Exit,
    failure::{Failure, Result},
    flags::PolicyFlags,
    release::MemberFlags,
    render::{board::Board, output::Output},
    run::Run,
    selection::Selection,
};
use crate::pb;

pub const EXAMPLES: &str = "\
Examples:
  svcops status
  svcops status -A --workloads
  svcops status -n shop frontend cart
  svcops status -l app.kubernetes.io/instance=shop -o json";

#[derive(Args)]
pub struct Status {
    #[command(flatten)]
    selection: Selection,
    /// Look at every namespace
    #[arg(short = 'A', long, conflicts_with_all = ["names", "filename", "namespace"])]
    all_namespaces: bool,
    #[command(flatten)]
    members: MemberFlags,
    #[command(flatten)]
    policy: PolicyFlags,
}

impl Run for Status {
    async fn run(self, connection: &Connection, output: &Output) -> Result<Exit> {
        let release = self.selection.release(&self.members, &self.policy, connection).await?;
        let client = match self.all_namespaces {
            true => connection.client_for_all_namespaces().await?,
            false => connection.client(&release.namespaces).await?,
        };
        let request = pb::CheckAllReadinessRequest {
            namespace: if self.all_namespaces { String::new() } else { release.namespace.to_string() },
            all_namespaces: self.all_namespaces,
            services: Some(release.set.clone()),
            policy: Some(release.policy(self.policy.policy())),
        };
        let names_namespaces = self.all_namespaces || release.namespaces.len() > 1;
        let mut board = Board::new(names_namespaces).about_routes(release.is_about_routes);
        board.update(check(&client, request).await.map_err(Failure::with_the_way_out)?, true);
        output.result(&board.message(), board.report());
        output.unchecked(&release, board.absent(&release.optional));
        output.hint(self.policy.hint_for_logs().filter(|_| board.may_have_logs()));
        Ok(board.exit())
    }
}

async fn check(client: &Client, request: pb::CheckAllReadinessRequest) -> Result<Vec<pb::Readiness>> {
    let time = if request.all_namespaces { 5 * ANSWER_TIME } else { ANSWER_TIME };
    let call = client.call(time, || request.clone(), async |mut api, request| api.check_all_readiness(request).await);
    Ok(call.await?.services)
}
