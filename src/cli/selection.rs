//! The arguments that choose what `status` and `wait` are about.

use std::path::PathBuf;

use clap::Args;

use super::{
    connect::Connection,
    failure::Result,
    files::{Manifests, Purpose},
    flags::{Label, PolicyFlags, SchemeFlag, label, name, not_empty},
    release::{MemberFlags, Release},
};
use crate::pb;

#[derive(Args)]
pub struct Selection {
    /// Services by name, or objects such as Job/migrate [default: all Services in the namespace]
    #[arg(value_name = "NAME", group = "which", value_parser = name, conflicts_with = "workloads")]
    names: Vec<String>,
    /// All of this app's Services
    #[arg(long, group = "which", value_parser = not_empty)]
    app: Option<String>,
    /// Those that have these labels
    #[arg(short = 'l', long, value_name = "KEY=VALUE", group = "which", value_delimiter = ',', value_parser = label)]
    selector: Vec<Label>,
    /// Those in this file or folder, or - for standard input; repeatable
    #[arg(short, long, value_name = "PATH", group = "which")]
    filename: Vec<PathBuf>,
    /// Read the folders inside a folder too
    #[arg(short = 'R', long, requires = "filename")]
    recursive: bool,
    #[command(flatten)]
    scheme: SchemeFlag,
}

impl Selection {
    pub async fn release(self, flags: &MemberFlags, policy: &PolicyFlags, connection: &Connection) -> Result<Release> {
        // Files and labels say what a release is made of, so they select every kind. A namespace or names do not.
        let is_a_release = !self.filename.is_empty() || self.app.is_some() || !self.selector.is_empty();
        let flags = &flags.with_every_kind(is_a_release && !policy.no_rollout);
        if !self.filename.is_empty() {
            return Manifests::read(self.filename, self.recursive, Purpose::Judge, connection).await?.release(flags);
        }
        let (objects, names): (Vec<String>, Vec<String>) = self.names.into_iter().partition(|name| name.contains('/'));
        let set = pb::ServiceSet {
            no_services: names.is_empty() && !objects.is_empty(),
            names,
            objects,
            app: self.app.unwrap_or_default(),
            label_scheme: self.scheme.number(),
            selector: self.selector.into_iter().collect(),
            ..Default::default()
        };
        Ok(flags.release_in(connection.namespace().await?, set))
    }
}
