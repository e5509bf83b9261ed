//! Finds the Services in a manifest, as people really save it.

mod hooks;
mod invisible;
mod json;
mod listed;
mod node;
mod refusal;
mod scalar;
mod schema;
mod text;
mod yaml;

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

pub use self::{
    hooks::Hook,
    listed::{Listed, Sort, objects_in, possible_members},
    yaml::Size,
};
use self::{
    refusal::{refuse, refuse_whole},
    schema::{Record, Shape},
};
use super::{
    ensure::definition::{Definition, Origin, Original},
    error::{Error, Result, Violation},
    limits,
    names::{self, Namespace},
    phrases::{clip, quoted, some_of},
    service::{HEADLESS, Metadata, Object, Spec, is_empty},
};
use crate::model::service::ENDPOINTS_ANNOTATION;

/// What the cluster writes, and a copy of a live object therefore has.
const SERVER_FIELDS: [&str; 10] = [
    "creationTimestamp",
    "deletionGracePeriodSeconds",
    "deletionTimestamp",
    "finalizers",
    "generateName",
    "generation",
    "managedFields",
    "resourceVersion",
    "selfLink",
    "uid",
];
const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

const OWNER: Record = &[
    ("apiVersion", Shape::Text),
    ("blockOwnerDeletion", Shape::Choice),
    ("controller", Shape::Choice),
    ("kind", Shape::Text),
    ("name", Shape::Text),
    ("uid", Shape::Text),
];
const METADATA: Record = &[
    ("annotations", Shape::TextMap),
    ("labels", Shape::TextMap),
    ("name", Shape::Text),
    ("namespace", Shape::Text),
    ("ownerReferences", Shape::List(&Shape::Record(OWNER))),
];
const DOCUMENT: Record =
    &[("apiVersion", Shape::Text), ("kind", Shape::Text), ("metadata", Shape::Record(METADATA)), ("spec", Shape::Map)];

/// Where a request lets a manifest's Services go.
#[derive(Clone, Default)]
pub struct Scope {
    /// The request's namespace. If it is `None`, the manifest must name one.
    pub namespace: Option<Namespace>,
    /// Each Service goes where the manifest says, and `namespace` is for those that name none.
    pub all_namespaces: bool,
}

pub struct Manifest {
    /// Those that the request or a Service names.
    pub namespaces: BTreeSet<Namespace>,
    pub definitions: Vec<Definition>,
    pub warnings: Vec<String>,
}

/// A Service as the manifest has it.
struct Found {
    place: String,
    metadata: Metadata,
    spec: Spec,
    unknown_fields: Vec<Violation>,
    copy_of: Option<Original>,
    warnings: Vec<String>,
}

#[derive(Default)]
struct Reader {
    found: Vec<Found>,
    /// How many objects of each other kind there were.
    skipped: BTreeMap<String, usize>,
}

/// One of several texts that make up a manifest.
pub struct Part {
    /// There may be none.
    pub definitions: Vec<Definition>,
    /// Unlike the texts, these can be joined: YAML after JSON, or after an open quote, would not read as it did alone.
    pub documents: Vec<Value>,
    /// If there is no Service, the error for that. It says what the text has instead.
    pub lack: Option<Error>,
}

pub fn read(text: &str, scope: Scope, most: Size) -> Result<Manifest> {
    let reader = Reader::of(text::documents(text, most)?)?;
    match reader.lack() {
        Some(error) => Err(error),
        None => define_all(reader, scope),
    }
}

/// `namespace` is for the Services that name none.
pub fn read_part(text: &str, namespace: Option<&Namespace>, most: Size) -> Result<Part> {
    let nodes = text::documents(text, most)?;
    let documents = nodes.iter().map(|node| node.value.clone()).filter(|value| !value.is_null()).collect();
    let reader = Reader::of(nodes)?;
    let lack = reader.lack();
    let scope = Scope { namespace: namespace.cloned(), all_namespaces: true };
    Ok(Part { definitions: define_all(reader, scope)?.definitions, documents, lack })
}

fn define_all(reader: Reader, scope: Scope) -> Result<Manifest> {
    let warning = reader.others().map(|others| format!("skipped what is not a Service: {others}"));
    let found = reader.found;
    let default = if scope.all_namespaces { scope.namespace } else { Some(one_namespace(&found, scope.namespace)?) };
    let define = |service: Found| {
        let namespace = service.namespace(default.as_ref())?;
        let Found { place, metadata, spec, unknown_fields, copy_of, warnings } = service;
        // A Service has no field for its endpoints, so a copy of one has them only in svcops' annotation.
        let listed = metadata
            .annotations
            .get(ENDPOINTS_ANNOTATION)
            .filter(|_| spec.selector.is_empty() && !spec.is_external_name());
        let endpoints =
            Vec::from_iter(listed.into_iter().flat_map(|list| list.split_terminator(',')).map(String::from));
        let origin = Origin::Manifest(place.clone());
        let mut definition = Definition::with_unknown_fields(&namespace, metadata, spec, origin, unknown_fields)?
            .with_endpoints(&endpoints, &place)?;
        definition.warnings = warnings;
        definition.copy_of = copy_of;
        Ok(definition)
    };
    let definitions: Vec<Definition> = found.into_iter().map(define).collect::<Result<_>>()?;
    let namespaces = definitions.iter().map(|definition| definition.key.namespace().clone()).chain(default).collect();
    Ok(Manifest { namespaces, definitions, warnings: warning.into_iter().collect() })
}

impl Manifest {
    /// The typed `services` of a request, in the form that a manifest is read into.
    pub fn of_definitions(namespace: Namespace, definitions: Vec<Definition>) -> Self {
        // On the wire, an empty file looks the same as an empty list.
        let warning =
            definitions.is_empty().then(|| "nothing was ensured: both services and manifest are empty".into());
        Self { namespaces: [namespace].into(), definitions, warnings: warning.into_iter().collect() }
    }

    /// The definition of the only Service, with all the warnings.
    pub fn only_service(self) -> Result<Definition> {
        let [mut definition] = <[Definition; 1]>::try_from(self.definitions).map_err(|all| {
            let names = some_of(all.iter().map(|definition| definition.key.name()), 5);
            refuse_whole(format!(
                "holds {} Services ({names}), but EnsureService takes one; use EnsureAppServices",
                all.len()
            ))
        })?;
        definition.warnings.extend(self.warnings);
        Ok(definition)
    }
}

/// A field's text, or nothing if it is absent or of another type.
fn text_of<'a>(object: &'a Object, field: &str) -> &'a str {
    object.get(field).and_then(Value::as_str).unwrap_or_default()
}

fn one_namespace(found: &[Found], requested: Option<Namespace>) -> Result<Namespace> {
    let named = || found.iter().filter(|service| !service.metadata.namespace.is_empty());
    let Some(first) = named().next() else {
        return requested.ok_or_else(|| Error::invalid("namespace", "is required, as the manifest names none"));
    };
    let all: BTreeSet<&str> = named().map(|service| service.metadata.namespace.as_str()).collect();
    let wanted = requested.as_ref().map_or(first.metadata.namespace.as_str(), Namespace::as_str);
    if let Some(other) = named().find(|service| service.metadata.namespace != wanted) {
        let problem = match all.len() {
            1 => format!("is {}, but the request's is {}", quoted(&other.metadata.namespace), quoted(wanted)),
            _ => format!(
                "the Services are in several namespaces ({}), and a call works in one unless it sets all_namespaces",
                some_of(all.iter().map(|name| quoted(name)), 5)
            ),
        };
        return Err(refuse(&other.place, "metadata.namespace", problem));
    }
    names::dns_label(wanted).map_err(|problem| refuse(&first.place, "metadata.namespace", problem))?;
    Namespace::new(wanted)
}

impl Found {
    fn namespace(&self, default: Option<&Namespace>) -> Result<Namespace> {
        let refuse = |problem: String| refuse(&self.place, "metadata.namespace", problem);
        match self.metadata.namespace.as_str() {
            "" => default.cloned().ok_or_else(|| refuse("is required, as the request has no namespace".into())),
            name => names::dns_label(name).map_err(refuse).and_then(|()| Namespace::new(name)),
        }
    }
}

impl Reader {
    fn of(documents: Vec<node::Node>) -> Result<Self> {
        let mut reader = Self::default();
        for (i, document) in documents.into_iter().enumerate() {
            reader.visit(document.value, format!("document {}", i + 1), &document.repeated, false)?;
        }
        Ok(reader)
    }

    /// The kinds that were skipped, if any were.
    fn others(&self) -> Option<String> {
        let counted =
            |(kind, count): (&String, &usize)| if *count == 1 { kind.clone() } else { format!("{kind} ({count})") };
        (!self.skipped.is_empty()).then(|| some_of(self.skipped.iter().map(counted), 20))
    }

    fn lack(&self) -> Option<Error> {
        let only = || self.others().map(|others| format!(", only {others}")).unwrap_or_default();
        self.found.is_empty().then(|| refuse_whole(format!("holds no Service{}", only())))
    }

    /// The items of a ServiceList from the API server have no kind of their own, hence `in_service_list`.
    fn visit(&mut self, value: Value, place: String, repeated: &[String], in_service_list: bool) -> Result<()> {
        let mut object = match value {
            Value::Null => return Ok(()),
            Value::Array(items) => return self.visit_items(items, &place, repeated, "", false),
            Value::Object(object) if object.is_empty() => return Ok(()),
            Value::Object(object) => object,
            scalar => {
                let text = scalar.to_string();
                let cause = invisible::find(&text).map(|found| format!(", which has {found}")).unwrap_or_default();
                let problem = format!("expected a Kubernetes object, but found the text {}{cause}", clip(&text, 80));
                return Err(refuse(&place, "manifest", problem));
            }
        };
        if let Some((field, problem)) = invisible::in_header(&object) {
            return Err(refuse(&place, field, problem));
        }
        if in_service_list {
            object.entry("apiVersion").or_insert("v1".into());
            object.entry("kind").or_insert("Service".into());
        }
        let (version, kind) = (text_of(&object, "apiVersion"), text_of(&object, "kind"));
        // `V1`, `apps/v1` and `networking.k8s.io/v1` are Kubernetes' own, and no homes for someone else's Service kind.
        let group = version.split_once('/').map_or("", |(group, _)| group);
        let is_custom = group.contains('.') && !(group.ends_with(".k8s.io") && kind.eq_ignore_ascii_case("Service"));
        let resembles =
            |name: &str| kind.len() < 20 && strsim::osa_distance(&kind.to_lowercase(), &name.to_lowercase()) <= 2;

        // Documents with no `---` between them read as one, and all but the last are lost.
        let is_repeated = |key: &str| repeated.iter().any(|path| path == key);
        let is_service = kind == "Service" && !is_custom;
        if is_repeated(".items") || (is_repeated(".kind") && (!is_service || is_repeated(".metadata"))) {
            return Err(refuse(&place, "kind", "is given twice; is a '---' missing between two documents?"));
        }

        // Skipping a near miss could get the live Service pruned, so each is an error.
        match kind {
            "" => return Err(refuse(&place, "kind", "is required")),
            _ if !kind.is_ascii() => {
                return Err(refuse(&place, "kind", format!("is {}, which is not plain ASCII", quoted(kind))));
            }
            _ if is_custom => {}
            "Service" if version == "v1" => return self.service(object, place, repeated),
            "Service" if version.is_empty() => {
                return Err(refuse(&place, "apiVersion", "is required: a Service has apiVersion v1"));
            }
            "Service" => {
                return Err(refuse(
                    &place,
                    "apiVersion",
                    format!("is {}, but a Service has apiVersion v1", quoted(version)),
                ));
            }
            "List" | "ServiceList" => {
                let of_services = kind == "ServiceList";
                return match object.remove("items") {
                    Some(Value::Array(items)) => self.visit_items(items, &place, repeated, ".items", of_services),
                    Some(Value::Null) => Ok(()),
                    _ => Err(refuse(&place, "items", "is required, and must be a list")),
                };
            }
            _ if resembles("Service") || kind.eq_ignore_ascii_case("svc") => {
                return Err(refuse(&place, "kind", format!("is {}; did you mean Service?", quoted(kind))));
            }
            _ if object.contains_key("items") && (resembles("List") || resembles("ServiceList")) => {
                return Err(refuse(&place, "kind", format!("is {}; did you mean List?", quoted(kind))));
            }
            _ => {}
        }
        let name = match kind {
            "Service" => format!("{} Service", clip(version, 80)),
            "Template" if matches!(group, "" | "template.openshift.io") => {
                "Template (OpenShift's: `oc process` renders its Services)".into()
            }
            _ => clip(kind, 80),
        };
        *self.skipped.entry(name).or_default() += 1;
        Ok(())
    }

    fn visit_items(
        &mut self,
        items: Vec<Value>,
        place: &str,
        repeated: &[String],
        path: &str,
        of_services: bool,
    ) -> Result<()> {
        items.into_iter().enumerate().try_for_each(|(i, item)| {
            let prefix = format!("{path}[{i}]");
            let within: Vec<String> =
                repeated.iter().filter_map(|path| path.strip_prefix(&prefix)).map(str::to_owned).collect();
            self.visit(item, format!("{place}, item {}", i + 1), &within, of_services)
        })
    }

    fn service(&mut self, mut object: Object, mut place: String, repeated: &[String]) -> Result<()> {
        if self.found.len() == limits::SERVICES_PER_CALL {
            return Err(limits::too_many_services());
        }
        object.remove("status");
        let mut is_copy = false;
        let mut copy_of = None;
        if let Some(metadata) = object.get_mut("metadata").and_then(Value::as_object_mut) {
            if !text_of(metadata, "name").is_empty() {
                place = format!("{place} (Service {})", quoted(text_of(metadata, "name")));
            }
            // No live object has the version 0. Templates, such as those of kops' add-ons, use it for "none".
            is_copy = ["uid", "resourceVersion"]
                .iter()
                .any(|field| metadata.get(*field).is_some_and(|value| !is_empty(value) && value != "0" && value != 0));
            let version = text_of(metadata, "resourceVersion").parse().ok();
            copy_of = version.map(|version| Original { uid: text_of(metadata, "uid").into(), version });
            metadata.retain(|field, _| !SERVER_FIELDS.contains(&field.as_str()));
        }
        // Unlike the spec, the rest of an object is the same in every Kubernetes version.
        let findings = schema::tidy(&mut object, DOCUMENT, "");
        let violations: Vec<_> = findings.unknown.into_iter().chain(findings.wrong_types).collect();
        if !violations.is_empty() {
            return Err(Origin::Manifest(place).blame(violations));
        }
        let metadata = object.remove("metadata").map(serde_json::from_value::<Metadata>).transpose();
        let mut metadata = metadata.map_err(|error| refuse(&place, "metadata", error.to_string()))?.unwrap_or_default();
        let mut spec = if let Some(Value::Object(spec)) = object.remove("spec") { spec } else { Object::new() };
        let findings = schema::tidy(&mut spec, schema::SPEC, "spec");
        if !findings.wrong_types.is_empty() {
            return Err(Origin::Manifest(place).blame(findings.wrong_types));
        }
        let unknown_fields = findings.unknown;
        let mut spec =
            serde_json::from_value(spec.into()).map_err(|error| refuse(&place, "spec", error.to_string()))?;
        metadata.annotations.remove(LAST_APPLIED);

        let mut warnings: Vec<_> = repeated
            .iter()
            .map(|path| format!("{} is repeated; the last one counts", path.trim_start_matches('.')))
            .collect();
        if is_copy {
            warnings.extend(drop_identity(&mut metadata, &mut spec));
        }
        self.found.push(Found { place, metadata, spec, unknown_fields, copy_of, warnings });
        Ok(())
    }
}

/// A copied IP is taken or out of range, and an owner from elsewhere gets the Service garbage-collected.
fn drop_identity(metadata: &mut Metadata, spec: &mut Spec) -> Option<String> {
    let mut dropped = Vec::new();
    if !spec.is_headless() && !spec.cluster_ips.iter().any(|ip| ip == HEADLESS) {
        if spec.cluster_ip.take().is_some() {
            dropped.push("clusterIP");
        }
        if !std::mem::take(&mut spec.cluster_ips).is_empty() {
            dropped.push("clusterIPs");
        }
    }
    if !std::mem::take(&mut metadata.owner_references).is_empty() {
        dropped.push("ownerReferences");
    }
    (!dropped.is_empty()).then(|| {
        format!(
            "dropped {}, as a document with a uid or resourceVersion is a copy of a live object",
            dropped.join(", ")
        )
    })
}

#[cfg(test)]
mod tests;
