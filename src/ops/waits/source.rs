//! Where a wait's Services come from: one in the index, or a set.

use std::time::Duration;

use super::set::SetFollower;
use crate::{
    call::Call,
    cluster::Fault,
    model::{
        error::Result,
        names::ServiceKey,
        verdict::snapshot::{SeenService, View},
    },
    ops::base::{Base, Follower, Seen},
};

pub enum Source {
    One(ServiceKey, Follower),
    Set(Box<SetFollower>),
    /// The view has all the Services that it will ever have.
    Fixed,
}

impl Source {
    /// Makes the one live read, which authorises the caller and is the oldest state that a verdict will come from.
    pub async fn of_one(base: &Base, call: &Call, key: ServiceKey) -> Result<Self> {
        let subscription = base.index.subscribe(&key)?;
        let live = base.read_live(call, &key).await?;
        Ok(Self::One(key, Follower::new(subscription, live)))
    }

    /// Brings the view's Services up to date. Returns whether one of them is new to it.
    pub fn look(&mut self, base: &Base, view: &mut View) -> Result<bool> {
        let changed = match self {
            Self::One(key, follower) => follower.look().map(|seen| vec![(key.name().into(), seen)]),
            Self::Set(follower) => follower.look()?,
            Self::Fixed => Some(Vec::new()),
        };
        view.is_blind = changed.is_none();
        let mut has_gained = false;
        for (name, Seen { service, tally }) in changed.into_iter().flatten() {
            let earlier = view.services.remove(&name);
            let Some(service) = service else { continue };
            has_gained |= earlier.is_none_or(|earlier| earlier.service.metadata.uid != service.metadata.uid);
            let other_pod_selector =
                Some(base.cluster.pod_selector(&service)).filter(|own| *own != service.spec.selector);
            view.services.insert(name, SeenService { service, tally, other_pod_selector });
        }
        Ok(has_gained)
    }

    /// A live read that finds nothing has no version, so a Service that then shows in the index must be read again.
    pub fn needs_live_read(&self) -> Option<String> {
        if let Self::One(_, follower) = self { follower.needs_live_read() } else { None }
    }

    /// `uid` is from `needs_live_read`. Returns false if the cluster did not answer within `time`.
    pub async fn read_again(&mut self, base: &Base, call: &Call, uid: String, time: Duration) -> Result<bool> {
        let Self::One(key, follower) = self else { return Ok(true) };
        match base.cluster.get(&call.renewed(time.min(call.remaining())), key).await {
            Ok(live) => follower.restart(live, Some(uid)),
            Err(Fault::Failed(error)) if error.is_transient() => return Ok(false),
            Err(fault) => return Err(fault.into()),
        }
        Ok(true)
    }

    /// Returns once there may be something new since the last look.
    pub async fn changed(&mut self) {
        match self {
            Self::One(_, follower) => follower.changed().await,
            Self::Set(follower) => follower.changed().await,
            Self::Fixed => std::future::pending().await,
        }
    }
}
