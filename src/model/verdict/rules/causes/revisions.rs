//! What will become of a troubled Pod whose workload has moved on to another revision.

use std::collections::BTreeMap;

use k8s_openapi::jiff::Timestamp;

use super::symptom::Symptom;
use crate::model::{
    finding::Cause,
    verdict::{
        rules::signs::Outlook,
        snapshot::{LONGEST_SHORT_RUN, Pod, Reader, Workload},
    },
};

#[derive(Clone, Copy, PartialEq)]
pub enum Fate {
    /// It is of the latest revision, or nothing is about to replace it.
    Stays,
    /// Newer Pods are not ready yet. It is those that matter.
    Overtaken,
    /// The rollout will get to it.
    ToBeReplaced,
    /// Its StatefulSet waits for it to be ready before replacing it.
    Stale,
}

/// The revisions of one workload's Pods.
pub struct Revisions<'a> {
    workload: Option<&'a Workload>,
    /// The one whose first Pod is the newest.
    newest: Option<&'a str>,
    has_unready_newest: bool,
}

impl<'a> Revisions<'a> {
    /// Failing to read the workload is no gap, as its Pods tell most of the story.
    pub fn of(pods: &[&'a Pod], reader: &Reader<'a>) -> Self {
        let workload = pods.first().and_then(|pod| reader.aside().workload(pod.owner.as_ref()?));
        let alive = || pods.iter().filter(|pod| pod.is_alive());
        let mut began: BTreeMap<&str, Timestamp> = BTreeMap::new();
        for (revision, created) in alive().filter_map(|pod| pod.revision().zip(pod.created)) {
            began.entry(revision).and_modify(|first| *first = created.min(*first)).or_insert(created);
        }
        let named = workload.and_then(|workload| workload.updates.latest.as_deref());
        let has_unready = |revision| alive().any(|pod| pod.revision() == revision && pod.trouble.is_some());
        // Times are in whole seconds. Of two revisions that began in the same one, the rollout waits for the unready one.
        let last = began.into_iter().max_by_key(|&(revision, began)| (began, has_unready(Some(revision))));
        let newest = named.or(last.map(|(revision, _)| revision));
        let has_unready_newest = has_unready(newest);
        Self { workload, newest, has_unready_newest }
    }

    /// A Pod with no revision label counts as current.
    pub fn is_of_newest(&self, pod: &Pod) -> bool {
        self.newest.is_none() || pod.revision().is_none() || pod.revision() == self.newest
    }

    pub fn fate(&self, pod: &Pod) -> Fate {
        let is_older = !self.is_of_newest(pod);
        let updates = self.workload.map(|workload| &workload.updates);
        let ordinal = pod.name.rsplit('-').next().and_then(|ordinal| ordinal.parse::<i32>().ok());
        if let Some(partition) = updates.and_then(|updates| updates.skip_broken_from) {
            return if is_older && ordinal >= Some(partition) { Fate::Stale } else { Fate::Stays };
        }
        match updates {
            _ if is_older && self.has_unready_newest => Fate::Overtaken,
            Some(updates) if updates.are_under_way && (is_older || updates.are_all_to_come) => Fate::ToBeReplaced,
            None if is_older => Fate::ToBeReplaced,
            _ => Fate::Stays,
        }
    }
}

/// The fix is in the template already, so what is wrong with the Pod matters less than that it stays.
pub fn stale(pod: &Pod, broken: Symptom, reader: &Reader) -> Symptom {
    let what = "it will not replace a broken Pod of an older revision";
    let symptom = Symptom::new(Cause::StalePod, pod, what, broken.what).since(broken.evidence.since);
    let symptom = symptom.command(
        "delete the Pod, and its successor gets the new template",
        &format!("delete pod {}", pod.name),
        reader,
    );
    // One that is only slow will be replaced once it is up.
    let is_young = pod.since.is_some_and(|since| reader.now().duration_since(since) < LONGEST_SHORT_RUN);
    let outlook = broken.outlook.unwrap_or(if is_young { Outlook::Trying } else { Outlook::Failing });
    Symptom { outlook: Some(outlook), tries: broken.tries, ..symptom }
}
