//! The attempts at addresses that one wait or check has under way: at most one for each member.

use std::{sync::Arc, time::Duration};

use futures::{FutureExt, StreamExt, future::BoxFuture, stream::FuturesUnordered};

use super::{clearance::Clearance, members::Members, reach::Reacher};
use crate::{
    call::Call,
    model::{diagnosis::reaching::Reached, error::Result, reach::AttemptPace, readiness::MemberKey},
};

pub struct Attempts {
    reacher: Arc<Reacher>,
    clearance: Arc<Clearance>,
    /// Made when first needed, as it takes memory and most waits reach nothing.
    under_way: Option<FuturesUnordered<BoxFuture<'static, Ended>>>,
}

type Ended = Result<(MemberKey, Reached)>;

impl Attempts {
    pub fn new(reacher: Arc<Reacher>, clearance: Arc<Clearance>) -> Self {
        Self { reacher, clearance, under_way: None }
    }

    /// Begins one for each member that wants one. `fixed` takes the place of each member's own pace.
    pub fn begin(&mut self, call: &Call, members: &mut Members, fixed: Option<AttemptPace>, now: Duration) {
        for (key, service, pace) in members.begin_reaching(now) {
            let (reacher, call, policy) = (self.reacher.clone(), call.clone(), members.policy().clone());
            let clearance = self.clearance.clone();
            let attempt = async move {
                Ok((key, reacher.attempt(&call, &clearance, &policy, &service, fixed.unwrap_or(pace)).await?))
            };
            self.under_way.get_or_insert_default().push(attempt.boxed());
        }
    }

    /// Returns once one has ended, and at once with `None` if there is none.
    pub async fn next(&mut self) -> Option<Ended> {
        self.under_way.as_mut()?.next().await
    }
}
