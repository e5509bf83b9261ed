//! Decides whether a caller may be answered from the index, by asking the API server and remembering its answer briefly.

use std::time::Duration;

use tokio::time::Instant;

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
const LIFETIME: Duration = Duration::from_secs(10);

type Question = (CallerId, Right, Namespace);

#[derive(Default)]
pub struct Grants(Expiring<Question, bool>);

impl Grants {
    /// Whether the caller has the right on all of the namespace's Services. After a no, a live request decides, so a
    /// right that was granted a moment ago, or on one Service alone, still works.
    pub async fn has(&self, cluster: &dyn Cluster, call: &Call, right: Right, namespace: &Namespace) -> Result<bool> {
        if call.token.is_none() {
            return Ok(true);
        }
        let (question, asked) = ((call.caller(), right, namespace.clone()), Instant::now());
        if let Some(answer) = self.0.get(&question) {
            return Ok(answer);
        }
        let answer = match cluster.is_allowed(call, right, namespace).await {
            // Some clusters do not let everyone ask.
            Err(Fault::Failed(error)) if error.reason == Reason::Forbidden => false,
            Err(Fault::Failed(error)) if error.is_lost_reply => return Ok(false),
            answer => answer?,
        };
        self.0.put(question, answer, asked + LIFETIME);
        Ok(answer)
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
            let call = Call { token: Token::new(token), ..Call::own(LIFETIME) };
            assert!(grants.has(&cluster, &call, right, &Namespace::new(namespace).unwrap()).await.unwrap());
            assert_eq!(cluster.requests_and_writes().0, reviews);
        }
    }
}
