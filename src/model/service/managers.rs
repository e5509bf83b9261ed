//! `managedFields`: the API server's record of which client set which field.

use std::{collections::BTreeMap, sync::Arc};

use k8s_openapi::jiff::Timestamp;
use serde::{Deserialize, Serialize, de::IgnoredAny};
use serde_json::value::RawValue;

/// The field manager under which every release of svcops has written.
pub const SVCOPS: &str = "svcops";

/// It is most of an object's size and seldom needed, so it stays unparsed until it is asked a question. Two Services that
/// differ only here are equal.
#[derive(Clone, Debug, Default, Deserialize)]
pub struct ManagedFields(Option<Arc<RawValue>>);

#[derive(Default, Deserialize)]
#[serde(default)]
struct Entry {
    manager: String,
    #[serde(rename = "fieldsV1")]
    fields: Fields,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Fields {
    #[serde(rename = "f:spec")]
    spec: BTreeMap<String, IgnoredAny>,
}

/// From each manager to the spec fields that it set, by their names in the API.
pub type SpecFields = BTreeMap<String, Vec<String>>;

impl ManagedFields {
    pub fn spec_fields(&self) -> SpecFields {
        let entries: Vec<Entry> =
            self.0.as_ref().and_then(|json| serde_json::from_str(json.get()).ok()).unwrap_or_default();
        let mut found = SpecFields::new();
        for Entry { manager, fields } in entries {
            let names = fields.spec.keys().filter_map(|key| key.strip_prefix("f:")).map(str::to_owned);
            found.entry(manager).or_default().extend(names);
        }
        found
    }

    /// When the last write was, to the second.
    pub fn latest_time(&self) -> Option<Timestamp> {
        #[derive(Deserialize)]
        struct Timed<'a> {
            time: Option<&'a str>,
        }
        let entries: Vec<Timed> = serde_json::from_str(self.0.as_ref()?.get()).ok()?;
        entries.iter().filter_map(|entry| entry.time?.parse().ok()).max()
    }

    /// For the memory backend, which keeps track of nothing finer.
    pub fn of_spec_fields(managers: &SpecFields) -> Self {
        #[derive(Serialize)]
        struct Empty {}
        let entry = |(manager, fields): (&String, &Vec<String>)| {
            let spec: BTreeMap<String, Empty> = fields.iter().map(|field| (format!("f:{field}"), Empty {})).collect();
            serde_json::json!({"manager": manager, "fieldsV1": {"f:spec": spec}})
        };
        Self(serde_json::value::to_raw_value(&managers.iter().map(entry).collect::<Vec<_>>()).ok().map(Arc::from))
    }
}

impl PartialEq for ManagedFields {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}
