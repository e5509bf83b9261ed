//! An event.

use std::fmt;

use k8s_openapi::{api::core::v1 as core, jiff::Timestamp};

use super::ObjectName;
use crate::model::phrases::words;

/// A reporter puts this before its message once it has had ten different ones for the same reason.
const COMBINED: &str = "(combined from similar events): ";

#[derive(Clone, Debug)]
pub struct Event {
    pub(super) about: ObjectName,
    /// That of the object, which tells a StatefulSet's Pod from earlier ones of its name.
    pub uid: String,
    container: Option<String>,
    pub is_warning: bool,
    pub reason: String,
    pub message: String,
    pub count: i32,
    pub first_seen: Option<Timestamp>,
    pub last_seen: Option<Timestamp>,
}

impl From<core::Event> for Event {
    fn from(event: core::Event) -> Self {
        let object = event.involved_object;
        let series = event.series.unwrap_or_default();
        let began = event.event_time.map(|time| time.0).or(event.metadata.creation_timestamp.map(|time| time.0));
        let message = event.message.unwrap_or_default();
        // Such as "spec.initContainers{proxy}".
        let container = object.field_path.as_deref().and_then(|path| path.split_once('{')?.1.strip_suffix('}'));
        Self {
            about: ObjectName { kind: object.kind.unwrap_or_default(), name: object.name.unwrap_or_default() },
            uid: object.uid.unwrap_or_default(),
            container: container.map(String::from),
            is_warning: event.type_.as_deref() == Some("Warning"),
            reason: words(&event.reason.unwrap_or_default(), 80),
            message: words(message.strip_prefix(COMBINED).unwrap_or(&message), 800),
            count: series.count.or(event.count).unwrap_or(1),
            first_seen: event.first_timestamp.map(|time| time.0).or(began),
            last_seen: series
                .last_observed_time
                .map(|time| time.0)
                .or(event.last_timestamp.map(|time| time.0))
                .or(began),
        }
    }
}

impl Event {
    /// Whether any rule reads such an event. Most of a namespace's are routine.
    pub(super) fn is_of_use(&self) -> bool {
        self.is_warning
            || self.about.kind == "PersistentVolumeClaim"
            || self.killing_probe().is_some()
            || ["Pulling", "Pulled", "Created", "Started", "Completed"].contains(&self.reason.as_str())
    }

    /// `liveness` or `startup`, if the kubelet says here that it stops a container for failing that probe.
    pub fn killing_probe(&self) -> Option<&'static str> {
        let is_named =
            |probe: &&str| self.reason == "Killing" && self.message.contains(&format!("failed {probe} probe"));
        ["liveness", "startup"].into_iter().find(is_named)
    }

    /// The EndpointSlice controllers and the load balancer's all report on the Service.
    pub fn is_about_endpoints(&self) -> bool {
        self.reason.starts_with("FailedTo") && self.reason.contains("Endpoint")
    }

    /// An event that names no container is about all of its Pod's.
    pub fn concerns(&self, container: &str) -> bool {
        self.container.as_deref().is_none_or(|own| own == container)
    }
}

impl fmt::Display for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.reason, words(&self.message, 400))
    }
}
