//! The releases in `benches/releases`, whose `kinds.yaml` explains their form.

use serde::Deserialize;

use super::object::Object;
use crate::Result;

const BROKEN: &str = include_str!("../../releases/broken.yaml");
const HEALTHY: &str = include_str!("../../releases/healthy.yaml");

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Release {
    pub name: String,
    /// Its label, which is the file that it is in.
    #[serde(skip)]
    pub healthy: bool,
    pub ships: Vec<Object>,
    pub before: Option<Earlier>,
    pub meanwhile: Option<String>,
    pub words: Option<String>,
    #[serde(default)]
    pub unused: Vec<String>,
    pub page: Option<String>,
    pub no_sign: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Earlier {
    pub ships: Vec<Object>,
    pub once: String,
}

impl Release {
    pub fn label(&self) -> &'static str {
        if self.healthy { "healthy" } else { "broken" }
    }
}

/// The releases with these names, or all if none is given.
pub fn load(names: &[&str]) -> Result<Vec<Release>> {
    let mut releases = Vec::new();
    for (text, healthy) in [(BROKEN, false), (HEALTHY, true)] {
        let listed: Vec<Release> = serde_saphyr::from_str(text).map_err(|error| error.to_string())?;
        releases.extend(listed.into_iter().map(|release| Release { healthy, ..release }));
    }
    let known: Vec<&str> = releases.iter().map(|release| release.name.as_str()).collect();
    if let Some(name) = names.iter().find(|name| !known.contains(name)) {
        return Err(format!("there is no release '{name}', only {}", known.join(", ")).into());
    }
    releases.retain(|release| names.is_empty() || names.contains(&release.name.as_str()));
    Ok(releases)
}
