//! One pass of the rules over one namespace. It notes what they ask for.

use std::{
    cell::{Cell, OnceCell, RefCell},
    collections::{BTreeMap, BTreeSet},
};

use k8s_openapi::jiff::Timestamp;

use super::{Need, Probed, Read, View};
use crate::model::names::{Labels, Namespace, selects};

/// Which objects of a list have a part in the verdict.
#[derive(Clone, Debug, PartialEq)]
pub enum Reliance {
    All,
    /// These, and the fact that there is no other which the list lacks.
    Names(BTreeSet<String>),
}

/// The cells let a rule note a need while it holds what it has read.
pub struct Round<'a> {
    pub namespace: &'a Namespace,
    pub view: &'a View,
    now: Timestamp,
    pub(super) explains: bool,
    /// The probes whose last answer that said anything about the app was a failure.
    pub(super) failed_probes: BTreeMap<Need, Probed>,
    /// The labels that the members' selectors share. Not set while some members are not known.
    pod_labels: OnceCell<Option<Labels>>,
    needs: RefCell<BTreeMap<Need, Reliance>>,
    is_pending: Cell<bool>,
    has_used_the_time: Cell<bool>,
}

impl<'a> Round<'a> {
    /// `explains`: blockers are to be traced to their causes.
    pub fn new(
        namespace: &'a Namespace,
        view: &'a View,
        now: Timestamp,
        explains: bool,
        failed_probes: BTreeMap<Need, Probed>,
    ) -> Self {
        let (pod_labels, needs, is_pending, has_used_the_time) = Default::default();
        Self { namespace, view, now, explains, failed_probes, pod_labels, needs, is_pending, has_used_the_time }
    }

    pub(super) fn now(&self) -> Timestamp {
        self.has_used_the_time.set(true);
        self.now
    }

    pub fn has_used_the_time(&self) -> bool {
        self.has_used_the_time.get()
    }

    /// `None` if it has yet to be read.
    pub(super) fn get(&self, need: &Need) -> Option<&'a Read> {
        self.rely(need, |_| ());
        let read = self.view.reads.get(need);
        self.is_pending.set(self.is_pending.get() || read.is_none());
        read
    }

    pub(super) fn rely(&self, need: &Need, widen: impl FnOnce(&mut Reliance)) {
        let mut needs = self.needs.borrow_mut();
        if let Some(reliance) = needs.get_mut(need) {
            return widen(reliance);
        }
        let is_by_name = matches!(need, Need::Workloads(_) | Need::Routes(_) | Need::Services);
        widen(needs.entry(need.clone()).or_insert(if is_by_name {
            Reliance::Names(BTreeSet::new())
        } else {
            Reliance::All
        }));
    }

    /// Whether `need` would be among the first `most` that are `alike`.
    pub(super) fn admits(&self, need: &Need, most: usize, alike: fn(&Need) -> bool) -> bool {
        let needs = self.needs.borrow();
        needs.contains_key(need) || needs.keys().filter(|other| alike(other)).count() < most
    }

    /// Whether a rule has asked for something that has yet to be read.
    pub fn is_pending(&self) -> bool {
        self.is_pending.get()
    }

    /// As `is_pending`, and starts anew for the next member.
    pub fn take_is_pending(&self) -> bool {
        self.is_pending.take()
    }

    pub fn watch_pods_shared_by(&self, selectors: &[&Labels]) {
        let shared = selectors.first().map(|&first| {
            let is_shared = |(key, value): &(String, String)| selectors.iter().all(|own| own.get(key) == Some(value));
            first.clone().into_iter().filter(is_shared).collect()
        });
        self.pod_labels.get_or_init(|| shared);
    }

    /// The list that has the Pods of this selector. `None` while it is too early to tell.
    pub(super) fn list_of_pods(&self, selector: &Labels) -> Option<Need> {
        let Some(shared) = self.pod_labels.get() else {
            self.is_pending.set(true);
            return None;
        };
        Some(Need::Pods(shared.as_ref().filter(|shared| selects(shared, selector)).unwrap_or(selector).clone()))
    }

    pub fn into_needs(self) -> BTreeMap<Need, Reliance> {
        self.needs.into_inner()
    }
}
