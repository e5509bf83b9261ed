//! Where a wait's verdicts come from: one Service in the index, or a set.

use std::time::Duration;

use super::set::{Set, SetFollower, Sight};
use crate::{
    call::Call,
    cluster::{Fault, Paging},
    model::{
        diagnosis::add_free_warnings,
        error::Result,
        names::{Namespace, ServiceKey},
        readiness::{BlockerReason, Policy, Readiness, verdict},
    },
    ops::base::{Base, Follower},
};

/// The name of the one verdict of a set that has no Service. With no verdict at all, it might pass for ready.
const NO_SERVICE: &str = "";

/// What to wait for.
#[derive(Clone, Debug)]
pub enum Scope {
    One(ServiceKey),
    Set(Namespace, Box<Set>),
}

impl Scope {
    pub fn namespace(&self) -> &Namespace {
        match self {
            Self::One(key) => key.namespace(),
            Self::Set(namespace, _) => namespace,
        }
    }

    pub fn has_objects(&self) -> bool {
        matches!(self, Self::Set(_, set) if !set.objects.is_empty())
    }
}

pub enum Source {
    One(ServiceKey, Follower),
    Set(Namespace, Box<Set>, Box<SetFollower>),
    /// A set of objects alone.
    NoServices(Namespace, Box<Set>),
}

pub enum Update {
    Verdict(Readiness),
    /// This name is no longer in the set.
    Left(String),
}

impl Source {
    /// Makes the one live read, which authorises the caller and is the oldest state that a verdict will come from.
    pub async fn open(base: &Base, call: &Call, scope: Scope) -> Result<Self> {
        match scope {
            Scope::One(key) => {
                let subscription = base.index.subscribe(&key)?;
                let live = base.read_live(call, &key).await?;
                Ok(Self::One(key, Follower::new(subscription, live)))
            }
            Scope::Set(namespace, set) if set.services.is_none() => {
                base.serves(&namespace)?;
                Ok(Self::NoServices(namespace, set))
            }
            Scope::Set(namespace, set) => {
                let subscription = base.index.subscribe_to_all(&namespace)?;
                let list = base.cluster.list(call, &namespace, &set.services.labels(), Paging::default()).await?;
                if let Some(newest) = list.items.iter().max_by_key(|service| service.metadata.version()) {
                    base.index.note_read(newest, None);
                }
                let follower = SetFollower::new(subscription, &set.services, list)?;
                Ok(Self::Set(namespace, set, Box::new(follower)))
            }
        }
    }

    pub fn namespace(&self) -> &Namespace {
        match self {
            Self::One(key, _) => key.namespace(),
            Self::Set(namespace, ..) | Self::NoServices(namespace, _) => namespace,
        }
    }

    /// The verdicts that may have changed since the last look, all as of one moment.
    pub fn look(&mut self, policy: &Policy) -> Result<Vec<Update>> {
        match self {
            Self::One(key, follower) => {
                let sight = follower.look().map_or(Sight::Unknown, Sight::Seen);
                Ok(vec![judge(key.namespace(), key.name().into(), sight, policy)])
            }
            Self::Set(namespace, set, follower) => {
                let sights = follower.look()?.into_iter().filter(|(name, _)| !set.skips("Service", name));
                let update = |(name, sight)| match sight {
                    Sight::Seen(seen) if seen.service.is_none() && set.optional.contains(&name) => Update::Left(name),
                    sight => judge(namespace, name, sight, policy),
                };
                let mut updates: Vec<_> = sights.map(update).collect();
                updates.push(match (follower.is_empty(), follower.is_blind()) {
                    (false, _) => Update::Left(NO_SERVICE.into()),
                    (true, true) => Update::Verdict(Readiness::unknown(NO_SERVICE)),
                    (true, false) => of_empty_set(namespace, set),
                });
                Ok(updates)
            }
            Self::NoServices(namespace, set) => {
                Ok(Vec::from_iter(set.may_be_empty().then(|| of_empty_set(namespace, set))))
            }
        }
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
            Self::Set(.., follower) => follower.changed().await,
            Self::NoServices(..) => std::future::pending().await,
        }
    }
}

fn of_empty_set(namespace: &Namespace, set: &Set) -> Update {
    Update::Verdict(Readiness::blocked(
        NO_SERVICE,
        BlockerReason::ServiceNotFound.because(set.describe_empty(namespace)),
    ))
}

fn judge(namespace: &Namespace, name: String, sight: Sight, policy: &Policy) -> Update {
    Update::Verdict(match sight {
        Sight::Left => return Update::Left(name),
        Sight::Unknown => Readiness::unknown(&name),
        Sight::Seen(seen) => match seen.service {
            None => Readiness::missing(&ServiceKey::stored(namespace.as_str(), &name)),
            Some(service) => {
                let mut readiness = verdict(service, &seen.tally, policy);
                add_free_warnings(&mut readiness, &seen.tally, policy);
                readiness
            }
        },
    })
}
