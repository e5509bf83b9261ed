//! `svcops find`: FindAppService.

use clap::{ArgGroup, Args};

use super::{
    connect::{ANSWER_TIME, Connection},
    exit::Exit,
    failure::Result,
    flags::{self, Label, SchemeFlag},
    render::{
        address,
        line::{Line, Tone},
        output::Output,
    },
    run::Run,
};
use crate::pb;

pub const EXAMPLES: &str = "\
Examples:
  svcops find --app shop
  curl \"$(svcops find -l app=frontend --address)\"";

#[derive(Args)]
#[command(group(ArgGroup::new("which").required(true)))]
pub struct Find {
    /// The app whose main Service to find
    #[arg(long, group = "which", value_parser = flags::not_empty)]
    app: Option<String>,
    /// Or the labels that the Service has
    #[arg(short = 'l', long, value_name = "KEY=VALUE", group = "which", value_delimiter = ',', value_parser = flags::label)]
    selector: Vec<Label>,
    #[command(flatten)]
    scheme: SchemeFlag,
    /// Print only the most useful address
    #[arg(long)]
    address: bool,
}

impl Run for Find {
    async fn run(self, connection: &Connection, output: &Output) -> Result<Exit> {
        let namespace = connection.namespace().await?;
        let client = connection.client([]).await?;
        let request = || pb::FindAppServiceRequest {
            namespace: namespace.to_string(),
            app: self.app.clone().unwrap_or_default(),
            label_scheme: self.scheme.number(),
            selector: self.selector.iter().cloned().collect(),
            ..Default::default()
        };
        let response =
            client.call(ANSWER_TIME, request, async |mut api, request| api.find_app_service(request).await).await?;
        if let Some(lack) = response.service.as_ref().and_then(address::lack) {
            output.note(Line::of(Tone::Warning, "warning: ").plain(lack));
        }
        output.result(&response, response.service.iter().flat_map(|service| self.lines(service)).collect());
        Ok(Exit::Yes)
    }
}

impl Find {
    fn lines(&self, service: &pb::Service) -> Vec<Line> {
        let best = address::most_useful(service).unwrap_or_default();
        if self.address {
            return vec![Line::of(Tone::Plain, best)];
        }
        let mut lines = vec![Line::of(Tone::Plain, format!("{}  {best}", service.name))];
        for address in &service.addresses {
            let kind = address.kind().as_str_name().trim_start_matches("ADDRESS_KIND_");
            let line = Line::of(Tone::Dim, format!("{kind:13}  ")).plain(&address.address);
            lines.push(
                line.add(Tone::Dim, format!("  {} {}", address.protocol, address.port_name).trim_end()).indented(4),
            );
        }
        lines
    }
}
