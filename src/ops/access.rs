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
