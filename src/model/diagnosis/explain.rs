//! Turns a verdict's blockers into explanations, given what Pods and Events say. It never changes whether a Service is
//! ready.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use k8s_openapi::api::core::v1 as core;

use super::pods::Pod;
use crate::model::{
    phrases::{self, clip, count, some_of},
    readiness::{Blocker, BlockerReason, Policy, Readiness, shortfall},
    service::{Service, Vocabulary},
};

/// The Pods that a selector matches.
#[derive(Clone, Debug, Default)]
pub struct Pods {
    pub items: Vec<Pod>,
    /// There are more than these.
    pub truncated: bool,
}

#[derive(Clone, Debug)]
pub struct Event {
    pub reason: String,
    pub message: String,
}

impl Event {
    pub fn latest_first(mut events: Vec<core::Event>) -> Vec<Self> {
        events.sort_by_key(|event| {
            let in_series =
                event.series.as_ref().and_then(|series| series.last_observed_time.as_ref()).map(|time| time.0);
            let last = in_series
                .or(event.last_timestamp.as_ref().map(|time| time.0))
                .or(event.event_time.as_ref().map(|time| time.0));
            std::cmp::Reverse(last.or(event.metadata.creation_timestamp.as_ref().map(|time| time.0)))
        });
        let brief = |event: core::Event| Self {
            reason: event.reason.unwrap_or_default(),
            message: event.message.unwrap_or_default(),
        };
        events.into_iter().map(brief).collect()
    }

    /// The endpoint controllers and the load balancer's all report on the Service.
    fn is_about_endpoints(&self) -> bool {
        self.reason.starts_with("FailedTo") && self.reason.contains("Endpoint")
    }
}

impl Pods {
    /// Whether more Pods are ready than the slices show, so that the trouble lies between the two.
    pub fn outnumber(&self, ready_endpoints: usize) -> bool {
        self.items.iter().filter(|pod| pod.trouble.is_none()).count() > ready_endpoints
    }
}

/// What was looked up. A part is `None` if it was not needed or could not be had.
#[derive(Clone, Debug, Default)]
pub struct Evidence {
    pub pods: Option<Arc<Pods>>,
    /// What to say if there are no `pods`.
    pub near_miss: Option<String>,
    /// Warnings about the Service, the latest first.
    pub events: Option<Arc<Vec<Event>>>,
    /// Why `pods` is missing.
    pub pods_error: Option<String>,
}

pub fn needs_pods(readiness: &Readiness) -> bool {
    readiness.service.as_ref().is_some_and(|service| service.spec.selects_pods())
        && [BlockerReason::NoEndpoints, BlockerReason::PodsNotReady, BlockerReason::TargetPortUnresolved]
            .iter()
            .any(|&reason| readiness.has(reason))
}

pub fn needs_events(readiness: &Readiness) -> bool {
    readiness.has(BlockerReason::LoadBalancerPending)
}

pub fn explain(mut readiness: Readiness, policy: &Policy, evidence: &Evidence) -> Readiness {
    let Some(service) = readiness.service.clone() else { return readiness };
    let wanted = policy.wanted(&service);
    for blocker in &mut readiness.blockers {
        let too_few = matches!(blocker.reason, BlockerReason::NoEndpoints | BlockerReason::PodsNotReady)
            && readiness.ready < wanted;
        let addition = match (blocker.reason, &evidence.pods, &evidence.events) {
            (_, Some(pods), _) if too_few && service.spec.selects_pods() => {
                if let Some(better) = too_few_pods(&service, pods, evidence, readiness.ready, wanted) {
                    *blocker = better;
                }
                None
            }
            (BlockerReason::TargetPortUnresolved, Some(pods), _) => Some(container_ports(pods)),
            (BlockerReason::LoadBalancerPending, _, Some(events)) => Some(load_balancer(&service, events)),
            (reason, None, _) if too_few || reason == BlockerReason::TargetPortUnresolved => evidence
                .pods_error
                .as_ref()
                .map(|error| format!("the Pods could not be looked up: {}", clip(error, 200))),
            _ => None,
        };
        if let Some(addition) = addition {
            blocker.message = format!("{}; {addition}", blocker.message);
        }
    }
    readiness
}

fn too_few_pods(service: &Service, pods: &Pods, evidence: &Evidence, ready: usize, wanted: usize) -> Option<Blocker> {
    let shown = phrases::selector(&service.spec.selector);
    if pods.items.is_empty() {
        // With ready endpoints, the look-up is simply older or newer than the slices.
        let hint = evidence.near_miss.as_ref().map(|hint| format!("; {hint}")).unwrap_or_default();
        return (ready == 0).then(|| BlockerReason::NoMatchingPods.because(format!("{shown} matches no Pods{hint}")));
    }

    let mut by_reason: BTreeMap<&str, (Vec<&str>, &str)> = BTreeMap::new();
    for (pod, trouble) in pods.items.iter().filter_map(|pod| Some((pod, pod.trouble.as_ref()?))) {
        by_reason.entry(&trouble.reason).or_insert((Vec::new(), &trouble.detail)).0.push(&pod.name);
    }
    let shortfall = shortfall(ready, wanted);
    if by_reason.is_empty() && pods.outnumber(ready) {
        return Some(BlockerReason::NoEndpoints.because(format!("{shortfall}; {}", unlisted(service, pods, evidence))));
    }
    if by_reason.is_empty() {
        let message = format!("{shortfall}; {shown} matches only {}", count(pods.items.len(), "Pod"));
        return (pods.items.len() < wanted && !pods.truncated).then(|| BlockerReason::NoEndpoints.because(message));
    }
    let mut groups: Vec<_> = by_reason.into_iter().collect();
    groups.sort_by_key(|(_, (names, _))| std::cmp::Reverse(names.len()));
    let described = groups.iter().take(4).map(|(reason, (names, detail))| {
        let detail = if detail.is_empty() { String::new() } else { format!(" ({})", clip(detail, 160)) };
        format!("{}: {reason}{detail}", some_of(names, 3))
    });
    let mut parts: Vec<String> = std::iter::once(shortfall).chain(described).collect();
    if groups.len() > 4 {
        parts.push(format!("{} more", count(groups.len() - 4, "reason")));
    }
    if pods.truncated {
        parts.push(format!("only the first {} Pods were looked at", pods.items.len()));
    }
    Some(BlockerReason::PodsNotReady.because(parts.join("; ")))
}

/// Why ready Pods are missing from the slices.
fn unlisted(service: &Service, pods: &Pods, evidence: &Evidence) -> String {
    let matches = format!("the selector matches {}", count(pods.items.len(), "ready Pod"));
    let families = &service.spec.ip_families;
    let other_family =
        |pod: &&Pod| !pod.families.is_empty() && !pod.families.iter().any(|family| families.contains(family));
    if let Some(pod) = pods.items.iter().find(other_family) {
        return format!(
            "{matches}, but the Service is {} only, and {} has no such address",
            families.iter().map(Vocabulary::as_str).collect::<Vec<_>>().join(" and "),
            pod.name
        );
    }
    let event = evidence.events.as_ref().and_then(|events| events.iter().find(|event| event.is_about_endpoints()));
    let event = event.map(|event| format!(" ({}: {})", event.reason, clip(&event.message, 240))).unwrap_or_default();
    format!("{matches}, but the EndpointSlice controller has not caught up{event}")
}

fn container_ports(pods: &Pods) -> String {
    let ports: BTreeSet<_> = pods.items.iter().flat_map(|pod| &pod.ports).collect();
    if ports.is_empty() {
        return "their containers name no ports, so name the port or target it by number".into();
    }
    format!(
        "their containers have {}",
        some_of(ports.iter().map(|(name, protocol)| format!("{name:?} ({protocol})")), 10)
    )
}

fn load_balancer(service: &Service, events: &[Event]) -> String {
    let mut seen = BTreeSet::new();
    let events: Vec<_> =
        events.iter().filter(|event| !event.is_about_endpoints() && seen.insert(&event.message)).collect();
    if events.is_empty() {
        let controller = match &service.spec.load_balancer_class {
            None => "a load balancer controller".into(),
            Some(class) => format!("a controller for the class {class}"),
        };
        return format!(
            "no Warning event says why, so check that the cluster runs {controller}, or set skip_load_balancer"
        );
    }
    let latest = events.iter().take(3).map(|event| format!("{}: {}", event.reason, clip(&event.message, 240)));
    latest.collect::<Vec<_>>().join("; ")
}
