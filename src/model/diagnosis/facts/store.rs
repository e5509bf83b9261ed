//! The facts of one look-up: those that have been read, and those that rules have asked for since.

use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet, HashMap},
};

use k8s_openapi::jiff::Timestamp;

use super::{
    Fact, Need, ObjectName, Read, Workload, WorkloadKind,
    merge::{merge, split},
};
use crate::model::names::Labels;

/// More needs of one sort than this are read together.
const FEW: usize = 3;

pub struct Facts {
    /// When the reading began. What a Pod says about time is held against this.
    pub(super) now: Timestamp,
    read: HashMap<Need, Read>,
    /// A `RefCell`, so that a rule can note a need while it holds facts.
    needs: RefCell<BTreeSet<Need>>,
    /// The selectors that each `PodsAmong` stands for, until it has been read.
    merged: HashMap<Need, Vec<Labels>>,
    searches_elsewhere: RefCell<BTreeSet<Need>>,
}

impl Facts {
    pub fn new(now: Timestamp) -> Self {
        Self {
            now,
            read: HashMap::new(),
            needs: RefCell::default(),
            merged: HashMap::new(),
            searches_elsewhere: RefCell::default(),
        }
    }

    /// What to read for the rules that have asked in vain.
    pub fn take_needs(&mut self) -> BTreeSet<Need> {
        let asked = self.needs.take();
        let mut alike: BTreeMap<Need, usize> = BTreeMap::new();
        for wider in asked.iter().filter_map(Need::wider) {
            *alike.entry(wider).or_default() += 1;
        }
        let selectors: BTreeSet<&Labels> = asked.iter().filter_map(Need::selector).filter(|s| !s.is_empty()).collect();
        let merges_pods = selectors.len() > FEW;
        if merges_pods {
            self.merged.extend(merge(selectors));
        }
        let to_read = |need: &Need| match (need, need.wider()) {
            (_, Some(wider)) if alike[&wider] > FEW || asked.contains(&wider) => Some(wider),
            (Need::Warnings(object), _) => Some(Need::Events(object.clone())),
            _ if merges_pods && need.selector().is_some_and(|selector| !selector.is_empty()) => None,
            _ => Some(need.clone()),
        };
        asked.iter().filter_map(to_read).chain(self.merged.keys().cloned()).collect()
    }

    pub fn insert(&mut self, need: Need, read: Read) {
        match (self.merged.remove(&need), &need) {
            (Some(selectors), Need::PodsAmong { key, .. }) => {
                self.read
                    .extend(split(key, selectors, &read).into_iter().map(|(labels, part)| (Need::Pods(labels), part)));
            }
            _ => drop(self.read.insert(need, read)),
        }
    }

    /// Whether a round of `diagnose` over these facts is sure to be quick.
    pub fn is_small(&self) -> bool {
        let size = |read: &Read| match read.as_deref() {
            Ok(Fact::Pods(list)) => list.items.len() + 1,
            Ok(Fact::PodLabels(labels)) => labels.sets.len(),
            Ok(Fact::Workloads(list)) => list.items.len(),
            Ok(Fact::Routes(list)) => list.items.iter().map(|route| route.backends.len()).sum(),
            Ok(Fact::Services(list)) => list.items.len(),
            _ => 0,
        };
        self.read.values().map(size).sum::<usize>() < 100
    }

    /// What has been read that answers `need`. It may hold more than was asked for.
    pub(super) fn known(&self, need: &Need) -> Option<&Read> {
        let other = || match need {
            Need::HealthyPods { labels, .. } => self.read.get(&Need::Pods(labels.clone())),
            Need::Warnings(object) => self.known(&Need::Events(object.clone())),
            _ => None,
        };
        self.read.get(need).or_else(other).or_else(|| self.read.get(&need.wider()?))
    }

    /// As `known`, and otherwise notes the need.
    pub(super) fn get(&self, need: &Need) -> Option<&Read> {
        let read = self.known(need);
        if read.is_none() {
            self.needs.borrow_mut().insert(need.clone());
        }
        read
    }

    /// Whether a rule has asked in vain for something other than a probe.
    pub(super) fn has_more_to_read(&self) -> bool {
        self.needs.borrow().first().is_some_and(|need| !matches!(need, Need::Probe(_)))
    }

    /// Whether this search of other namespaces is among the first `most` that were asked for.
    pub(super) fn admits_search(&self, need: &Need, most: usize) -> bool {
        let mut searches = self.searches_elsewhere.borrow_mut();
        searches.contains(need) || (searches.len() < most && searches.insert(need.clone()))
    }

    /// `None` if it is not read yet, could not be, or does not exist.
    pub fn workload(&self, object: &ObjectName) -> Option<&Workload> {
        let need = Need::Workload(WorkloadKind::named(&object.kind)?, object.name.clone());
        let Ok(Fact::Workloads(list)) = self.get(&need)?.as_deref() else { return None };
        list.named(&object.name)
    }
}
