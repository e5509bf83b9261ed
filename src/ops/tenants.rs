//! Finds out whose a token is, once, so that a bad one is refused before any costly work and a good one has a name.

use std::{collections::HashMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::time::Instant;

use super::{Ops, flights::Flights, retry::persistently};
use crate::{
    cluster::{Call, Fault, call::CallerId},
    model::{
        error::{Reason, Result},
        phrases::words,
    },
    shares::Tenant,
};

/// Every request is still authenticated by the API server. So this is not how long a revoked token works, but only how long
/// it is let in at the door.
const KNOWN_FOR: Duration = Duration::from_secs(600);
const REFUSED_FOR: Duration = Duration::from_secs(2);
const MOST_TOKENS: usize = 10_000;

#[derive(Default)]
pub struct Tenants {
    /// Apart from `refused`, so that a flood of bad tokens cannot push the good ones out.
    known: Cache,
    refused: Cache,
    reviews: Flights<CallerId, Result<Tenant>>,
}

#[derive(Default)]
struct Cache(Mutex<HashMap<CallerId, (Result<Tenant>, Instant)>>);

impl Cache {
    fn get(&self, caller: CallerId) -> Option<Result<Tenant>> {
        self.0.lock().get(&caller).filter(|(_, until)| *until > Instant::now()).map(|(answer, _)| answer.clone())
    }

    fn put(&self, caller: CallerId, answer: Result<Tenant>, lifetime: Duration) {
        let mut answers = self.0.lock();
        if answers.len() >= MOST_TOKENS {
            answers.clear();
        }
        answers.insert(caller, (answer, Instant::now() + lifetime));
    }
}

impl Ops {
    /// Whose the call's token is, if that is known without asking.
    pub fn known_tenant(&self, call: &Call) -> Option<Result<Tenant>> {
        let caller = call.caller();
        self.tenants.known.get(caller).or_else(|| self.tenants.refused.get(caller))
    }

    /// Asks the cluster whose the call's token is.
    pub async fn identify(self: &Arc<Self>, call: &Call) -> Result<Tenant> {
        let caller = call.caller();
        // The review is no part of the call's own work, which may still be shed.
        let (ops, call) = (self.clone(), Call { ticket: Arc::default(), ..call.clone() });
        let review = async move {
            let tenant = match persistently(&call, || ops.cluster.user_name(&call)).await {
                Ok(Some(name)) => Tenant::new(words(&name, 200)),
                Ok(None) => Tenant::new(format!("unnamed user {caller}")),
                Err(Fault::Failed(error)) if error.reason == Reason::BadCredentials => {
                    ops.tenants.refused.put(caller, Err(error.clone()), REFUSED_FOR);
                    return Err(error);
                }
                Err(fault) => return Err(fault.into()),
            };
            ops.tenants.known.put(caller, Ok(tenant.clone()), KNOWN_FOR);
            Ok(tenant)
        };
        self.tenants.reviews.join(caller, review).await
    }
}
