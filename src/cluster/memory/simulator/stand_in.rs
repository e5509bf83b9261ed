//! Pods for a Service that is only proposed. The simulator makes a Service's Pods from its spec, so the new ones would
//! otherwise not exist before the write.

use std::sync::Arc;

use parking_lot::Mutex;

use super::workload;
use crate::{
    cluster::{
        StandIn,
        memory::{
            scenario::{Scenario, State},
            store::Store,
        },
    },
    model::{names::ServiceKey, service::Service},
};

/// Removes the Pods when it is dropped.
struct Pods {
    store: Arc<Mutex<Store>>,
    key: ServiceKey,
}

pub(in crate::cluster::memory) fn stand_in_for(shared: &Arc<Mutex<Store>>, proposed: &Service) -> Option<StandIn> {
    let mut store = shared.lock();
    if !store.has_pods_for_any_selector() {
        return None;
    }
    store.version += 1;
    let mut service = proposed.clone();
    // No Service can have a dot in its name.
    service.metadata.name += &format!(".next-{}", store.version);
    service.metadata.uid = format!("proposed-{}", store.version);
    service.metadata.labels.clear();
    let scenario = Scenario::of(&service).unwrap_or_default().playing(State::SlowSwitch, State::Settling);
    let mut objects = workload::build(&service, &scenario, 0);
    objects.retain(|object| object.as_slice().is_none() && object.resource != "ingresses");
    store.set_workload(&service.key(), objects);
    let pods = Pods { store: shared.clone(), key: service.key() };
    Some(StandIn { pod_selector: workload::pod_selector(&service), _pods: Box::new(pods) })
}

impl Drop for Pods {
    fn drop(&mut self) {
        self.store.lock().set_workload(&self.key, Vec::new());
    }
}
