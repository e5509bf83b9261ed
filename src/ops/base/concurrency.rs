//! Works on many Services side by side.

use futures::{StreamExt, stream};

/// How many Services one call works on at a time.
const CONCURRENCY: usize = 32;

/// Runs a bounded number of `jobs` at a time, and returns their results in order. A slow one holds up no other.
///
/// There may be thousands, all in memory from the start. So a job boxes its work, and stays small until its turn.
pub async fn concurrently<F: Future>(jobs: Vec<F>) -> Vec<F::Output> {
    async fn numbered<F: Future>(i: usize, job: F) -> (usize, F::Output) {
        (i, job.await)
    }
    let jobs: Vec<_> = jobs.into_iter().enumerate().map(|(i, job)| numbered(i, job)).collect();
    let mut results: Vec<_> = stream::iter(jobs).buffer_unordered(CONCURRENCY).collect().await;
    results.sort_unstable_by_key(|(i, _)| *i);
    results.into_iter().map(|(_, result)| result).collect()
}
