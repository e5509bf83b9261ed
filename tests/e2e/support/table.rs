//! Tables of cases on the real control plane, and the findings that they expect.

use std::{panic::AssertUnwindSafe, time::Duration};

use futures::{FutureExt, StreamExt, stream};
use svcops::pb;
use tokio::time::Instant;

use super::{MACHINE, PATIENCE, World};

/// A case mostly waits for controllers, so many can run at once.
const AT_ONCE: usize = 12;

/// Runs each case in a namespace of its own where workloads run. One that fails does not hide the others.
pub async fn run_cases<C>(cases: impl IntoIterator<Item = (String, C)>, run: impl AsyncFn(&World, C)) {
    let _alone = MACHINE.write().await;
    let run_one = async |(name, case)| {
        let w = World::real().await;
        let _kubelet = w.run_workloads().await;
        let result = AssertUnwindSafe(run(&w, case)).catch_unwind().await;
        result.err().map(|_| format!("{name}, in the namespace {}", w.ns))
    };
    let outcomes: Vec<Option<String>> = stream::iter(cases).map(run_one).buffer_unordered(AT_ONCE).collect().await;
    assert!(!outcomes.is_empty());
    let failed: Vec<String> = outcomes.into_iter().flatten().collect();
    assert!(failed.is_empty(), "these cases failed: {failed:#?}");
}

impl World {
    /// Checks the Service until its verdict passes `test`, as the controllers take a few steps to get there.
    pub async fn verdict_where(
        &self,
        name: &str,
        policy: pb::ReadinessPolicy,
        test: impl Fn(&pb::Readiness) -> bool,
    ) -> pb::Readiness {
        let deadline = Instant::now() + PATIENCE;
        loop {
            let verdict = self.check(name, policy.clone()).await.unwrap();
            if test(&verdict) {
                return verdict;
            }
            let (blockers, warnings) = (verdict.blockers, verdict.warnings);
            assert!(Instant::now() < deadline, "{}/{name} stays at {blockers:?}, with {warnings:?}", self.ns);
            // A check makes several requests, so this asks less often than `eventually`.
            tokio::time::sleep(Duration::from_millis(250)).await;
        }
    }
}

/// Whether `findings` is just one, with this reason, this object, and all of `words` in its message.
pub fn is_only(findings: &[pb::Finding], reason: &str, object: &str, words: &[&str]) -> bool {
    let [finding] = findings else { return false };
    finding.reason == reason && finding.object == object && words.iter().all(|word| finding.message.contains(word))
}

/// The causes of all blockers.
pub fn causes(readiness: &pb::Readiness) -> Vec<pb::Finding> {
    readiness.blockers.iter().flat_map(|blocker| blocker.causes.clone()).collect()
}
