//! The arguments that choose which Services `status` and `wait` are about.

use std::path::PathBuf;

use clap::Args;

use super::{
    connect::Connection,
    failure::Result,
    files::Manifests,
    flags::{Label, SchemeFlag, Sets, label, name, not_empty},
};
use crate::pb;

#[derive(Args)]
pub struct Selection {
    /// The Services' names [default: all in the namespace]
    #[arg(value_name = "NAME", group = "which", value_parser = name)]
    names: Vec<String>,
    /// All of this app's Services
    #[arg(long, group = "which", value_parser = not_empty)]
    app: Option<String>,
    /// The Services that have these labels
    #[arg(short = 'l', long, value_name = "KEY=VALUE", group = "which", value_delimiter = ',', value_parser = label)]
    selector: Vec<Label>,
    /// The Services in this file or folder, or - for standard input; repeatable
    #[arg(short, long, value_name = "PATH", group = "which")]
    filename: Vec<PathBuf>,
    /// Read the folders inside a folder too
    #[arg(short = 'R', long, requires = "filename")]
    recursive: bool,
    #[command(flatten)]
    scheme: SchemeFlag,
}

impl Selection {
    pub async fn sets(self, connection: &Connection) -> Result<Sets> {
        if !self.filename.is_empty() {
            return Ok(Manifests::read(self.filename, self.recursive, connection).await?.sets());
        }
        let set = pb::ServiceSet {
            names: self.names,
            app: self.app.unwrap_or_default(),
            label_scheme: self.scheme.number(),
            selector: self.selector.into_iter().collect(),
        };
        Ok([(connection.namespace().await?, set)].into())
    }
}
