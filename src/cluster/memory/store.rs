//! The memory backend's objects, and who watches them.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use serde_json::Value;
use tokio::sync::mpsc::UnboundedSender;

use super::{
    admit::{self, Allocations},
    journal::Journal,
    related::{Related, SLICES},
    scenario::{Scenario, State},
};
use crate::{
    cluster::{Change, Fault, Fence, Propagation, Query, Reply, Watched, no_export_api},
    model::{
        ensure::diff::{self, Path},
        error::{Error, Reason},
        export::ServiceExport,
        names::{Namespace, ServiceKey, selects},
        service::{Metadata, Service, Status, managers::ManagedFields},
    },
};

/// The store has no clock, and nothing reads more from a timestamp than that it is there.
const TIMESTAMP: &str = "1970-01-01T00:00:00Z";

/// What stands behind one Service: its Pods, their events, the slice that lists them, and so on.
type Workload = Vec<Arc<Related>>;

struct Watcher {
    what: Watched,
    namespace: Option<Namespace>,
    sender: UnboundedSender<Change>,
}

#[derive(Default)]
pub struct Store {
    pub services: BTreeMap<ServiceKey, Service>,
    pub exports: HashMap<ServiceKey, ServiceExport>,
    workloads: HashMap<ServiceKey, Workload>,
    /// Objects of other kinds that belong to no workload.
    pub related: Vec<Arc<Related>>,
    pub journal: Journal,
    /// The most Services that a namespace may hold.
    pub quotas: HashMap<Namespace, usize>,
    pub requests: usize,
    pub writes: usize,
    /// Hears of each Service that needs its attention.
    pub simulator: Option<UnboundedSender<ServiceKey>>,
    allocations: Allocations,
    pub version: u64,
    watchers: Vec<Watcher>,
    watches_cut: bool,
}

pub fn check(Fence(decided_on): Fence<'_>, current: &Metadata) -> Reply<()> {
    let same = decided_on.uid == current.uid && decided_on.resource_version == current.resource_version;
    if same { Ok(()) } else { Err(Fault::Conflict) }
}

fn as_related(service: &Service) -> Related {
    Related { resource: "services", json: service.to_json() }
}

/// A spec field belongs to whoever changed it last.
fn record_manager(service: &mut Service, old: Option<&Service>, manager: &str) {
    let none = Service::default();
    let old = old.unwrap_or(&none);
    let mut managers = old.metadata.managed_fields.spec_fields();
    for change in diff::changes(old, service) {
        let Path::Spec(field) = change.path else { continue };
        managers.values_mut().for_each(|fields| fields.retain(|set| *set != field));
        if change.after.is_some() {
            managers.entry(manager.into()).or_default().push(field);
        }
    }
    service.metadata.managed_fields = ManagedFields::of_spec_fields(&managers);
}

impl Store {
    /// Every namespace exists: the one that `query` names, and those that have a Service.
    pub fn namespaces(&self, query: &Query) -> Vec<Related> {
        let named = query.name.as_deref().into_iter();
        let names: std::collections::BTreeSet<&str> =
            named.chain(self.services.keys().map(|key| key.namespace().as_str())).collect();
        names
            .into_iter()
            .map(|name| Related { resource: "namespaces", json: serde_json::json!({"metadata": {"name": name}}) })
            .collect()
    }

    pub fn services_as_related(&self, query: &Query) -> Vec<Related> {
        let is_wanted = |key: &ServiceKey| {
            query.namespace.as_ref().is_none_or(|namespace| namespace == key.namespace())
                && query.name.as_ref().is_none_or(|name| name == key.name())
        };
        let wanted = self.services.iter().filter(|(key, _)| is_wanted(key)).map(|(_, service)| service);
        wanted.filter(|service| selects(&query.labels, &service.metadata.labels)).map(as_related).collect()
    }

    /// Those that a test has put in, and the simulator's.
    pub fn all_related(&self) -> impl Iterator<Item = &Related> {
        self.related.iter().chain(self.workloads.values().flatten()).map(Arc::as_ref)
    }

    /// The simulator has, unless a test has put in Pods of its own.
    pub fn has_pods_for_any_selector(&self) -> bool {
        self.simulator.is_some() && self.related.iter().all(|object| object.resource != "pods")
    }

    /// Adds an object that belongs to no workload, or replaces the one of its name.
    pub fn put_related(&mut self, object: Related) {
        let old =
            self.related.iter().position(|own| own.is_same_object(&object)).map(|at| self.related.swap_remove(at));
        let new = self.revise(old, object);
        self.related.push(new);
    }

    /// Gives an object a new version, and records the change, unless it is as it was.
    fn revise(&mut self, old: Option<Arc<Related>>, mut new: Related) -> Arc<Related> {
        if let Some(old) = &old {
            new.json["metadata"]["resourceVersion"] = old.json["metadata"]["resourceVersion"].clone();
            if new.json == old.json {
                return old.clone();
            }
        }
        self.version += 1;
        new.json["metadata"]["resourceVersion"] = self.version.to_string().into();
        let new = Arc::new(new);
        if let Some(slice) = new.as_slice() {
            self.announce(Watched::Slices, &slice.key(), Change::Slice(slice));
        }
        self.journal.record(self.version, old, Some(new.clone()));
        new
    }

    fn record_deletion(&mut self, gone: Arc<Related>) {
        self.version += 1;
        if let Some(slice) = gone.as_slice() {
            self.announce(Watched::Slices, &slice.key(), Change::SliceGone(slice));
        }
        self.journal.record(self.version, Some(gone), None);
    }

    pub fn count(&mut self, is_write: bool) {
        self.requests += 1;
        self.writes += usize::from(is_write);
    }

    pub fn in_namespace(&self, namespace: &Namespace) -> impl Iterator<Item = &Service> {
        let all = self.services.range(ServiceKey::stored(namespace.as_str(), "")..);
        all.take_while(move |(key, _)| key.namespace() == namespace).map(|(_, service)| service)
    }

    pub fn create(&mut self, mut service: Service, manager: &str, dry_run: bool) -> Reply<Service> {
        let key = service.key();
        record_manager(&mut service, None, manager);
        self.admit(&mut service, None)?;
        if let Some(&most) =
            self.quotas.get(key.namespace()).filter(|&&most| self.in_namespace(key.namespace()).count() >= most)
        {
            let message = format!("services {:?} is forbidden: exceeded quota, limited: services={most}", key.name());
            return Err(Error::new(Reason::QuotaExceeded, message).into());
        }
        if self.services.contains_key(&key) {
            return Err(Fault::AlreadyExists);
        }
        self.stamp(&mut service.metadata);
        Ok(if dry_run { service } else { self.put(service) })
    }

    pub fn patch(&mut self, fence: Fence<'_>, patch: &Value, manager: &str, dry_run: bool) -> Reply<Service> {
        let old = self.fenced(fence)?;
        let mut json = old.to_json();
        diff::apply_patch(&mut json, patch);
        let mut service: Service =
            serde_json::from_value(json).map_err(|error| Error::invalid("patch", error.to_string()))?;
        service.status = if service.spec.is_load_balancer() { old.status.clone() } else { Default::default() };
        record_manager(&mut service, Some(&old), manager);
        self.admit(&mut service, Some(&old))?;
        // What was simulated for the old state must not answer for the new one.
        if self.simulator.is_some() && !dry_run && Scenario::of(&service).ok() != Scenario::of(&old).ok() {
            self.set_workload(&service.key(), Vec::new());
            self.exports.entry(service.key()).and_modify(|export| export.status.conditions.clear());
            service.status = Status::default();
        }
        Ok(if dry_run { service } else { self.put(service) })
    }

    pub fn delete(&mut self, fence: Fence<'_>, propagation: Propagation, dry_run: bool) -> Reply<Option<Service>> {
        let mut service = self.fenced(fence)?;
        service.metadata.deletion_timestamp = Some(TIMESTAMP.into());
        if !dry_run {
            if let Some(export) = self.exports.get_mut(&service.key()).filter(|_| propagation == Propagation::Orphan) {
                export.metadata.owner_references.clear();
            }
            service = self.put(service);
        }
        Ok(Some(service).filter(|service| !service.metadata.finalizers.is_empty()))
    }

    pub fn put_slice(&mut self, fence: Option<Fence<'_>>, json: Value, dry_run: bool) -> Reply<()> {
        let mut slice = Related { resource: SLICES, json };
        match (self.related.iter().find(|own| own.is_same_object(&slice)), fence) {
            (None, None) => slice.json["metadata"]["uid"] = format!("slice-{}", self.version).into(),
            (None, Some(_)) => return Err(Fault::Gone),
            (Some(_), None) => return Err(Fault::AlreadyExists),
            (Some(live), Some(fence)) => {
                check(fence, &live.metadata())?;
                let patch = std::mem::replace(&mut slice.json, live.json.clone());
                diff::apply_patch(&mut slice.json, &patch);
            }
        }
        if !dry_run {
            self.put_related(slice);
        }
        Ok(())
    }

    pub fn delete_slice(&mut self, fence: Fence<'_>, dry_run: bool) -> Reply<()> {
        let is_it = |own: &Related| own.resource == SLICES && own.metadata().key() == fence.0.key();
        check(fence, &self.related.iter().find(|own| is_it(own)).ok_or(Fault::Gone)?.metadata())?;
        self.remove_related(|own| !dry_run && is_it(own));
        Ok(())
    }

    fn remove_related(&mut self, goes: impl Fn(&Related) -> bool) {
        let gone = Vec::from_iter(self.related.extract_if(.., |own| goes(own)));
        gone.into_iter().for_each(|object| self.record_deletion(object));
    }

    pub fn create_export(&mut self, mut export: ServiceExport) -> Reply<ServiceExport> {
        let key = export.metadata.key();
        let scenario = self.services.get(&key).filter(|_| self.simulator.is_some()).map(Scenario::of).transpose()?;
        if scenario.is_some_and(|scenario| scenario.has(State::McsNotInstalled)) {
            return Err(no_export_api().into());
        }
        if self.exports.contains_key(&key) {
            return Err(Fault::AlreadyExists);
        }
        self.stamp(&mut export.metadata);
        self.exports.insert(key.clone(), export.clone());
        self.wake_simulator(key);
        Ok(export)
    }

    /// Returns whether finalizers still hold the export.
    pub fn delete_export(&mut self, key: &ServiceKey) -> bool {
        let Some(export) = self.exports.get_mut(key).filter(|export| !export.metadata.finalizers.is_empty()) else {
            self.exports.remove(key);
            return false;
        };
        export.metadata.deletion_timestamp = Some(TIMESTAMP.into());
        self.wake_simulator(key.clone());
        true
    }

    fn admit(&mut self, service: &mut Service, old: Option<&Service>) -> Reply<()> {
        if self.simulator.is_some() {
            Scenario::of(service)?;
        }
        Ok(admit::admit(service, old, &mut self.allocations)?)
    }

    fn fenced(&self, fence: Fence<'_>) -> Reply<Service> {
        let current = self.services.get(&fence.0.key()).ok_or(Fault::Gone)?;
        check(fence, &current.metadata)?;
        Ok(current.clone())
    }

    fn stamp(&mut self, metadata: &mut Metadata) {
        self.version += 1;
        metadata.uid = format!("00000000-0000-4000-8000-{:012x}", self.version);
        metadata.resource_version = self.version.to_string();
        metadata.creation_timestamp = Some(TIMESTAMP.into());
    }

    /// Stores a Service, or removes it if it is deleted and nothing holds it.
    pub fn put(&mut self, mut service: Service) -> Service {
        let key = service.key();
        if self.services.get(&key) == Some(&service) {
            return service;
        }
        self.version += 1;
        service.metadata.resource_version = self.version.to_string();
        let old = self.services.remove(&key).inspect(|old| self.allocations.release(old));
        let is_gone = service.metadata.is_terminating() && service.metadata.finalizers.is_empty();
        let [before, after] =
            [old.as_ref(), (!is_gone).then_some(&service)].map(|one| one.map(as_related).map(Arc::new));
        self.journal.record(self.version, before, after);
        if is_gone {
            self.announce(Watched::Services, &key, Change::ServiceGone { key: key.clone(), version: self.version });
            self.set_workload(&key, Vec::new());
            let owns =
                |object: &Metadata| object.owner_references.iter().any(|owner| owner.uid == service.metadata.uid);
            self.remove_related(|object| object.resource == SLICES && owns(&object.metadata()));
            if self.exports.get(&key).is_some_and(|export| owns(&export.metadata)) {
                self.delete_export(&key);
            }
        } else {
            self.allocations.hold(&service);
            self.services.insert(key.clone(), service.clone());
            self.announce(Watched::Services, &key, Change::Service(Box::new(service.clone())));
        }
        self.wake_simulator(key);
        service
    }

    pub fn set_workload(&mut self, key: &ServiceKey, objects: Vec<Related>) {
        let mut old = self.workloads.remove(key).unwrap_or_default();
        let revised = |new: Related| {
            let earlier = old.iter().position(|own| own.is_same_object(&new));
            self.revise(earlier.map(|at| old.swap_remove(at)), new)
        };
        let workload: Workload = objects.into_iter().map(revised).collect();
        self.workloads.extend((!workload.is_empty()).then(|| (key.clone(), workload)));
        old.into_iter().for_each(|gone| self.record_deletion(gone));
    }

    fn wake_simulator(&self, key: ServiceKey) {
        if let Some(simulator) = &self.simulator {
            let _ = simulator.send(key);
        }
    }

    fn announce(&mut self, what: Watched, key: &ServiceKey, change: Change) {
        if !self.watches_cut {
            self.watchers.retain(|watcher| !watcher.covers(what, key) || watcher.sender.send(change.clone()).is_ok());
        }
    }

    pub fn add_watcher(&mut self, what: Watched, namespace: Option<Namespace>, sender: UnboundedSender<Change>) {
        let watcher = Watcher { what, namespace, sender };
        self.restart(&watcher);
        self.watchers.push(watcher);
    }

    /// While the watches are cut they hear nothing. Afterwards they list again.
    pub fn cut_watches(&mut self, cut: bool) {
        if std::mem::replace(&mut self.watches_cut, cut) != cut {
            self.watchers.iter().for_each(|watcher| self.restart(watcher));
        }
    }

    fn restart(&self, watcher: &Watcher) {
        let send = |change| drop(watcher.sender.send(change));
        if self.watches_cut {
            return send(Change::Lost);
        }
        send(Change::Listing);
        for (_, service) in self.services.iter().filter(|(key, _)| watcher.covers(Watched::Services, key)) {
            send(Change::Service(Box::new(service.clone())));
        }
        let slices = self.all_related().filter_map(Related::as_slice);
        slices
            .filter(|slice| watcher.covers(Watched::Slices, &slice.key()))
            .for_each(|slice| send(Change::Slice(slice)));
        send(Change::Synced { version: self.version });
    }
}

impl Watcher {
    fn covers(&self, what: Watched, key: &ServiceKey) -> bool {
        self.what == what && self.namespace.as_ref().is_none_or(|namespace| namespace == key.namespace())
    }
}
