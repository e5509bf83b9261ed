//! What `wait` or `status` is about: the set to send, and what the verdicts on it will leave out.

use std::collections::BTreeSet;

use clap::Args;

use super::flags::not_empty;
use crate::{
    model::{
        ensure::definition::Definition,
        finding::{Named, Warning},
        manifest::{Hook, Listed, Sort},
        names::{Namespace, selects},
        phrases::some_of,
    },
    pb,
};

/// Argo's kind may well be missing, or closed to a caller who can read the rest.
const ALL_WORKLOADS: [&str; 5] = ["Deployment", "StatefulSet", "DaemonSet", "Job", "Rollout?"];
/// So may the Gateway API's.
const ALL_ROUTES: [&str; 3] = ["Ingress", "HTTPRoute?", "GRPCRoute?"];

#[derive(Args, Clone)]
pub struct MemberFlags {
    /// The same as --workloads --routes
    #[arg(long)]
    strict: bool,
    /// Judge the workloads and Jobs too, whether or not they have a Service [default: with files and labels]
    #[arg(long)]
    workloads: bool,
    /// Judge the Ingresses, HTTPRoutes and GRPCRoutes too [default: with files and labels]
    #[arg(long)]
    routes: bool,
    /// Leave out this Service, its port, or an object such as Job/seed; repeatable
    #[arg(long, value_name = "NAME[:PORT]", value_delimiter = ',', value_parser = not_empty)]
    skip: Vec<String>,
    /// Count a Service as ready if its workloads are scaled to 0 [default: if the files say 0]
    #[arg(long)]
    allow_idle: bool,
    #[arg(skip)]
    has_every_kind: bool,
}

pub struct Release {
    /// That of the request.
    pub namespace: Namespace,
    pub set: pb::ServiceSet,
    /// Those that have members.
    pub namespaces: BTreeSet<Namespace>,
    /// The members that are judged only if they exist, as kubectl spells them.
    pub optional: Vec<(Namespace, String)>,
    allows_idle: bool,
    /// The files' objects that no verdict covers.
    unchecked: Vec<String>,
    /// The flags that would cover some of those.
    remedies: BTreeSet<&'static str>,
    /// The user asked about routes, so it matters if some cannot be read.
    pub is_about_routes: bool,
    blocks_on_routes: bool,
}

impl MemberFlags {
    pub fn with_every_kind(&self, has_every_kind: bool) -> Self {
        Self { has_every_kind, ..self.clone() }
    }

    fn has_workloads(&self) -> bool {
        self.workloads || self.strict || self.has_every_kind
    }

    fn asks_about_routes(&self) -> bool {
        self.routes || self.strict
    }

    fn has_routes(&self) -> bool {
        self.asks_about_routes() || self.has_every_kind
    }

    pub fn judges(&self, object: &Listed) -> bool {
        match object.sort {
            Sort::Workload => self.has_workloads(),
            Sort::Route => self.has_routes(),
            Sort::Other => false,
        }
    }

    fn release(&self, namespace: Namespace, mut set: pb::ServiceSet) -> Release {
        set.skip.extend_from_slice(&self.skip);
        Release {
            namespace,
            set,
            namespaces: BTreeSet::new(),
            optional: Vec::new(),
            allows_idle: self.allow_idle,
            unchecked: Vec::new(),
            remedies: BTreeSet::new(),
            is_about_routes: self.asks_about_routes(),
            blocks_on_routes: false,
        }
    }

    fn skips(&self, member: &str) -> bool {
        self.skip.iter().any(|skipped| skipped.eq_ignore_ascii_case(member.trim_start_matches("Service/")))
    }

    pub fn release_in(&self, namespace: Namespace, mut set: pb::ServiceSet) -> Release {
        let services = self.skip.iter().filter_map(|name| Some(format!("Service/{}", name.strip_suffix('?')?)));
        let optional =
            set.objects.iter().filter_map(|object| object.strip_suffix('?')).map(String::from).chain(services);
        let optional =
            optional.filter(|member| !self.skips(member)).map(|member| (namespace.clone(), member)).collect();
        // Whoever names members means no others, so the routes that lead to those are judged with them.
        let has_names = !set.names.is_empty() || !set.objects.is_empty();
        if !has_names {
            set.objects.extend(ALL_WORKLOADS.map(String::from).into_iter().filter(|_| self.has_workloads()));
            let unless_closed = |kind: &str| format!("{}?", kind.trim_end_matches('?'));
            let routes =
                if self.asks_about_routes() { ALL_ROUTES.map(String::from) } else { ALL_ROUTES.map(unless_closed) };
            set.objects.extend(routes.into_iter().filter(|_| self.has_routes()));
        }
        let (namespaces, blocks_on_routes) = ([namespace.clone()].into(), has_names && self.has_routes());
        Release {
            namespaces,
            optional,
            blocks_on_routes,
            is_about_routes: self.has_routes(),
            ..self.release(namespace, set)
        }
    }

    /// `manifest` has the `services` and the `objects`.
    pub fn release_of(
        &self,
        namespace: Namespace,
        manifest: String,
        services: &[&Definition],
        objects: &[(Namespace, Listed)],
    ) -> Release {
        let workloads = ALL_WORKLOADS.into_iter().filter(|_| !self.has_workloads());
        let left_out = workloads.chain(ALL_ROUTES.into_iter().filter(|_| !self.has_routes()));
        let skip = left_out.map(|kind| kind.trim_end_matches('?').into()).collect();
        let mut release = self.release(namespace, pb::ServiceSet { manifest, skip, ..Default::default() });
        for Definition { key, service, .. } in services {
            release.namespaces.insert(key.namespace().clone());
            if Hook::among(&service.metadata.annotations) == Some(Hook::OfADeploy) && !self.skips(key.name()) {
                release.optional.push((key.namespace().clone(), format!("Service/{}", key.name())));
            }
        }
        for (namespace, listed) in objects.iter().filter(|(_, listed)| !listed.is_beside_the_release) {
            let object = format!("{}/{}", listed.kind, listed.name.as_deref().unwrap_or("(generated name)"));
            let is_skipped = self.skips(&object) || self.skip.iter().any(|kind| kind == listed.kind);
            if self.judges(listed) && listed.name.is_some() {
                release.namespaces.insert(namespace.clone());
                release.optional.extend((listed.may_be_absent && !is_skipped).then(|| (namespace.clone(), object)));
                continue;
            }
            let is_served = |service: &&Definition| {
                service.key.namespace() == namespace
                    && service.service.spec.selects_pods()
                    && selects(&service.service.spec.selector, &listed.template)
            };
            if (listed.kind == "Job" || !services.iter().any(is_served)) && !is_skipped {
                release.unchecked.push(object);
                let flag = match listed.sort {
                    Sort::Workload => Some("--workloads"),
                    Sort::Route => Some("--routes"),
                    Sort::Other => None,
                };
                release.remedies.extend(flag.filter(|_| !self.judges(listed)));
            }
        }
        release
    }
}

impl Release {
    pub fn policy(&self, mut policy: pb::ReadinessPolicy) -> pb::ReadinessPolicy {
        policy.block_on.extend(self.blocks_on_routes.then(|| Warning::RouteBroken.name().into()));
        pb::ReadinessPolicy {
            routes: policy.routes || self.is_about_routes,
            allow_idle: Vec::from_iter(self.allows_idle.then(|| "*".into())),
            ..policy
        }
    }

    pub fn unchecked(&self) -> &[String] {
        &self.unchecked
    }

    /// The flags that would leave less unchecked.
    pub fn remedy(&self) -> Option<String> {
        (!self.remedies.is_empty()).then(|| Vec::from_iter(self.remedies.iter().rev().copied()).join(" "))
    }

    /// The line that says what the verdicts leave out, if they leave something out.
    pub fn caveat(&self) -> Option<String> {
        let remedy = self.remedy().map(|flags| format!("; add {flags}")).unwrap_or_default();
        (!self.unchecked.is_empty()).then(|| format!("{}{remedy}", some_of(&self.unchecked, 6)))
    }
}
