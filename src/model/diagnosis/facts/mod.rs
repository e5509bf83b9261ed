//! What has been read about a namespace, and what a diagnosis would still like to read.
//!
//! A Kubernetes object is reduced to the few fields that matter as soon as it is read, so that thousands of Pods take
//! little memory.

mod events;
mod network;
mod pods;
mod storage;
mod workloads;

use std::{
    collections::{BTreeSet, HashMap},
    fmt,
    sync::Arc,
};

pub use self::{
    events::{Event, Events},
    network::NetworkPolicy,
    pods::{Container, Crash, Pod, PodLabels, Trouble, is_ready},
    storage::Claim,
    workloads::{Workload, WorkloadKind},
};
use crate::model::{
    error::Error,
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
    WarningEvents,
    Claims,
    /// Of any type: a claim that finds no volume reports that as Normal.
    ClaimEvents,
    NetworkPolicies,
    Nodes,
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

#[derive(Default)]
pub struct Facts {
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
            Self::Workloads(kind) => kind.plural(),
            Self::WarningEvents | Self::ClaimEvents => "Events",
            Self::Claims => "PersistentVolumeClaims",
            Self::NetworkPolicies => "NetworkPolicies",
            Self::Nodes => "Nodes",
        }
    }
}

impl Facts {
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

    pub fn pods(&mut self) -> Option<Selected<'a>> {
        let selector = self.target.pod_selector;
        if self.facts.has_many_services {
            let all = fact!(self, Need::Pods(Labels::new()), Pods)?;
            if !all.truncated {
                let pods = all.items.iter().filter(|pod| selects(selector, &pod.labels)).collect();
                return Some(Selected { pods, truncated: false });
            }
        }
        let need = match self.target.all_ready {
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

    pub fn warning_events(&mut self) -> Option<&'a Events> {
        fact!(self, Need::WarningEvents, Events)
    }

    pub fn claims(&mut self) -> Option<&'a List<Claim>> {
        fact!(self, Need::Claims, Claims)
    }

    pub fn claim_events(&mut self) -> Option<&'a Events> {
        fact!(self, Need::ClaimEvents, Events)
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
        self.pods.iter().copied().filter(|pod| !matches!(pod.trouble, Some(Trouble::Leaving { .. })))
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
        Some(format!("the {} could not be looked up: {}", what.join(", "), words(&gaps.first()?.error.message, 200)))
    }
}

/// An object as kubectl spells it: `Deployment/web`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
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
