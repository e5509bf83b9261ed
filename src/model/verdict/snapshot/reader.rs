//! How the rules read a snapshot on behalf of one member. What could not be read is unknown, so it keeps count of the gaps.

use std::collections::BTreeSet;

use k8s_openapi::jiff::Timestamp;

use super::{
    Claim, DeletedJob, Event, Fact, Gateway, GatewayName, Kept, Need, NetworkPolicy, ObjectName, Objects, OtherService,
    Pod, PodLabels, Probe, Probed, Reached, Reliance, Round, Route, RouteKind, SeenService, Workload, WorkloadKind,
};
use crate::model::{
    error::{Error, Reason},
    finding::{Evidence, FailedRun},
    names::{Labels, selects},
    phrases::words,
    service::{Service, nodes::Node},
    verdict::policy::Policy,
};

/// A search of other namespaces is costly, and Services that went to the wrong one all tell the same story.
const SEARCHES_ELSEWHERE: usize = 2;
const LOGS_AT_ONCE: usize = 32;
static NO_LABELS: Labels = Labels::new();

/// The member that is being judged.
#[derive(Clone, Copy)]
pub struct Target<'a> {
    pub pod_selector: &'a Labels,
    pub policy: &'a Policy,
    /// The workloads that may be scaled to zero, besides those that the policy names.
    idle: &'a BTreeSet<String>,
}

/// Each method gives `None` for what is not read yet, or could not be.
pub struct Reader<'a> {
    round: &'a Round<'a>,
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

/// The Pods that a selector matches.
pub struct Selected<'a> {
    pub pods: Vec<&'a Pod>,
}

impl<'a> Reader<'a> {
    pub fn new(round: &'a Round<'a>, policy: &'a Policy, idle: &'a BTreeSet<String>) -> Self {
        Self { round, target: Target { pod_selector: &NO_LABELS, policy, idle }, gaps: Vec::new(), has_gaps: false }
    }

    /// A reader of the same snapshot that keeps its gaps to itself.
    pub fn aside(&self) -> Self {
        self.selecting(self.target.pod_selector)
    }

    /// As `aside`, for a member that has these Pods.
    pub fn selecting(&self, pod_selector: &'a Labels) -> Self {
        Self { round: self.round, target: Target { pod_selector, ..self.target }, gaps: Vec::new(), has_gaps: false }
    }

    /// By the cluster's clock.
    pub fn now(&self) -> Timestamp {
        self.round.now()
    }

    pub fn namespace(&self) -> &'a str {
        self.round.namespace.as_str()
    }

    /// Whether blockers are to be traced to their causes.
    pub fn explains(&self) -> bool {
        self.round.explains
    }

    pub fn may_any_be_idle(&self) -> bool {
        !self.target.idle.is_empty() || !self.target.policy.allow_idle.is_empty()
    }

    pub fn may_be_idle(&self, workload: &str) -> bool {
        self.target.idle.contains(workload) || self.target.policy.allows_idle(workload)
    }

    pub fn has_gaps(&self) -> bool {
        self.has_gaps
    }

    pub fn take_gaps(&mut self) -> Vec<Gap> {
        std::mem::take(&mut self.gaps)
    }

    /// Whether what is still to be read may yet show a blocker.
    pub fn has_more_to_read(&self) -> bool {
        self.round.is_pending()
    }

    /// Whether the workloads of this kind have yet to be read.
    pub fn awaits(&self, kind: WorkloadKind) -> bool {
        self.round.get(&Need::Workloads(kind)).is_none()
    }

    fn get(&mut self, need: &Need) -> Option<&'a Fact> {
        let result = self.round.get(need)?.result.as_deref();
        if let Err(error) = result {
            self.has_gaps = true;
            if self.gaps.iter().all(|gap| gap.what != need.what()) {
                self.gaps.push(Gap { what: need.what(), error: error.clone() });
            }
        }
        result.ok()
    }

    fn list(&mut self, need: &Need) -> Option<&'a Objects> {
        if let Fact::Objects(objects) = self.get(need)? { Some(objects) } else { None }
    }

    fn all<T: Kept>(&mut self, need: Need) -> Option<Vec<&'a T>> {
        Some(self.list(&need)?.all().collect())
    }

    /// `Some(None)` if it is known not to exist.
    fn named<T: Kept>(&mut self, need: Need, name: &str) -> Option<Option<&'a T>> {
        self.round.rely(&need, |reliance| match reliance {
            Reliance::Names(names) if !names.contains(name) => drop(names.insert(name.into())),
            _ => {}
        });
        Some(self.list(&need)?.named(name))
    }

    /// For a rule that found `object` in a whole list, and rests its verdict on it.
    pub fn rely_on(&self, object: &ObjectName) {
        self.aside().workload(object);
        self.aside().route(object);
    }

    pub fn rely_on_all(&self, need: Need) {
        self.round.rely(&need, |reliance| *reliance = Reliance::All);
    }

    /// Those that the member selects.
    pub fn pods(&mut self) -> Option<Selected<'a>> {
        self.pods_with(self.target.pod_selector)
    }

    /// Those of a workload, whether or not the member selects them.
    pub fn pods_of(&mut self, workload: &Workload) -> Option<Vec<&'a Pod>> {
        let is_selected = selects(self.target.pod_selector, &workload.template);
        let mut pods = if is_selected { self.pods() } else { self.pods_with(&workload.selector) }?.pods;
        let object = workload.object();
        pods.retain(|pod| pod.owner.as_ref() == Some(&object));
        Some(pods)
    }

    pub fn pods_with(&mut self, selector: &Labels) -> Option<Selected<'a>> {
        Some(Selected { pods: self.list(&self.round.list_of_pods(selector)?)?.pods_with(selector) })
    }

    /// Those of all of the namespace's Pods.
    pub fn pod_labels(&mut self) -> Option<&'a PodLabels> {
        Some(self.list(&Need::Pods(Labels::new()))?.pod_labels())
    }

    /// The other namespaces that have such Pods, as far as the caller may know. A failure is no gap: most
    /// callers may not look there.
    pub fn namespaces_with_pods(&self, selector: &Labels) -> Option<&'a [String]> {
        let need = Need::PodsElsewhere(selector.clone());
        if !self.round.admits(&need, SEARCHES_ELSEWHERE, |other| matches!(other, Need::PodsElsewhere(_))) {
            return Some(&[]);
        }
        match self.round.get(&need)?.result.as_deref() {
            Ok(Fact::Namespaces(namespaces)) => Some(namespaces),
            _ => Some(&[]),
        }
    }

    /// All of the namespace's. `None` until each kind has been tried. A kind that could not be read is a gap, and the others
    /// are still returned.
    pub fn workloads(&mut self, kinds: &[WorkloadKind]) -> Option<Vec<&'a Workload>> {
        let lists: Vec<_> = kinds.iter().filter_map(|&kind| self.list(&Need::Workloads(kind))).collect();
        (!kinds.iter().any(|&kind| self.awaits(kind))).then(|| lists.into_iter().flat_map(Objects::all).collect())
    }

    /// `None` also if there is no such workload, or `object` is of another kind.
    pub fn workload(&mut self, object: &ObjectName) -> Option<&'a Workload> {
        self.named(Need::Workloads(WorkloadKind::named(&object.kind)?), &object.name)?
    }

    /// The last state of a Job that ended and has just been deleted.
    pub fn deleted_job(&mut self, object: &ObjectName) -> Option<&'a Workload> {
        Some(&self.named::<DeletedJob>(Need::Workloads(WorkloadKind::named(&object.kind)?), &object.name)??.0)
    }

    /// All of the namespace's.
    pub fn routes(&mut self, kind: RouteKind) -> Option<Vec<&'a Route>> {
        self.all(Need::Routes(kind))
    }

    /// `None` also if there is no such route, or `object` is of another kind.
    pub fn route(&mut self, object: &ObjectName) -> Option<&'a Route> {
        self.named(Need::Routes(RouteKind::named(&object.kind)?), &object.name)?
    }

    /// `Some(None)` if it is known not to exist.
    pub fn gateway(&mut self, name: &GatewayName) -> Option<Option<&'a Gateway>> {
        self.named(Need::Gateway(name.clone()), &name.name)
    }

    /// `Some(None)` if it is known not to exist.
    pub fn service(&mut self, name: &str) -> Option<Option<&'a OtherService>> {
        self.named(Need::Services, name)
    }

    pub fn services_with_external_ips(&mut self) -> Option<Vec<&'a OtherService>> {
        self.all(Need::ServicesWithExternalIps)
    }

    /// An answer that says nothing about the app does not clear a failure that was seen.
    pub fn probe(&mut self, pod: &Pod, probe: Probe) -> Option<Probed> {
        let need = Need::Probe { probe, pod_uid: pod.uid.clone(), restart_count: pod.restart_count };
        let Fact::Probed(probed) = self.get(&need)? else { return None };
        Some(*self.round.failed_probes.get(&need).unwrap_or(probed))
    }

    pub fn reached(&self, seen: &SeenService, dead_ports: Vec<String>) -> Option<Result<&'a Reached, &'a Error>> {
        let metadata = &seen.service.metadata;
        let (service, version, endpoints) = (metadata.name.clone(), metadata.version(), seen.tally.listing.fingerprint);
        match self.round.get(&Need::Reach { service, version, endpoints, dead_ports })?.result.as_deref() {
            Ok(Fact::Reached(reached)) => Some(Ok(reached)),
            other => other.err().map(Err),
        }
    }

    /// The end of a failed run's log. It is read once, whether the run is then the current one or the previous one.
    pub fn log(&self, Evidence { pod, container, failed_run, .. }: &Evidence) -> Option<&'a [String]> {
        let run = failed_run.as_ref()?;
        let need = |is_previous| Need::Log {
            pod: pod.clone(),
            container: container.clone(),
            run: FailedRun { is_previous, ..run.clone() },
            lines: self.target.policy.log_lines,
        };
        let lines = |need: &Need| match self.round.view.reads.get(need)?.result.as_deref() {
            Ok(Fact::Log(lines)) => lines.as_deref(),
            _ => None,
        };
        let (as_current, wanted) = (need(false), need(run.is_previous));
        let need = if lines(&as_current).is_some() { as_current } else { wanted };
        self.round
            .admits(&need, LOGS_AT_ONCE, |other| matches!(other, Need::Log { .. }))
            .then(|| self.round.get(&need))??;
        lines(&need)
    }

    pub fn has_namespace(&mut self) -> Option<bool> {
        Some(self.list(&Need::Namespace)?.len() > 0)
    }

    /// The events about `object` and about earlier ones of its name, the latest first.
    pub fn events(&mut self, object: &ObjectName) -> Option<Vec<&'a Event>> {
        Some(self.list(&Need::Events)?.events_about(object))
    }

    /// As `events`, but only the Warnings.
    pub fn warnings(&mut self, object: &ObjectName) -> Option<Vec<&'a Event>> {
        Some(self.events(object)?.into_iter().filter(|event| event.is_warning).collect())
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
        self.named(Need::Claims, name)
    }

    pub fn network_policies(&mut self) -> Option<Vec<&'a NetworkPolicy>> {
        self.all(Need::NetworkPolicies)
    }

    pub fn nodes(&mut self) -> Option<Vec<&'a Node>> {
        self.all(Need::Nodes)
    }

    pub fn node(&mut self, name: &str) -> Option<&'a Node> {
        self.named(Need::Node(name.into()), name)?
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

    /// When the last of the ready ones became so.
    pub fn ready_since(&self) -> Option<Timestamp> {
        self.ready().filter_map(|pod| pod.since).max()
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
        let why = match error.reason {
            Reason::Forbidden if error.message.contains("cannot watch") => "watching them is forbidden".into(),
            Reason::Forbidden => "listing them is forbidden".into(),
            _ => words(&error.message, 200),
        };
        Some(format!("the {} could not be looked up: {why}", what.join(", ")))
    }
}
