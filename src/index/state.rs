//! The index's data, and how each change alters it.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    ops::Bound,
    sync::{Arc, OnceLock, Weak},
};

use k8s_openapi::jiff::Timestamp;
use parking_lot::Mutex;
use tokio::sync::watch;

use super::{ahead::Ahead, changes::ChangeList, inbox::Inbox};
use crate::{
    cluster::{Change, Watched},
    model::{
        app::App,
        endpoints::{Tally, slice::Slice},
        names::{Namespace, ServiceKey},
        service::Service,
    },
};

/// What the index knows of one Service.
pub struct Snapshot {
    pub service: Option<Arc<Service>>,
    pub slices: Vec<Arc<Slice>>,
    /// What `slices` come to for `service`.
    pub tally: Arc<Tally>,
    /// The index has seen every change to Services up to this resourceVersion.
    pub version: u64,
    pub listings: u64,
}

#[derive(Default)]
pub struct State {
    services: BTreeMap<ServiceKey, Stored>,
    ahead: Ahead,
    /// The names of each app's candidates for its main Service.
    apps: HashMap<Namespace, HashMap<App, BTreeSet<Box<str>>>>,
    /// By Service.
    slices: HashMap<ServiceKey, Vec<Arc<Slice>>>,
    /// By the slice's own name: its Service's name, which can change, and the listing in which it was last seen.
    slice_homes: HashMap<ServiceKey, (Box<str>, u64)>,
    waiters: HashMap<ServiceKey, Waiters>,
    set_waiters: HashMap<Namespace, Vec<Arc<Inbox>>>,
    catalogues: Vec<Arc<ChangeList>>,
    service_feed: Feed,
    slice_feed: Feed,
    /// Whether either watch has ever failed.
    has_failed: bool,
    version: u64,
}

#[derive(Default)]
struct Feed {
    synced: bool,
    listings: u64,
}

struct Stored {
    /// JSON takes about a tenth of the memory of the parsed form.
    json: Box<str>,
    /// The parsed form, for as long as a wait holds it.
    parsed: Mutex<Weak<Service>>,
    lacks_annotations: bool,
    written_at: Option<Timestamp>,
    version: u64,
    apps: Box<[App]>,
    listing: u64,
}

#[derive(Default)]
struct Waiters {
    count: usize,
    wake: watch::Sender<()>,
    /// Counted once for each change, however many wait on it.
    tally: OnceLock<Arc<Tally>>,
}

impl Stored {
    fn parse(&self) -> Option<Service> {
        let mut service: Service = serde_json::from_str(&self.json).ok()?;
        (service.metadata.lacks_annotations, service.metadata.written_at) = (self.lacks_annotations, self.written_at);
        Some(service)
    }

    /// All waits and sets get the same copy.
    fn shared(&self) -> Option<Arc<Service>> {
        let mut parsed = self.parsed.lock();
        let service = parsed.upgrade().or_else(|| self.parse().map(Arc::new))?;
        *parsed = Arc::downgrade(&service);
        Some(service)
    }
}

impl State {
    pub fn is_synced(&self) -> bool {
        self.service_feed.synced && self.slice_feed.synced
    }

    pub fn is_starting(&self) -> bool {
        !self.is_synced() && !self.has_failed
    }

    /// Up to which resourceVersion it has seen every change to Services. `None` while the watches are not in sync.
    pub fn version(&self) -> Option<u64> {
        self.is_synced().then_some(self.version)
    }

    pub fn version_of(&self, key: &ServiceKey) -> Option<u64> {
        self.services.get(key).filter(|_| self.is_synced()).map(|stored| stored.version)
    }

    /// `None` while the watches are not in sync.
    pub fn latest(&self, key: &ServiceKey) -> Option<Option<Service>> {
        let newest = || self.ahead.get(key).cloned().or_else(|| self.services.get(key)?.parse());
        self.is_synced().then(|| newest().filter(|service| !self.ahead.is_gone(key, service.metadata.version())))
    }

    /// Whether the watch, or a list that is under way, has yet to deliver this version. Where nothing is watched, nothing will.
    pub fn awaits(&self, version: u64) -> bool {
        self.listings() > 0 && version > self.version
    }

    /// Keeps a Service until it is delivered.
    pub fn remember(&mut self, service: Service) {
        if self.awaits(service.metadata.version()) {
            self.ahead.remember(service);
        }
    }

    /// Keeps in mind that a Service is gone, whose last version this was, unless the watch has delivered that already.
    pub fn bury(&mut self, key: ServiceKey, version: u64) {
        let is_listing = self.listings() > 0 && !self.service_feed.synced;
        let is_stored = self.services.get(&key).is_some_and(|stored| stored.version <= version);
        if is_listing || is_stored || self.awaits(version) {
            self.ahead.bury(key, version);
        }
    }

    pub fn newest_remembered(&self) -> Option<u64> {
        self.ahead.newest_version()
    }

    pub fn listings(&self) -> u64 {
        self.service_feed.listings
    }

    pub fn apply(&mut self, what: Watched, change: Change) {
        let was_synced = self.is_synced();
        if matches!((what, &change), (Watched::Services, Change::Listing)) {
            // The list will have it all, unless a restore of etcd has undone it.
            self.ahead = Ahead::default();
        }
        let feed = match what {
            Watched::Services => &mut self.service_feed,
            Watched::Slices => &mut self.slice_feed,
        };
        match change {
            Change::Listing => *feed = Feed { synced: false, listings: feed.listings + 1 },
            Change::Lost => (feed.synced, self.has_failed) = (false, true),
            Change::Synced { version } => {
                feed.synced = true;
                self.sweep(what, version);
            }
            Change::Service(service) => self.put_service(&service.slimmed()),
            Change::ServiceGone { key, version } => {
                self.version = self.version.max(version);
                self.ahead.catch_up(&key, version);
                self.remove_service(&key);
            }
            Change::Slice(slice) => self.put_slice(slice),
            Change::SliceGone(slice) => self.remove_slice(&slice.key()),
        }
        if self.is_synced() != was_synced {
            self.waiters.values().for_each(|waiters| waiters.wake.send_replace(()));
            self.set_waiters.values().flatten().for_each(|inbox| inbox.post_everything());
            self.catalogues.iter().for_each(|list| list.post_loss());
        }
    }

    /// Drops what the list did not mention: it was deleted while nobody was watching.
    fn sweep(&mut self, what: Watched, version: u64) {
        match what {
            Watched::Services => {
                self.version = version;
                let gone = self.services.iter().filter(|(_, stored)| stored.listing != self.service_feed.listings);
                gone.map(|(key, _)| key.clone()).collect::<Vec<_>>().iter().for_each(|key| self.remove_service(key));
                self.ahead.catch_up_all(version, |key| Some(self.services.get(key)?.version));
            }
            Watched::Slices => {
                let gone = self.slice_homes.iter().filter(|(_, (_, listing))| *listing != self.slice_feed.listings);
                gone.map(|(key, _)| key.clone()).collect::<Vec<_>>().iter().for_each(|key| self.remove_slice(key));
            }
        }
    }

    fn put_service(&mut self, service: &Service) {
        let (key, metadata) = (service.key(), &service.metadata);
        self.remove_service(&key);
        self.version = self.version.max(metadata.version());
        self.ahead.catch_up(&key, metadata.version());
        let apps: Box<[App]> = App::claiming(&metadata.labels).filter(|app| app.is_main(metadata)).collect();
        for app in &apps {
            self.apps
                .entry(key.namespace().clone())
                .or_default()
                .entry(app.clone())
                .or_default()
                .insert(key.name().into());
        }
        let json = serde_json::to_string(service).unwrap_or_default().as_str().into();
        self.services.insert(
            key,
            Stored {
                json,
                parsed: Mutex::default(),
                lacks_annotations: metadata.lacks_annotations,
                written_at: metadata.written_at,
                version: metadata.version(),
                apps,
                listing: self.service_feed.listings,
            },
        );
    }

    fn remove_service(&mut self, key: &ServiceKey) {
        self.wake(key);
        let (Some(stored), Some(apps)) = (self.services.remove(key), self.apps.get_mut(key.namespace())) else {
            return;
        };
        for app in &stored.apps {
            if apps.get_mut(app).is_some_and(|names| names.remove(key.name()) && names.is_empty()) {
                apps.remove(app);
            }
        }
        if apps.is_empty() {
            self.apps.remove(key.namespace());
        }
    }

    fn put_slice(&mut self, slice: Slice) {
        let own_key = slice.key();
        self.remove_slice(&own_key);
        if slice.service.is_empty() {
            return;
        }
        let key = ServiceKey::stored(&slice.namespace, &slice.service);
        self.wake(&key);
        self.slice_homes.insert(own_key, (slice.service.clone(), self.slice_feed.listings));
        self.slices.entry(key).or_insert_with(|| Vec::with_capacity(1)).push(Arc::new(slice));
    }

    fn remove_slice(&mut self, own_key: &ServiceKey) {
        let Some((service, _)) = self.slice_homes.remove(own_key) else { return };
        let key = ServiceKey::stored(own_key.namespace().as_str(), &service);
        if let Some(slices) = self.slices.get_mut(&key) {
            slices.retain(|slice| *slice.name != *own_key.name());
            if slices.is_empty() {
                self.slices.remove(&key);
            }
        }
        self.wake(&key);
    }

    /// A waiter cannot look before the write lock is released, so it never sees half of a change.
    fn wake(&mut self, key: &ServiceKey) {
        let is_synced = self.is_synced();
        if let Some(waiters) = self.waiters.get_mut(key) {
            waiters.tally.take();
            if is_synced {
                waiters.wake.send_replace(());
            }
        }
        if is_synced {
            self.set_waiters.get(key.namespace()).into_iter().flatten().for_each(|inbox| inbox.post(key.name()));
            self.catalogues.iter().for_each(|list| list.post(key));
        }
    }

    pub fn add_catalogue(&mut self, list: Arc<ChangeList>) {
        if !self.is_synced() {
            list.post_loss();
        }
        self.catalogues.push(list);
    }

    pub fn remove_catalogue(&mut self, list: &Arc<ChangeList>) {
        self.catalogues.retain(|other| !Arc::ptr_eq(other, list));
    }

    /// The first `most` Services of the namespace, or of all, that come after `last`.
    pub fn keys_after(&self, namespace: Option<&Namespace>, last: Option<&ServiceKey>, most: usize) -> Vec<ServiceKey> {
        let before_all = ServiceKey::stored(namespace.map_or("", Namespace::as_str), "");
        let later = self.services.range((Bound::Excluded(last.unwrap_or(&before_all)), Bound::Unbounded));
        let own = later.map(|(key, _)| key).take_while(|key| namespace.is_none_or(|own| own == key.namespace()));
        own.take(most).cloned().collect()
    }

    pub fn subscribe_to_all(&mut self, namespace: &Namespace) -> Arc<Inbox> {
        let inbox = Arc::default();
        self.set_waiters.entry(namespace.clone()).or_default().push(Arc::clone(&inbox));
        inbox
    }

    pub fn unsubscribe_from_all(&mut self, namespace: &Namespace, inbox: &Arc<Inbox>) {
        if let Some(inboxes) = self.set_waiters.get_mut(namespace) {
            inboxes.retain(|other| !Arc::ptr_eq(other, inbox));
            if inboxes.is_empty() {
                self.set_waiters.remove(namespace);
            }
        }
    }

    pub fn subscribe(&mut self, key: &ServiceKey) -> watch::Receiver<()> {
        let waiters = self.waiters.entry(key.clone()).or_default();
        waiters.count += 1;
        waiters.wake.subscribe()
    }

    pub fn unsubscribe(&mut self, key: &ServiceKey) {
        if let Some(waiters) = self.waiters.get_mut(key) {
            waiters.count -= 1;
            if waiters.count == 0 {
                self.waiters.remove(key);
            }
        }
    }

    /// `None` while the watches are not in sync.
    pub fn snapshot(&self, key: &ServiceKey) -> Option<Snapshot> {
        if !self.is_synced() {
            return None;
        }
        let waiters = self.waiters.get(key);
        let slices = self.slices_of(key);
        let service = self.services.get(key).and_then(Stored::shared);
        let count = || Arc::new(service.as_ref().map(|service| Tally::of(service, &slices)).unwrap_or_default());
        let tally = waiters.map_or_else(count, |waiters| waiters.tally.get_or_init(count).clone());
        Some(Snapshot { service, slices, tally, version: self.version, listings: self.listings() })
    }

    pub fn slices_of(&self, key: &ServiceKey) -> Vec<Arc<Slice>> {
        self.slices.get(key).cloned().unwrap_or_default()
    }

    pub fn names_in(&self, namespace: &Namespace) -> impl Iterator<Item = String> {
        let keys = self.services.range(ServiceKey::stored(namespace.as_str(), "")..).map(|(key, _)| key);
        keys.take_while(move |key| key.namespace() == namespace).map(|key| key.name().into())
    }

    pub fn main_services(&self, namespace: &Namespace, app: &App) -> Option<Vec<Service>> {
        let names = self.apps.get(namespace).and_then(|apps| apps.get(app)).into_iter().flatten();
        let services =
            names.filter_map(|name| self.services.get(&ServiceKey::stored(namespace.as_str(), name))?.parse());
        let services: Vec<Service> = services.collect();
        (self.is_synced() && services.iter().all(|service| !service.metadata.lacks_annotations)).then_some(services)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::model::app::Scheme;

    fn service(name: &str) -> Change {
        let metadata =
            json!({"namespace": "shop", "name": name, "resourceVersion": "1", "labels": {"svcops/app": name}});
        Change::Service(serde_json::from_value(json!({"metadata": metadata})).unwrap())
    }

    fn slice(service: &str) -> Change {
        let metadata = json!({"namespace": "shop", "name": "slice", "labels": {"kubernetes.io/service-name": service}});
        Change::Slice(serde_json::from_value(json!({"metadata": metadata})).unwrap())
    }

    fn list(state: &mut State, services: Vec<Change>, slices: Vec<Change>) {
        for (what, changes) in [(Watched::Services, services), (Watched::Slices, slices)] {
            let all = [Change::Listing].into_iter().chain(changes).chain([Change::Synced { version: 1 }]);
            all.for_each(|change| state.apply(what, change));
        }
    }

    fn key(name: &str) -> ServiceKey {
        ServiceKey::stored("shop", name)
    }

    #[test]
    fn a_relist_drops_what_was_deleted_meanwhile_and_leaves_nothing_behind() {
        let mut state = State::default();
        let (namespace, app) = (Namespace::new("shop").unwrap(), App::new("web".into(), Scheme::Svcops).unwrap());
        state.subscribe(&key("web"));
        list(&mut state, vec![service("web")], vec![slice("web")]);
        assert_eq!(state.main_services(&namespace, &app).unwrap().len(), 1);
        assert!(state.snapshot(&key("web")).unwrap().service.is_some());

        state.apply(Watched::Slices, Change::Lost);
        assert!(state.snapshot(&key("web")).is_none() && state.main_services(&namespace, &app).is_none());

        list(&mut state, vec![], vec![]);
        assert!(state.snapshot(&key("web")).unwrap().service.is_none());
        state.unsubscribe(&key("web"));
        let sizes =
            [state.services.len(), state.apps.len(), state.slices.len(), state.slice_homes.len(), state.waiters.len()];
        assert_eq!(sizes, [0; 5]);
    }

    #[test]
    fn a_write_during_a_relist_is_known_afterwards_unless_the_list_is_newer() {
        let written = |name: &str, version: &str| -> Service {
            let metadata = json!({"namespace": "shop", "name": name, "resourceVersion": version});
            serde_json::from_value(json!({"metadata": metadata})).unwrap()
        };
        let mut state = State::default();
        list(&mut state, vec![], vec![]);
        // As when etcd is restored from a backup.
        state.remember(written("undone", "99"));
        state.apply(Watched::Services, Change::Listing);
        state.remember(written("deleted", "5"));
        state.remember(written("newer", "8"));
        state.apply(Watched::Services, Change::Synced { version: 7 });
        let is_known = |name| state.latest(&key(name)).unwrap().is_some();
        assert_eq!(["undone", "deleted", "newer"].map(is_known), [false, false, true]);
    }

    #[test]
    fn a_deletion_hides_the_service_until_the_watch_delivers_it_and_then_leaves_nothing_behind() {
        let deliver =
            |state: &mut State| state.apply(Watched::Services, Change::ServiceGone { key: key("web"), version: 2 });
        let mut state = State::default();
        list(&mut state, vec![], vec![]);
        // A list that was taken before the deletion arrives after it.
        state.apply(Watched::Services, Change::Listing);
        state.bury(key("web"), 1);
        state.apply(Watched::Services, service("web"));
        state.apply(Watched::Services, Change::Synced { version: 1 });
        assert_eq!(state.latest(&key("web")), Some(None));
        deliver(&mut state);
        // The reply to a deletion may also come after its event.
        state.bury(key("web"), 1);
        assert!(!state.ahead.is_gone(&key("web"), 1));
    }

    #[test]
    fn a_change_wakes_only_the_waiters_of_its_service() {
        let mut state = State::default();
        list(&mut state, vec![], vec![]);
        let (web, db) = (state.subscribe(&key("web")), state.subscribe(&key("db")));
        state.apply(Watched::Services, service("web"));
        state.apply(Watched::Slices, slice("web"));
        assert_eq!((web.has_changed().unwrap(), db.has_changed().unwrap()), (true, false));
    }

    #[test]
    fn endpoints_are_counted_once_for_each_change_however_many_wait() {
        let mut state = State::default();
        list(&mut state, vec![service("web")], vec![slice("web")]);
        let _waiters = (state.subscribe(&key("web")), state.subscribe(&key("web")));
        let tally = |state: &State| state.snapshot(&key("web")).unwrap().tally;
        let first = tally(&state);
        assert!(Arc::ptr_eq(&first, &tally(&state)));
        state.apply(Watched::Slices, slice("web"));
        assert!(!Arc::ptr_eq(&first, &tally(&state)));
    }

    #[test]
    fn sets_share_one_parsed_copy_of_each_version_of_a_service() {
        let mut state = State::default();
        list(&mut state, vec![service("web")], vec![]);
        let parsed = |state: &State| state.snapshot(&key("web")).unwrap().service.unwrap();
        let first = parsed(&state);
        assert!(Arc::ptr_eq(&first, &parsed(&state)));
        state.apply(Watched::Services, service("web"));
        assert!(!Arc::ptr_eq(&first, &parsed(&state)));
    }

    #[test]
    fn a_relabelled_slice_moves_to_its_new_service() {
        let mut state = State::default();
        list(&mut state, vec![], vec![slice("web")]);
        let _waiters = (state.subscribe(&key("web")), state.subscribe(&key("db")));
        state.apply(Watched::Slices, slice("db"));
        assert_eq!(["web", "db"].map(|name| state.snapshot(&key(name)).unwrap().slices.len()), [0, 1]);
    }
}
