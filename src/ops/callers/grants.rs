//! Decides whether a caller may be answered from the index, by asking the API server and remembering its answer briefly.

use std::{sync::Arc, time::Duration};

use tokio::{
    sync::Mutex,
    time::{Instant, timeout_at},
};

use crate::{
    call::{Call, CallerId},
    cluster::{Cluster, Fault, Right},
    model::{
        error::{Reason, Result},
        names::Namespace,
    },
    ops::base::Expiring,
};

/// How long a revoked right or token can go on working.
pub const RIGHTS_LAST: Duration = Duration::from_secs(10);

type Question = (CallerId, Right, Option<Namespace>);
/// The last answer, and when it was asked for. It is locked while a call asks, so that the others share the answer.
type LastAnswer = Arc<Mutex<Option<(bool, Instant)>>>;

#[derive(Default)]
pub struct Grants(Expiring<Question, LastAnswer>);

impl Grants {
    /// Whether the caller has the right on all of the namespace's Services. After a no, a live request decides, so a
    /// right that was granted a moment ago, or on one Service alone, still works.
    pub async fn has(&self, cluster: &dyn Cluster, call: &Call, right: Right, namespace: &Namespace) -> Result<bool> {
        Ok(call.token.is_none() || self.granted_at(cluster, call, right, Some(namespace), None).await?.is_some())
    }

    /// As `has`, but gives the time at which the right was confirmed. No namespace is all of them. An answer from before `not_before` is not used.
    pub async fn granted_at(
        &self,
        cluster: &dyn Cluster,
        call: &Call,
        right: Right,
        namespace: Option<&Namespace>,
        not_before: Option<Instant>,
    ) -> Result<Option<Instant>> {
        let question = (call.caller(), right, namespace.cloned());
        let last = self.0.get(&question).unwrap_or_default();
        self.0.put(question, last.clone(), Instant::now() + RIGHTS_LAST);
        let Ok(mut last) = timeout_at(call.deadline, last.lock()).await else { return Ok(None) };
        if last.is_none_or(|(_, asked)| asked.elapsed() >= RIGHTS_LAST || Some(asked) < not_before) {
            let asked = Instant::now();
            let answer = match cluster.is_allowed(call, right, namespace).await {
                // Some clusters do not let everyone ask.
                Err(Fault::Failed(error)) if error.reason == Reason::Forbidden => false,
                Err(Fault::Failed(error)) if error.is_lost_reply => return Ok(None),
                answer => answer?,
            };
            *last = Some((answer, asked));
        }
        Ok(last.and_then(|(is_granted, asked)| is_granted.then_some(asked)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{call::Token, cluster::memory::MemoryCluster};

    #[tokio::test(start_paused = true)]
    async fn a_grant_is_one_callers_for_one_right_one_namespace_and_ten_seconds() {
        let (grants, cluster) = (Grants::default(), MemoryCluster::default());
        for (millis, token, right, namespace, reviews) in [
            (0, "a", Right::List, "x", 1),
            (9_999, "a", Right::List, "x", 1),
            (0, "b", Right::List, "x", 2),
            (0, "a", Right::List, "y", 3),
            (0, "a", Right::Get, "x", 4),
            (1, "a", Right::List, "x", 5),
        ] {
            tokio::time::advance(Duration::from_millis(millis)).await;
            let call = Call { token: Token::new(token), ..Call::own(RIGHTS_LAST) };
            assert!(grants.has(&cluster, &call, right, &Namespace::new(namespace).unwrap()).await.unwrap());
            assert_eq!(cluster.requests_and_writes().0, reviews);
        }
    }
}
