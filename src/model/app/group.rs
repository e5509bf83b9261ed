//! Services that are found by their labels: an app's, or whichever a selector matches.

use std::fmt;

use super::{App, ownership::foreign_controller, record::RECIPE_LABEL};
use crate::model::{
    error::{Error, Reason, Result},
    names::{Labels, Namespace},
    phrases::{self, some_of},
    service::{Metadata, Service},
};

#[derive(Clone, Debug)]
pub enum Group {
    App(App),
    /// For Services that Helm or others made. It has been validated. If it is empty, it matches every Service.
    Selector(Labels),
}

impl Group {
    pub fn labels(&self) -> Labels {
        match self {
            Self::App(app) => app.labels(),
            Self::Selector(labels) => labels.clone(),
        }
    }

    fn is_main(&self, metadata: &Metadata) -> bool {
        match self {
            Self::App(app) => app.is_main(metadata),
            Self::Selector(_) => !metadata.labels.contains_key(RECIPE_LABEL) && !metadata.is_terminating(),
        }
    }

    /// The one main Service among the group's `services`.
    pub fn main_service(&self, namespace: &Namespace, services: Vec<Service>) -> Result<Service> {
        let (mut services, others): (Vec<_>, Vec<_>) =
            services.into_iter().partition(|service| self.is_main(&service.metadata));
        if services.iter().any(|service| foreign_controller(&service.metadata).is_none()) {
            services.retain(|service| foreign_controller(&service.metadata).is_none());
        }
        if services.len() > 1 {
            let names = some_of(services.iter().map(|service| &service.metadata.name), 20);
            let message = format!("{self} has {} Services in {namespace}: {names}", services.len());
            return Err(Error::new(Reason::AmbiguousApp, message).note("get one by name, or list them"));
        }
        services.pop().ok_or_else(|| {
            let message = match some_of(others.iter().map(|service| &service.metadata.name), 5) {
                none if none.is_empty() => format!("{self} has no main Service in {namespace}"),
                names => format!("{self} has only helpers or terminating Services in {namespace} ({names}); ListAppServices returns those"),
            };
            Error::new(Reason::ServiceNotFound, message)
        })
    }
}

impl fmt::Display for Group {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::App(app) => app.fmt(f),
            Self::Selector(labels) => write!(f, "the selector {}", phrases::selector(labels)),
        }
    }
}
