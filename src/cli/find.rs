//! `svcops find`: FindAppService.

use clap::{ArgGroup, Args};

use super::{
    connect::{ANSWER_TIME, Connection},
    exit::Exit,
    failure::{Failure, Result},
    flags::{self, Label, SchemeFlag},
    render::{
        address,
        line::{Line, Tone},
        output::Output,
        routes,
    },
    run::Run,
};
use crate::{
    model::finding::{Named, Warning},
    pb,
};

pub const EXAMPLES: &str = "\
Examples:
  svcops find --app shop
  curl \"$(svcops find -l app=frontend --address)\"
  open \"$(svcops find --app shop --url)\"";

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
    /// Print only the best URL: that of an Ingress or another route, if there is one
    #[arg(long, conflicts_with = "address")]
    url: bool,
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
            routes: !self.address,
            ..Default::default()
        };
        let response =
            client.call(ANSWER_TIME, request, async |mut api, request| api.find_app_service(request).await).await?;
        let Some(service) = &response.service else { return Err(Failure::new("the server's answer has no Service")) };
        let has_route = response.routes.iter().any(|route| !route.url.is_empty());
        if let Some(lack) = address::lack(service).filter(|_| !(self.url && has_route)) {
            output.warn(lack);
        }
        for warning in
            response.warnings.iter().filter(|warning| self.url || warning.reason != Warning::RoutesNotRead.name())
        {
            output.warn(&warning.message);
        }
        let lines = match address::best_url(service, &response.routes) {
            Some(url) if self.url => vec![Line::of(Tone::Plain, url).unbroken()],
            None if self.url => {
                let message = format!(
                    "{} has no URL: no route gives one, and none of its ports for clients speaks HTTP",
                    service.name
                );
                return Err(Failure::new(message).with_hint("--address prints its address").with_exit(Exit::No));
            }
            _ => [self.lines(service), routes::lines(&response.routes, usize::MAX)].concat(),
        };
        output.result(&response, lines);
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
