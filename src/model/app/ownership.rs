//! Apps, and whose a Service is.

use std::fmt;

use super::{
    record::{APP_LABEL, RECIPE_LABEL, Record},
    tools,
};
use crate::model::{
    error::{Error, Reason, Result},
    names::{self, Labels},
    phrases::{self, quoted},
    service::{Metadata, Owner},
};

const NAME_LABEL: &str = "app.kubernetes.io/name";
const MANAGED_BY_LABEL: &str = "app.kubernetes.io/managed-by";
const LEGACY_LABEL: &str = "juju-app";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Scheme {
    Svcops,
    Juju,
    JujuLegacy,
}

impl Scheme {
    const ALL: [Self; 3] = [Self::Svcops, Self::Juju, Self::JujuLegacy];

    /// The app that `labels` name under this scheme.
    fn app_in(self, labels: &Labels) -> Option<&str> {
        let name = match self {
            Self::Svcops => labels.get(APP_LABEL),
            Self::Juju => {
                labels.get(NAME_LABEL).filter(|_| labels.get(MANAGED_BY_LABEL).is_some_and(|by| by == "juju"))
            }
            Self::JujuLegacy => labels.get(LEGACY_LABEL),
        };
        name.map(String::as_str).filter(|name| !name.is_empty())
    }

    /// The label whose removal ends a claim. Juju's name label is left, as many tools use it.
    pub fn claim_label(self) -> &'static str {
        match self {
            Self::Svcops => APP_LABEL,
            Self::Juju => MANAGED_BY_LABEL,
            Self::JujuLegacy => LEGACY_LABEL,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct App {
    name: String,
    scheme: Scheme,
}

impl App {
    pub fn new(name: String, scheme: Scheme) -> Result<Self> {
        if name.is_empty() {
            return Err(Error::invalid("app", "is required"));
        }
        names::field("app", names::label_value(&name))?;
        Ok(Self { name, scheme })
    }

    /// Every app whose labels are among `labels`.
    pub fn claiming(labels: &Labels) -> impl Iterator<Item = Self> {
        Scheme::ALL.into_iter().filter_map(|scheme| Some(Self { name: scheme.app_in(labels)?.into(), scheme }))
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn scheme(&self) -> Scheme {
        self.scheme
    }

    pub fn labels(&self) -> Labels {
        let pairs: &[(&str, &str)] = match self.scheme {
            Scheme::Svcops => &[(APP_LABEL, &self.name)],
            Scheme::Juju => &[(NAME_LABEL, &self.name), (MANAGED_BY_LABEL, "juju")],
            Scheme::JujuLegacy => &[(LEGACY_LABEL, &self.name)],
        };
        pairs.iter().map(|&(key, value)| (key.into(), value.into())).collect()
    }

    pub fn owns(&self, metadata: &Metadata) -> bool {
        self.scheme.app_in(&metadata.labels) == Some(&self.name)
    }

    /// The usual name of the app's headless Service.
    pub fn headless_name(&self) -> String {
        format!("{}-endpoints", self.name)
    }

    pub fn is_helper(&self, metadata: &Metadata) -> bool {
        metadata.labels.contains_key(RECIPE_LABEL) || metadata.name.strip_suffix("-endpoints") == Some(&self.name)
    }

    /// Whether this may be the app's main Service.
    pub fn is_main(&self, metadata: &Metadata) -> bool {
        !self.is_helper(metadata) && !metadata.is_terminating()
    }
}

impl fmt::Display for App {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "app {:?} ({})", self.name, phrases::selector(&self.labels()))
    }
}

/// The controller of a Service that has an app's labels but is not the app's to prune. Some controllers make a copy of a
/// Service, labels and all, and own that.
pub fn foreign_controller(metadata: &Metadata) -> Option<&Owner> {
    metadata.controller()?;
    Record::read(metadata).unwrap_or_default().foreign_controller(metadata)
}

/// Whether a request for `app`, or for no app, may treat a Service as its own.
pub fn is_own(app: Option<&App>, metadata: &Metadata) -> bool {
    match app {
        Some(app) => app.owns(metadata),
        // A caller with no app may itself have set labels that look like an app's.
        None => Record::read(metadata).is_some_and(|record| {
            let set_by_caller = |app: App| record.labels.iter().any(|key| key == app.scheme.claim_label());
            record.app.is_empty() && App::claiming(&metadata.labels).all(set_by_caller)
        }),
    }
}

/// The refusal to touch someone else's Service. `remedy` names the flag that overrides it.
pub fn not_owned(metadata: &Metadata, remedy: &str) -> Error {
    let owner = match (App::claiming(&metadata.labels).next(), Record::read(metadata)) {
        (Some(app), _) => format!("belongs to {app}"),
        (None, Some(record)) if record.app.is_empty() => "was made by svcops for no app".into(),
        (None, Some(record)) => format!("was made for app {}, but has lost that app's labels", quoted(&record.app)),
        (None, None) => describe_stranger(metadata),
    };
    Error::new(Reason::NotOwned, format!("Service {} {owner}; {remedy}", metadata.key()))
}

/// Says who manages a Service that svcops never wrote.
fn describe_stranger(metadata: &Metadata) -> String {
    if let Some(owner) = metadata.controller() {
        return format!("is controlled by {} {}", owner.kind, owner.name);
    }
    let mut tools = tools::tracking(metadata, &Record::default());
    if tools.is_empty() {
        tools.extend(metadata.labels.get(MANAGED_BY_LABEL).cloned());
    }
    if !tools.is_empty() {
        return format!("is managed by {}", tools.join(" and "));
    }
    match phrases::some_of(tools::writers(metadata), 3) {
        none if none.is_empty() => "was not made by svcops".into(),
        writers => format!("was not made by svcops, but written by {writers}"),
    }
}
