//! What `wait` or `status` is about, in each of its namespaces.

use std::collections::{BTreeMap, BTreeSet};

use clap::Args;

use super::flags::{Sets, not_empty};
use crate::{
    model::{
        ensure::definition::Definition,
        finding::{Named, Warning},
        manifest::{HOOKS, Listed, Sort},
        names::{Namespace, selects},
        phrases::some_of,
    },
    pb,
};

/// Argo's kind may well be missing, or closed to a caller who can read the rest.
const ALL_WORKLOADS: [&str; 5] = ["Deployment", "StatefulSet", "DaemonSet", "Job", "Rollout?"];
/// So may the Gateway API's.
const ALL_ROUTES: [&str; 3] = ["Ingress", "HTTPRoute?", "GRPCRoute?"];

#[derive(Args)]
pub struct MemberFlags {
    /// All that can be checked from anywhere: --workloads --routes --probe --settle 10s
    #[arg(long)]
    pub strict: bool,
    /// Judge the workloads and Jobs too, whether or not they have a Service
    #[arg(long)]
    workloads: bool,
    /// Judge the Ingresses, HTTPRoutes and GRPCRoutes too
    #[arg(long)]
    routes: bool,
    /// Leave out this Service, its port, or an object such as Job/seed; repeatable
    #[arg(long, value_name = "NAME[:PORT]", value_delimiter = ',', value_parser = not_empty)]
    skip: Vec<String>,
    /// Count a Service as ready if its workloads are scaled to 0 [default: if the files say 0]
    #[arg(long)]
    allow_idle: bool,
}

#[derive(Default)]
pub struct Release {
    pub sets: Sets,
    /// The workloads that may be scaled to zero.
    idle: BTreeMap<Namespace, Vec<String>>,
    /// The files' objects that no verdict covers.
    unchecked: Vec<String>,
    /// The flags that would cover some of those.
    remedies: BTreeSet<&'static str>,
    /// The user asked about routes, so it matters if some cannot be read.
    pub is_about_routes: bool,
    blocks_on_routes: bool,
}

impl MemberFlags {
    pub fn has_workloads(&self) -> bool {
        self.workloads || self.strict
    }

    fn has_routes(&self) -> bool {
        self.routes || self.strict
    }

    pub fn judges(&self, object: &Listed) -> bool {
        match object.sort {
            Sort::Workload => self.has_workloads(),
            Sort::Route => self.has_routes(),
            Sort::Other => false,
        }
    }

    fn finish(&self, mut release: Release) -> Release {
        release.is_about_routes = self.has_routes();
        for (namespace, set) in &mut release.sets {
            set.skip.extend_from_slice(&self.skip);
            if self.allow_idle {
                release.idle.insert(namespace.clone(), vec!["*".into()]);
            }
        }
        release
    }

    pub fn release_in(&self, namespace: Namespace, mut set: pb::ServiceSet) -> Release {
        // Whoever names members means no others, so the routes that lead to those are judged with them.
        let has_names = !set.names.is_empty() || !set.objects.is_empty();
        if !has_names {
            set.objects.extend(ALL_WORKLOADS.map(String::from).into_iter().filter(|_| self.has_workloads()));
            set.objects.extend(ALL_ROUTES.map(String::from).into_iter().filter(|_| self.has_routes()));
        }
        let blocks_on_routes = has_names && self.has_routes();
        self.finish(Release { sets: [(namespace, set)].into(), blocks_on_routes, ..Release::default() })
    }

    pub fn release_of(&self, services: &[&Definition], objects: &[(Namespace, Listed)]) -> Release {
        let mut release = Release::default();
        for service in services {
            let (set, name) = (release.sets.entry(service.key.namespace().clone()).or_default(), service.key.name());
            set.names.push(name.into());
            if HOOKS.iter().any(|&hook| service.service.metadata.annotations.contains_key(hook)) {
                set.skip.push(format!("{name}?"));
            }
        }
        for (namespace, listed) in objects {
            let object = format!("{}/{}", listed.kind, listed.name.as_deref().unwrap_or("(generated name)"));
            let is_lent = objects.iter().any(|(own, other)| {
                own == namespace && other.stands_in_for.is_some() && other.stands_in_for == listed.name
            });
            let is_served = |service: &&Definition| {
                service.key.namespace() == namespace
                    && service.service.spec.selects_pods()
                    && selects(&service.service.spec.selector, &listed.template)
            };
            if listed.has_no_replicas && listed.name.is_some() && !(is_lent && listed.kind == "Deployment") {
                release.idle.entry(namespace.clone()).or_default().push(object.clone());
            }
            if self.judges(listed) && listed.name.is_some() {
                let set = release
                    .sets
                    .entry(namespace.clone())
                    .or_insert_with(|| pb::ServiceSet { no_services: true, ..Default::default() });
                set.objects.push(if listed.may_be_absent { format!("{object}?") } else { object });
                continue;
            }
            // Such a Pod is a Helm test, which runs only when it is asked to.
            let is_a_test = listed.sort == Sort::Other && listed.may_be_absent;
            if (listed.kind == "Job" || !services.iter().any(is_served)) && !self.skip.contains(&object) && !is_a_test {
                release.unchecked.push(object);
                let flag = match listed.sort {
                    Sort::Workload => Some("--workloads"),
                    Sort::Route => Some("--routes"),
                    Sort::Other => None,
                };
                release.remedies.extend(flag.filter(|_| !self.judges(listed)));
            }
        }
        self.finish(release)
    }
}

impl Release {
    pub fn policy_in(&self, namespace: &Namespace, mut policy: pb::ReadinessPolicy) -> pb::ReadinessPolicy {
        policy.block_on.extend(self.blocks_on_routes.then(|| Warning::RouteBroken.name().into()));
        pb::ReadinessPolicy { allow_idle: self.idle.get(namespace).cloned().unwrap_or_default(), ..policy }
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
