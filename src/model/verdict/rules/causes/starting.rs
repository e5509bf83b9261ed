//! Why a Pod's containers do not run yet: it has no Node, no volume or no image, or a hook has not returned.

use k8s_openapi::jiff::{SignedDuration, Timestamp};

use super::symptom::Symptom;
use crate::model::{
    finding::Cause,
    phrases::{some_of, words},
    verdict::{
        rules::signs::Outlook,
        snapshot::{Container, Event, ObjectName, Pod, Reader, gist},
    },
};

/// The reasons of the kubelet's events, and what it then cannot set up.
const SET_UP_FAILURES: [(&str, &str); 6] = [
    ("FailedMount", "a volume"),
    ("FailedAttachVolume", "a volume"),
    ("FailedMapVolume", "a volume"),
    ("FailedCreatePodSandBox", "the sandbox"),
    ("NetworkNotReady", "the network"),
    ("FailedPrepareDynamicResources", "a claimed device"),
];
/// The kubelet gets to these only once all is set up.
const LATER_STEPS: [&str; 4] = ["Pulling", "Pulled", "Created", "Started"];
/// A claim with one of these waits for its Pod to be scheduled, and not the other way round.
const WAITS_FOR_POD: [&str; 2] = ["WaitForFirstConsumer", "WaitForPodScheduled"];
/// A scheduler or a kubelet that is at work takes up a Pod within this, and most hooks return.
const A_MOMENT: SignedDuration = SignedDuration::from_secs(5);

fn has_lasted(since: Option<Timestamp>, reader: &Reader) -> bool {
    since.is_some_and(|since| reader.now().duration_since(since) > A_MOMENT)
}

pub fn gated(pod: &Pod, gates: &[String]) -> Symptom {
    let what = format!("the scheduling gate {} is closed", words(&some_of(gates, 3), 300));
    Symptom::new(Cause::Unschedulable, pod, what, "").remedy("check the controller that removes it")
}

/// `Err` has the state of a Pod that shows none of the known causes.
pub fn unscheduled(pod: &Pod, scheduler: &str, words: Option<&str>, reader: &mut Reader) -> Result<Symptom, String> {
    match (pending_claim(pod, reader), words) {
        (Some(symptom), _) => Ok(symptom),
        (None, Some(words)) => Ok(Symptom::new(Cause::Unschedulable, pod, "the scheduler finds no Node", words)
            .remedy("add capacity, or ask less of a Node")),
        (None, None) if has_lasted(pod.created, reader) => {
            Ok(Symptom::new(Cause::Unschedulable, pod, format!("the scheduler {scheduler} has not answered"), "")
                .remedy("check that a scheduler of that name runs, or correct schedulerName"))
        }
        (None, None) => Err(format!("Pending (waiting for the scheduler {scheduler})")),
    }
}

fn pending_claim(pod: &Pod, reader: &mut Reader) -> Option<Symptom> {
    pod.claims.iter().find_map(|name| {
        let object = ObjectName::new("PersistentVolumeClaim", name);
        let (state, words, remedy) = match reader.claim(name)? {
            None => ("does not exist", String::new(), "create it, or correct claimName"),
            Some(claim) if claim.is_bound => return None,
            Some(claim) => {
                let all = reader.events(&object).unwrap_or_default();
                let events = || all.iter().filter(|event| event.uid == claim.uid);
                if events().next().is_some_and(|event| WAITS_FOR_POD.contains(&event.reason.as_str())) {
                    return None;
                }
                // A claim that finds no volume reports that as Normal, and goes on saying that it waits after a failure.
                let event = events().find(|event| event.is_warning).or(events().next());
                let words = event.map(ToString::to_string).unwrap_or_default();
                ("is not bound", words, "check its StorageClass, or provide a PersistentVolume")
            }
        };
        let lacks_its_class = words.contains("storageclass.storage.k8s.io") && words.ends_with("not found");
        let symptom = Symptom::new(Cause::VolumePending, pod, format!("{object} {state}"), words).remedy(remedy);
        Some(Symptom { outlook: lacks_its_class.then_some(Outlook::Failing), ..symptom })
    })
}

/// The kubelet writes no status while it pulls an image or runs a hook, so only its events tell how far it has come.
pub fn starting(
    pod: &Pod,
    is_taken_up: bool,
    hooks: &[(Container, String)],
    reader: &mut Reader,
) -> Result<Symptom, String> {
    if !is_taken_up && has_lasted(pod.created, reader) && is_on_lost_node(pod, reader) {
        return Ok(node_lost(pod));
    }
    let part_of = |event: &Event| SET_UP_FAILURES.iter().find(|(reason, _)| *reason == event.reason).map(|row| row.1);
    let warnings = reader.warnings_about(&pod.object(), &pod.uid).unwrap_or_default();
    let failure = warnings.into_iter().find_map(|event| Some((event, part_of(event)?)));
    let events = if failure.is_some() || !hooks.is_empty() { reader.events(&pod.object()) } else { None };
    let is_step = |event: &&Event| event.uid == pod.uid && LATER_STEPS.contains(&event.reason.as_str());
    let step = events.unwrap_or_default().into_iter().find(is_step);

    if let Some((event, part)) = failure.filter(|(event, _)| step.is_none_or(|step| step.last_seen < event.last_seen)) {
        let words = format!("{}: {}", event.reason, gist(&event.message));
        return Ok(Symptom::new(Cause::MountFailed, pod, format!("the kubelet cannot set up {part}"), words)
            .remedy("create or repair what that names, and the kubelet will try again"));
    }
    let started = step.filter(|step| step.reason == "Started" && has_lasted(step.last_seen, reader));
    if let Some(started) = started
        && let Some((container, hook)) = hooks.iter().find(|(container, _)| started.concerns(&container.name))
    {
        let what = format!("the postStart hook of {container} has not returned");
        let symptom = Symptom::new(Cause::HookFailed, pod, what, hook).of(container).since(started.last_seen);
        return Ok(Symptom { outlook: None, ..symptom.remedy("the container is not ready until it does") });
    }
    Err(match step.filter(|step| step.reason == "Pulling") {
        Some(step) => format!("Pending ({})", words(&step.message, 200)),
        None => "Pending (its containers have not started yet)".into(),
    })
}

/// Few callers may read Nodes, so a refusal is no gap.
pub fn is_on_lost_node(pod: &Pod, reader: &Reader) -> bool {
    pod.node.as_ref().and_then(|name| reader.aside().node(name)).is_some_and(|node| node.is_lost)
}

pub fn node_lost(pod: &Pod) -> Symptom {
    let what = format!("Node {} has stopped reporting", words(pod.node.as_deref().unwrap_or_default(), 253));
    Symptom::new(Cause::NodeLost, pod, what, "")
        .remedy("check that machine and its kubelet, or delete the Node if it is gone")
}

pub fn image_pull(pod: &Pod, what: String, image: &str, reason: &str, why: &str, reader: &mut Reader) -> Symptom {
    // Before Kubernetes 1.32, the status no longer says why while the kubelet backs off.
    let events = if why.is_empty() { reader.warnings_about(&pod.object(), &pod.uid) } else { None };
    let start = format!("Failed to pull image {image:?}");
    let event = events.unwrap_or_default().into_iter().find(|event| event.message.starts_with(&start));
    let why = event.map_or(why.into(), |event| gist(&event.message));
    let words =
        if why.is_empty() { reason.into() } else { format!("{reason}: {}", why.replace(&format!("{image}: "), "")) };
    Symptom::new(Cause::ImagePull, pod, what, words).remedy("check the image's name and tag, and imagePullSecrets")
}
