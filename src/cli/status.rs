//! `svcops status`: CheckAllReadiness, once for each namespace or once for them all.

use std::collections::BTreeMap;

use clap::Args;

use super::{
    connect::{ANSWER_TIME, Client, Connection, check_level},
    exit::Exit,
    failure::{Failure, Result},
    flags::PolicyFlags,
    release::MemberFlags,
    render::{board::Board, output::Output},
    run::Run,
    selection::Selection,
};
use crate::{model::names::Namespace, pb};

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
        let release = self.selection.release(&self.members, connection).await?;
        let client = match self.all_namespaces {
            true => connection.client_for_all_namespaces().await?,
            false => connection.client(release.sets.keys()).await?,
        };
        let needs_current_server = release.is_beyond_older_servers || self.policy.is_beyond_older_servers();
        let mut verdicts: BTreeMap<Namespace, Vec<pb::Readiness>> = BTreeMap::new();
        for (namespace, set) in &release.sets {
            let request = pb::CheckAllReadinessRequest {
                namespace: if self.all_namespaces { String::new() } else { namespace.to_string() },
                all_namespaces: self.all_namespaces,
                services: Some(set.clone()),
                policy: Some(release.policy_in(namespace, self.policy.policy(self.members.strict))),
            };
            for verdict in check(&client, request, needs_current_server).await? {
                // An older server names none.
                let own = Namespace::new(&verdict.namespace).unwrap_or_else(|_| namespace.clone());
                verdicts.entry(own).or_default().push(verdict);
            }
        }
        let mut board =
            Board::new(&release.sets).about_routes(release.is_about_routes).naming_namespaces(self.all_namespaces);
        verdicts.into_iter().for_each(|(namespace, verdicts)| board.update(&namespace, verdicts, true));
        output.result(&board.message(), board.report());
        output.unchecked(&release, board.absent());
        Ok(board.exit())
    }
}

async fn check(
    client: &Client,
    request: pb::CheckAllReadinessRequest,
    needs_current_server: bool,
) -> Result<Vec<pb::Readiness>> {
    let time = if request.all_namespaces { 5 * ANSWER_TIME } else { ANSWER_TIME };
    let call = client.call(
        time,
        || request.clone(),
        async |mut api, request| {
            let response = api.check_all_readiness(request).await?;
            check_level(response.metadata(), needs_current_server).map(|()| response)
        },
    );
    let too_old = |failure: Failure| match request.all_namespaces && failure.is_about_field("namespace") {
        true => failure.with_message("the server is too old to look at every namespace".into()),
        false => failure,
    };
    Ok(call.await.map_err(too_old)?.services)
}
