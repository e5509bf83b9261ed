//! Remembers the API server's answers about callers for a while.

use std::{collections::HashMap, hash::Hash};

use parking_lot::Mutex;
use tokio::time::Instant;

/// When it is full it starts afresh, which costs each caller one more question.
const MOST: usize = 10_000;

pub struct Expiring<K, V>(Mutex<HashMap<K, (V, Instant)>>);

impl<K, V> Default for Expiring<K, V> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<K: Eq + Hash, V: Clone> Expiring<K, V> {
    pub fn get(&self, key: &K) -> Option<V> {
        self.0.lock().get(key).filter(|(_, until)| *until > Instant::now()).map(|(value, _)| value.clone())
    }

    pub fn put(&self, key: K, value: V, until: Instant) {
        let mut values = self.0.lock();
        if values.len() >= MOST {
            values.clear();
        }
        values.insert(key, (value, until));
    }
}
