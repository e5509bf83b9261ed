//! Answers a `Query` from objects held as JSON.

use serde::Deserialize;
use serde_json::{Value, json, value::RawValue};

use crate::{
    cluster::{Fault, LogQuery, Page, Paging, Query, Reply},
    model::{
        endpoints::slice::Slice,
        error::{Error, Reason},
        names::Namespace,
        service::Metadata,
        verdict::snapshot::{Probe, Probed},
    },
};

pub const SLICES: &str = "endpointslices";
/// The resource of a Pod's log, which is held as an object with the Pod's name and a `text`.
pub const LOGS: &str = "pods/log";
/// The resource of a Pod that does not answer: an object with the Pod's name, and whether it `refuses` or `fails`.
pub const PROXY: &str = "pods/proxy";

/// An object of another kind than Service or ServiceExport.
#[derive(Clone)]
pub struct Related {
    /// Such as `pods`.
    pub resource: &'static str,
    pub json: Value,
}

impl Related {
    fn text(&self, path: &str) -> &str {
        path.split('.').fold(&self.json, |json, field| &json[field]).as_str().unwrap_or_default()
    }

    pub fn metadata(&self) -> Metadata {
        Metadata::deserialize(&self.json["metadata"]).unwrap_or_default()
    }

    pub fn as_slice(&self) -> Option<Slice> {
        (self.resource == SLICES).then(|| Slice::deserialize(&self.json).ok())?
    }

    pub fn is_same_object(&self, other: &Self) -> bool {
        self.resource == other.resource
            && ["metadata.namespace", "metadata.name"].iter().all(|path| self.text(path) == other.text(path))
    }

    fn is(&self, resource: &str, namespace: &Namespace, name: &str) -> bool {
        self.resource == resource
            && self.text("metadata.namespace") == namespace.as_str()
            && self.text("metadata.name") == name
    }

    pub fn matches(&self, query: &Query) -> bool {
        self.resource == query.resource
            && query.namespace.as_ref().is_none_or(|namespace| self.text("metadata.namespace") == namespace.as_str())
            && query.labels.iter().all(|(key, value)| self.json["metadata"]["labels"][key] == **value)
            && query.name.as_ref().is_none_or(|name| self.text("metadata.name") == name)
    }
}

/// A page's token is the number of objects that came before it.
pub fn page<'a>(
    objects: impl Iterator<Item = &'a Related>,
    query: &Query,
    paging: Paging<'_>,
    version: u64,
) -> Reply<Page<Box<RawValue>>> {
    let mut found: Vec<&Related> = objects.filter(|object| object.matches(query)).collect();
    found.sort_by_cached_key(|object| (object.text("metadata.namespace"), object.text("metadata.name")));
    let start = paging.token.parse().unwrap_or(0).min(found.len());
    let end = paging.limit.map_or(found.len(), |limit| found.len().min(start + limit));
    let spell = |object: &&Related| match query.metadata_only {
        true => serde_json::value::to_raw_value(&json!({"metadata": object.json["metadata"]})),
        false => serde_json::value::to_raw_value(&object.json),
    };
    let items = found[start..end].iter().map(spell).collect::<Result<Vec<_>, _>>();
    let items = items.map_err(|error| Error::new(Reason::Unexpected, error.to_string()))?;
    if query.most_bytes.is_some_and(|most| items.iter().map(|json| json.get().len()).sum::<usize>() > most) {
        return Err(Error::new(Reason::LimitExceeded, "the answer is too large").into());
    }
    let next = if end < found.len() { end.to_string() } else { String::new() };
    Ok(Page { items, next, remaining: Some(found.len() - end), version })
}

pub fn log<'a>(mut objects: impl Iterator<Item = &'a Related>, query: &LogQuery) -> Reply<String> {
    let is_it = |object: &&Related| object.is(LOGS, &query.namespace, &query.pod);
    let lines: Vec<&str> = objects.find(is_it).ok_or(Fault::Gone)?.text("text").split_inclusive('\n').collect();
    let tail = lines[lines.len().saturating_sub(query.lines)..].concat();
    Ok(tail[..tail.ceil_char_boundary(query.bytes)].into())
}

pub fn probe<'a>(mut objects: impl Iterator<Item = &'a Related>, namespace: &Namespace, probe: &Probe) -> Probed {
    match objects.find(|object| object.is(PROXY, namespace, &probe.pod)) {
        Some(object) if object.json["refuses"] == true => Probed::Refused,
        Some(object) if object.json["fails"] == true => Probed::ServerError(500),
        Some(_) => Probed::TimedOut,
        None => Probed::Answered,
    }
}
