//! Services that this replica has just written or read, and that the watch has yet to deliver. Without them, a quick
//! caller's write would be planned on the version before their last one, and conflict with it. Likewise those that it has
//! just deleted, which would otherwise be called unchanged.

use std::collections::HashMap;

use crate::model::{names::ServiceKey, service::Service};

/// Each stays only until the watch catches up. One that finds no room costs its next write a conflict, and no more.
const MOST: usize = 2_000;

#[derive(Default)]
pub struct Ahead {
    services: HashMap<ServiceKey, Service>,
    /// The last version of each Service that is gone. An answer depends on these, so none is ever left out.
    gone: HashMap<ServiceKey, u64>,
}

impl Ahead {
    pub fn get(&self, key: &ServiceKey) -> Option<&Service> {
        self.services.get(key)
    }

    pub fn newest_version(&self) -> Option<u64> {
        self.services.values().map(|service| service.metadata.version()).max()
    }

    /// Replies can arrive out of order, so the newest is kept.
    pub fn remember(&mut self, service: Service) {
        let key = service.key();
        let is_wanted = match self.services.get(&key) {
            Some(known) => known.metadata.version() < service.metadata.version(),
            None => self.services.len() < MOST,
        };
        if is_wanted {
            self.services.insert(key, service);
        }
    }

    pub fn bury(&mut self, key: ServiceKey, version: u64) {
        let last = self.gone.entry(key).or_default();
        *last = version.max(*last);
    }

    pub fn is_gone(&self, key: &ServiceKey, version: u64) -> bool {
        self.gone.get(key).is_some_and(|last| version <= *last)
    }

    /// The watch has delivered this version of the Service, or its deletion.
    pub fn catch_up(&mut self, key: &ServiceKey, version: u64) {
        if self.services.get(key).is_some_and(|known| known.metadata.version() <= version) {
            self.services.remove(key);
        }
        if self.gone.get(key).is_some_and(|last| *last < version) {
            self.gone.remove(key);
        }
    }

    /// A list has shown every Service as of this version. `listed` gives the version that it had of one.
    pub fn catch_up_all(&mut self, version: u64, listed: impl Fn(&ServiceKey) -> Option<u64>) {
        self.services.retain(|_, known| known.metadata.version() > version);
        self.gone.retain(|key, last| *last > version || listed(key).is_some_and(|listed| listed <= *last));
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_newest_version_is_kept_until_the_watch_delivers_it() {
        let (mut ahead, key) = (Ahead::default(), ServiceKey::stored("shop", "web"));
        for version in ["7", "9", "8"] {
            let metadata = json!({"namespace": "shop", "name": "web", "resourceVersion": version});
            ahead.remember(serde_json::from_value(json!({"metadata": metadata})).unwrap());
        }
        ahead.catch_up(&key, 8);
        assert_eq!(ahead.get(&key).unwrap().metadata.version(), 9);
        ahead.catch_up(&key, 9);
        assert!(ahead.get(&key).is_none());
    }
}
