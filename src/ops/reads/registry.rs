//! Lets calls with the same credentials share what they read. The API server keeps tenants apart, as every read is made with
//! its caller's rights.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{sync::Notify, time::Instant};

use super::{
    elsewhere,
    list::{Listener, Running},
    logs,
    queries::query_for,
    room::{Room, no_room},
};
use crate::{
    call::{Call, CallerId},
    cluster::Query,
    model::{
        error::{Error, Reason, Result},
        names::{Labels, Namespace},
        verdict::snapshot::{Fact, Need},
    },
    ops::base::{Base, Flights},
    shares::Tenant,
};

/// A caller who has this many lists of Pods in one namespace gets all of its Pods in one more.
const LISTS_OF_PODS: usize = 256;
/// A shared read cannot have one caller's deadline. It ends after this, or as soon as nobody waits for it.
const LONGEST_READ: Duration = Duration::from_secs(120);

/// Reads are shared only by calls that have this in common.
type Owner = (CallerId, Tenant);
/// A query, and whether it is watched.
type Lists = HashMap<(Query, bool), Weak<Running>>;
/// When a read began, and how it went.
type Timed = (Instant, Result<Arc<Fact>>);

pub struct Reads {
    base: Arc<Base>,
    pub room: Arc<Room>,
    lists: Mutex<HashMap<(Owner, Option<Namespace>), Lists>>,
    singles: Flights<(Owner, Namespace, Need), Timed>,
}

impl Reads {
    pub fn new(base: Arc<Base>) -> Self {
        Self {
            room: Arc::new(Room::new(base.cluster.clone())),
            base,
            lists: Mutex::default(),
            singles: Flights::default(),
        }
    }

    /// The list that answers `need`, if one does. It has made no request until a listener wants it.
    pub fn list(
        &self,
        call: &Call,
        namespace: &Namespace,
        need: &Need,
        watches: bool,
        wake: &Arc<Notify>,
    ) -> Option<Listener> {
        let mut key = (query_for(need, namespace)?, watches && need.is_watchable());
        let mut owners = self.lists.lock();
        // Sweeping only when the map is full keeps the cost for each list constant.
        if owners.len() == owners.capacity() {
            owners.retain(|_, lists| lists.values().any(|list| list.strong_count() > 0));
        }
        let lists = owners.entry(((call.caller(), call.tenant.clone()), key.0.namespace.clone())).or_default();
        if lists.get(&key).is_none_or(|list| list.strong_count() == 0) {
            lists.retain(|_, list| list.strong_count() > 0);
            if lists.keys().filter(|(query, _)| !query.labels.is_empty()).count() >= LISTS_OF_PODS {
                key.0.labels = Labels::new();
            }
        }
        let running = lists.get(&key).and_then(Weak::upgrade).unwrap_or_else(|| {
            let (cluster, room) = (self.base.cluster.clone(), self.room.clone());
            Running::start(cluster, room, call.clone(), need.clone(), key.0.clone(), key.1)
        });
        lists.insert(key, Arc::downgrade(&running));
        Some(running.listen(wake))
    }

    /// Reads what is no list. Another call's read is good enough if it began at `since` or later.
    pub async fn single(&self, call: &Call, namespace: &Namespace, need: &Need, since: Instant) -> Timed {
        let key = ((call.caller(), call.tenant.clone()), namespace.clone(), need.clone());
        let places = if matches!(need, Need::Probe { .. }) { &self.room.probes } else { &self.room.lists };
        let (places, tenant) = (places.clone(), call.tenant.clone());
        let turn = async move { places.take(&tenant, None).await.map_err(no_room) };
        let (base, room, namespace, need) = (self.base.clone(), self.room.clone(), namespace.clone(), need.clone());
        let call = call.renewed(LONGEST_READ);
        let read = async move { (Instant::now(), read(&base, &room, &call, &namespace, need).await.map(Arc::new)) };
        self.singles.join_since(key, since, turn, read).await
    }
}

async fn read(base: &Base, room: &Room, call: &Call, namespace: &Namespace, need: Need) -> Result<Fact> {
    match need {
        Need::Probe { probe, .. } => Ok(Fact::Probed(base.cluster.probe(call, namespace, &probe).await?)),
        Need::Log { pod, container, run, lines } => {
            logs::of_failed_run(&*base.cluster, call, namespace, pod, container, &run, lines).await.map(Fact::Log)
        }
        Need::PodsElsewhere(labels) => {
            elsewhere::namespaces_with_pods(base, call, namespace, &labels).await.map(Fact::Namespaces)
        }
        Need::ServicesWithExternalIps => {
            elsewhere::services_with_external_ips(base, room, call, namespace).await.map(Fact::Objects)
        }
        other => Err(Error::new(Reason::Unexpected, format!("there is no way to read {other:?}"))),
    }
}
