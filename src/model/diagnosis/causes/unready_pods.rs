//! Why Pods are not ready. Pods of one workload that are stuck in the same way make one cause.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
};

use k8s_openapi::jiff::{SignedDuration, Timestamp};

use super::Trace;
use crate::model::{
    diagnosis::facts::{Container, Crash, Event, ObjectName, Pod, Reader, Trouble},
    finding::{Cause, Named},
    phrases::{count, some_of},
};

const MOUNT_FAILURES: [&str; 5] =
    ["FailedMount", "FailedAttachVolume", "FailedMapVolume", "FailedCreatePodSandBox", "NetworkNotReady"];
const REVISION_LABELS: [&str; 3] = ["pod-template-hash", "rollouts-pod-template-hash", "controller-revision-hash"];
/// A claim with one of these waits for its Pod to be scheduled, and not the other way round.
const WAITS_FOR_POD: [&str; 2] = ["WaitForFirstConsumer", "WaitForPodScheduled"];
/// A container that has run this long since its last crash and still fails its probe is not between two crashes.
const RECOVERED_AFTER: SignedDuration = SignedDuration::from_mins(5);

/// A cause, as one Pod shows it.
struct Symptom {
    cause: Cause,
    /// Such as "container app crashes".
    what: String,
    /// The cluster's own words.
    words: String,
    remedy: String,
}

pub fn trace(pods: &[&Pod], reader: &mut Reader) -> Trace {
    // In a rollout, the newest Pods are the ones that matter.
    let mut pods = pods.to_vec();
    pods.sort_by_key(|pod| Reverse(pod.created));
    let mut groups: Vec<(ObjectName, Symptom, Vec<&Pod>)> = Vec::new();
    let mut others: BTreeMap<String, Vec<&str>> = BTreeMap::new();
    let replaced = replaced_revisions(&pods);
    for pod in pods {
        let Some(trouble) = &pod.trouble else { continue };
        if revision(pod).is_some_and(|revision| replaced.contains(&revision)) {
            others.entry("of an older revision, which is being replaced".into()).or_default().push(&pod.name);
            continue;
        }
        match symptom(pod, trouble, reader) {
            Err(state) => others.entry(state).or_default().push(&pod.name),
            Ok(symptom) => {
                let is_alike = |(_, known, pods): &&mut (_, Symptom, Vec<&Pod>)| {
                    pods[0].owner == pod.owner && known.cause == symptom.cause && known.what == symptom.what
                };
                match groups.iter_mut().find(is_alike) {
                    Some((.., pods)) => pods.push(pod),
                    None => groups.push((
                        pod.owner.clone().unwrap_or(ObjectName::new("Pod", &pod.name)),
                        symptom,
                        vec![pod],
                    )),
                }
            }
        }
    }
    groups.sort_by_key(|(_, symptom, pods)| (!symptom.cause.needs_a_person(), Reverse(pods.len())));

    let finding = |(object, symptom, pods): (ObjectName, Symptom, Vec<&Pod>)| {
        let Symptom { cause, what, words, remedy } = symptom;
        let place = match (pods[0].owner.is_some(), pods.len() - 1) {
            (false, 0) => String::new(),
            (true, 0) => format!(" in Pod {}", pods[0].name),
            (_, more) => format!(" in Pod {} and {more} more", pods[0].name),
        };
        let words = if words.is_empty() { words } else { format!(" ({words})") };
        cause.about(object.to_string(), format!("{object}: {what}{words}{place}; {remedy}"))
    };
    let mut others: Vec<_> = others.into_iter().collect();
    others.sort_by_key(|(_, names)| Reverse(names.len()));
    Trace {
        causes: groups.into_iter().map(finding).collect(),
        notes: others.iter().take(3).map(|(state, names)| format!("{}: {state}", some_of(names, 3))).collect(),
    }
}

/// A workload, and the hash of one version of its Pod template.
type Revision<'a> = (&'a ObjectName, &'a String);

fn revision(pod: &Pod) -> Option<Revision<'_>> {
    Some((pod.owner.as_ref()?, REVISION_LABELS.iter().find_map(|&label| pod.labels.get(label))?))
}

/// The revisions that a later one, with Pods that are not ready yet, is about to replace. A Deployment keeps its crashing
/// Pods until those of the fix are ready, and a wait for the fix must not fail fast on them.
fn replaced_revisions<'a>(pods: &[&'a Pod]) -> BTreeSet<Revision<'a>> {
    let mut began: BTreeMap<Revision, Timestamp> = BTreeMap::new();
    let mut unready = BTreeSet::new();
    for pod in pods.iter().filter(|pod| !matches!(pod.trouble, Some(Trouble::Leaving { .. }))) {
        let (Some(revision), Some(created)) = (revision(pod), pod.created) else { continue };
        began.entry(revision).and_modify(|first| *first = created.min(*first)).or_insert(created);
        if pod.trouble.is_some() {
            unready.insert(revision);
        }
    }
    let is_replaced = |old: &Revision| unready.iter().any(|new| new.0 == old.0 && began[new] > began[old]);
    unready.iter().copied().filter(is_replaced).collect()
}

/// `Err` has the state of a Pod that shows none of the known causes.
fn symptom(pod: &Pod, trouble: &Trouble, reader: &mut Reader) -> Result<Symptom, String> {
    let new = |cause, what: String, words: &str, remedy: &str| Symptom {
        cause,
        what,
        words: words.into(),
        remedy: remedy.into(),
    };
    Ok(match trouble {
        Trouble::Leaving { state } | Trouble::Other { state } => return Err(state.clone()),
        Trouble::Unscheduled { words } => match (pending_claim(pod, reader), words) {
            (Some(symptom), _) => symptom,
            (None, Some(words)) => new(
                Cause::Unschedulable,
                "the scheduler finds no Node".into(),
                words,
                "add capacity, or ask less of a Node",
            ),
            (None, None) => return Err("Pending (not scheduled to a Node yet)".into()),
        },
        Trouble::Starting => {
            let event = reader.warning_events().and_then(|events| events.latest(&pod.uid, &MOUNT_FAILURES));
            let event = event.ok_or("Pending (its containers have not started yet)")?;
            let remedy = "create or repair what that names, and the kubelet will try again";
            new(
                Cause::MountFailed,
                "the kubelet cannot set up a volume or the sandbox".into(),
                &event.to_string(),
                remedy,
            )
        }
        Trouble::ImagePull { container, image, words } => {
            // While the kubelet backs off, the status no longer says why the pull failed.
            let why = event_saying(pod, "Failed", "Failed to pull image", reader)
                .filter(|event| !words.contains(&event.message));
            let words = why.map_or(words.clone(), |event| format!("{words}; {}", event.message));
            let remedy = "check the image's name and tag, and imagePullSecrets";
            new(Cause::ImagePull, format!("the image {image} of {container} cannot be pulled"), &words, remedy)
        }
        Trouble::Config { container, words } => new(
            Cause::ConfigError,
            format!("{container} cannot be started"),
            words,
            "create what is missing, or correct the Pod template",
        ),
        Trouble::Crashing(crash) => crashing(pod, crash, reader),
        Trouble::Initializing { container } => {
            let remedy = format!("see what it waits for: {}", logs(pod, container, reader));
            new(Cause::Initializing, format!("{container} is still running"), "", &remedy)
        }
        Trouble::NotReady { container } => probe_failing(pod, container, reader),
        Trouble::ReadinessGate { gate, words } => new(
            Cause::ReadinessGate,
            format!("the readiness gate {gate} is not open"),
            words,
            "check the controller that sets it",
        ),
    })
}

fn logs(pod: &Pod, container: &Container, reader: &Reader) -> String {
    format!("kubectl -n {} logs {} -c {}", reader.target.service.metadata.namespace, pod.name, container.name)
}

/// The kubelet gives several things one reason, and tells them apart by how the message starts.
fn event_saying<'a>(pod: &Pod, reason: &str, start: &str, reader: &mut Reader<'a>) -> Option<&'a Event> {
    reader
        .warning_events()?
        .about(&pod.uid)
        .iter()
        .find(|event| event.reason == reason && event.message.starts_with(start))
}

fn probe_failing(pod: &Pod, container: &Container, reader: &mut Reader) -> Symptom {
    let event =
        event_saying(pod, "Unhealthy", "Readiness", reader).or_else(|| event_saying(pod, "Unhealthy", "", reader));
    Symptom {
        cause: Cause::ProbeFailing,
        what: format!("{container} runs but has not passed its readiness probe"),
        words: event.map(|event| event.message.clone()).unwrap_or_default(),
        remedy: format!("check the probe's port and path, and the log: {}", logs(pod, container, reader)),
    }
}

fn crashing(pod: &Pod, crash: &Crash, reader: &mut Reader) -> Symptom {
    if let Some(since) = crash.running_since
        && let Some(failed) = event_saying(pod, "Unhealthy", "Readiness", reader).and_then(|event| event.last_seen)
        && failed.duration_since(since) > RECOVERED_AFTER
    {
        return probe_failing(pod, &crash.container, reader);
    }
    let mut words: Vec<String> =
        [&crash.message, &crash.exit].into_iter().filter(|part| !part.is_empty()).cloned().collect();
    words.push(count(usize::try_from(crash.restarts).unwrap_or(0), "restart"));
    let killer = ["Liveness", "Startup"].into_iter().find_map(|probe| event_saying(pod, "Unhealthy", probe, reader));
    words.extend(killer.map(|event| event.message.clone()));
    let previous = if crash.is_over { " --previous" } else { "" };
    Symptom {
        cause: Cause::Crashing,
        what: format!("{} crashes", crash.container),
        words: words.join("; "),
        remedy: format!("read its log: {}{previous}", logs(pod, &crash.container, reader)),
    }
}

fn pending_claim(pod: &Pod, reader: &mut Reader) -> Option<Symptom> {
    pod.claims.iter().find_map(|name| {
        let claims = reader.claims()?;
        let (state, words, remedy) = match claims.items.iter().find(|claim| claim.name == *name) {
            None if claims.truncated => return None,
            None => ("does not exist", String::new(), "create it, or correct claimName"),
            Some(claim) if claim.is_bound => return None,
            Some(claim) => {
                let event = reader.claim_events().and_then(|events| events.about(&claim.uid).first());
                if event.is_some_and(|event| WAITS_FOR_POD.contains(&event.reason.as_str())) {
                    return None;
                }
                (
                    "is not bound",
                    event.map(ToString::to_string).unwrap_or_default(),
                    "check its StorageClass, or provide a PersistentVolume",
                )
            }
        };
        let what = format!("PersistentVolumeClaim/{name} {state}");
        Some(Symptom { cause: Cause::VolumePending, what, words, remedy: remedy.into() })
    })
}
