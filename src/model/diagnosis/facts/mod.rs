//! What has been read about a namespace, and what a diagnosis would still like to read.
//!
//! A Kubernetes object is reduced to the few fields that matter as soon as it is read, so that thousands of Pods take
//! little memory.

mod container;
mod crash;
mod events;
mod network;
mod pods;
mod runtime_error;
mod storage;
mod trouble;
mod workloads;

use std::{
    collections::{BTreeSet, HashMap},
    fmt,
    sync::Arc,
};

use k8s_openapi::jiff::Timestamp;

pub use self::{
    container::{Container, Role},
    crash::{Afterwards, Crash, LONGEST_SHORT_RUN, PROOF, RECENT},
    events::{Event, Events},
    network::NetworkPolicy,
    pods::{Pod, PodLabels},
    runtime_error::gist,
    storage::Claim,
    trouble::{Trouble, is_ready, is_refusal},
    workloads::{Workload, WorkloadKind},
};
use crate::model::{
    error::{Error, Reason},
    names::{Labels, selects},
    phrases::words,
    readiness::Policy,
    service::{Service, nodes::Node},
};

/// For more Services than this, one list of all the namespace's Pods costs less than a list for each.
const FEW_SERVICES: usize = 3;
/// A search of other namespaces is costly, and Services that went to the wrong one all tell the same story.
const SEARCHES_ELSEWHERE: usize = 2;

/// One thing to read.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Need {
    /// Those with these labels.
    Pods(Labels),
    /// The same, where the endpoints say how many of them are ready. A cache's answer can then be checked.
    HealthyPods {
        labels: Labels,
        ready: usize,
    },
    /// The labels of all Pods.
    PodLabels,
    /// The other namespaces that have Pods with these labels.
    PodsElsewhere(Labels),
    Workloads(WorkloadKind),
    Workload(WorkloadKind, String),
    WarningEvents,
    /// Those of any type about the objects of a kind, or about the one with this name.
    Events {
        kind: String,
        name: Option<String>,
    },
    Claims,
    NetworkPolicies,
    Nodes,
    Node(String),
}

/// What a `Need` gave.
#[derive(Debug)]
pub enum Fact {
    Pods(List<Pod>),
    PodLabels(PodLabels),
    Namespaces(Vec<String>),
    Workloads(List<Workload>),
    Events(Events),
    Claims(List<Claim>),
    NetworkPolicies(List<NetworkPolicy>),
    Nodes(List<Node>),
}

#[derive(Debug)]
pub struct List<T> {
    pub items: Vec<T>,
    /// There are more than these.
    pub truncated: bool,
}

pub type Read = Result<Arc<Fact>, Error>;

pub struct Facts {
    /// When the reading began. What a Pod says about time is held against this.
    now: Timestamp,
    read: HashMap<Need, Read>,
    /// A `RefCell`, so that a rule can note a need while it holds facts.
    needs: std::cell::RefCell<BTreeSet<Need>>,
    has_many_services: bool,
}

/// The Service under diagnosis.
#[derive(Clone, Copy)]
pub struct Target<'a> {
    pub service: &'a Service,
    pub pod_selector: &'a Labels,
    pub policy: &'a Policy,
    /// How many endpoints it has, if it has some and all are ready.
    pub all_ready: Option<usize>,
}

/// One Service's view of the facts. Each method gives `None` for what is not read yet, or could not be.
pub struct Reader<'a> {
    facts: &'a Facts,
    pub target: Target<'a>,
    /// The failures that rules have run into since `take_gaps`.
    gaps: Vec<Gap>,
    has_gaps: bool,
}

/// Something that could not be read.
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

impl Need {
    /// For a message: "the Pods could not be looked up".
    fn what(&self) -> &'static str {
        match self {
            Self::Pods(_) | Self::HealthyPods { .. } | Self::PodLabels | Self::PodsElsewhere(_) => "Pods",
            Self::Workloads(kind) | Self::Workload(kind, _) => kind.plural(),
            Self::WarningEvents | Self::Events { .. } => "Events",
            Self::Claims => "PersistentVolumeClaims",
            Self::NetworkPolicies => "NetworkPolicies",
            Self::Nodes | Self::Node(_) => "Nodes",
        }
    }
}

impl Facts {
    pub fn new(now: Timestamp) -> Self {
        Self { now, read: HashMap::new(), needs: Default::default(), has_many_services: false }
    }

    pub fn insert(&mut self, need: Need, read: Read) {
        if let (Need::Pods(labels), Ok(Fact::Pods(all))) = (&need, read.as_deref())
            && labels.is_empty()
            && !all.truncated
        {
            let labels = PodLabels::new(all.items.iter().map(|pod| pod.labels.clone()), false);
            self.read.insert(Need::PodLabels, Ok(Arc::new(Fact::PodLabels(labels))));
        }
        self.read.insert(need, read);
    }

    /// Whether a round of `diagnose` over these facts is sure to be quick.
    pub fn is_small(&self) -> bool {
        let size = |read: &Read| match read.as_deref() {
            Ok(Fact::Pods(list)) => list.items.len(),
            Ok(Fact::PodLabels(labels)) => labels.sets.len(),
            Ok(Fact::Workloads(list)) => list.items.len(),
            _ => 0,
        };
        !self.has_many_services && self.read.values().map(size).sum::<usize>() < 100
    }

    /// What the last round of `diagnose` lacked.
    pub fn take_needs(&mut self) -> BTreeSet<Need> {
        self.needs.take()
    }

    pub(super) fn expect_services(&mut self, services: usize) {
        self.has_many_services = services > FEW_SERVICES;
    }

    fn get(&self, need: &Need) -> Option<&Read> {
        let read = self.read.get(need);
        if read.is_none() {
            self.needs.borrow_mut().insert(need.clone());
        }
        read
    }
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

    pub fn now(&self) -> Timestamp {
        self.facts.now
    }

    pub fn namespace(&self) -> &'a str {
        &self.target.service.metadata.namespace
    }

    pub fn has_gaps(&self) -> bool {
        self.has_gaps
    }

    pub fn take_gaps(&mut self) -> Vec<Gap> {
        std::mem::take(&mut self.gaps)
    }

    fn get(&mut self, need: Need) -> Option<&'a Fact> {
        match self.facts.get(&need)? {
            Ok(fact) => Some(fact),
            Err(error) => {
                self.has_gaps = true;
                if self.gaps.iter().all(|gap| gap.what != need.what()) {
                    self.gaps.push(Gap { what: need.what(), error: error.clone() });
                }
                None
            }
        }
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
        if self.facts.has_many_services {
            let all = fact!(self, Need::Pods(Labels::new()), Pods)?;
            if !all.truncated {
                let pods = all.items.iter().filter(|pod| selects(selector, &pod.labels)).collect();
                return Some(Selected { pods, truncated: false });
            }
        }
        let need = match self.target.all_ready.filter(|_| selector == self.target.pod_selector) {
            Some(ready) => Need::HealthyPods { labels: selector.clone(), ready },
            None => Need::Pods(selector.clone()),
        };
        let list = fact!(self, need, Pods)?;
        Some(Selected { pods: list.items.iter().collect(), truncated: list.truncated })
    }

    pub fn pod_labels(&mut self) -> Option<&'a PodLabels> {
        fact!(self, Need::PodLabels, PodLabels)
    }

    /// The other namespaces that have Pods for this Service, as far as the caller may know. A failure is no gap: most
    /// callers may not look there.
    pub fn namespaces_with_pods(&mut self) -> Option<&'a [String]> {
        let need = Need::PodsElsewhere(self.target.service.spec.selector.clone());
        let searches = {
            let needs = self.facts.needs.borrow();
            self.facts
                .read
                .keys()
                .chain(needs.iter())
                .filter(|other| matches!(other, Need::PodsElsewhere(_)) && **other != need)
                .count()
        };
        if searches >= SEARCHES_ELSEWHERE {
            return Some(&[]);
        }
        match self.facts.get(&need)?.as_deref() {
            Ok(Fact::Namespaces(namespaces)) => Some(namespaces),
            _ => Some(&[]),
        }
    }

    /// `None` until each kind has been tried. A kind that could not be read is a gap, and the others are still returned.
    pub fn workloads(&mut self, kinds: &[WorkloadKind]) -> Option<Vec<&'a Workload>> {
        let mut workloads = Vec::new();
        let mut is_complete = true;
        for &kind in kinds {
            is_complete &= self.facts.read.contains_key(&Need::Workloads(kind));
            workloads.extend(fact!(self, Need::Workloads(kind), Workloads).into_iter().flat_map(|list| &list.items));
        }
        is_complete.then_some(workloads)
    }

    /// `None` also if there is no such workload, or `object` is of another kind.
    pub fn workload(&mut self, object: &ObjectName) -> Option<&'a Workload> {
        let kind = WorkloadKind::named(&object.kind)?;
        let all = Need::Workloads(kind);
        let is_listed = self.facts.has_many_services || self.facts.read.contains_key(&all);
        let need = if is_listed { all } else { Need::Workload(kind, object.name.clone()) };
        fact!(self, need, Workloads)?.items.iter().find(|workload| workload.name == object.name)
    }

    /// The events about `object` and about earlier ones of its name, the latest first.
    pub fn events(&mut self, object: &ObjectName) -> Option<&'a [Event]> {
        let name = (!self.facts.has_many_services).then(|| object.name.clone());
        Some(fact!(self, Need::Events { kind: object.kind.clone(), name }, Events)?.about(object))
    }

    /// As `events`, but only the Warnings, which are far fewer.
    pub fn warnings(&mut self, object: &ObjectName) -> Option<Vec<&'a Event>> {
        let events = match self.facts.has_many_services {
            true => fact!(self, Need::WarningEvents, Events)?.about(object),
            false => self.events(object)?,
        };
        Some(events.iter().filter(|event| event.is_warning).collect())
    }

    /// The Warnings about the very object that has this UID.
    pub fn warnings_about(&mut self, object: &ObjectName, uid: &str) -> Option<Vec<&'a Event>> {
        Some(self.warnings(object)?.into_iter().filter(|event| event.uid == uid).collect())
    }

    pub fn service_warnings(&mut self) -> Option<Vec<&'a Event>> {
        let metadata = &self.target.service.metadata;
        self.warnings_about(&ObjectName::new("Service", &metadata.name), &metadata.uid)
    }

    pub fn claims(&mut self) -> Option<&'a List<Claim>> {
        fact!(self, Need::Claims, Claims)
    }

    pub fn node(&mut self, name: &str) -> Option<&'a Node> {
        let need = if self.facts.has_many_services { Need::Nodes } else { Need::Node(name.into()) };
        fact!(self, need, Nodes)?.items.iter().find(|node| node.name == name)
    }

    pub fn network_policies(&mut self) -> Option<&'a List<NetworkPolicy>> {
        fact!(self, Need::NetworkPolicies, NetworkPolicies)
    }

    pub fn nodes(&mut self) -> Option<&'a List<Node>> {
        fact!(self, Need::Nodes, Nodes)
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

/// An object as kubectl spells it: `Deployment/web`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ObjectName {
    pub kind: String,
    pub name: String,
}

impl ObjectName {
    pub fn new(kind: &str, name: &str) -> Self {
        Self { kind: kind.into(), name: name.into() }
    }
}

impl fmt::Display for ObjectName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // An owner reference is whatever its writer put there.
        write!(f, "{}/{}", words(&self.kind, 63), words(&self.name, 253))
    }
}
