//! Finds out whose a token is, once, so that a bad one is refused before any costly work and a good one has a name.

use std::{sync::Arc, time::Duration};

use tokio::time::{Instant, timeout_at};

use crate::{
    call::{Call, CallerId},
    cluster::{Cluster, Fault, LONGEST_REQUEST},
    model::{
        error::{Error, Reason, Result},
        phrases::words,
    },
    ops::base::{Expiring, Flights, persistently},
    shares::Tenant,
};

/// Every request is still authenticated by the API server. So this is not how long a revoked token works, but only how long
/// it is let in at the door.
const KNOWN_FOR: Duration = Duration::from_secs(600);
const REFUSED_FOR: Duration = Duration::from_secs(2);

pub struct Tenants {
    cluster: Arc<dyn Cluster>,
    /// Apart from `refused`, so that a flood of bad tokens cannot push the good ones out.
    known: Expiring<CallerId, Tenant>,
    refused: Expiring<CallerId, Error>,
    reviews: Flights<CallerId, Result<Tenant>>,
}

impl Tenants {
    pub fn new(cluster: Arc<dyn Cluster>) -> Self {
        Self { cluster, known: Expiring::default(), refused: Expiring::default(), reviews: Flights::default() }
    }

    /// Whose the call's token is, if that is known without asking.
    pub fn known(&self, call: &Call) -> Option<Result<Tenant>> {
        let caller = call.caller();
        self.known.get(&caller).map(Ok).or_else(|| self.refused.get(&caller).map(Err))
    }

    /// Asks the cluster whose the call's token is.
    pub async fn identify(self: &Arc<Self>, call: &Call) -> Result<Tenant> {
        let caller = call.caller();
        let deadline = call.deadline;
        // The review is no part of the call's own work, which may still be shed. Others may share it, and have more time.
        let (tenants, call) = (self.clone(), Call { ticket: Arc::default(), ..call.renewed(LONGEST_REQUEST) });
        let review = async move {
            let tenant = match persistently(&call, || tenants.cluster.user_name(&call)).await {
                Ok(Some(name)) => Tenant::new(words(&name, 200)),
                Ok(None) => Tenant::new(format!("unnamed user {caller}")),
                Err(Fault::Failed(error)) if error.reason == Reason::BadCredentials => {
                    tenants.refused.put(caller, error.clone(), Instant::now() + REFUSED_FOR);
                    return Err(error);
                }
                Err(fault) => return Err(fault.into()),
            };
            tenants.known.put(caller, tenant.clone(), Instant::now() + KNOWN_FOR);
            Ok(tenant)
        };
        let too_slow = |_| Error::new(Reason::ClusterSlow, "the API server did not answer within the call's deadline");
        timeout_at(deadline, self.reviews.join(caller, review)).await.map_err(too_slow)?
    }
}
