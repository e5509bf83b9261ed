//! An Ingress, an HTTPRoute or a GRPCRoute, and the Gateways that the last two attach to.

use k8s_openapi::api::networking::v1 as networking;

use super::ObjectName;
use crate::model::{
    names::Labels,
    service::{Port, Scheme},
};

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
    pub unresolved: Option<Unresolved>,
    /// Its controller is ingress-nginx, which also finds a Service's port by its target.
    pub accepts_targets: bool,
}

/// A Gateway's word that it cannot use one of a route's backends.
#[derive(Clone, Debug)]
pub struct Unresolved {
    pub words: String,
    /// The backend may be about to be created.
    pub is_only_missing: bool,
    /// The Service that it must be about, if the route has no other backend.
    pub only_backend: Option<String>,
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
    /// Such as `Gateway` or `ListenerSet`. Only a Gateway is read.
    pub kind: String,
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
    /// Why the Gateway's controller does not serve it.
    pub fault: Option<String>,
}

impl BackendPort {
    pub fn is(&self, port: &Port) -> bool {
        match self {
            Self::Number(number) => port.port == *number,
            Self::Name(name) => port.name == *name,
        }
    }

    pub fn is_the_target_of(&self, port: &Port) -> bool {
        match self {
            Self::Number(number) => port.target_number() == Some(*number),
            Self::Name(name) => port.target_name() == Some(name),
        }
    }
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
        let annotations = ingress.metadata.annotations.unwrap_or_default();
        let class = spec.ingress_class_name.as_ref().or(annotations.get("kubernetes.io/ingress.class"));
        let accepts_targets = class.is_some_and(|class| class.contains("nginx"));
        let has_patterns = annotations.iter().any(|(key, value)| {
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
        let tls_hosts = tls_hosts.chain(has_certificate_elsewhere(&annotations).then(String::new));
        let addresses = ingress.status.and_then(|status| status.load_balancer?.ingress).unwrap_or_default();
        let address = addresses.into_iter().find_map(|address| address.hostname.or(address.ip));
        Self {
            kind: RouteKind::Ingress,
            name: ingress.metadata.name.unwrap_or_default(),
            labels: ingress.metadata.labels.unwrap_or_default(),
            backends,
            front: Front::Ingress { tls_hosts: tls_hosts.collect(), address },
            unresolved: None,
            accepts_targets,
        }
    }
}

/// Whether the controller ends TLS for all hosts with a certificate that is not in `spec.tls`.
fn has_certificate_elsewhere(annotations: &Labels) -> bool {
    const CERTIFICATES: [&str; 4] = [
        "alb.ingress.kubernetes.io/certificate-arn",
        "networking.gke.io/managed-certificates",
        "ingress.gcp.kubernetes.io/pre-shared-cert",
        "appgw.ingress.kubernetes.io/appgw-ssl-certificate",
    ];
    match annotations.get("alb.ingress.kubernetes.io/listen-ports") {
        Some(ports) => ports.replace(' ', "").contains(r#""HTTPS":443"#),
        None => CERTIFICATES.iter().any(|&key| annotations.contains_key(key)),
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
