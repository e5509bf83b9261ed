//! One member's view of the facts. What was not read is unknown, so it keeps count of the gaps.

use std::{collections::BTreeSet, sync::Arc};

use k8s_openapi::jiff::Timestamp;

use super::{
    Claim, Event, Fact, Facts, Gateway, GatewayName, List, Need, NetworkPolicy, ObjectName, OtherService, Pod,
    PodLabels, Probe, Probed, Route, RouteKind, Workload, WorkloadKind,
};
use crate::model::{
    error::{Error, Reason},
    names::{Labels, selects},
    phrases::words,
    readiness::Policy,
    service::{Service, nodes::Node},
};

/// A search of other namespaces is costly, and Services that went to the wrong one all tell the same story.
const SEARCHES_ELSEWHERE: usize = 2;

/// How much a look-up is to find out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Depth {
    /// Only what blocks, from the member's own objects.
    Blockers,
    /// Every warning too, and workloads that have no Pod yet. That takes lists of the whole namespace.
    All,
}

/// The member under diagnosis.
#[derive(Clone, Copy)]
pub struct Target<'a> {
    pub namespace: &'a str,
    pub pod_selector: &'a Labels,
    pub policy: &'a Policy,
    pub depth: Depth,
    /// The workloads whose rollouts an earlier look-up found incomplete.
    pub rolling: &'a BTreeSet<ObjectName>,
    /// How many endpoints it has, if it has some and all are ready.
    pub all_ready: Option<usize>,
}

/// Each method gives `None` for what is not read yet, or could not be.
pub struct Reader<'a> {
    facts: &'a Facts,
    pub target: Target<'a>,
    /// The failures that rules have run into since `take_gaps`.
    gaps: Vec<Gap>,
    has_gaps: bool,
}

/// Something that could not be read, or not all of it.
#[derive(Clone, Debug)]
pub struct Gap {
    what: &'static str,
    pub error: Error,
}

/// The Pods that a Service selects.
pub struct Selected<'a> {
    pub pods: Vec<&'a Pod>,
    /// There are more than these.
    pub truncated: bool,
}

/// Gets the fact for a need, as the variant that such a need gives.
macro_rules! fact {
    ($reader:expr, $need:expr, $variant:ident) => {
        match $reader.get($need) {
            Some(Fact::$variant(found)) => Some(found),
            _ => None,
        }
    };
}

impl<'a> Reader<'a> {
    pub fn new(facts: &'a Facts, target: Target<'a>) -> Self {
        Self { facts, target, gaps: Vec::new(), has_gaps: false }
    }

    /// A view of the same facts that keeps its gaps to itself.
    pub fn aside(&self) -> Self {
        Self::new(self.facts, self.target)
    }

    /// As `aside`, for a member that has these Pods.
    pub fn selecting(&self, pod_selector: &'a Labels) -> Self {
        Self::new(self.facts, Target { pod_selector, all_ready: None, ..self.target })
    }

    pub fn now(&self) -> Timestamp {
        self.facts.now
    }

    pub fn namespace(&self) -> &'a str {
        self.target.namespace
    }

    pub fn has_gaps(&self) -> bool {
        self.has_gaps
    }

    pub fn take_gaps(&mut self) -> Vec<Gap> {
        std::mem::take(&mut self.gaps)
    }

    /// A list that was cut short is returned, and is a gap too.
    fn get(&mut self, need: Need) -> Option<&'a Fact> {
        let read = self.facts.get(&need)?;
        let error = match read {
            Ok(fact) if fact.is_truncated() => Error::new(Reason::LimitExceeded, "there are too many to read them all"),
            Ok(fact) => return Some(fact),
            Err(error) => error.clone(),
        };
        self.has_gaps = true;
        if self.gaps.iter().all(|gap| gap.what != need.what()) {
            self.gaps.push(Gap { what: need.what(), error });
        }
        read.as_deref().ok()
    }

    /// Those that the Service selects.
    pub fn pods(&mut self) -> Option<Selected<'a>> {
        self.pods_with(self.target.pod_selector)
    }

    /// Those of a workload, whether or not the Service selects them.
    pub fn pods_of(&mut self, workload: &Workload) -> Option<Vec<&'a Pod>> {
        let is_selected = selects(self.target.pod_selector, &workload.template);
        let mut pods = if is_selected { self.pods() } else { self.pods_with(&workload.selector) }?.pods;
        let object = workload.object();
        pods.retain(|pod| pod.owner.as_ref() == Some(&object));
        Some(pods)
    }

    pub fn pods_with(&mut self, selector: &Labels) -> Option<Selected<'a>> {
        let need = match self.target.all_ready.filter(|_| selector == self.target.pod_selector) {
            Some(ready) => Need::HealthyPods { labels: selector.clone(), ready },
            None => Need::Pods(selector.clone()),
        };
        let list = fact!(self, need, Pods)?;
        Some(Selected { pods: list.items.iter().map(Arc::as_ref).collect(), truncated: list.truncated })
    }

    pub fn pod_labels(&mut self) -> Option<&'a PodLabels> {
        fact!(self, Need::PodLabels, PodLabels)
    }

    /// The other namespaces that have such Pods, as far as the caller may know. A failure is no gap: most
    /// callers may not look there.
    pub fn namespaces_with_pods(&mut self, selector: &Labels) -> Option<&'a [String]> {
        let need = Need::PodsElsewhere(selector.clone());
        if !self.facts.admits_search(&need, SEARCHES_ELSEWHERE) {
            return Some(&[]);
        }
        match self.facts.get(&need)?.as_deref() {
            Ok(Fact::Namespaces(namespaces)) => Some(namespaces),
            _ => Some(&[]),
        }
    }

    /// All of the namespace's. `None` until each kind has been tried. A kind that could not be read is a gap, and the others
    /// are still returned.
    pub fn workloads(&mut self, kinds: &[WorkloadKind]) -> Option<Vec<&'a Workload>> {
        let mut workloads = Vec::new();
        let mut is_complete = true;
        for &kind in kinds {
            is_complete &= self.facts.known(&Need::Workloads(kind)).is_some();
            workloads.extend(fact!(self, Need::Workloads(kind), Workloads).into_iter().flat_map(|list| &list.items));
        }
        is_complete.then_some(workloads)
    }

    /// `None` also if there is no such workload, or `object` is of another kind.
    pub fn workload(&mut self, object: &ObjectName) -> Option<&'a Workload> {
        let need = Need::Workload(WorkloadKind::named(&object.kind)?, object.name.clone());
        fact!(self, need, Workloads)?.named(&object.name)
    }

    /// All of the namespace's.
    pub fn routes(&mut self, kind: RouteKind) -> Option<&'a [Route]> {
        Some(&fact!(self, Need::Routes(kind), Routes)?.items)
    }

    /// `None` also if there is no such route, or `object` is of another kind.
    pub fn route(&mut self, object: &ObjectName) -> Option<&'a Route> {
        let need = Need::Route(RouteKind::named(&object.kind)?, object.name.clone());
        fact!(self, need, Routes)?.items.iter().find(|route| route.name == object.name)
    }

    /// Whether `workload` or `route` would have given it, if it existed.
    pub fn has_read(&self, object: &ObjectName) -> bool {
        let workload = WorkloadKind::named(&object.kind).map(|kind| Need::Workload(kind, object.name.clone()));
        let route = || RouteKind::named(&object.kind).map(|kind| Need::Route(kind, object.name.clone()));
        workload.or_else(route).is_some_and(|need| self.facts.known(&need).is_some())
    }

    /// `Some(None)` if it is known not to exist.
    pub fn gateway(&mut self, name: &GatewayName) -> Option<Option<&'a Gateway>> {
        Some(fact!(self, Need::Gateway(name.clone()), Gateways)?.items.first())
    }

    /// `Some(None)` if it is known not to exist.
    pub fn service(&mut self, name: &str) -> Option<Option<&'a OtherService>> {
        let services = fact!(self, Need::Service(name.into()), Services)?;
        let service = services.items.iter().find(|service| service.name == name);
        (service.is_some() || !services.truncated).then_some(service)
    }

    pub fn services_with_external_ips(&mut self) -> Option<&'a [OtherService]> {
        Some(&fact!(self, Need::ServicesWithExternalIps, Services)?.items)
    }

    /// Whether what is still to be read may yet show a blocker.
    pub fn has_more_to_read(&self) -> bool {
        self.facts.has_more_to_read()
    }

    pub fn probe(&mut self, probe: Probe) -> Option<Probed> {
        fact!(self, Need::Probe(probe), Probed).copied()
    }

    pub fn has_namespace(&mut self) -> Option<bool> {
        Some(!fact!(self, Need::Namespace, Namespaces)?.is_empty())
    }

    /// The events about `object` and about earlier ones of its name, the latest first.
    pub fn events(&mut self, object: &ObjectName) -> Option<&'a [Event]> {
        Some(fact!(self, Need::Events(object.clone()), Events)?.about(object))
    }

    /// As `events`, but only the Warnings.
    pub fn warnings(&mut self, object: &ObjectName) -> Option<Vec<&'a Event>> {
        let events = fact!(self, Need::Warnings(object.clone()), Events)?.about(object);
        Some(events.iter().filter(|event| event.is_warning).collect())
    }

    /// The Warnings about the very object that has this UID.
    pub fn warnings_about(&mut self, object: &ObjectName, uid: &str) -> Option<Vec<&'a Event>> {
        Some(self.warnings(object)?.into_iter().filter(|event| event.uid == uid).collect())
    }

    pub fn service_warnings(&mut self, service: &Service) -> Option<Vec<&'a Event>> {
        let metadata = &service.metadata;
        self.warnings_about(&ObjectName::new("Service", &metadata.name), &metadata.uid)
    }

    /// `Some(None)` if it is known not to exist.
    pub fn claim(&mut self, name: &str) -> Option<Option<&'a Claim>> {
        let claims = fact!(self, Need::Claim(name.into()), Claims)?;
        let claim = claims.items.iter().find(|claim| claim.name == name);
        (claim.is_some() || !claims.truncated).then_some(claim)
    }

    pub fn network_policies(&mut self) -> Option<&'a List<NetworkPolicy>> {
        fact!(self, Need::NetworkPolicies, NetworkPolicies)
    }

    pub fn nodes(&mut self) -> Option<&'a List<Node>> {
        fact!(self, Need::Nodes, Nodes)
    }

    pub fn node(&mut self, name: &str) -> Option<&'a Node> {
        fact!(self, Need::Node(name.into()), Nodes)?.items.iter().find(|node| node.name == name)
    }
}

impl<'a> Selected<'a> {
    /// Those that have neither finished nor been deleted.
    pub fn alive(&self) -> impl Iterator<Item = &'a Pod> + '_ {
        self.pods.iter().copied().filter(|pod| pod.is_alive())
    }

    pub fn ready(&self) -> impl Iterator<Item = &'a Pod> + '_ {
        self.pods.iter().copied().filter(|pod| pod.trouble.is_none())
    }
}

impl Gap {
    /// The first that waiting will not close.
    pub fn refusal(gaps: &[Self]) -> Option<Error> {
        let mut errors = gaps.iter().map(|gap| &gap.error);
        errors.find(|error| matches!(error.reason, Reason::Forbidden | Reason::BadCredentials)).cloned()
    }

    /// "the Pods and Events could not be looked up: ...", with the first failure's words.
    pub fn describe(gaps: &[Self]) -> Option<String> {
        let mut seen = BTreeSet::new();
        let what: Vec<&str> = gaps.iter().map(|gap| gap.what).filter(|what| seen.insert(*what)).collect();
        let error = &gaps.first()?.error;
        let why = if error.reason == Reason::Forbidden {
            "listing them is forbidden".into()
        } else {
            words(&error.message, 200)
        };
        Some(format!("the {} could not be looked up: {why}", what.join(", ")))
    }
}
