//! For tests: acts on the memory backend as another client, an administrator or a faulty network would.

use serde_json::Value;

use super::{
    MemoryCluster,
    intercept::{Choice, Verb, Verbs},
    related::Related,
};
use crate::{
    cluster::{Fence, Propagation},
    model::{names::ServiceKey, service::Service},
};

impl MemoryCluster {
    /// Chooses the next request with this verb, dry runs aside. The methods of [`Choice`] change that.
    pub fn intercept(&self, verb: Verb) -> Choice {
        self.rules.choose(Verbs::One(verb))
    }

    /// As [`Self::intercept`], for writes with any verb.
    pub fn intercept_writes(&self) -> Choice {
        self.rules.choose(Verbs::Writes)
    }

    /// As [`Self::intercept`], for reads and writes with any verb.
    pub fn intercept_any(&self) -> Choice {
        self.rules.choose(Verbs::Any)
    }

    pub fn read(&self, namespace: &str, name: &str) -> Option<Value> {
        self.store.lock().services.get(&ServiceKey::stored(namespace, name)).map(Service::to_json)
    }

    /// Creates a Service as kubectl would.
    pub fn insert(&self, service: Value) -> Result<(), String> {
        self.insert_as("kubectl-create", service)
    }

    pub fn insert_as(&self, manager: &str, service: Value) -> Result<(), String> {
        let service = serde_json::from_value(service).map_err(|error| error.to_string())?;
        self.store.lock().create(service, manager, false).map(drop).map_err(|fault| fault.to_string())
    }

    /// Adds an object of another kind, such as one of the `pods`, or replaces the one of its name.
    pub fn insert_related(&self, resource: &'static str, json: Value) {
        self.store.lock().put_related(Related { resource, json });
    }

    /// Ends the callers' watches as a cluster does whose history has been compacted.
    pub fn expire_watches(&self) {
        let mut store = self.store.lock();
        store.version += 1;
        let version = store.version;
        store.journal.forget(version);
    }

    /// Applies a JSON merge patch as kubectl would.
    pub fn edit(&self, namespace: &str, name: &str, patch: &Value) -> Result<(), String> {
        self.edit_as("kubectl-patch", namespace, name, patch)
    }

    pub fn edit_as(&self, manager: &str, namespace: &str, name: &str, patch: &Value) -> Result<(), String> {
        let mut store = self.store.lock();
        let metadata = store.services.get(&ServiceKey::stored(namespace, name)).ok_or("not found")?.metadata.clone();
        store.patch(Fence(&metadata), patch, manager, false).map(drop).map_err(|fault| fault.to_string())
    }

    pub fn remove(&self, namespace: &str, name: &str) -> Result<(), String> {
        let mut store = self.store.lock();
        let metadata = store.services.get(&ServiceKey::stored(namespace, name)).ok_or("not found")?.metadata.clone();
        store.delete(Fence(&metadata), Propagation::Background, false).map(drop).map_err(|fault| fault.to_string())
    }

    pub fn set_quota(&self, namespace: &str, services: usize) {
        self.store.lock().quotas.insert(ServiceKey::stored(namespace, "").namespace().clone(), services);
    }

    /// How many requests svcops has made, and how many of them were real writes.
    pub fn requests_and_writes(&self) -> (usize, usize) {
        let store = self.store.lock();
        (store.requests, store.writes)
    }
}
