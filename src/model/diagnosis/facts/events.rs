//! Events, by the object that they are about.

use std::{cmp::Reverse, collections::HashMap, fmt};

use k8s_openapi::{api::core::v1 as core, jiff::Timestamp};

use crate::model::phrases::words;

#[derive(Clone, Debug)]
pub struct Event {
    /// The UID of the object.
    about: String,
    pub reason: String,
    pub message: String,
    pub last_seen: Option<Timestamp>,
}

#[derive(Debug, Default)]
pub struct Events(HashMap<String, Vec<Event>>);

impl From<core::Event> for Event {
    fn from(event: core::Event) -> Self {
        let in_series = event.series.and_then(|series| series.last_observed_time).map(|time| time.0);
        Self {
            about: event.involved_object.uid.unwrap_or_default(),
            reason: words(&event.reason.unwrap_or_default(), 80),
            message: words(&event.message.unwrap_or_default(), 400),
            last_seen: in_series
                .or(event.last_timestamp.map(|time| time.0))
                .or(event.event_time.map(|time| time.0))
                .or(event.metadata.creation_timestamp.map(|time| time.0)),
        }
    }
}

impl fmt::Display for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.reason, self.message)
    }
}

impl Events {
    pub fn new(mut events: Vec<Event>) -> Self {
        // Times are in whole seconds. Within one, the list is in the order of creation.
        events.reverse();
        events.sort_by_key(|event| Reverse(event.last_seen));
        let mut by_object: HashMap<String, Vec<Event>> = HashMap::new();
        for mut event in events {
            by_object.entry(std::mem::take(&mut event.about)).or_default().push(event);
        }
        Self(by_object)
    }

    /// The latest first.
    pub fn about(&self, uid: &str) -> &[Event] {
        self.0.get(uid).map_or(&[], Vec::as_slice)
    }

    /// The latest that has one of these reasons.
    pub fn latest(&self, uid: &str, reasons: &[&str]) -> Option<&Event> {
        self.about(uid).iter().find(|event| reasons.contains(&event.reason.as_str()))
    }
}
