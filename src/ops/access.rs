//! Decides whether a caller may be answered from the index, by asking the API server and remembering a yes briefly.

use std::{collections::HashMap, time::Duration};

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::{
    cluster::{Call, Cluster, call::CallerId},
    model::{error::Result, names::Namespace},
};

/// How long a revoked right or token can go on working.
const LIFETIME: Duration = Duration::from_secs(10);
const MOST_GRANTS: usize = 10_000;

#[derive(Default)]
pub struct Grants(Mutex<HashMap<(CallerId, Namespace), Instant>>);

impl Grants {
    pub async fn require(&self, cluster: &dyn Cluster, call: &Call, namespace: &Namespace) -> Result<()> {
        if call.token.is_none() {
            return Ok(());
        }
        let (key, asked) = ((call.caller(), namespace.clone()), Instant::now());
        if self.0.lock().get(&key).is_some_and(|granted| granted.elapsed() < LIFETIME) {
            return Ok(());
        }
        cluster.authorize_list(call, namespace).await?;
        let mut grants = self.0.lock();
        if grants.len() >= MOST_GRANTS {
            grants.clear();
        }
        grants.insert(key, asked);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cluster::{call::Token, memory::MemoryCluster};

    #[tokio::test(start_paused = true)]
    async fn a_grant_is_one_callers_for_one_namespace_and_ten_seconds() {
        let (grants, cluster) = (Grants::default(), MemoryCluster::default());
        for (millis, token, namespace, reviews) in
            [(0, "a", "x", 1), (9_999, "a", "x", 1), (0, "b", "x", 2), (0, "a", "y", 3), (1, "a", "x", 4)]
        {
            tokio::time::advance(Duration::from_millis(millis)).await;
            let call = Call { token: Token::new(token), ..Call::own(LIFETIME) };
            grants.require(&cluster, &call, &Namespace::new(namespace).unwrap()).await.unwrap();
            assert_eq!(cluster.requests_and_writes().0, reviews);
        }
    }
}
