//! Turns the Services that another operation asks about into the judge's sets.

use std::{collections::BTreeMap, sync::Arc};

use super::request::Subject;
use crate::{
    cluster::{Cluster, StandIn},
    model::{
        names::Namespace,
        verdict::{
            ServiceSet, Set,
            snapshot::{SeenService, View},
        },
    },
};

#[derive(Default)]
pub struct Subjects {
    pub sets: BTreeMap<Namespace, Set>,
    /// The Services that were given, and that are therefore not followed.
    pub given: BTreeMap<Namespace, View>,
    pub stand_ins: Vec<StandIn>,
}

impl Subjects {
    pub fn new(subjects: Vec<Subject>, is_of_one: bool, cluster: &dyn Cluster) -> Self {
        let mut all = Self::default();
        for subject in subjects {
            let key = subject.key();
            let empty = || Set { is_one_service: is_of_one, ..Set::named([]) };
            let set = all.sets.entry(key.namespace().clone()).or_insert_with(empty);
            if let ServiceSet::Names(names) = &mut set.services {
                names.insert(key.name().into());
            }
            let (service, stand_in) = match subject {
                Subject::Live(_) => continue,
                Subject::Given(service) => (service, None),
                Subject::Proposed(service, ports_in_use) => {
                    set.proposals.insert(key.name().into(), ports_in_use);
                    let stand_in = cluster.stand_in_for(&service);
                    (service, stand_in)
                }
            };
            let other_pod_selector = stand_in.as_ref().map(|stand_in| stand_in.pod_selector.clone());
            let seen = SeenService { service: Arc::from(service), tally: Arc::default(), other_pod_selector };
            all.given.entry(key.namespace().clone()).or_default().services.insert(key.name().into(), seen);
            all.stand_ins.extend(stand_in);
        }
        all
    }
}
