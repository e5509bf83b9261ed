//! Reads the end of a failed run's log.

use std::time::Duration;

use crate::{
    call::Call,
    cluster::{Cluster, Fault, LogQuery, Reply},
    model::{error::Result, finding::FailedRun, names::Namespace, verdict::last_lines},
};

/// The verdict does not wait long for a kubelet.
const TIME: Duration = Duration::from_secs(2);
const BYTES: usize = 128 << 10;
/// Asked for beyond what is wanted, as a log may end in blank lines.
const SPARE_LINES: usize = 10;
/// The head of a stack trace may be this far from the end.
const SEARCHED_LINES: usize = 300;
const LAST_LINE_BYTES: usize = 1 << 10;
/// The kubelet answers 200 with one of these if the run that is asked for, or its whole Pod, has been cleared away.
const NOT_KEPT: [&str; 3] =
    ["unable to retrieve container logs for", "failed to try resolving symlinks in path", "failed to open log file"];

/// `None` if the kubelet has moved on since the Pod was read, so that the log must be asked for in another way.
pub async fn of_failed_run(
    cluster: &dyn Cluster,
    call: &Call,
    namespace: &Namespace,
    pod: String,
    container: String,
    run: &FailedRun,
    lines: usize,
) -> Result<Option<Vec<String>>> {
    let (namespace, is_previous) = (namespace.clone(), run.is_previous);
    let query = LogQuery { namespace, pod, container, is_previous, lines: SEARCHED_LINES, bytes: BYTES };
    match text(cluster, &call.renewed(TIME), &query, lines).await {
        Ok(text) => Ok(text.map(|text| last_lines(&text, lines))),
        Err(Fault::Gone) => Ok(None),
        Err(fault) => Err(fault.into()),
    }
}

async fn text(cluster: &dyn Cluster, call: &Call, query: &LogQuery, wanted: usize) -> Reply<Option<String>> {
    let mut text = cluster.log(call, query).await?;
    if is_not_kept(&text) && query.is_previous {
        text = cluster.log(call, &LogQuery { is_previous: false, ..query.clone() }).await?;
    }
    // The limit cuts off the end, and that is the part that matters.
    for (lines, bytes) in [(wanted + SPARE_LINES, BYTES), (1, LAST_LINE_BYTES)] {
        if text.len() >= BYTES {
            text = cluster.log(call, &LogQuery { lines, bytes, ..query.clone() }).await?;
        }
    }
    let is_of_next_run = text.is_empty() && !query.is_previous;
    Ok(Some(text).filter(|text| !is_of_next_run && !is_not_kept(text)))
}

fn is_not_kept(text: &str) -> bool {
    NOT_KEPT.iter().any(|words| text.starts_with(words))
}
