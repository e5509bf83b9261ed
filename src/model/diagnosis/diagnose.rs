//! One round of a diagnosis, over the facts that have been read so far.

use std::{collections::BTreeSet, sync::Arc};

use k8s_openapi::jiff::Timestamp;

use super::{
    causes,
    facts::{Depth, Ending, Facts, Gap, ObjectName, Reader, Route, Target, Workload},
    objects::{self, Object, Search},
    routes,
    signs::Signs,
    warnings::{self, Inspection},
};
use crate::model::{
    error::Result,
    finding::Warning,
    names::{Labels, Namespace},
    readiness::{BlockerReason, Policy, Readiness},
    service::Service,
};

/// What a verdict is about.
#[derive(Clone, Debug)]
pub enum Subject {
    Service,
    /// A workload, a Job or a route. An optional one is judged only if it is there.
    Object {
        is_optional: bool,
    },
    /// It stands for what it finds, and has a verdict of its own only if it cannot look.
    Search(Arc<Search>),
}

/// A verdict to diagnose.
#[derive(Clone, Debug)]
pub struct Case {
    pub subject: Subject,
    pub verdict: Readiness,
    /// The labels by which the cluster picks a Service's Pods.
    pub pod_selector: Labels,
    /// The workloads whose rollouts an earlier look-up found incomplete.
    pub rolling: BTreeSet<ObjectName>,
}

/// What all the cases of one look-up have in common.
pub struct Question {
    pub namespace: Namespace,
    pub policy: Arc<Policy>,
    pub depth: Depth,
}

/// A verdict with its causes and warnings.
#[derive(Clone, Debug)]
pub struct Diagnosis {
    pub readiness: Readiness,
    pub(super) depth: Depth,
    /// Something that it needed could not be read.
    pub(super) has_gaps: bool,
    pub(super) signs: Signs,
    /// When the last of its Pods became ready, if they were read, or when a Job completed.
    pub(super) ready_since: Option<Timestamp>,
    pub(super) presence: Presence,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Presence {
    There,
    /// A Job that is complete or has failed, and will stay so.
    Finished,
    /// It does not exist, or is a search.
    Absent,
}

/// Whether `diagnose` has anything to add to `verdict`.
pub fn is_worthwhile(verdict: &Readiness, policy: &Policy, depth: Depth) -> bool {
    let Some(service) = &verdict.service else { return !verdict.has(BlockerReason::ClusterUnreachable) };
    (inspects(policy, depth) && warnings::can_inspect(service))
        || reads_routes(policy, depth)
        || verdict.blockers.iter().any(|blocker| causes::can_trace(blocker.reason, service))
}

fn inspects(policy: &Policy, depth: Depth) -> bool {
    if depth == Depth::All { policy.inspects() } else { policy.blocks_on_look_ups() }
}

fn reads_routes(policy: &Policy, depth: Depth) -> bool {
    (policy.routes && depth == Depth::All) || policy.block_on.contains(&Warning::RouteBroken)
}

/// One diagnosis for each case, and then one for each further object that a search has found. The answer is final if
/// `facts` has no needs afterwards.
///
/// Fails if the caller may not read a member, or what decides a warning in `block_on`.
pub fn diagnose(cases: &[Case], question: &Question, facts: &Facts) -> Result<Vec<Diagnosis>> {
    let (mut diagnoses, mut found) = (Vec::new(), Vec::new());
    for Case { subject, verdict, pod_selector, rolling } in cases {
        let is_healthy = verdict.blockers.is_empty() && verdict.total > 0 && verdict.ready == verdict.total;
        let (namespace, policy, depth) = (question.namespace.as_str(), &*question.policy, question.depth);
        let target =
            Target { namespace, pod_selector, policy, depth, rolling, all_ready: is_healthy.then_some(verdict.ready) };
        let mut reader = Reader::new(facts, target);
        let mut diagnosis = Diagnosis::new(verdict.clone(), depth);
        match (subject, &verdict.service) {
            (Subject::Service, Some(service)) => diagnosis.of_service(service, &mut reader)?,
            (Subject::Service, None) => diagnosis.note_missing_namespace(&reader),
            (Subject::Object { is_optional }, _) => diagnosis.of_object(*is_optional, &mut reader)?,
            (Subject::Search(search), _) => {
                found.extend(diagnosis.of_search(search, &mut reader)?.into_iter().map(|object| (object, target)));
            }
        }
        diagnosis.has_gaps |= reader.has_gaps();
        diagnoses.push(diagnosis);
    }
    let mut known: BTreeSet<(&str, &str)> = cases.iter().map(|case| (case.verdict.kind, &*case.verdict.name)).collect();
    for (object, target) in found.into_iter().filter(|(found, _)| known.insert(found.kind_and_name())) {
        let (kind, name) = object.kind_and_name();
        let mut diagnosis = Diagnosis::new(Readiness::of_object(kind, name), question.depth);
        diagnosis.of_present(object, &Reader::new(facts, target))?;
        diagnoses.push(diagnosis);
    }
    Ok(diagnoses)
}

impl Diagnosis {
    fn new(readiness: Readiness, depth: Depth) -> Self {
        Self {
            readiness,
            depth,
            has_gaps: false,
            signs: Signs::default(),
            ready_since: None,
            presence: Presence::There,
        }
    }

    fn of_service(&mut self, service: &Service, reader: &mut Reader) -> Result<()> {
        causes::explain(service, &mut self.readiness, &mut self.signs, reader);
        let policy = reader.target.policy;
        let is_inspected = inspects(policy, self.depth) && warnings::can_inspect(service);
        let mut inspection = Inspection::new(&mut self.readiness, &mut self.signs);
        if is_inspected {
            warnings::inspect(service, &mut inspection, reader)?;
        }
        if reads_routes(policy, self.depth) {
            routes::add_to(service, &mut inspection, reader)?;
        }
        inspection.finish();
        if is_inspected && service.spec.selects_pods() {
            self.note_when_ready(reader);
        }
        Ok(())
    }

    fn of_object(&mut self, is_optional: bool, reader: &mut Reader) -> Result<()> {
        let object = ObjectName::new(self.readiness.kind, &self.readiness.name);
        if let Some(found) = Object::read(&object, reader) {
            return self.of_present(found, reader);
        }
        if !self.is_unread(&object.to_string(), reader)? && reader.has_read(&object) {
            if object.kind == "Job" && reader.target.rolling.contains(&object) && self.may_have_failed(&object, reader)
            {
                return Ok(());
            }
            self.presence = Presence::Absent;
            if !is_optional {
                self.readiness.blockers.push(BlockerReason::ObjectNotFound.because(format!("{object} does not exist")));
                self.note_missing_namespace(reader);
            }
        }
        Ok(())
    }

    /// For a Job that was at work and is gone. If so, that blocks it. A caller who may not read events is not told.
    fn may_have_failed(&mut self, job: &ObjectName, reader: &Reader) -> bool {
        let mut reader = reader.aside();
        let (trace, gaps) = (causes::jobs::of_deleted(job, &mut reader), reader.take_gaps());
        if let Some(trace) = trace {
            let mut blocker = BlockerReason::JobIncomplete.because("");
            self.signs = trace.apply_to(&mut blocker, &[]);
            self.readiness.blockers.push(blocker);
            self.presence = Presence::Finished;
        } else if let Some(unread) = Gap::describe(&gaps).filter(|_| Gap::refusal(&gaps).is_none()) {
            let statement = format!("{job} has been deleted, and {unread}");
            self.readiness.blockers.push(BlockerReason::Warning(Warning::InspectionIncomplete).because(statement));
            self.has_gaps = true;
        }
        !self.readiness.is_ready()
    }

    fn of_present<'a>(&mut self, object: Object<'a>, reader: &Reader<'a>) -> Result<()> {
        match object {
            Object::Workload(workload) => self.of_workload(workload, reader),
            Object::Route(route) => self.of_route(route, &mut reader.aside()),
        }
    }

    fn of_route(&mut self, route: &Route, reader: &mut Reader) -> Result<()> {
        let mut inspection = Inspection::new(&mut self.readiness, &mut self.signs);
        routes::judge(route, &mut inspection, reader)?;
        inspection.finish();
        self.has_gaps |= reader.has_gaps();
        Ok(())
    }

    fn of_workload<'a>(&mut self, workload: &'a Workload, reader: &Reader<'a>) -> Result<()> {
        let mut reader = reader.selecting(&workload.selector);
        let mut inspection = Inspection::new(&mut self.readiness, &mut self.signs);
        objects::judge(workload, &mut inspection, &mut reader)?;
        inspection.finish();
        self.has_gaps |= reader.has_gaps();
        match workload.completions {
            Some(_) if workload.ending.is_some() => self.presence = Presence::Finished,
            Some(_) => {}
            None => self.note_when_ready(&reader),
        }
        if let Some(Ending::Complete { since }) = workload.ending {
            self.ready_since = since;
        }
        Ok(())
    }

    fn of_search<'a>(&mut self, search: &Search, reader: &mut Reader<'a>) -> Result<Vec<Object<'a>>> {
        let found = search.run(reader);
        match self.is_unread(&format!("the {}", search.kind.plural()), reader) {
            Ok(true) => {}
            Err(refusal) if !search.is_optional => return Err(refusal),
            _ => self.presence = Presence::Absent,
        }
        Ok(found)
    }

    /// Whether a gap hides `what` the verdict is about, which then blocks it.
    fn is_unread(&mut self, what: &str, reader: &mut Reader) -> Result<bool> {
        let gaps = reader.take_gaps();
        if let Some(refusal) = Gap::refusal(&gaps) {
            return Err(refusal.context(format_args!("cannot check {what}")));
        }
        let blocker =
            Gap::describe(&gaps).map(|gaps| BlockerReason::Warning(Warning::InspectionIncomplete).because(gaps));
        self.readiness.blockers.extend(blocker);
        Ok(!gaps.is_empty())
    }

    fn note_when_ready(&mut self, reader: &Reader) {
        self.ready_since = reader.aside().pods().and_then(|pods| pods.ready().filter_map(|pod| pod.since).max());
    }

    fn note_missing_namespace(&mut self, reader: &Reader) {
        let is_missing = |reason| matches!(reason, BlockerReason::ServiceNotFound | BlockerReason::ObjectNotFound);
        if let Some(blocker) = self.readiness.blockers.iter_mut().find(|blocker| is_missing(blocker.reason))
            && reader.aside().has_namespace() == Some(false)
        {
            blocker.message = format!("the namespace {} does not exist", reader.namespace());
        }
    }
}

/// Those of `workloads` that are now seen to have come to an end, for better or worse. That is all that a glance finds out.
pub fn rolled_out(workloads: &BTreeSet<ObjectName>, facts: &Facts) -> BTreeSet<ObjectName> {
    let is_over = |workload: &Workload| workload.rollout.is_none() || workload.ending.is_some();
    workloads.iter().filter(|object| facts.workload(object).is_some_and(is_over)).cloned().collect()
}
