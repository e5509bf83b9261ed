//! An Ingress, an HTTPRoute or a GRPCRoute, and the Gateways that the last two attach to.

use k8s_openapi::api::networking::v1 as networking;

use super::ObjectName;
use crate::model::{names::Labels, service::Scheme};

/// AWS' load balancer controller takes such a backend from an annotation, and no Service has its name.
const FROM_ANNOTATION: &str = "use-annotation";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum RouteKind {
    Ingress,
    Http,
    Grpc,
}

#[derive(Clone, Debug)]
pub struct Route {
    pub kind: RouteKind,
    pub name: String,
    pub labels: Labels,
    /// Only the Services of its own namespace.
    pub backends: Vec<Backend>,
    pub front: Front,
    /// Why its Gateway cannot use a backend in another namespace.
    pub foreign_fault: Option<String>,
}

#[derive(Clone, Debug)]
pub struct Backend {
    pub service: String,
    pub port: BackendPort,
    /// An Ingress' rule has a host of its own. Empty for any.
    pub host: String,
    /// `None` if a URL is not enough to get there.
    pub path: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum BackendPort {
    Number(i32),
    Name(String),
}

/// Where requests come in.
#[derive(Clone, Debug)]
pub enum Front {
    Ingress {
        /// Those that have a certificate. An empty one stands for all.
        tls_hosts: Vec<String>,
        address: Option<String>,
    },
    Gateways {
        parents: Vec<Parent>,
        hostnames: Vec<String>,
    },
}

#[derive(Clone, Debug)]
pub struct Parent {
    pub gateway: GatewayName,
    pub section: Option<String>,
    pub port: Option<i32>,
    /// Why it refuses the present generation of the route.
    pub refusal: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct GatewayName {
    pub namespace: String,
    pub name: String,
}

#[derive(Clone, Debug)]
pub struct Gateway {
    /// Those for HTTP and HTTPS.
    pub listeners: Vec<Listener>,
    pub address: Option<String>,
}

#[derive(Clone, Debug)]
pub struct Listener {
    pub name: String,
    pub scheme: Scheme,
    pub port: i32,
    /// Empty for any.
    pub hostname: String,
    pub admits_other_namespaces: bool,
}

impl RouteKind {
    pub const ALL: [Self; 3] = [Self::Ingress, Self::Http, Self::Grpc];

    pub fn name(self) -> &'static str {
        match self {
            Self::Ingress => "Ingress",
            Self::Http => "HTTPRoute",
            Self::Grpc => "GRPCRoute",
        }
    }

    pub fn plural(self) -> &'static str {
        match self {
            Self::Ingress => "Ingresses",
            Self::Http => "HTTPRoutes",
            Self::Grpc => "GRPCRoutes",
        }
    }

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|kind| kind.name() == name)
    }
}

impl Route {
    pub fn object(&self) -> ObjectName {
        ObjectName::new(self.kind.name(), &self.name)
    }
}

/// The start that all paths share which match a pattern such as `/api(/|$)(.*)` or `/static/*`.
pub(super) fn literal_start(pattern: &str) -> String {
    let pattern = pattern.trim_start_matches('^');
    let end = pattern.find(['(', '[', '{', '*', '+', '?', '|', '$', '\\']).unwrap_or(pattern.len());
    if end == pattern.len() { pattern } else { pattern[..end].trim_end_matches('.') }.into()
}

impl From<networking::Ingress> for Route {
    fn from(ingress: networking::Ingress) -> Self {
        let spec = ingress.spec.unwrap_or_default();
        let has_patterns = ingress.metadata.annotations.iter().flatten().any(|(key, value)| {
            (key.ends_with("/use-regex") && value == "true") || key == "nginx.ingress.kubernetes.io/rewrite-target"
        });
        let mut backends = Vec::new();
        for rule in spec.rules.into_iter().flatten() {
            for path in rule.http.into_iter().flat_map(|http| http.paths) {
                let text = path.path.unwrap_or_default();
                let text = if has_patterns || path.path_type == "ImplementationSpecific" {
                    literal_start(&text)
                } else {
                    text
                };
                backends.extend(backend(path.backend, rule.host.clone().unwrap_or_default(), text));
            }
        }
        backends.extend(spec.default_backend.and_then(|default| backend(default, String::new(), String::new())));
        let tls_hosts = spec.tls.into_iter().flatten().flat_map(|tls| tls.hosts.unwrap_or_else(|| vec![String::new()]));
        let addresses = ingress.status.and_then(|status| status.load_balancer?.ingress).unwrap_or_default();
        let address = addresses.into_iter().find_map(|address| address.hostname.or(address.ip));
        Self {
            kind: RouteKind::Ingress,
            name: ingress.metadata.name.unwrap_or_default(),
            labels: ingress.metadata.labels.unwrap_or_default(),
            backends,
            front: Front::Ingress { tls_hosts: tls_hosts.collect(), address },
            foreign_fault: None,
        }
    }
}

fn backend(backend: networking::IngressBackend, host: String, path: String) -> Option<Backend> {
    let service = backend.service?;
    let port = service.port?;
    let port = match port.name.filter(|name| !name.is_empty()) {
        Some(name) if name == FROM_ANNOTATION => return None,
        Some(name) => BackendPort::Name(name),
        None => BackendPort::Number(port.number?),
    };
    Some(Backend { service: service.name, port, host, path: Some(path) })
}
