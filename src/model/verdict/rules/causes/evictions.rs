//! A kubelet that evicts or rejects a workload's Pods. Each replacement starts out innocent, so the story is in the Pods
//! that have failed, or in the events of those that their controller has cleared away.

use k8s_openapi::jiff::{SignedDuration, Timestamp};

use super::symptom::Symptom;
use crate::model::{
    finding::Cause,
    phrases::{count, words},
    verdict::{
        rules::signs::{Outlook, Tries},
        snapshot::{LONGEST_SHORT_RUN, ObjectName, PROOF, Pod, RECENT, Reader, Trouble, is_refusal},
    },
};

struct Eviction {
    pod: String,
    words: String,
    at: Option<Timestamp>,
    /// How long the Pod had lasted.
    lasted: SignedDuration,
}

pub struct Evictions<'a> {
    /// The workload's newest Pod, which may be one of them.
    pub newest: &'a Pod,
    /// The latest first.
    all: Vec<Eviction>,
    now: Timestamp,
}

impl<'a> Evictions<'a> {
    /// `pods` are those of one workload. `None` if there has been none lately, or a replacement has outlived them.
    pub fn among(pods: &[&'a Pod], reader: &Reader) -> Option<Self> {
        let now = reader.now();
        let newest = *pods.iter().max_by_key(|pod| (pod.created, pod.is_alive()))?;
        let age = newest.created.map(|created| now.duration_since(created)).filter(|_| newest.is_alive());
        if age.is_some_and(|age| age > LONGEST_SHORT_RUN + PROOF) {
            return None;
        }
        let owner = newest.owner.as_ref()?;
        let mut all = match owner.kind.as_str() {
            "StatefulSet" => of_earlier_namesakes(newest, &mut reader.aside()),
            "DaemonSet" => of_daemon_set(owner, &mut reader.aside()),
            _ => pods.iter().filter(|pod| pod.revision() == newest.revision()).filter_map(|pod| of_pod(pod)).collect(),
        };
        // With no replacement in sight, even an old one is the reason.
        all.retain(|eviction| age.is_none() || eviction.at.is_some_and(|at| now.duration_since(at) < RECENT));
        all.sort_by_key(|eviction| std::cmp::Reverse(eviction.at));
        let short = all.iter().map(|eviction| eviction.lasted).filter(|&lasted| lasted <= LONGEST_SHORT_RUN).max()?;
        // The kubelet looks for Pods to evict every 10 s, so the same fault can take that much longer next time.
        age.is_none_or(|age| age <= short + PROOF + PROOF).then_some(Self { newest, all, now })
    }

    pub fn are_repeated(&self) -> bool {
        self.all.len() > 1
    }

    pub fn latest_age(&self) -> Option<SignedDuration> {
        Some(self.now.duration_since(self.all[0].at?))
    }

    pub fn symptom(&self) -> Symptom {
        let latest = &self.all[0];
        let what = format!("the kubelet has evicted or rejected {}", count(self.all.len(), "Pod"));
        let mut symptom = Symptom::new(Cause::Evicted, self.newest, what, &latest.words)
            .since(self.all.last().and_then(|first| first.at))
            .remedy("correct the Pod's resources or placement, or relieve the Node");
        symptom.evidence.pod.clone_from(&latest.pod);
        // Old evictions drop out of sight, so it is the time of the latest that only rises.
        let failed = latest.at.map_or(0, Timestamp::as_second);
        let outlook = if self.newest.is_alive() { Outlook::Trying } else { Outlook::Failing };
        Symptom { outlook: Some(outlook), tries: Tries { begun: failed, failed, ..Tries::default() }, ..symptom }
    }
}

fn between(start: Option<Timestamp>, end: Option<Timestamp>) -> Option<SignedDuration> {
    Some(end?.duration_since(start?))
}

fn of_pod(pod: &Pod) -> Option<Eviction> {
    let Some(Trouble::Finished { state, is_refused: true, crash, .. }) = &pod.trouble else { return None };
    let at = crash.as_ref().and_then(|crash| crash.ended).max(pod.since);
    let lasted = between(pod.created, at).unwrap_or_default();
    Some(Eviction { pod: pod.name.clone(), words: state.trim_end_matches('.').into(), at, lasted })
}

/// Where the Pods are gone, each is taken to have lasted since the one before it.
fn one_after_another(latest_first: Vec<(String, String, Option<Timestamp>)>) -> Vec<Eviction> {
    let earlier: Vec<Option<Timestamp>> = latest_first.iter().skip(1).map(|(.., at)| *at).chain([None]).collect();
    let eviction = |((pod, words, at), earlier)| Eviction {
        pod,
        words,
        at,
        lasted: between(earlier, at).unwrap_or(SignedDuration::MAX),
    };
    latest_first.into_iter().zip(earlier).map(eviction).collect()
}

fn refusals(pod: &str, reader: &mut Reader) -> Vec<(String, String, Option<Timestamp>)> {
    let mut events = reader.warnings(&ObjectName::new("Pod", pod)).unwrap_or_default();
    events.retain(|event| is_refusal(&event.reason));
    events.dedup_by_key(|event| event.uid.clone());
    events.iter().map(|event| (pod.into(), event.to_string().trim_end_matches('.').into(), event.last_seen)).collect()
}

fn of_earlier_namesakes(pod: &Pod, reader: &mut Reader) -> Vec<Eviction> {
    one_after_another(refusals(&pod.name, reader))
}

fn of_daemon_set(set: &ObjectName, reader: &mut Reader) -> Vec<Eviction> {
    let events = reader.warnings(set).unwrap_or_default();
    // "Found failed daemon pod shop/agent-x7k2p on node a, will try to kill it"
    let failed = events.iter().filter(|event| event.reason == "FailedDaemonPod").filter_map(|event| {
        let name = event.message.split_once('/')?.1.split(' ').next()?;
        Some((words(name, 253), event.last_seen))
    });
    let failed: Vec<_> = failed.collect();
    let Some((_, why, _)) = failed.first().and_then(|(latest, _)| refusals(latest, reader).into_iter().next()) else {
        return Vec::new();
    };
    one_after_another(failed.into_iter().map(|(pod, at)| (pod, why.clone(), at)).collect())
}
