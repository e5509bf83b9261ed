//! A JSON value that remembers which of its keys were repeated, and how lists and maps of them are put together.

use serde_json::Value;

use crate::model::{phrases::clip, service::Object};

const MOST_REPEATS: usize = 10;

/// A value, and the paths of the keys that were repeated inside it.
pub struct Node {
    pub value: Value,
    pub repeated: Vec<String>,
}

impl Node {
    pub fn leaf(value: impl Into<Value>) -> Self {
        Self { value: value.into(), repeated: Vec::new() }
    }
}

fn note(all: &mut Vec<String>, paths: impl Iterator<Item = String>) {
    all.extend(paths.take(MOST_REPEATS.saturating_sub(all.len())));
}

#[derive(Default)]
pub struct ListBuilder {
    items: Vec<Value>,
    repeated: Vec<String>,
}

impl ListBuilder {
    pub fn push(&mut self, item: Node) {
        note(&mut self.repeated, item.repeated.iter().map(|path| format!("[{}]{path}", self.items.len())));
        self.items.push(item.value);
    }

    pub fn finish(self) -> Node {
        Node { value: self.items.into(), repeated: self.repeated }
    }
}

#[derive(Default)]
pub struct MapBuilder {
    fields: Object,
    /// What merge keys bring. The map's own fields win over these, wherever they stand.
    merged: Object,
    repeated: Vec<String>,
}

impl MapBuilder {
    /// The last of a repeated key counts.
    pub fn insert(&mut self, key: String, field: Node) {
        let is_repeat = self.fields.contains_key(&key);
        let paths = is_repeat.then_some("").into_iter().chain(field.repeated.iter().map(String::as_str));
        note(&mut self.repeated, paths.map(|path| format!(".{}{path}", clip(&key, 80))));
        // These give away documents that were run together, so they are noted however many came before.
        if is_repeat && ["kind", "items", "metadata"].contains(&key.as_str()) {
            let path = format!(".{key}");
            if !self.repeated.contains(&path) {
                self.repeated.push(path);
            }
        }
        self.fields.insert(key, field.value);
    }

    /// Of two merged maps, the first counts.
    pub fn merge(&mut self, fields: Object) {
        self.merged = union(std::mem::take(&mut self.merged), fields);
    }

    pub fn finish(self) -> Node {
        Node { value: union(self.fields, self.merged).into(), repeated: self.repeated }
    }
}

/// The smaller map moves into the larger, or a large one under many nested merge keys would be rebuilt for each.
fn union(mut winner: Object, mut loser: Object) -> Object {
    if winner.len() < loser.len() {
        loser.extend(winner);
        return loser;
    }
    for (key, value) in loser {
        winner.entry(key).or_insert(value);
    }
    winner
}
