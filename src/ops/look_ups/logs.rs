//! Reads the end of each failed run's log, with the caller's rights: once for each run, and within bounds.

use std::{collections::HashMap, time::Duration};

use futures::future::join_all;
use parking_lot::Mutex;

use crate::{
    call::Call,
    cluster::{Cluster, Fault, LogQuery, Reply},
    model::{
        diagnosis::{Diagnosis, log::last_lines},
        error::Reason,
        finding::Evidence,
        names::Namespace,
    },
};

/// The verdict does not wait long for a kubelet.
const TIME: Duration = Duration::from_secs(2);
const BYTES: usize = 32 << 10;
/// Asked for beyond what is wanted, as a log may end in blank lines.
const SPARE_LINES: usize = 10;
const LAST_LINE_BYTES: usize = 1 << 10;
const READS_PER_LOOK_UP: usize = 32;
const ATTEMPTS: u32 = 3;
const MOST_KEPT: usize = 256;
/// The kubelet answers 200 with one of these if the run that is asked for, or its whole Pod, has been cleared away.
const NOT_KEPT: [&str; 3] =
    ["unable to retrieve container logs for", "failed to try resolving symlinks in path", "failed to open log file"];

/// What one wait has read.
#[derive(Default)]
pub struct Logs(Mutex<HashMap<RunId, Log>>);

/// A Pod's UID, a container and the number of its run.
type RunId = (String, String, i64);

#[derive(Default)]
struct Log {
    lines: Option<Vec<String>>,
    attempts: u32,
}

fn run_of(evidence: &Evidence) -> Option<RunId> {
    evidence.failed_run.as_ref().map(|run| (run.pod_uid.clone(), evidence.container.clone(), run.number))
}

impl Logs {
    /// A log that cannot be read is left out, and the finding's message still says how to get it.
    pub(super) async fn add_to(
        &self,
        cluster: &dyn Cluster,
        call: &Call,
        namespace: &Namespace,
        diagnoses: &mut [Diagnosis],
        lines: usize,
    ) {
        let mut all: Vec<&mut Evidence> = diagnoses.iter_mut().flat_map(|one| one.readiness.evidence_mut()).collect();
        let mut unread = HashMap::new();
        {
            let mut known = self.0.lock();
            if known.len() > MOST_KEPT {
                known.retain(|run, _| all.iter().any(|evidence| run_of(evidence).as_ref() == Some(run)));
            }
            for evidence in &all {
                let Some((id, run)) = run_of(evidence).zip(evidence.failed_run.as_ref()) else { continue };
                let is_wanted = known.get(&id).is_none_or(|log| log.lines.is_none() && log.attempts < ATTEMPTS);
                if is_wanted && unread.len() < READS_PER_LOOK_UP && known.len() <= MOST_KEPT {
                    let (pod, container) = (evidence.pod.clone(), evidence.container.clone());
                    let (namespace, lines) = (namespace.clone(), lines + SPARE_LINES);
                    unread.insert(
                        id,
                        LogQuery { namespace, pod, container, is_previous: run.is_previous, lines, bytes: BYTES },
                    );
                }
            }
        }
        let call = call.renewed(TIME.min(call.remaining()));
        let reads = join_all(unread.values().map(|query| failed_runs_log(cluster, &call, query))).await;

        let mut known = self.0.lock();
        for (id, read) in unread.into_keys().zip(reads) {
            let log = known.entry(id).or_default();
            log.attempts += 1;
            log.lines = match read {
                Ok(text) => text.map(|text| last_lines(&text, lines)),
                Err(Fault::Failed(error)) if error.reason == Reason::Forbidden => Some(Vec::new()),
                Err(_) => None,
            };
        }
        for evidence in &mut all {
            // A termination message comes after the log, unless the kubelet has copied it from there.
            if let Some(log) = run_of(evidence).and_then(|id| known.get(&id)?.lines.as_ref()) {
                evidence.log.retain(|line| !log.contains(line));
                evidence.log.splice(0..0, log.iter().cloned());
                evidence.log.drain(..evidence.log.len().saturating_sub(lines));
            }
        }
    }
}

/// `None` if the kubelet has moved on since the Pod was read, so that the next look-up must ask in another way.
async fn failed_runs_log(cluster: &dyn Cluster, call: &Call, query: &LogQuery) -> Reply<Option<String>> {
    let mut text = cluster.log(call, query).await?;
    if is_not_kept(&text) && query.is_previous {
        text = cluster.log(call, &LogQuery { is_previous: false, ..query.clone() }).await?;
    }
    // The limit cuts off the end, and that is the part that matters.
    if text.len() >= BYTES {
        text = cluster.log(call, &LogQuery { lines: 1, bytes: LAST_LINE_BYTES, ..query.clone() }).await?;
    }
    let is_of_next_run = text.is_empty() && !query.is_previous;
    Ok(Some(text).filter(|text| !is_of_next_run && !is_not_kept(text)))
}

fn is_not_kept(text: &str) -> bool {
    NOT_KEPT.iter().any(|words| text.starts_with(words))
}
