//! Several Services of one app, checked against each other.

use std::collections::{BTreeSet, HashMap, HashSet};

use super::{definition::Definition, plan::Intent};
use crate::model::{
    app::{App, ownership, record::PREFIX},
    error::{Error, Reason, Result, Violation},
    limits::{self, Budget},
    names::{self, Labels, Namespace, ServiceKey},
    phrases::quoted,
    service::{Metadata, validate},
};

pub struct Batch {
    /// Those that the request or its manifest names.
    pub namespaces: BTreeSet<Namespace>,
    pub app: App,
    pub intent: Intent,
    pub definitions: Vec<Definition>,
    /// `None` unless pruning is asked for.
    prune_except: Option<Spared>,
}

/// What pruning spares.
struct Spared {
    defined: HashSet<ServiceKey>,
    reserved: HashSet<String>,
}

pub struct BatchOptions {
    /// For every Service. Its own win.
    pub annotations: Labels,
    pub reserved: Vec<String>,
    pub prune: bool,
    pub intent: Intent,
}

impl Batch {
    pub fn new(
        namespaces: BTreeSet<Namespace>,
        app: App,
        mut definitions: Vec<Definition>,
        options: BatchOptions,
    ) -> Result<Self> {
        let BatchOptions { mut annotations, reserved, prune, intent } = options;
        if definitions.len() > limits::SERVICES_PER_CALL {
            return Err(limits::too_many_services());
        }
        if prune && definitions.is_empty() {
            return Err(Error::invalid(
                "prune",
                "would delete all of the app's Services, as none is given; use DeleteAppServices for that",
            ));
        }
        for (i, name) in reserved.iter().enumerate() {
            names::field(&format!("reserved_names[{i}]"), names::dns_label(name))?;
        }
        annotations.retain(|key, _| !key.starts_with(PREFIX));
        validate::annotations("annotations", &annotations)?;
        Budget::default().spend(definitions.len(), annotations.len(), limits::bytes_of(&annotations))?;
        for definition in &mut definitions {
            let own = &mut definition.service.metadata.annotations;
            *own = annotations.clone().into_iter().chain(std::mem::take(own)).collect();
        }

        let reserved: HashSet<String> = reserved.into_iter().collect();
        if let Some(definition) = definitions.iter().find(|definition| reserved.contains(definition.key.name())) {
            let violation = Violation::new("metadata.name", format!("{:?} is reserved", definition.key.name()));
            return Err(Error { reason: Reason::ReservedName, ..definition.origin.blame(vec![violation]) });
        }
        check_clashes(&definitions)?;
        let spared =
            Spared { defined: definitions.iter().map(|definition| definition.key.clone()).collect(), reserved };
        let intent = Intent { app: Some(app.clone()), ..intent };
        Ok(Self { namespaces, app, intent, definitions, prune_except: prune.then_some(spared) })
    }

    pub fn prunes(&self, live: &Metadata) -> bool {
        self.is_unwanted(live) && ownership::foreign_controller(live).is_none()
    }

    /// Says why a Service that has the app's labels, and is not in the batch, is not pruned all the same.
    pub fn why_spared(&self, live: &Metadata) -> Option<String> {
        let owner = ownership::foreign_controller(live).filter(|_| self.is_unwanted(live))?;
        Some(format!("Service {} was not pruned, as {} {} controls it", live.key(), owner.kind, quoted(&owner.name)))
    }

    fn is_unwanted(&self, live: &Metadata) -> bool {
        let Some(spared) = &self.prune_except else { return false };
        self.app.owns(live)
            && !self.app.is_helper(live)
            && !spared.reserved.contains(&live.name)
            && !spared.defined.contains(&live.key())
    }
}

/// Refuses two Services with one name, pinned IP or pinned node port. A dry run of each alone would pass.
pub fn check_clashes<'a>(definitions: impl IntoIterator<Item = &'a Definition>) -> Result<()> {
    let mut names = HashSet::new();
    let mut pins = HashMap::new();
    for definition in definitions {
        let key = &definition.key;
        let spec = &definition.service.spec;
        let clash = |field: &str, problem: String| Err(definition.origin.blame(vec![Violation::new(field, problem)]));
        if !names.insert(key) {
            return clash("metadata.name", format!("the name {:?} is repeated", key.name()));
        }
        let ips = spec.ips().map(|ip| ("spec.clusterIP", format!("the IP {ip}")));
        for (field, pin) in ips.chain(spec.node_ports().map(|port| ("spec.ports", format!("the node port {port}")))) {
            if let Some(other) = pins.insert(pin.clone(), key).filter(|&other| other != key) {
                return clash(field, format!("{pin} is pinned by both {other} and {key}"));
            }
        }
    }
    Ok(())
}
