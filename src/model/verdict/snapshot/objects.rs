//! One list at one moment. Waits share it, and so they share its indexes, which are made when a rule first needs them.

use std::{
    any::Any,
    cmp::Reverse,
    collections::HashMap,
    hash::{BuildHasher, RandomState},
    sync::{Arc, OnceLock},
};

use super::{Event, Kept, ObjectName, Pod, PodLabels};
use crate::model::names::{Labels, selects};

#[derive(Debug, Default)]
pub struct Objects {
    /// In the order of their names.
    items: Vec<(Arc<str>, Arc<dyn Kept>)>,
    hasher: RandomState,
    /// Places in `items`, by the hash of a label and its value.
    pods_by_label: OnceLock<HashMap<u64, Vec<usize>>>,
    pod_labels: OnceLock<PodLabels>,
    events_by_object: OnceLock<HashMap<ObjectName, Vec<usize>>>,
}

impl Objects {
    pub fn new(items: impl IntoIterator<Item = (Arc<str>, Arc<dyn Kept>)>) -> Self {
        let mut items = Vec::from_iter(items);
        items.sort_by(|a, b| a.0.cmp(&b.0));
        Self { items, ..Self::default() }
    }

    pub fn len(&self) -> usize {
        self.items.len()
    }

    fn at<T: Kept>(&self, place: usize) -> Option<&T> {
        (&*self.items[place].1 as &dyn Any).downcast_ref()
    }

    fn with_places<T: Kept>(&self) -> impl DoubleEndedIterator<Item = (usize, &T)> {
        (0..self.items.len()).filter_map(|place| Some((place, self.at(place)?)))
    }

    pub fn all<T: Kept>(&self) -> impl Iterator<Item = &T> {
        self.with_places().map(|(_, object)| object)
    }

    pub(super) fn named<T: Kept>(&self, name: &str) -> Option<&T> {
        self.at(self.items.binary_search_by(|(own, _)| (**own).cmp(name)).ok()?)
    }

    pub(super) fn pods_with(&self, selector: &Labels) -> Vec<&Pod> {
        let index = self.pods_by_label.get_or_init(|| {
            let mut index: HashMap<u64, Vec<usize>> = HashMap::new();
            for (place, pod) in self.with_places::<Pod>() {
                pod.labels.iter().for_each(|label| index.entry(self.hasher.hash_one(label)).or_default().push(place));
            }
            index
        });
        let with = |label| index.get(&self.hasher.hash_one(label)).map_or(&[][..], Vec::as_slice);
        let Some(fewest) = selector.iter().map(with).min_by_key(|places| places.len()) else {
            return self.all().collect();
        };
        fewest.iter().filter_map(|&place| self.at::<Pod>(place)).filter(|pod| selects(selector, &pod.labels)).collect()
    }

    pub(super) fn pod_labels(&self) -> &PodLabels {
        self.pod_labels.get_or_init(|| PodLabels::new(self.all::<Pod>().map(|pod| pod.labels.clone())))
    }

    /// The latest first.
    pub(super) fn events_about(&self, object: &ObjectName) -> Vec<&Event> {
        let index = self.events_by_object.get_or_init(|| {
            // Times are in whole seconds. Within one, names are in the order of creation.
            let mut events: Vec<(usize, &Event)> = self.with_places().rev().collect();
            events.sort_by_key(|(_, event)| Reverse(event.last_seen));
            let mut index: HashMap<ObjectName, Vec<usize>> = HashMap::new();
            events.into_iter().for_each(|(place, event)| index.entry(event.about.clone()).or_default().push(place));
            index
        });
        index.get(object).into_iter().flatten().filter_map(|&place| self.at(place)).collect()
    }
}
