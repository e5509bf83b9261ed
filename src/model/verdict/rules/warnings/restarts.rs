//! Ready between crashes is not ready.

use k8s_openapi::jiff::SignedDuration;

use super::found::Found;
use crate::model::{
    phrases::age,
    service::Service,
    verdict::{
        rules::{
            causes::{
                Trace,
                evictions::Evictions,
                revisions::{Fate, Revisions},
                running,
                symptom::Symptom,
                unready_pods::{self, by_workload},
            },
            signs::Outlook,
        },
        snapshot::{Crash, Pod, Reader, Trouble},
    },
};

const MOST_WORKLOADS: usize = 5;

pub fn restarting(_: &Service, reader: &mut Reader) -> Vec<Found> {
    let Some(selected) = reader.pods() else { return Vec::new() };
    // The Pods alone decide the warning, so failing to explain it is no reason to refuse `block_on`.
    let mut explainer = reader.aside();
    let is_bystander = unready_pods::bystanders_among(&selected.pods);
    let pods: Vec<&Pod> = selected.pods.into_iter().filter(|pod| !is_bystander(pod)).collect();
    let mut found: Vec<Found> = by_workload(&pods).filter_map(|pods| of_workload(&pods, &mut explainer)).collect();
    found.sort_by_key(|found| !found.may_block);
    found.truncate(MOST_WORKLOADS);
    found
}

/// `pods` are those of one workload.
pub fn of_workload<'a>(pods: &[&'a Pod], reader: &mut Reader<'a>) -> Option<Found> {
    let restarted = restarted(pods, reader);
    if restarted.as_ref().is_some_and(|found| found.may_block) {
        return restarted;
    }
    evicted(pods, reader).or_else(|| down(pods, reader)).or(restarted)
}

fn restarted<'a>(pods: &[&'a Pod], reader: &mut Reader<'a>) -> Option<Found> {
    let now = reader.now();
    let worst = |pod: &'a Pod| {
        let recent = pod.restarts.iter().filter(|crash| crash.is_recent(now));
        Some((pod, recent.max_by_key(|crash| (crash.may_repeat(now), crash.restarts))?))
    };
    let all: Vec<(&Pod, &Crash)> =
        pods.iter().filter(|pod| pod.trouble.is_none()).filter_map(|pod| worst(pod)).collect();
    let &(pod, crash) = all.iter().max_by_key(|(pod, crash)| (crash.may_repeat(now), crash.restarts, pod.created))?;
    let may_block = crash.may_repeat(now);

    let mut symptom = running::crashing(pod, crash, reader);
    if may_block && matches!(Revisions::of(pods, reader).fate(pod), Fate::Overtaken | Fate::ToBeReplaced) {
        symptom.outlook = Some(Outlook::Mending);
    }
    let what = if may_block { symptom.what } else { format!("{} has restarted", crash.container) };
    let mut trace = Trace::default();
    trace.add_symptom(Symptom { what, ..symptom }, pod, all.len() - 1);
    let statement = format!(
        "it is ready again, but exited {} ago, after a run of {}",
        say(now.duration_since(crash.ended?)),
        say(crash.lasted())
    );
    Some(Found { may_block, ..Found::new(pod.workload(), statement).traced(trace) })
}

fn evicted(pods: &[&Pod], reader: &Reader) -> Option<Found> {
    let evictions = Evictions::among(pods, reader)?;
    let mut trace = Trace::default();
    trace.add_symptom(evictions.symptom(), evictions.newest, 0);
    // The slices and the workload's status may go on counting the evicted Pod for a moment.
    if evictions.newest.trouble.is_some() {
        let found = Found::new(evictions.newest.workload(), "it has no ready replacement yet".into());
        return (evictions.newest.workload().kind != "Job").then(|| Found { only_blocks: true, ..found.traced(trace) });
    }
    let statement = format!("its replacement is ready, but that was only {} ago", say(evictions.latest_age()?));
    Some(Found::new(evictions.newest.workload(), statement).traced(trace))
}

/// The slices and the workload's status learn of a crash a moment after the Pod does, and some Pods have no workload.
fn down<'a>(pods: &[&'a Pod], reader: &mut Reader<'a>) -> Option<Found> {
    let now = reader.now();
    let is_down = |pod: &&&Pod| matches!(&pod.trouble, Some(Trouble::Crashing(crash)) if crash.may_repeat(now));
    // A Job's Pod that shares the labels is the Job's to retry.
    let pod = pods.iter().find(is_down).filter(|pod| pod.workload().kind != "Job")?;
    let trace = unready_pods::trace(pods, reader);
    let found = Found::new(pod.workload(), "a container has just exited".into());
    (!trace.causes.is_empty()).then(|| Found { only_blocks: true, ..found.traced(trace) })
}

fn say(time: SignedDuration) -> String {
    age(time.as_secs())
}
