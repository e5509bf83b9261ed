//! Why Pods are not ready. Pods of one workload that are stuck in the same way make one cause.

use std::{cmp::Reverse, collections::BTreeMap, mem::discriminant};

use super::{
    evictions::Evictions,
    revisions::{self, Fate, Revisions},
    running, starting,
    symptom::Symptom,
    trace::Trace,
};
use crate::model::{
    finding::Cause,
    phrases::some_of,
    verdict::{
        rules::signs::{Outlook, Tries},
        snapshot::{Afterwards, ObjectName, PROOF, Pod, Reader, Role, Trouble},
    },
};

/// Each may cost a request or two.
const MOST_GROUPS: usize = 8;

/// The Pods of each workload. Those that nothing controls count as one.
pub fn by_workload<'a>(pods: &[&'a Pod]) -> impl Iterator<Item = Vec<&'a Pod>> + use<'a> {
    let mut workloads: BTreeMap<Option<&ObjectName>, Vec<&Pod>> = BTreeMap::new();
    for &pod in pods {
        workloads.entry(pod.owner.as_ref()).or_default().push(pod);
    }
    workloads.into_values()
}

/// A Job's Pod, or a test's that has finished, may share the labels of those that serve. How it fares says nothing about them.
pub fn bystanders_among(pods: &[&Pod]) -> impl Fn(&Pod) -> bool + use<> {
    let may_serve = |pod: &Pod| pod.owner.as_ref().map_or(pod.is_alive(), |owner| owner.kind != "Job");
    let has_servers = pods.iter().any(|pod| may_serve(pod));
    move |pod| has_servers && !may_serve(pod)
}

pub fn trace<'a>(pods: &[&'a Pod], reader: &mut Reader<'a>) -> Trace {
    let mut trace = Trace::default();
    let mut found: Vec<(Symptom, Vec<&Pod>)> = Vec::new();
    let mut others: BTreeMap<String, Vec<&str>> = BTreeMap::new();
    let mut note =
        |state: String, pods: &[&'a Pod]| others.entry(state).or_default().extend(pods.iter().map(|pod| &*pod.name));
    let mut groups_left = MOST_GROUPS;
    let is_bystander = bystanders_among(pods);
    for mut pods in by_workload(pods) {
        pods.retain(|pod| pod.is_alive() || !is_bystander(pod));
        let is_any_alive = pods.iter().any(|pod| pod.is_alive());
        let counts = |pod: &&Pod| pod.trouble.is_some() && (pod.is_alive() || !is_any_alive || is_overdue(pod, reader));
        let troubled: Vec<&Pod> = pods.iter().copied().filter(counts).collect();
        let evictions = Evictions::among(&pods, reader).filter(Evictions::are_repeated);
        let evictions = evictions.filter(|evictions| evictions.newest.trouble.is_some());
        if let Some(evictions) = &evictions {
            found.push((evictions.symptom(), vec![evictions.newest]));
        }
        if troubled.is_empty() {
            continue;
        }
        trace.signs.unsound.extend(troubled.iter().map(|pod| pod.workload().to_string()));
        let revisions = Revisions::of(&pods, reader);
        for alike in group(troubled).into_iter().take(groups_left) {
            groups_left -= 1;
            let (pod, fate) = (alike[0], revisions.fate(alike[0]));
            if fate == Fate::Overtaken && pod.is_alive() {
                note("of an older revision, which is being replaced".into(), &alike);
                continue;
            }
            let mut symptom = symptom(pod, &mut trace, reader);
            if let Ok(symptom) = &mut symptom {
                note_peers(&mut symptom.tries, pod, &pods);
            }
            match symptom {
                // Whatever a young replacement is busy with, it is about to go the same way.
                Ok(symptom) if evictions.is_some() && symptom.outlook.is_none() => {}
                Err(_) if evictions.is_some() => {}
                Ok(symptom) if fate == Fate::Stale && symptom.cause != Cause::NodeLost => {
                    found.push((revisions::stale(pod, symptom, reader), alike));
                }
                Ok(symptom) if fate == Fate::ToBeReplaced => {
                    found.push((Symptom { outlook: symptom.outlook.and(Some(Outlook::Mending)), ..symptom }, alike));
                }
                Ok(symptom) => found.push((symptom, alike)),
                Err(state) => note(state, &alike),
            }
        }
    }
    found.iter_mut().filter(|(_, pods)| is_bystander(pods[0])).for_each(|(symptom, _)| symptom.outlook = None);
    found.sort_by_key(|(symptom, pods)| {
        (symptom.cause != Cause::Evicted, symptom.outlook.is_none(), Reverse(pods.len()))
    });
    for (mut symptom, pods) in found {
        if let Some(service) = service_that_hides_peers(&symptom, pods[0], reader) {
            symptom.remedy += &format!(
                "\nif its members need each other's names to become ready, set publishNotReadyAddresses on Service/{service}"
            );
        }
        trace.add_symptom(symptom, pods[0], pods.len() - 1);
    }
    let mut others: Vec<_> = others.into_iter().collect();
    others.sort_by_key(|(_, names)| Reverse(names.len()));
    trace.notes = others.iter().take(3).map(|(state, names)| format!("{}: {state}", some_of(names, 3))).collect();
    trace
}

/// A StatefulSet's members may need one another, where a Deployment's are all alike.
fn note_peers(tries: &mut Tries, pod: &Pod, pods: &[&Pod]) {
    let is_starting = |peer: &&Pod| {
        matches!(peer.trouble, Some(Trouble::Starting { .. } | Trouble::Initializing { .. } | Trouble::NotReady { .. }))
    };
    if pod.workload().kind == "StatefulSet" {
        tries.has_starting_neighbour |= pods.iter().any(is_starting);
        tries.peers_ready_since = pods.iter().filter(|peer| peer.trouble.is_none()).filter_map(|peer| peer.since).max();
    }
}

/// A StatefulSet's members have DNS names only once they are ready, unless their Service publishes the others too.
fn service_that_hides_peers<'a>(symptom: &Symptom, pod: &Pod, reader: &Reader<'a>) -> Option<&'a str> {
    let owner = pod.owner.as_ref().filter(|_| matches!(symptom.cause, Cause::ProbeFailing | Cause::Initializing))?;
    let name = reader.aside().workload(owner)?.peers_service.as_deref()?;
    reader.aside().service(name)??.hides_unready_pods.then_some(name)
}

/// A Pod that is leaving is of no interest, unless it fails to.
fn is_overdue(pod: &Pod, reader: &Reader) -> bool {
    matches!(pod.trouble, Some(Trouble::Terminating { due, .. }) if reader.now().duration_since(due) > PROOF)
}

/// Groups Pods that are at the same step, the newest group first. In each, the Pod with the most to tell comes first: one
/// that is down and has failed most often, or else the oldest.
fn group(mut pods: Vec<&Pod>) -> Vec<Vec<&Pod>> {
    pods.sort_by_key(|pod| Reverse(pod.created));
    let mut groups: Vec<Vec<&Pod>> = Vec::new();
    fn step(pod: &Pod) -> impl PartialEq {
        (pod.revision(), pod.trouble.as_ref().map(|trouble| (discriminant(trouble), trouble.container())))
    }
    for pod in pods {
        match groups.iter_mut().find(|group| step(group[0]) == step(pod)) {
            Some(group) => group.push(pod),
            None => groups.push(vec![pod]),
        }
    }
    let weight = |pod: &Pod| match &pod.trouble {
        Some(Trouble::Crashing(crash)) => (!crash.is_running(), crash.failed_runs()),
        Some(Trouble::Unscheduled { words, .. }) => (words.is_some(), 0),
        _ => (false, 0),
    };
    for group in &mut groups {
        group.sort_by_key(|pod| (Reverse(weight(pod)), pod.created));
    }
    groups
}

/// `Err` has the state of a Pod that shows none of the known causes.
fn symptom(pod: &Pod, trace: &mut Trace, reader: &mut Reader) -> Result<Symptom, String> {
    let Some(trouble) = &pod.trouble else { return Err("ready".into()) };
    Ok(match trouble {
        Trouble::Terminating { .. } if is_overdue(pod, reader) && starting::is_on_lost_node(pod, reader) => {
            starting::node_lost(pod)
        }
        Trouble::Terminating { .. } => return Err("Terminating".into()),
        // Nothing will replace it.
        Trouble::Finished { crash: Some(crash), is_refused: false, .. } if pod.owner.is_none() => {
            running::crashing(pod, crash, reader)
        }
        Trouble::Finished { state, .. } | Trouble::Other { state } => return Err(state.clone()),
        Trouble::NodeLost => starting::node_lost(pod),
        Trouble::Gated { gates } => starting::gated(pod, gates),
        Trouble::Unscheduled { scheduler, words } => starting::unscheduled(pod, scheduler, words.as_deref(), reader)?,
        Trouble::Starting { is_taken_up, hooks } => starting::starting(pod, *is_taken_up, hooks, reader)?,
        Trouble::ImagePull { container, image, is_volume, reason, why } => {
            let whose = if *is_volume { "a volume".into() } else { container.to_string() };
            let what = format!("the image {image} of {whose} cannot be pulled");
            starting::image_pull(pod, what, image, reason, why, reader).of(container)
        }
        Trouble::Config { container, words } => {
            Symptom::new(Cause::ConfigError, pod, format!("{container} cannot be started"), words)
                .of(container)
                .since(pod.created)
                .remedy("create what is missing, or correct the Pod template")
        }
        Trouble::Crashing(crash) => {
            let crashing = running::crashing(pod, crash, reader);
            match crash.afterwards {
                // It has got past its crash, and is only not ready yet.
                Afterwards::Running { since } if crash.is_outlived(reader.now()) => {
                    trace.add_sign(&crashing, pod);
                    match crash.container.role {
                        Role::Init => running::initializing(pod, &crash.container, reader),
                        Role::Sidecar | Role::Main => running::not_ready(pod, &crash.container, since, reader)?,
                    }
                }
                _ => crashing,
            }
        }
        Trouble::Initializing { container } => running::initializing(pod, container, reader),
        Trouble::NotReady { container, since } => running::not_ready(pod, container, *since, reader)?,
        Trouble::ReadinessGate { gate, words } => {
            Symptom::new(Cause::ReadinessGate, pod, format!("the readiness gate {gate} is not open"), words)
                .remedy("check the controller that sets it")
        }
    })
}
