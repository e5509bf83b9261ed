//! Services that this replica has just written or read, and that the watch has yet to deliver. Without them, a quick
//! caller's write would be planned on the version before their last one, and conflict with it.

use std::collections::HashMap;

use crate::model::{names::ServiceKey, service::Service};

/// Each stays only until the watch catches up. One that finds no room costs its next write a conflict, and no more.
const MOST: usize = 2_000;

#[derive(Default)]
pub struct Ahead(HashMap<ServiceKey, Service>);

impl Ahead {
    pub fn get(&self, key: &ServiceKey) -> Option<&Service> {
        self.0.get(key)
    }

    pub fn newest_version(&self) -> Option<u64> {
        self.0.values().map(|service| service.metadata.version()).max()
    }

    /// Replies can arrive out of order, so the newest is kept.
    pub fn remember(&mut self, service: Service) {
        let key = service.key();
        let is_wanted = match self.0.get(&key) {
            Some(known) => known.metadata.version() < service.metadata.version(),
            None => self.0.len() < MOST,
        };
        if is_wanted {
            self.0.insert(key, service);
        }
    }

    /// The watch has delivered this version of the Service, or its deletion.
    pub fn catch_up(&mut self, key: &ServiceKey, version: u64) {
        if self.0.get(key).is_some_and(|known| known.metadata.version() <= version) {
            self.0.remove(key);
        }
    }

    /// A list has shown every Service as of this version.
    pub fn catch_up_all(&mut self, version: u64) {
        self.0.retain(|_, known| known.metadata.version() > version);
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
