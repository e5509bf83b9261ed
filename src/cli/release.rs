//! What `wait` or `status` is about, in each of its namespaces.

use std::collections::BTreeMap;

use clap::Args;

use super::flags::{Sets, not_empty};
use crate::{
    model::{
        ensure::definition::Definition,
        manifest::Listed,
        names::{Namespace, selects},
        phrases::some_of,
    },
    pb,
};

/// Argo's kind may well be missing, or closed to a caller who can read the rest.
const ALL_WORKLOADS: [&str; 5] = ["Deployment", "StatefulSet", "DaemonSet", "Job", "Rollout?"];

#[derive(Args)]
pub struct MemberFlags {
    /// Judge the workloads and Jobs too, whether or not they have a Service
    #[arg(long)]
    pub workloads: bool,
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
    /// The files' workloads and Jobs that no verdict covers.
    unchecked: Vec<String>,
    /// It asks for something that an older server would pass over in silence.
    pub is_beyond_older_servers: bool,
    can_check_more: bool,
}

impl MemberFlags {
    fn finish(&self, mut release: Release) -> Release {
        for (namespace, set) in &mut release.sets {
            set.skip.clone_from(&self.skip);
            release.is_beyond_older_servers |= !set.objects.is_empty() || !self.skip.is_empty() || self.allow_idle;
            if self.allow_idle {
                release.idle.insert(namespace.clone(), vec!["*".into()]);
            }
        }
        release
    }

    pub fn release_in(&self, namespace: Namespace, mut set: pb::ServiceSet) -> Release {
        if self.workloads {
            set.objects.extend(ALL_WORKLOADS.map(String::from));
        }
        self.finish(Release { sets: [(namespace, set)].into(), ..Release::default() })
    }

    pub fn release_of(&self, services: &[&Definition], workloads: &[(Namespace, Listed)]) -> Release {
        let mut release = Release { can_check_more: !self.workloads, ..Release::default() };
        for service in services {
            release.sets.entry(service.key.namespace().clone()).or_default().names.push(service.key.name().into());
        }
        for (namespace, workload) in workloads {
            let object = format!("{}/{}", workload.kind, workload.name.as_deref().unwrap_or("(generated name)"));
            let is_lent = workloads.iter().any(|(own, other)| {
                own == namespace && other.stands_in_for.is_some() && other.stands_in_for == workload.name
            });
            let is_served = |service: &&Definition| {
                service.key.namespace() == namespace
                    && service.service.spec.selects_pods()
                    && selects(&service.service.spec.selector, &workload.template)
            };
            if workload.has_no_replicas && workload.name.is_some() && !(is_lent && workload.kind == "Deployment") {
                release.idle.entry(namespace.clone()).or_default().push(object.clone());
            }
            if self.workloads && workload.name.is_some() {
                let set = release
                    .sets
                    .entry(namespace.clone())
                    .or_insert_with(|| pb::ServiceSet { no_services: true, ..Default::default() });
                set.objects.push(if workload.may_be_absent { format!("{object}?") } else { object });
            } else if (workload.kind == "Job" || !services.iter().any(is_served)) && !self.skip.contains(&object) {
                release.unchecked.push(object);
            }
        }
        self.finish(release)
    }
}

impl Release {
    pub fn policy_in(&self, namespace: &Namespace, policy: pb::ReadinessPolicy) -> pb::ReadinessPolicy {
        pb::ReadinessPolicy { allow_idle: self.idle.get(namespace).cloned().unwrap_or_default(), ..policy }
    }

    pub fn unchecked(&self) -> &[String] {
        &self.unchecked
    }

    /// The line that says what the verdicts leave out, if they leave something out.
    pub fn caveat(&self) -> Option<String> {
        let remedy = if self.can_check_more { "; add --workloads" } else { "" };
        (!self.unchecked.is_empty()).then(|| format!("{}{remedy}", some_of(&self.unchecked, 6)))
    }
}
