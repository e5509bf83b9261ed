//! Why a container that has run is not ready: it crashes, its hook fails, or it does not pass its probe.

use k8s_openapi::jiff::{SignedDuration, Timestamp};

use super::symptom::Symptom;
use crate::model::{
    finding::{Cause, FailedRun},
    phrases::{count, words},
    verdict::{
        rules::signs::{Outlook, Tries},
        snapshot::{Afterwards, Container, Crash, Event, LONGEST_SHORT_RUN, Pod, Reader},
    },
};

/// A container that has failed its probe less often than this is starting.
const REPEATED: i32 = 3;
/// The kubelet waits no longer than this before it tries a container again.
const A_ROUND: SignedDuration = SignedDuration::from_mins(5);

/// The errors of an HTTP or gRPC probe that quote what the server sent.
const QUOTING_ERRORS: [&str; 3] = ["malformed", "rpc error", "Location header"];

/// The Warnings about a container that were last seen at `since` or later, the latest first.
fn warnings<'a>(pod: &Pod, container: &Container, since: Option<Timestamp>, reader: &mut Reader<'a>) -> Vec<&'a Event> {
    let mut events = reader.warnings_about(&pod.object(), &pod.uid).unwrap_or_default();
    events.retain(|event| event.concerns(&container.name) && event.last_seen >= since);
    events
}

/// The kubelet gives all probes' failures one reason, and tells them apart by how the message starts.
fn is_of_probe(event: &Event, probes: [&str; 2]) -> bool {
    event.reason == "Unhealthy" && probes.iter().any(|probe| event.message.starts_with(probe))
}

/// A probe's failure in two parts: the kubelet's own words, and those that may be the container's and so hold secrets.
fn split_probe_failure<'a>(event: &'a Event, pod: &Pod, container: &Container) -> (String, &'a str) {
    let runs_a_command =
        pod.exec_probes.iter().any(|(name, probe)| *name == container.name && event.message.starts_with(probe));
    match event.message.split_once(':') {
        Some((start, rest)) if runs_a_command || QUOTING_ERRORS.iter().any(|error| rest.contains(error)) => {
            (words(start, 240), rest.trim())
        }
        _ => (words(&event.message, 240), ""),
    }
}

/// For a container that has run `since` then. `Err` has the state of a Pod that shows none of the known causes.
pub fn not_ready(
    pod: &Pod,
    container: &Container,
    since: Option<Timestamp>,
    reader: &mut Reader,
) -> Result<Symptom, String> {
    let mut failures = warnings(pod, container, since, reader);
    failures.retain(|event| is_of_probe(event, ["Readiness", "Startup"]));
    // Events expire, and a caller may not be allowed to read them.
    let is_young = since.is_some_and(|since| reader.now().duration_since(since) < LONGEST_SHORT_RUN);
    if is_young && failures.iter().fold(0, |sum, event| event.count.saturating_add(sum)) < REPEATED {
        return Err(format!("starting ({container} is not ready yet)"));
    }
    let (said, output) = failures.first().map(|event| split_probe_failure(event, pod, container)).unwrap_or_default();
    let probe = if said.starts_with("Startup") { "startup" } else { "readiness" };
    let what = format!("{container} runs but has not passed its {probe} probe");
    let symptom = Symptom::new(Cause::ProbeFailing, pod, what, said).of(container).with_output(output, reader);
    Ok(symptom.log_command("check the probe's port and path, and the log", reader))
}

pub fn initializing(pod: &Pod, container: &Container, reader: &Reader) -> Symptom {
    let symptom = Symptom::new(Cause::Initializing, pod, format!("{container} is still running"), "");
    symptom.of(container).log_command("see what it waits for", reader)
}

fn outlook(crash: &Crash, now: Timestamp) -> Outlook {
    match crash.afterwards {
        Afterwards::Running { .. } if crash.restarts == 1 && crash.has_run_longer(now) => Outlook::Mending,
        Afterwards::Running { .. } => Outlook::Trying,
        // The kubelet does not back off from a first failure.
        Afterwards::Exited if crash.restarts == 0 => Outlook::Trying,
        Afterwards::Exited | Afterwards::BackingOff | Afterwards::StaysDown => Outlook::Failing,
    }
}

pub fn crashing(pod: &Pod, crash: &Crash, reader: &mut Reader) -> Symptom {
    let events = warnings(pod, &crash.container, crash.started, reader);
    let has_hook_failed =
        crash.hook_error.is_some() || events.iter().any(|event| event.reason == "FailedPostStartHook");
    let restarts = count(usize::try_from(crash.restarts).unwrap_or(0), "restart");
    let symptom = match &crash.hook {
        // A hook also fails if its container dies under it.
        Some(hook) if has_hook_failed && crash.may_have_been_stopped() => {
            let said = [hook, crash.hook_error.as_deref().unwrap_or_default(), &restarts];
            let what = format!("the postStart hook of {} fails", crash.container);
            let symptom = Symptom::new(Cause::HookFailed, pod, what, join(&said))
                .of(&crash.container)
                .with_output(&crash.output, reader);
            symptom.remedy("correct the hook: the kubelet stops the container each time that it fails")
        }
        _ => {
            let killer = events.iter().find(|event| is_of_probe(event, ["Liveness", "Startup"]));
            let killer = killer.filter(|_| crash.may_have_been_stopped());
            let probe = killing_probe(pod, crash, reader);
            let (killer, probe_output) =
                killer.map(|event| split_probe_failure(event, pod, &crash.container)).unwrap_or_default();
            let hook = if has_hook_failed { "its postStart hook failed too" } else { "" };
            let beside = pod.starting.as_ref().map(|other| format!("{other} is not ready yet")).unwrap_or_default();
            let restarts = if crash.afterwards == Afterwards::StaysDown { "" } else { &restarts };
            let said = join(&[&crash.exit, restarts, &killer, hook, &beside]);
            let (verb, remedy) = match probe {
                Some(probe) => (
                    format!("is stopped for failing its {probe} probe"),
                    "check that probe, or if it is only slow to start, give it a startup probe with more time; read its log",
                ),
                None if crash.code == 0 => ("exits, though it should keep running".into(), "read its log"),
                None => ("crashes".into(), "read its log"),
            };
            let mut symptom = Symptom::new(Cause::Crashing, pod, format!("{} {verb}", crash.container), said)
                .with_output(&format!("{}\n{probe_output}", crash.output), reader);
            symptom.evidence.failed_run = Some(FailedRun {
                pod_uid: pod.uid.clone(),
                number: crash.failed_runs(),
                is_previous: !matches!(crash.afterwards, Afterwards::Exited | Afterwards::StaysDown),
            });
            symptom.of(&crash.container).log_command(remedy, reader)
        }
    };
    // A Pod's conditions change on each round, so the loop is dated by its first back-off, or else by the Pod.
    let back_off = warnings(pod, &crash.container, None, reader).into_iter().find(|event| event.reason == "BackOff");
    let has_only_failed = crash.restarts > 1
        && pod.created.is_some_and(|created| {
            reader.now().duration_since(created) < (crash.lasted() + A_ROUND).saturating_mul(crash.restarts)
        });
    let since = back_off.and_then(|event| event.first_seen).or(pod.created.filter(|_| has_only_failed)).or(crash.ended);
    Symptom {
        outlook: Some(outlook(crash, reader.now())),
        tries: Tries {
            begun: crash.runs(),
            failed: crash.failed_runs(),
            // Nothing tries a Pod again that has no owner and is not restarted.
            last: crash.started.filter(|_| pod.owner.is_some() || crash.afterwards != Afterwards::StaysDown),
            is_promising: crash.is_outlived(reader.now()),
            has_starting_neighbour: pod.starting.is_some(),
            ..Tries::default()
        },
        ..symptom.since(since)
    }
}

/// The kubelet stops counting a probe's failures after about 25, so its word that it kills the container is asked too. That
/// may be of an earlier run.
fn killing_probe(pod: &Pod, crash: &Crash, reader: &mut Reader) -> Option<&'static str> {
    let events = reader.events(&pod.object()).filter(|_| crash.may_have_been_stopped())?;
    let own = events.into_iter().filter(|event| event.uid == pod.uid && event.concerns(&crash.container.name));
    own.filter_map(Event::killing_probe).next()
}

fn join(parts: &[&str]) -> String {
    parts.iter().copied().filter(|part| !part.is_empty()).collect::<Vec<_>>().join("; ")
}
