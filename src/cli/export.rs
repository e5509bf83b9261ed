//! `svcops export`: ExportService.

use std::time::Duration;

use clap::Args;
use tokio::time::Instant;

use super::{
    connect::{self, ANSWER_TIME, Connection},
    exit::Exit,
    failure::Result,
    flags,
    render::{
        line::{Line, Tone},
        output::Output,
    },
    run::Run,
};
use crate::pb;

pub const EXAMPLES: &str = "\
Examples:
  svcops export -n shop frontend --dns-server 10.96.0.10:53
  svcops export frontend --skip-dns

Cluster-set names seldom resolve outside a cluster. From there, use --skip-dns, --dns-server or --server.";

#[derive(Args)]
pub struct Export {
    /// The Service's name
    #[arg(value_parser = flags::name)]
    name: String,
    /// How long to wait; the export stays after a timeout
    #[arg(long, value_name = "TIME", default_value = "100s", value_parser = flags::duration)]
    timeout: Duration,
    /// Do not wait for the name to resolve
    #[arg(long)]
    skip_dns: bool,
    /// Wait until this cluster's controller confirms the export; false needs no sign of it [default: any sign]
    #[arg(long, value_name = "BOOL", require_equals = true, num_args = 0..=1, default_missing_value = "true")]
    require_confirmed: Option<bool>,
    /// For Submariner: resolve the name of this cluster's own address
    #[arg(long, value_name = "ID")]
    cluster_id: Option<String>,
}

impl Run for Export {
    async fn run(self, connection: &Connection, output: &Output) -> Result<Exit> {
        let namespace = connection.namespace().await?;
        let client = connection.client([]).await?;
        let end = Instant::now() + self.timeout;
        let request = || pb::ExportServiceRequest {
            namespace: namespace.to_string(),
            name: self.name.clone(),
            cluster_id: self.cluster_id.clone().unwrap_or_default(),
            timeout: connect::time_left(end),
            skip_dns: self.skip_dns,
            require_confirmed: self.require_confirmed,
        };
        output.note(Line::of(Tone::Dim, format!("exporting {}, for up to {}s", self.name, self.timeout.as_secs())));
        let time = self.timeout + ANSWER_TIME;
        let response = client.call(time, request, async |mut api, request| api.export_service(request).await).await?;
        response.warnings.iter().for_each(|warning| output.warn(warning));
        let line = |export: &pb::Export| {
            let state = export.state().as_str_name().trim_start_matches("EXPORT_STATE_").to_lowercase();
            Line::of(Tone::Plain, format!("{}  {state}  {}  {}", self.name, export.dns_name, export.ips.join(" ")))
        };
        output.result(&response, response.export.iter().map(line).collect());
        Ok(Exit::Yes)
    }
}
