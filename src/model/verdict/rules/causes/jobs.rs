//! Why a Job has not completed.

use super::{missing_pods::pods_not_created, running, symptom::Symptom, trace::Trace, unready_pods};
use crate::model::{
    finding::{Cause, Finding, Named},
    verdict::{
        rules::signs::{Outlook, Tries},
        snapshot::{Crash, Ending, Event, LONGEST_SHORT_RUN, ObjectName, PROOF, Pod, Reader, Trouble, Workload},
    },
};

/// The reasons of the events with which a Job's controller gives up.
const FAILURES: [&str; 5] =
    ["BackoffLimitExceeded", "DeadlineExceeded", "PodFailurePolicy", "FailedIndexes", "MaxFailedIndexesExceeded"];

pub fn trace<'a>(job: &Workload, reader: &mut Reader<'a>) -> Trace {
    let pods = reader.pods_of(job).unwrap_or_default();
    let object = job.object();
    if let Some(Ending::Failed { words, since }) = &job.ending {
        let mut failed = Cause::JobFailed.about(object.to_string(), format!("{object} has failed ({words})"));
        if let Some((pod, crash)) = last_failure(&pods, true) {
            let Finding { message, evidence, .. } = failure(pod, crash, reader).into_finding(pod, 0);
            let run = message.strip_prefix(&format!("{object}: ")).unwrap_or(&message);
            failed = Finding { message: format!("{}: {run}", failed.message), evidence, ..failed };
        }
        let mut trace = Trace::default();
        trace.add(failed.since(*since));
        return trace;
    }

    let alive: Vec<&Pod> = pods.iter().copied().filter(|pod| pod.is_alive()).collect();
    let is_refused = |pod: &&Pod| matches!(pod.trouble, Some(Trouble::Finished { is_refused: true, .. }));
    let traced: Vec<&Pod> = pods.iter().copied().filter(|pod| pod.is_alive() || is_refused(pod)).collect();
    let mut trace = unready_pods::trace(&traced, reader);
    // With `restartPolicy: Never`, each try is a Pod of its own.
    if let Some((pod, crash)) = last_failure(&pods, false) {
        let failed = i64::from(job.failed_pods).max(1);
        let outlook = match alive.is_empty() {
            true if failed > 1 && job.idle.is_none() => Outlook::Failing,
            _ if failed == 1 => Outlook::Mending,
            _ => Outlook::Trying,
        };
        let has_outlived = |since| reader.now().duration_since(since) > crash.lasted().min(LONGEST_SHORT_RUN) + PROOF;
        let tries = Tries {
            begun: failed + i64::from(!alive.is_empty()),
            failed,
            last: crash.started,
            is_promising: alive.iter().filter_map(|pod| pod.created).any(has_outlived),
            ..Tries::default()
        };
        trace.add_symptom(Symptom { outlook: Some(outlook), tries, ..failure(pod, crash, reader) }, pod, 0);
    }
    // Where some tries succeed, only its own backoffLimit can tell how many failures are too many.
    let has_succeeded = |pod: &&Pod| matches!(pod.trouble, Some(Trouble::Finished { has_succeeded: true, .. }));
    if job.completions.is_some_and(|(done, _)| done > 0) || pods.iter().any(has_succeeded) {
        trace.signs.take_as_mending(Cause::Crashing);
    }
    trace.extend(pods_not_created(job, reader));
    if let Some(idle) = job.idle {
        trace.add(Cause::ScaledToZero.about(object.to_string(), format!("{object} {idle}")));
    }
    trace.signs.unsound.insert(object.to_string());
    trace
}

pub enum Ended {
    Complete,
    Failed(Trace),
}

/// For a Job that was at work and is gone. A TTL or a hook's policy may delete one as it ends, but its events stay.
pub fn of_deleted(job: &ObjectName, uid: &str, reader: &mut Reader) -> Option<Ended> {
    let is_an_ending = |event: &&Event| event.reason == "Completed" || FAILURES.contains(&event.reason.as_str());
    let event = reader.events(job)?.into_iter().filter(is_an_ending).find(|event| event.uid == uid)?;
    if event.reason == "Completed" {
        return Some(Ended::Complete);
    }
    let message = format!("{job} has failed ({event}), and has been deleted");
    let mut trace = Trace::default();
    trace.add(Cause::JobFailed.about(job.to_string(), message).since(event.last_seen));
    Some(Ended::Failed(trace))
}

/// The newest Pod that has failed, or with `also_alive` whose container has.
fn last_failure<'a>(pods: &[&'a Pod], also_alive: bool) -> Option<(&'a Pod, &'a Crash)> {
    let crash_of = |pod: &'a Pod| match &pod.trouble {
        Some(Trouble::Finished { crash: Some(crash), is_refused: false, .. }) => Some((pod, &**crash)),
        Some(Trouble::Crashing(crash) | Trouble::Terminating { crash: Some(crash), .. }) if also_alive => {
            Some((pod, &**crash))
        }
        _ => None,
    };
    pods.iter().copied().filter_map(crash_of).max_by_key(|(pod, _)| pod.created)
}

fn failure(pod: &Pod, crash: &Crash, reader: &mut Reader) -> Symptom {
    Symptom { what: format!("{} failed", crash.container), ..running::crashing(pod, crash, reader) }
}
