//! Reads the Gateway API's objects, as far as svcops needs them.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::{Deserialize, de::IgnoredAny};

use super::route::{
    Backend, BackendPort, Front, Gateway, GatewayName, Listener, Parent, Route, RouteKind, Unresolved, literal_start,
};
use crate::model::{phrases::words, service::Scheme};

const GROUP: &str = "gateway.networking.k8s.io";
pub const API_VERSION: &str = "gateway.networking.k8s.io/v1";

/// An HTTPRoute or a GRPCRoute.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct WireRoute {
    metadata: ObjectMeta,
    spec: RouteSpec,
    status: RouteStatus,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct RouteSpec {
    parent_refs: Vec<Reference>,
    hostnames: Vec<String>,
    rules: Vec<Rule>,
}

/// To a parent or to a backend.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Reference {
    group: Option<String>,
    kind: Option<String>,
    namespace: Option<String>,
    name: String,
    section_name: Option<String>,
    port: Option<i32>,
    weight: Option<i32>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Rule {
    matches: Vec<Match>,
    backend_refs: Vec<Reference>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Match {
    path: Path,
    headers: Vec<IgnoredAny>,
    query_params: Vec<IgnoredAny>,
    /// An HTTPRoute's is a text, and a GRPCRoute's an object.
    method: serde_json::Value,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Path {
    r#type: String,
    value: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct RouteStatus {
    parents: Vec<ParentStatus>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ParentStatus {
    parent_ref: Reference,
    conditions: Vec<Condition>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Condition {
    r#type: String,
    status: String,
    reason: String,
    message: String,
    observed_generation: Option<i64>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct WireGateway {
    metadata: ObjectMeta,
    spec: GatewaySpec,
    status: GatewayStatus,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct GatewaySpec {
    listeners: Vec<WireListener>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct WireListener {
    name: String,
    protocol: String,
    port: i32,
    hostname: String,
    allowed_routes: serde_json::Value,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct GatewayStatus {
    addresses: Vec<GatewayAddress>,
    listeners: Vec<ListenerStatus>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ListenerStatus {
    name: String,
    conditions: Vec<Condition>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct GatewayAddress {
    r#type: Option<String>,
    value: String,
}

impl Reference {
    /// Both are the defaults for a reference in its place.
    fn is(&self, group: &str, kind: &str) -> bool {
        self.group.as_deref().is_none_or(|own| own == group) && self.kind.as_deref().is_none_or(|own| own == kind)
    }
}

impl Match {
    fn path(&self) -> Option<String> {
        let is_plain = self.headers.is_empty()
            && self.query_params.is_empty()
            && self.method.as_str().is_none_or(|method| method == "GET");
        is_plain.then(|| {
            if self.path.r#type == "RegularExpression" {
                literal_start(&self.path.value)
            } else {
                self.path.value.clone()
            }
        })
    }
}

impl Condition {
    /// Whether it is False for the object's present generation.
    fn has_failed(&self, kind: &str, object: &ObjectMeta) -> bool {
        self.r#type == kind
            && self.status == "False"
            && self.reason != "Pending"
            && self.observed_generation == object.generation
    }

    fn words(&self) -> String {
        let detail = if self.message.is_empty() { String::new() } else { format!(": {}", self.message) };
        words(&format!("{}{detail}", self.reason), 300)
    }
}

impl WireRoute {
    pub fn into_http(self) -> Route {
        self.reduced(RouteKind::Http)
    }

    pub fn into_grpc(self) -> Route {
        self.reduced(RouteKind::Grpc)
    }

    fn reduced(self, kind: RouteKind) -> Route {
        let to_services = || {
            self.spec.rules.iter().flat_map(|rule| {
                let gets_traffic = |backend: &&Reference| backend.is("", "Service") && backend.weight != Some(0);
                rule.backend_refs.iter().filter(gets_traffic).map(move |backend| (rule, backend))
            })
        };
        let is_local = |backend: &Reference| self.namespace_of(backend) == self.namespace();
        let mut backends = Vec::new();
        for (rule, backend) in to_services().filter(|(_, backend)| is_local(backend)) {
            let paths =
                rule.matches.iter().map(Match::path).chain(rule.matches.is_empty().then(|| Some(String::new())));
            backends.extend(paths.filter_map(|path| {
                let port = BackendPort::Number(backend.port?);
                Some(Backend { service: backend.name.clone(), port, host: String::new(), path })
            }));
        }
        let mut all = self.spec.rules.iter().flat_map(|rule| &rule.backend_refs);
        let only_backend = backends.first().map(|first| first.service.clone());
        let only_backend = only_backend.filter(|name| all.all(|backend| backend.name == *name && is_local(backend)));
        let unresolved =
            self.status.parents.iter().find_map(|status| self.failed(status, "ResolvedRefs")).map(|failed| {
                Unresolved { words: failed.words(), is_only_missing: failed.reason == "BackendNotFound", only_backend }
            });
        let parents = self.spec.parent_refs.iter().map(|parent| self.parent(parent)).collect();
        Route {
            kind,
            name: self.metadata.name.unwrap_or_default(),
            labels: self.metadata.labels.unwrap_or_default(),
            backends,
            front: Front::Gateways { parents, hostnames: self.spec.hostnames },
            unresolved,
            accepts_targets: false,
        }
    }

    fn namespace(&self) -> &str {
        self.metadata.namespace.as_deref().unwrap_or_default()
    }

    fn namespace_of<'a>(&'a self, reference: &'a Reference) -> &'a str {
        reference.namespace.as_deref().unwrap_or(self.namespace())
    }

    fn failed<'a>(&self, status: &'a ParentStatus, kind: &str) -> Option<&'a Condition> {
        status.conditions.iter().find(|condition| condition.has_failed(kind, &self.metadata))
    }

    fn parent(&self, wanted: &Reference) -> Parent {
        let is_its = |status: &&ParentStatus| {
            let own = &status.parent_ref;
            (self.namespace_of(own), &own.name, &own.section_name, own.port)
                == (self.namespace_of(wanted), &wanted.name, &wanted.section_name, wanted.port)
        };
        // Some controllers write one entry for each listener, and one that accepts is enough.
        let refusals: Option<Vec<&Condition>> =
            self.status.parents.iter().filter(is_its).map(|status| self.failed(status, "Accepted")).collect();
        Parent {
            kind: if wanted.is(GROUP, "Gateway") {
                "Gateway".into()
            } else {
                words(wanted.kind.as_deref().unwrap_or("parent"), 63)
            },
            gateway: GatewayName { namespace: self.namespace_of(wanted).into(), name: wanted.name.clone() },
            section: wanted.section_name.clone(),
            port: wanted.port,
            refusal: refusals.and_then(|all| Some(all.first()?.words())),
        }
    }
}

impl From<WireGateway> for Gateway {
    fn from(WireGateway { metadata, spec, status }: WireGateway) -> Self {
        let fault_of = |name: &str| {
            let conditions = &status.listeners.iter().find(|listener| listener.name == name)?.conditions;
            let failed = |kind| conditions.iter().find(|condition| condition.has_failed(kind, &metadata));
            // A listener that cannot resolve one kind of route still serves the others.
            let unresolved = failed("ResolvedRefs").filter(|failed| failed.reason != "InvalidRouteKinds");
            unresolved.or(failed("Accepted")).or(failed("Programmed")).map(Condition::words)
        };
        let listener = |wire: WireListener| {
            Some(Listener {
                fault: fault_of(&wire.name),
                scheme: Scheme::declared_by(&wire.protocol, "")?,
                admits_other_namespaces: wire.allowed_routes["namespaces"]["from"]
                    .as_str()
                    .is_some_and(|from| from != "Same"),
                name: wire.name,
                port: wire.port,
                hostname: wire.hostname,
            })
        };
        let is_a_host =
            |address: &&GatewayAddress| matches!(address.r#type.as_deref(), None | Some("IPAddress" | "Hostname"));
        Self {
            listeners: spec.listeners.into_iter().filter_map(listener).collect(),
            address: status.addresses.iter().find(is_a_host).map(|address| address.value.clone()),
        }
    }
}
