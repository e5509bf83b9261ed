//! A Service that a caller asks for, validated and with its defaults filled in.

use std::{collections::BTreeSet, net::IpAddr};

use super::own_endpoints;
use crate::model::{
    app::record::{PREFIX, RECIPE_LABEL},
    error::{Error, Reason, Result, Violation},
    limits,
    names::{Namespace, ServiceKey},
    service::{Metadata, Service, Spec, defaults, is_empty, validate},
};

#[derive(Clone, Debug)]
pub struct Definition {
    pub service: Service,
    pub key: ServiceKey,
    /// The IPs for EndpointSlices of its own.
    pub endpoints: BTreeSet<IpAddr>,
    pub origin: Origin,
    pub warnings: Vec<String>,
    pub copy_of: Option<Original>,
    /// The spec as written, if it has fields that svcops does not know. Some of them (empty ones, and those under a
    /// field that defaulting removes) would never reach the cluster in a write, so the cluster is asked about this.
    pub unverified: Option<Box<Spec>>,
    /// What to say of those fields, if the cluster does not know them either.
    unknown_fields: Vec<Violation>,
}

/// The live Service that a manifest was copied from, as it was then.
#[derive(Clone, Debug)]
pub struct Original {
    pub uid: String,
    pub version: u64,
}

/// Where in the request a definition came from, so that an error can point there.
#[derive(Clone, Debug)]
pub enum Origin {
    /// A `ServiceDefinition` at this path.
    Field(String),
    /// A place in the manifest, such as `document 2 (Service "web")`.
    Manifest(String),
    /// Built by a recipe. Each pair is a path in the Service and the request field that it came from.
    Recipe(Vec<(&'static str, String)>),
}

impl Definition {
    pub fn new(namespace: &Namespace, metadata: Metadata, spec: Spec, origin: Origin) -> Result<Self> {
        Self::with_unknown_fields(namespace, metadata, spec, origin, Vec::new())
    }

    /// For a spec from a manifest, which alone can have fields that svcops does not know.
    pub fn with_unknown_fields(
        namespace: &Namespace,
        mut metadata: Metadata,
        mut spec: Spec,
        origin: Origin,
        unknown_fields: Vec<Violation>,
    ) -> Result<Self> {
        if metadata.owner_references.len() > limits::OWNERS {
            return Err(limits::exceeded(format_args!("a Service may have at most {} owners", limits::OWNERS)));
        }
        let unverified = (!unknown_fields.is_empty()).then(|| Box::new(spec.clone()));
        spec.unknown.retain(|_, value| !is_empty(value));
        for port in &mut spec.ports {
            port.unknown.retain(|_, value| !is_empty(value));
        }
        defaults::fill(&mut spec);
        metadata.namespace = namespace.to_string();
        metadata.labels.retain(|key, _| !key.starts_with(PREFIX));
        metadata.annotations.retain(|key, _| !key.starts_with(PREFIX));

        let service = Service::new(metadata, spec);
        let violations = validate::violations(&service);
        if !violations.is_empty() {
            // `prots:` is the cause, and "at least one port is required" only its effect.
            return Err(origin.blame(unknown_fields.into_iter().chain(violations).collect()));
        }
        Ok(Self {
            key: service.key(),
            service,
            endpoints: BTreeSet::new(),
            origin,
            warnings: Vec::new(),
            copy_of: None,
            unverified,
            unknown_fields,
        })
    }

    /// `path` is where the definition stands in the request.
    pub fn with_endpoints(self, ips: &[String], path: &str) -> Result<Self> {
        Ok(Self { endpoints: own_endpoints::parse(ips, &self.service.spec, path)?, ..self })
    }

    /// About how many bytes it takes to ensure this, with the copies that plans, replies and results make.
    pub fn weight(&self) -> usize {
        let Service { metadata, spec, .. } = &self.service;
        let entries = metadata.labels.len()
            + metadata.annotations.len()
            + spec.selector.len()
            + spec.external_ips.len()
            + self.endpoints.len();
        (12 << 10) + 6 * limits::bytes_of(&metadata.annotations) + 512 * entries + 2048 * spec.ports.len()
    }

    /// Marks the Service as one of its app's helpers.
    pub fn made_by(mut self, recipe: &str) -> Self {
        self.service.metadata.labels.insert(RECIPE_LABEL.into(), recipe.into());
        self
    }

    /// Restates the cluster's complaints about fields of this Service in the request's terms.
    pub fn blame(&self, error: Error) -> Error {
        if error.reason != Reason::InvalidField || error.violations.is_empty() {
            return error;
        }
        let hinted = |violation: Violation| {
            self.unknown_fields.iter().find(|unknown| unknown.field == violation.field).cloned().unwrap_or(violation)
        };
        self.origin.blame(error.violations.into_iter().map(hinted).collect())
    }
}

impl Origin {
    /// An error for `violations`, whose fields are paths in a Kubernetes Service.
    pub fn blame(&self, violations: Vec<Violation>) -> Error {
        let moved = |violations: Vec<Violation>, to: &dyn Fn(&str) -> String| {
            let violations = violations.into_iter().map(|v| Violation { field: to(&v.field), ..v }).collect();
            Error::from_violations(Reason::InvalidField, violations)
        };
        match self {
            Self::Manifest(place) => Error::from_violations(Reason::InvalidManifest, violations).context(place),
            Self::Field(prefix) => moved(violations, &|field| {
                let field = field.strip_prefix("metadata.").unwrap_or(field);
                let field =
                    field.replace("sessionAffinityConfig.clientIP.timeoutSeconds", "sessionAffinityTimeoutSeconds");
                format!("{prefix}.{field}")
            }),
            Self::Recipe(sources) => moved(violations, &|field| {
                let source =
                    sources.iter().find_map(|(path, source)| Some(format!("{source}{}", field.strip_prefix(path)?)));
                source.unwrap_or_else(|| field.to_owned())
            }),
        }
    }
}
